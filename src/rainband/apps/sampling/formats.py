"""Detects a file's format, and splits its blocks into rows without changing their bytes."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

from rainband.apps.sampling.schemas import CSV, JSON, LINES, RowSchema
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
from rainband.connectors.files.formats.base import refuse_binary
from rainband.flow.source import Reject
from rainband.formats.csv import Header, allow_long_cells, split_rows
from rainband.formats.json import looks_like_json
from rainband.formats.parquet import is_parquet
from rainband.formats.text import BadRecord, split_lines

_CSV, _JSON, _PARQUET = CsvFormat(), JsonFormat(), ParquetFormat()
_BY_SUFFIX = {".csv": CSV, ".tsv": CSV, ".psv": CSV, ".jsonl": JSON, ".ndjson": JSON}
_PLAIN_SUFFIXES = (".txt", ".log")
_COLUMN_NAME = re.compile(r"[^\W\d][\w .()/%#?-]{0,63}")
_ASSIGNMENT = re.compile(rb"\s*(window\.YTD|Grailbird)\.[\w.]+\s*=\s*(?=\[)")
"""The JavaScript that precedes the JSON array in a Twitter account archive."""
_LINE_END = re.compile(rb"\r?\n")
_SLICE_BYTES = 1 << 18  # Small enough to stay in the CPU cache.
_WORD_BITS = 64


class RowSequence(Protocol):
    """Rows as raw bytes, which need not be extracted until they are taken."""

    def __len__(self) -> int: ...
    def take(self, indices: Sequence[int]) -> list[bytes]: ...


class RowList(list[bytes]):
    def take(self, indices: Sequence[int]) -> list[bytes]:
        return [self[index] for index in indices]


class DecodedBlock(NamedTuple):
    schema: RowSchema
    rows: RowSequence
    name: str
    fields: Any = None
    """For Parquet, the DataFrame. For CSV, if needed, each row's cells, or None for a bad row."""


class RowFormat(Format[Any]):
    """The file format of `rainband sample`. `Layout.details` holds the file's `RowSchema`.

    Args:
        kind: The format that the user chose, or None to detect it.
        needs_fields: Whether rows must be parsed, for `--by` or `--window`.
        on_head: Called for every text file, even one that turns out to have no rows.
    """

    max_chunk_bytes = 4 << 20

    def __init__(
        self, kind: str | None, needs_fields: bool, on_head: Callable[[Head, RowSchema], None]
    ) -> None:
        self._kind, self._needs_fields, self._on_head = kind, needs_fields, on_head

    def inspect(self, head: Head) -> Layout | None:
        if is_parquet(head.content):
            return _PARQUET.inspect(head)
        refuse_binary(head)
        if self._kind in (None, JSON) and (assigned := _ASSIGNMENT.match(head.content)):
            array = _JSON.inspect(head._replace(content=b"[{"))
            return array._replace(start=assigned.end(), details=tuple(RowSchema(JSON)))
        kind = self._kind or _BY_SUFFIX.get(head.suffix) or self._detect_kind(head)
        layout = kind and {CSV: _CSV.inspect, JSON: _JSON.inspect}.get(kind, _as_lines)(head)
        if not (kind and layout):
            return None
        above = head.content[: layout.start]
        line_end = _line_end(above[-2:] or head.content)
        schema = RowSchema(
            kind, _last_row(above), line_end, layout.separator, layout.names, head.suffix
        )
        self._on_head(head, schema)
        return layout._replace(details=tuple(schema))

    def cut(self, data: bytes, layout: Layout) -> int:
        schema = RowSchema(*layout.details)
        if schema.kind == LINES:
            return data.rfind(schema.line_end[-1:]) + 1
        return (_CSV if schema.kind == CSV else _JSON).cut(data, layout)

    def decode(self, block: Block, reject: Reject) -> DecodedBlock:
        if block.layout.kind == PARQUET:
            from rainband.apps.sampling.parquet import (  # Slow to import.
                DataFrameRows,
                encode_schema,
            )

            df = _PARQUET.decode(block, reject)
            schema = RowSchema(PARQUET, encode_schema(df), names=tuple(df.columns))
            return DecodedBlock(schema, DataFrameRows(df), block.name, df)
        schema = RowSchema(*block.layout.details)
        if schema.kind == LINES:
            return DecodedBlock(schema, LineIndex(block.content, schema.line_end[-1:]), block.name)
        if schema.kind == CSV:
            rows, cells = _split_table(block.content, schema, self._needs_fields)
            return DecodedBlock(schema, rows, block.name, cells)
        if block.layout.kind == "json":
            clean = _index_clean_lines(block.content, b" \t\v\f")
            rows = clean or RowList(filter(bytes.strip, block.content.splitlines()))
            return DecodedBlock(schema, rows, block.name)
        values = _JSON.decode(block, reject)
        return DecodedBlock(schema, RowList(map(msgspec.json.encode, values)), block.name)

    def _detect_kind(self, head: Head) -> str | None:
        """Return the format, or None if more of a growing file is needed to decide."""
        if _is_json(head):
            return JSON
        if not self._needs_fields and head.suffix in _PLAIN_SUFFIXES:
            return LINES
        layout = _CSV.inspect(head._replace(is_growing=False))
        if (
            not layout
            or len(layout.names) < 2
            or not all(map(_COLUMN_NAME.fullmatch, layout.names))
        ):
            return LINES
        below = head.content[layout.start :]
        if not below.strip():
            return None if head.is_growing else LINES
        # A first line that differs from the second only in its numbers is not a header.
        first, second = _last_row(head.content[: layout.start]), below.splitlines()[0]
        is_alike = re.sub(rb"\d+", b"", first) == re.sub(rb"\d+", b"", second)
        schema = RowSchema(CSV, first, separator=layout.separator, names=layout.names)
        _, cells = _split_table(below[: _CSV.cut(below, layout) or None], schema, True)
        matching = sum(row is not None and len(row) == len(schema.names) for row in cells or ())
        is_table = (
            matching >= 0.9 * len(cells or ()) and f"{layout.separator} ".encode() not in first
        )
        return CSV if self._needs_fields or (is_table and not is_alike) else LINES


