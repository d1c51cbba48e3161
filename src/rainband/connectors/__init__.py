"""Where data comes from and goes to."""

from rainband.flow.sink import Parcel, Sink, Writing
from rainband.flow.source import Chunk, Reading, Source

__all__ = [
    "Chunk",
    "Parcel",
    "Reading",
    "Sink",
    "Source",
    "Writing",
]
