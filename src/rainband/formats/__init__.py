"""File formats: detection, compression, parsing and serialization. Independent of flows."""
