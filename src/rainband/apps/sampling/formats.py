"""Tells what kind of rows a file has, and cuts them apart without changing them."""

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
    refuse_binary,
)
from rainband.flow.source import Reject
from rainband.formats.csv import Header, allow_long_cells, split_rows
from rainband.formats.json import looks_like_json
from rainband.formats.parquet import is_parquet
from rainband.formats.text import BadRecord, split_lines

_CSV, _JSON, _PARQUET = CsvFormat(), JsonFormat(), ParquetFormat()
_BY_SUFFIX = {".csv": CSV, ".tsv": CSV, ".psv": CSV, ".jsonl": JSON, ".ndjson": JSON}
_PLAIN_SUFFIXES = (".txt", ".log")
_NAME = re.compile(r"[^\W\d][\w .()/%#?-]{0,63}")
_ASSIGNMENT = re.compile(rb"\s*(window\.YTD|Grailbird)\.[\w.]+\s*=\s*(?=\[)")
"""What comes before the array in Twitter's account archives."""
_LINE_END = re.compile(rb"\r?\n")


class RowSequence(Protocol):
    def __len__(self) -> int: ...
    def take(self, indices: Sequence[int]) -> list[bytes]: ...


class RowList(list[bytes]):
    def take(self, indices: Sequence[int]) -> list[bytes]:
        return [self[index] for index in indices]


class DecodedBlock(NamedTuple):
    shape: RowSchema
    rows: RowSequence
    name: str
    fields: Any = None
    """If they are needed: each row's cells or None, or else a Polars frame."""


