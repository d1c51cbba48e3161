"""The format of the hidden file in which rows wait to become Parquet.

The file is a sequence of segments, each with rows of one partition. A segment is either a run of
JSON lines, or a header, the partition's name, the encoded rows and a newline.
"""

from collections.abc import Iterator
from struct import Struct
from typing import IO, NamedTuple

JSON_LINES, PACKED_ROWS, ARROW, PARQUET = range(4)
"""The encodings of a segment's rows. These numbers are stored."""

_HEADER = Struct("<xBIQ")
"""A zero byte, which begins no JSON line. Then the encoding, and the sizes of the name and rows."""
_MAX_JSON_BYTES = 8 << 20


class Segment(NamedTuple):
    encoding: int
    partition: str
    """The path of the partition's folder within the output's, or empty if there are none."""
    start: int
    size: int

    def read(self, file: IO[bytes]) -> bytes:
        file.seek(self.start)
        return file.read(self.size)


def segment_pieces(encoding: int, partition: str, content: bytes) -> list[bytes]:
    """Return the bytes that append a segment to the file."""
    if encoding == JSON_LINES:
        return [content]
    name = partition.encode()
    return [_HEADER.pack(encoding, len(name), len(content)), name, content, b"\n"]


def find_segments(file: IO[bytes]) -> Iterator[Segment]:
    position = 0
    while file.seek(position) >= 0 and (header := file.read(_HEADER.size)):
        if header.startswith(b"\0"):
            encoding, name_size, size = _HEADER.unpack(header)
            segment = Segment(encoding, file.read(name_size).decode(), file.tell(), size)
            position = segment.start + size + 1
        else:
            file.seek(position)
            lines, is_ended, _ = file.read(_MAX_JSON_BYTES).partition(b"\0")
            size = len(lines) + (0 if is_ended or lines.endswith(b"\n") else len(file.readline()))
            segment = Segment(JSON_LINES, "", position, size)
            position += size
        yield segment
