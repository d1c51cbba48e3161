"""Parquet with a checksum in its metadata, since Polars writes none and would read wrong values."""

import io
from typing import Any
from zlib import crc32

_MARK, _DIGITS = "crc32:", 8


def as_parquet(frame: Any) -> bytes:
    metadata = {"rainband.checksum": _MARK + "0" * _DIGITS}
    frame.write_parquet(content := io.BytesIO(), metadata=metadata)
    return _with_checksum(content.getvalue())


def is_intact(content: bytes) -> bool:
    return _with_checksum(content) == content


def _with_checksum(content: bytes) -> bytes:
    """The metadata comes after all values, so the last mark is the one."""
    before, mark, rest = content.rpartition(_MARK.encode())
    after = rest[_DIGITS:]
    return b"%b%b%08x%b" % (before, mark, crc32(after, crc32(before)), after)
