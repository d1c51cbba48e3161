"""Stage 1 of the detector: converts text to terms, and optionally to embeddings."""
