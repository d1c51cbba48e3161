"""Writes a Parquet file from frames and from other Parquet files, whose pages are only copied."""

import io
from collections.abc import Mapping
from typing import IO

import polars as pl

from rainband.formats import thrift
from rainband.fs import ReadableFile

_MAGIC = b"PAR1"
_TRAILER_BYTES = 8
"""A file ends with its footer, the footer's size in 4 bytes, and the magic bytes."""
_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 1 << 17, 32 << 20

# Field numbers in the format's parquet.thrift.
_FILE_SCHEMA, _FILE_ROWS, _FILE_ROW_GROUPS = 2, 3, 4
_GROUP_CHUNKS, _GROUP_ROWS, _GROUP_OFFSET, _GROUP_ORDINAL = 1, 3, 5, 7
_CHUNK_OFFSET, _CHUNK_METADATA, _CHUNK_PAGE_INDEX = 2, 3, (4, 5, 6, 7)
_METADATA_OFFSETS = (9, 10, 11, 14)


def as_parquet(df: pl.DataFrame, metadata: dict[str, str] | None = None) -> bytes:
    # Zstandard's default level takes twice the time, for files that are a sixth smaller.
    df.write_parquet(content := io.BytesIO(), compression_level=1, metadata=metadata)
    return content.getvalue()


def without_rows(file: ReadableFile) -> bytes:
    """Return enough of a Parquet file to read its schema and metadata."""
    size = file.stat().st_size
    trailer = file.read_at(max(size - _TRAILER_BYTES, 0), _TRAILER_BYTES)
    start = max(size - _TRAILER_BYTES - _footer_size(trailer), 0)
    return _MAGIC + file.read_at(start, size - start) if trailer.endswith(_MAGIC) else b""


class ParquetWriter:
    """Appends rows that all have the given schema. It holds at most one row group in memory."""

    def __init__(
        self, file: IO[bytes], schema: Mapping[str, pl.DataType], metadata: dict[str, str]
    ) -> None:
        self._file = file
        _, self._footer = _split(as_parquet(pl.DataFrame(schema=schema), metadata))
        self._row_groups: list[bytes] = []
        self._rows, self._size = 0, file.write(_MAGIC)
        self._pending: list[pl.DataFrame] = []
        self._pending_rows, self._pending_bytes = 0, 0.0

    def add_dataframe(self, df: pl.DataFrame) -> None:
        self._pending.append(df)
        self._pending_rows += df.height
        self._pending_bytes += df.estimated_size()
        if self._pending_rows >= _ROW_GROUP_ROWS or self._pending_bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def add_parquet(self, content: bytes) -> None:
        pages, footer = _split(content)
        if footer[_FILE_SCHEMA] == self._footer[_FILE_SCHEMA]:
            self._flush()
            self._append(pages, footer)
        else:  # Another release of Polars stores these types in another way.
            self.add_dataframe(pl.read_parquet(content))

    def finish(self) -> None:
        self._flush()
        self._footer[_FILE_ROWS] = thrift.I64, self._rows
        self._footer[_FILE_ROW_GROUPS] = thrift.LIST, (thrift.STRUCT, self._row_groups)
        footer = thrift.encode(self._footer)
        self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)

    def _flush(self) -> None:
        if self._pending:
            self._append(*_split(as_parquet(pl.concat(self._pending, rechunk=True))))
        self._pending, self._pending_rows, self._pending_bytes = [], 0, 0

    def _append(self, pages: memoryview, footer: thrift.Struct) -> None:
        for group in footer[_FILE_ROW_GROUPS][1][1]:
            _move_row_group(group, self._size - len(_MAGIC))
            self._row_groups.append(thrift.encode(group))
            self._rows += group[_GROUP_ROWS][1]
        self._size += self._file.write(pages)


def _footer_size(content: bytes) -> int:
    return int.from_bytes(content[-_TRAILER_BYTES : -len(_MAGIC)], "little")


def _split(content: bytes) -> tuple[memoryview, thrift.Struct]:
    """Return a file's pages and its footer."""
    start = len(content) - _TRAILER_BYTES - _footer_size(content)
    return memoryview(content)[len(_MAGIC) : start], thrift.decode(content[start:])


def _move_row_group(group: thrift.Struct, distance: int) -> None:
    group.pop(_GROUP_ORDINAL, None)
    _add_to_offsets(group, (_GROUP_OFFSET,), distance)
    for chunk in group[_GROUP_CHUNKS][1][1]:
        _add_to_offsets(chunk, (_CHUNK_OFFSET,), distance)
        _add_to_offsets(chunk[_CHUNK_METADATA][1], _METADATA_OFFSETS, distance)
        # The page index is optional, and has offsets outside the footer that would now be wrong.
        for field in _CHUNK_PAGE_INDEX:
            chunk.pop(field, None)


def _add_to_offsets(struct: thrift.Struct, fields: tuple[int, ...], distance: int) -> None:
    for field in fields:
        kind, offset = struct.get(field, (thrift.I64, 0))
        if offset:  # Writers leave 0 in an offset that they do not use.
            struct[field] = kind, offset + distance