class RowFormat(Format[Any]):
    """A layout's `details` are the fields of the file's `RowSchema`.

    Args:
        kind: If the user has named one.
        on_head: Told of each text file, even one that proves to have no rows.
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
        kind = self._kind or _BY_SUFFIX.get(head.suffix) or self._guess(head)
        layout = kind and {CSV: _CSV.inspect, JSON: _JSON.inspect}.get(kind, _as_lines)(head)
        if not (kind and layout):
            return None
        above = head.content[: layout.start]
        line_end = _line_end(above[-2:] or head.content)
        shape = RowSchema(
            kind, _last_row(above), line_end, layout.separator, layout.names, head.suffix
        )
        self._on_head(head, shape)
        return layout._replace(details=tuple(shape))

    def cut(self, data: bytes, layout: Layout) -> int:
        shape = RowSchema(*layout.details)
        if shape.kind == LINES:
            return data.rfind(shape.line_end[-1:]) + 1
        return (_CSV if shape.kind == CSV else _JSON).cut(data, layout)

    def decode(self, block: Block, reject: Reject) -> DecodedBlock:
        if block.layout.kind == PARQUET:
            from rainband.apps.sampling.parquet import (  # Slow to import.
                DataFrameRows,
                encode_schema,
            )

            frame = _PARQUET.decode(block, reject)
            shape = RowSchema(PARQUET, encode_schema(frame), names=tuple(frame.columns))
            return DecodedBlock(shape, DataFrameRows(frame), block.name, frame)
        shape = RowSchema(*block.layout.details)
        if shape.kind == LINES:
            return DecodedBlock(shape, LineIndex(block.content, shape.line_end[-1:]), block.name)
        if shape.kind == CSV:
            rows, cells = _split_table(block.content, shape, self._needs_fields)
            return DecodedBlock(shape, rows, block.name, cells)
        if block.layout.kind == "json":
            tidy = _index_clean_lines(block.content, b" \t\v\f")
            rows = tidy or RowList(filter(bytes.strip, block.content.splitlines()))
            return DecodedBlock(shape, rows, block.name)
        values = _JSON.decode(block, reject)
        return DecodedBlock(shape, RowList(map(msgspec.json.encode, values)), block.name)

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
        shape = RowSchema(CSV, first, separator=layout.separator, names=layout.names)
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
    content: bytes, shape: RowSchema, needs_cells: bool
) -> tuple[RowSequence, list[list[str] | None] | None]:
    """The rows, less the empty ones and repeats of the header. A broken row has no cells."""
    padding = f'{shape.separator} \t"'.encode()
    # In a single column, what looks like the header may as well be a value.
    repeats = {shape.header, b"\xef\xbb\xbf" + shape.header} if len(shape.names) > 1 else set()
    if b'"' not in content:  # Then a line is a row, and needs no parser.
        can_stay_whole = not needs_cells and shape.header not in content
        if can_stay_whole and (tidy := _index_clean_lines(content, padding)):
            return tidy, None
        plain = RowList(
            it for it in content.splitlines() if it.strip(padding) and it not in repeats
        )
        if not needs_cells:
            return plain, None
        texts = (row.decode(errors="surrogateescape") for row in plain)
        split: list[Any] = [text.split(shape.separator) for text in texts]
        if max(map(len, split), default=0) <= len(shape.names):
            return plain, split
    allow_long_cells()
    lines, header = content.splitlines(keepends=True), Header(-1, shape.separator, [*shape.names])
    found = list(split_rows(iter(split_lines(content)), header))
    rows, cells = RowList(), list[list[str] | None]()
    for (start, own), (stop, _) in pairwise([*found, (len(lines), [])]):
        row = b"".join(lines[start:stop]).rstrip(b"\r\n")
        if row.strip(padding) and row not in repeats:
            rows.append(row)
            cells.append(None if isinstance(own, BadRecord) else own)
    return rows, cells


_SLICE_BYTES = 1 << 18  # It stays in the processor's cache.
_WORD_BITS = 64


class LineIndex:
    """One bit for each byte says whether a line ends there. Lines keep their ends."""

    def __init__(self, content: bytes, end: bytes) -> None:
        data = np.frombuffer(content, np.uint8)
        self._content, self._words = content, np.zeros(len(data) // _WORD_BITS + 1, np.uint64)
        bits = self._words.view(np.uint8)
        for start in range(0, len(data), _SLICE_BYTES):
            own = np.packbits(data[start : start + _SLICE_BYTES] == end[0])
            bits[start // 8 : start // 8 + len(own)] = own
        last = len(data) - 1  # The last line of a file may have no end of its own.
        bits[last // 8] |= 0x80 >> last % 8
        self._length = int(np.bitwise_count(self._words).sum(dtype=np.uint32))

    def __len__(self) -> int:
        return self._length

    def first_bytes(self) -> bytes:
        """One of each line."""
        ends = np.flatnonzero(np.unpackbits(self._words.view(np.uint8)).view(bool))
        return self._content[:1] + np.frombuffer(self._content, np.uint8)[ends[:-1] + 1].tobytes()

    def take(self, indices: Sequence[int]) -> list[bytes]:
        wanted = np.array(indices, np.int32)
        starts, stops = self._stops(np.concatenate([(wanted - 1).clip(0), wanted])).reshape(2, -1)
        spans = map(slice, np.where(wanted, starts, 0).tolist(), stops.tolist())
        return list(map(self._content.__getitem__, spans))

    def _stops(self, lines: Any) -> Any:
        """The offset that follows each."""
        counts = np.bitwise_count(self._words)
        so_far = counts.cumsum(dtype=np.int32)
        words = np.searchsorted(so_far, lines, side="right")
        # Each word's ends, one word after another. A line's is so far from its word's last.
        ends = np.flatnonzero(np.unpackbits(self._words[words].view(np.uint8)).view(bool))
        own = ends[counts[words].cumsum(dtype=np.int64) - (so_far[words] - lines)]
        return words * _WORD_BITS + own % _WORD_BITS + 1


class _StrippedLineIndex(LineIndex):
    """They come without their ends."""

    def take(self, indices: Sequence[int]) -> list[bytes]:
        return [line.removesuffix(b"\n") for line in super().take(indices)]


def _index_clean_lines(content: bytes, padding: bytes) -> _StrippedLineIndex | None:
    """None if any needs a closer look: it has a return, or is empty, or begins with padding."""
    if b"\r" in content:
        return None
    firsts = (lines := _StrippedLineIndex(content, b"\n")).first_bytes()
    return None if any(byte in firsts for byte in b"\n" + padding) else lines
