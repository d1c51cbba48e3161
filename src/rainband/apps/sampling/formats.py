"""Tells what kind of rows a file has, and cuts them apart without changing them."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import msgspec

from rainband.apps.sampling.lines import Lines, tidy_lines
from rainband.apps.sampling.shapes import CSV, JSON, LINES, Shape
from rainband.connectors.files.csv_records import Header, allow_long_cells, split_rows
from rainband.connectors.files.formats import (
    PARQUET,
    Block,
    CsvFormat,
    Format,
    Head,
    JsonFormat,
    Layout,
    ParquetFormat,
)
from rainband.connectors.files.formats.lines import refuse_binary
from rainband.connectors.files.json_records import looks_like_json
from rainband.connectors.files.parquet_records import is_parquet
from rainband.connectors.files.text import BadRecord, split_lines
from rainband.flow.source import Reject

_CSV, _JSON, _PARQUET = CsvFormat(), JsonFormat(), ParquetFormat()
_BY_SUFFIX = {".csv": CSV, ".tsv": CSV, ".psv": CSV, ".jsonl": JSON, ".ndjson": JSON}
_PLAIN_SUFFIXES = (".txt", ".log")
_NAME = re.compile(r"[^\W\d][\w .()/%#?-]{0,63}")
_ASSIGNMENT = re.compile(rb"\s*(window\.YTD|Grailbird)\.[\w.]+\s*=\s*(?=\[)")
"""What comes before the array in Twitter's account archives."""
_LINE_END = re.compile(rb"\r?\n")


class Rows(Protocol):
    def __len__(self) -> int: ...
    def take(self, indices: Sequence[int]) -> list[bytes]: ...


class Listed(list[bytes]):
    def take(self, indices: Sequence[int]) -> list[bytes]:
        return [self[index] for index in indices]


class Piece(NamedTuple):
    shape: Shape
    rows: Rows
    name: str
    fields: Any = None
    """If they are needed: each row's cells or None, or else a Polars frame."""


class RowFormat(Format[Any]):
    """A layout's `details` are the fields of the file's `Shape`.

    Args:
        kind: If the user has named one.
        on_head: Told of each text file, even one that proves to have no rows.
    """

    max_chunk_bytes = 4 << 20

    def __init__(
        self, kind: str | None, needs_fields: bool, on_head: Callable[[Head, Shape], None]
    ) -> None:
        self._kind, self._needs_fields, self._on_head = kind, needs_fields, on_head

    def inspect(self, head: Head) -> Layout | None:
        if is_parquet(head.content):
            return _PARQUET.inspect(head)
        refuse_binary(head)
        if self._kind in (None, JSON) and (assigned := _ASSIGNMENT.match(head.content)):
            array = _JSON.inspect(head._replace(content=b"[{"))
            return array._replace(start=assigned.end(), details=tuple(Shape(JSON)))
        kind = self._kind or _BY_SUFFIX.get(head.suffix) or self._guess(head)
        layout = kind and {CSV: _CSV.inspect, JSON: _JSON.inspect}.get(kind, _as_lines)(head)
        if not (kind and layout):
            return None
        above = head.content[: layout.start]
        line_end = _line_end(above[-2:] or head.content)
        shape = Shape(kind, _last_row(above), line_end, layout.separator, layout.names, head.suffix)
        self._on_head(head, shape)
        return layout._replace(details=tuple(shape))

    def cut(self, data: bytes, layout: Layout) -> int:
        shape = Shape(*layout.details)
        if shape.kind == LINES:
            return data.rfind(shape.line_end[-1:]) + 1
        return (_CSV if shape.kind == CSV else _JSON).cut(data, layout)

    def decode(self, block: Block, reject: Reject) -> Piece:
        if block.layout.kind == PARQUET:
            from rainband.apps.sampling.parquet import FrameRows, schema_of  # Slow to import.

            frame = _PARQUET.decode(block, reject)
            shape = Shape(PARQUET, schema_of(frame), names=tuple(frame.columns))
            return Piece(shape, FrameRows(frame), block.name, frame)
        shape = Shape(*block.layout.details)
        if shape.kind == LINES:
            return Piece(shape, Lines(block.content, shape.line_end[-1:]), block.name)
        if shape.kind == CSV:
            rows, cells = _split_table(block.content, shape, self._needs_fields)
            return Piece(shape, rows, block.name, cells)
        if block.layout.kind == "json":
            tidy = tidy_lines(block.content, b" \t\v\f")
            rows = tidy or Listed(filter(bytes.strip, block.content.splitlines()))
            return Piece(shape, rows, block.name)
        values = _JSON.decode(block, reject)
        return Piece(shape, Listed(map(msgspec.json.encode, values)), block.name)

    def _guess(self, head: Head) -> str | None:
        """None asks a growing head for more."""
        if _is_json(head):
            return JSON
        if not self._needs_fields and head.suffix in _PLAIN_SUFFIXES:
            return LINES
        layout = _CSV.inspect(head._replace(is_growing=False))
        if not layout or len(layout.names) < 2 or not all(map(_NAME.fullmatch, layout.names)):
            return LINES
        below = head.content[layout.start :]
        if not below.strip():
            return None if head.is_growing else LINES
        # A first line that differs from the second only in its numbers is no header.
        first, second = _last_row(head.content[: layout.start]), below.splitlines()[0]
        is_alike = re.sub(rb"\d+", b"", first) == re.sub(rb"\d+", b"", second)
        shape = Shape(CSV, first, separator=layout.separator, names=layout.names)
        _, cells = _split_table(below[: _CSV.cut(below, layout) or None], shape, True)
        even = sum(each is not None and len(each) == len(shape.names) for each in cells or ())
        is_table = even >= 0.9 * len(cells or ()) and f"{layout.separator} ".encode() not in first
        return CSV if self._needs_fields or (is_table and not is_alike) else LINES