def _is_json(head: Head) -> bool:
    """Return whether the file really parses as JSON. Log lines may start with a bracket too."""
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
    """Return the last CSV row, which spans several lines if a quoted cell does."""
    lines = text.splitlines(keepends=True)
    rows = (b"".join(lines[start:]) for start in reversed(range(len(lines))))
    whole = next((row for row in rows if row.count(b'"') % 2 == 0), b"".join(lines[-1:]))
    return whole.rstrip(b"\r\n")


def _split_table(
    content: bytes, schema: RowSchema, needs_cells: bool
) -> tuple[RowSequence, list[list[str] | None] | None]:
    """Return a CSV block's rows, without blank rows and repeated headers, and their cells.

    The cells may be None unless `needs_cells`. An unparsable row has None for its cells.
    """
    padding = f'{schema.separator} \t"'.encode()
    # With a single column, a row that equals the header could be a real value.
    repeats = {schema.header, b"\xef\xbb\xbf" + schema.header} if len(schema.names) > 1 else set()
    if b'"' not in content:  # Then a line is a row, and needs no parser.
        can_stay_whole = not needs_cells and schema.header not in content
        if can_stay_whole and (clean := _index_clean_lines(content, padding)):
            return clean, None
        plain = RowList(
            line for line in content.splitlines() if line.strip(padding) and line not in repeats
        )
        if not needs_cells:
            return plain, None
        texts = (row.decode(errors="surrogateescape") for row in plain)
        split: list[Any] = [text.split(schema.separator) for text in texts]
        if max(map(len, split), default=0) <= len(schema.names):
            return plain, split
    allow_long_cells()
    lines, header = content.splitlines(keepends=True), Header(-1, schema.separator, [*schema.names])
    found = list(split_rows(iter(split_lines(content)), header))
    rows, cells = RowList(), list[list[str] | None]()
    for (start, parsed), (stop, _) in pairwise([*found, (len(lines), [])]):
        row = b"".join(lines[start:stop]).rstrip(b"\r\n")
        if row.strip(padding) and row not in repeats:
            rows.append(row)
            cells.append(None if isinstance(parsed, BadRecord) else parsed)
    return rows, cells


class LineIndex:
    """The lines of a block, with their line ends, extracted on demand.

    Few lines are ever sampled, so the block is not split. A bitmap marks the bytes that end a line.
    """

    def __init__(self, content: bytes, end: bytes) -> None:
        data = np.frombuffer(content, np.uint8)
        self._content, self._words = content, np.zeros(len(data) // _WORD_BITS + 1, np.uint64)
        bits = self._words.view(np.uint8)
        for start in range(0, len(data), _SLICE_BYTES):
            packed = np.packbits(data[start : start + _SLICE_BYTES] == end[0])
            bits[start // 8 : start // 8 + len(packed)] = packed
        last = len(data) - 1  # The last line of a file may lack a line end.
        bits[last // 8] |= 0x80 >> last % 8
        self._length = int(np.bitwise_count(self._words).sum(dtype=np.uint32))

    def __len__(self) -> int:
        return self._length

    def first_bytes(self) -> bytes:
        """Return the first byte of every line."""
        ends = np.flatnonzero(np.unpackbits(self._words.view(np.uint8)).view(bool))
        return self._content[:1] + np.frombuffer(self._content, np.uint8)[ends[:-1] + 1].tobytes()

    def take(self, indices: Sequence[int]) -> list[bytes]:
        wanted = np.array(indices, np.int32)
        starts, stops = self._stops(np.concatenate([(wanted - 1).clip(0), wanted])).reshape(2, -1)
        spans = map(slice, np.where(wanted, starts, 0).tolist(), stops.tolist())
        return list(map(self._content.__getitem__, spans))

    def _stops(self, lines: Any) -> Any:
        """Return the byte offset just past each of these lines."""
        counts = np.bitwise_count(self._words)
        cumulative = counts.cumsum(dtype=np.int32)
        words = np.searchsorted(cumulative, lines, side="right")
        # List the set bits of those words, then count back from each word's last set bit.
        ends = np.flatnonzero(np.unpackbits(self._words[words].view(np.uint8)).view(bool))
        line_ends = ends[counts[words].cumsum(dtype=np.int64) - (cumulative[words] - lines)]
        return words * _WORD_BITS + line_ends % _WORD_BITS + 1


class _StrippedLineIndex(LineIndex):
    """A `LineIndex` whose lines are returned without their line ends."""

    def take(self, indices: Sequence[int]) -> list[bytes]:
        return [line.removesuffix(b"\n") for line in super().take(indices)]


def _index_clean_lines(content: bytes, padding: bytes) -> _StrippedLineIndex | None:
    """Index the lines, or return None if one is empty, starts with padding or has a CR."""
    if b"\r" in content:
        return None
    firsts = (lines := _StrippedLineIndex(content, b"\n")).first_bytes()
    return None if any(byte in firsts for byte in b"\n" + padding) else lines