def _is_json(head: Head) -> bool:
    """The lines of a log may begin with brackets too."""
    if not looks_like_json(head.content.decode(errors="replace")):
        return False
    block = Block(head.content, _JSON.inspect(head), head.name, 0, 1)
    return head.suffix == ".json" or bool(_JSON.decode(block, lambda *_: None))


def _as_lines(_: Head) -> Layout:
    return Layout(LINES)


def _line_end(text: bytes) -> bytes:
    found = _LINE_END.search(text)
    return found[0] if found else b"\r" if b"\r" in text else b"\n"


def _last_row(text: bytes) -> bytes:
    """It has several lines if its quotes say so."""
    lines = text.splitlines(keepends=True)
    rows = (b"".join(lines[start:]) for start in reversed(range(len(lines))))
    whole = next((row for row in rows if row.count(b'"') % 2 == 0), b"".join(lines[-1:]))
    return whole.rstrip(b"\r\n")


def _split_table(
    content: bytes, shape: Shape, needs_cells: bool
) -> tuple[Rows, list[list[str] | None] | None]:
    """The rows, less the empty ones and repeats of the header. A broken row has no cells."""
    padding = f'{shape.separator} \t"'.encode()
    # In a single column, what looks like the header may as well be a value.
    repeats = {shape.header, b"\xef\xbb\xbf" + shape.header} if len(shape.names) > 1 else set()
    if b'"' not in content:  # Then a line is a row, and needs no parser.
        can_stay_whole = not needs_cells and shape.header not in content
        if can_stay_whole and (tidy := tidy_lines(content, padding)):
            return tidy, None
        plain = Listed(it for it in content.splitlines() if it.strip(padding) and it not in repeats)
        if not needs_cells:
            return plain, None
        texts = (row.decode(errors="surrogateescape") for row in plain)
        split: list[Any] = [text.split(shape.separator) for text in texts]
        if max(map(len, split), default=0) <= len(shape.names):
            return plain, split
    allow_long_cells()
    lines, header = content.splitlines(keepends=True), Header(-1, shape.separator, [*shape.names])
    found = list(split_rows(iter(split_lines(content)), header))
    rows, cells = Listed(), list[list[str] | None]()
    for (start, own), (stop, _) in pairwise([*found, (len(lines), [])]):
        row = b"".join(lines[start:stop]).rstrip(b"\r\n")
        if row.strip(padding) and row not in repeats:
            rows.append(row)
            cells.append(None if isinstance(own, BadRecord) else own)
    return rows, cells
