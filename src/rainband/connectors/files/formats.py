"""The `Format` interface of a `FileSource`, and the formats for lines, CSV, JSON and Parquet."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count, repeat
from typing import Any, Generic, NamedTuple, TypeVar

from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.formats.csv import (
    MAX_CELL_CHARACTERS,
    MAX_REREADS,
    Header,
    allow_long_cells,
    distinct_names,
    guess_header,
    split_rows,
)
from rainband.formats.json import JsonLines
from rainband.formats.parquet import is_parquet, unpack_rows
from rainband.formats.serialization import TOO_DEEP, decode_each_json, is_too_deep
from rainband.formats.text import UNDECODABLE, BadRecord, is_decoded, split_lines

__all__ = [
    "PARQUET",
    "Block",
    "CsvFormat",
    "Format",
    "Head",
    "JsonFormat",
    "Layout",
    "LineFormat",
    "ParquetFormat",
]


T_co = TypeVar("T_co", covariant=True)

HEAD_BYTES = 1 << 16
PARQUET = "parquet"
_WRONG_ENCODING = "it is not text in the expected encoding: name the right one, such as cp1252"

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\n|\r)")

_JSON_OBJECTS = "json-objects"
_INDENTED = re.compile(rb"\s*(\[\s*)?\{[ \t]*[\r\n]+[ \t]*\"")
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*(\{|\]\s*$)")
_ARRAY_ON_A_LINE = re.compile(rb"\s*\[.*\][ \t]*[\r\n]")
_BRACE = re.compile(rb'(?:[^{}"]++|"(?:[^"\\\n]++|\\.)*+"?)*+([{}])')
_MAX_BRACE_DEPTH = 1000
_BETWEEN_OBJECTS = b" \t\r\n,[]"


ParsedRecord = tuple[int, bytes, Any]
"""The index of a record's first line in its block, its text, and its value or a `BadRecord`."""


class Head(NamedTuple):
    """The beginning of an input: decompressed, in UTF-8, and without a byte order mark."""

    name: str
    suffix: str
    """The suffix of the content: ".csv" for "Clicks.CSV.gz"."""
    content: bytes
    """Up to `HEAD_BYTES`, and never empty. If more follows, it ends at a line ending."""
    is_growing: bool = False
    """Whether a longer head may come, because the input is a pipe or is followed."""


class Layout(NamedTuple):
    """What a format detected in a head. It is sent with each block, so it must be plain data."""

    kind: str
    """A label that the format chooses. Only `PARQUET` has a meaning to the source."""
    start: int = 0
    """The offset of the first record in the head."""
    separator: str = ""
    names: tuple[str, ...] = ()
    details: Any = None


class Block(NamedTuple):
    """Whole records from one input."""

    content: bytes
    """UTF-8 that has not been validated. For Parquet, what `ParquetFormat.decode` takes."""
    layout: Layout
    name: str
    offset: int
    """The offset of the first byte in the input's decompressed UTF-8."""
    line: int | None
    """The number of the first line, or None: lines are not counted once blocks are large."""

    def place(self, index: int) -> str:
        """Describe the location of a line, for a message. `index` counts from 0 in the block."""
        if self.line is not None:
            return f"{self.name}:{self.line + index}"
        return f"{self.name}, line {index + 1} from byte {self.offset}"

    def reject_line(self, reject: Reject, index: int, line: bytes, reason: str) -> None:
        """Make a dead letter of a line, with its location and the reason."""
        reject(line.decode(errors="backslashreplace"), f"{self.place(index)}: {reason}")


class Format(ABC, Generic[T_co]):
    """Splits and decodes records. `FileSource` handles paths, offsets, compression and pipes.

    The reading task calls `inspect` for each input and `cut` for each block, and any task calls
    `decode`. So a format must be stateless: what it detects about an input goes in the `Layout`.
    A format that delegates to others returns their layouts, and dispatches on `layout.kind`.
    """

    name: str = "own"
    """Identifies the format. An archive of one format cannot be continued with another."""
    max_chunk_bytes: int = 256 << 10
    """The maximum size of a block, unless a single record is larger."""

    @abstractmethod
    def inspect(self, head: Head) -> Layout | None:
        """Return the input's layout, or None to wait for more of a growing head.

        Raise `UsageError` for the wrong kind of file. A later run inspects the same head again,
        and must get the same layout.
        """

    def cut(self, data: bytes, layout: Layout) -> int:
        """Return where the last whole record in `data` ends, or 0 if more data is needed.

        The data begins with a record. At the end of the input, the remainder becomes a block
        without a call to this method.
        """
        return end_of_lines(data)

    @abstractmethod
    def decode(self, block: Block, reject: Reject) -> Any:
        """Return the records as a list or a Polars DataFrame. Pass bad records to `reject`."""


class LineFormat(Format[str]):
    """Each line is a record."""

    name = "lines"

    def inspect(self, head: Head) -> Layout:
        refuse_binary(head)
        return Layout("lines")

    def decode(self, block: Block, reject: Reject) -> list[str]:
        try:
            return _split_text(block.content.decode())
        except UnicodeDecodeError:
            lines = []
        for index, line in enumerate(block.content.splitlines()):
            try:
                lines.append(line.decode())
            except UnicodeDecodeError:
                block.reject_line(reject, index, line, _WRONG_ENCODING)
        return lines


class CsvFormat(Format[dict[str, str]]):
    """Each row is a dict of text.

    Args:
        separator: Detected for each file by default.
        columns: The column names, for files that have no header.
        filler: The value of the cells that a short row lacks.
    """

    name = "CSV"

    def __init__(
        self, separator: str | None = None, columns: Sequence[str] = (), filler: Any = ""
    ) -> None:
        if separator is not None and not re.fullmatch(r'[^"\r\n\x80-\U0010ffff]', separator):
            raise UsageError(f"{separator!r} cannot separate columns: give one ASCII character.")
        if isinstance(columns, str):
            raise UsageError(f"Give the columns as a list, as in columns={columns.split(',')}.")
        self._separator, self._columns, self._filler = separator, list(columns), filler

    def inspect(self, head: Head) -> Layout | None:
        refuse_binary(head)
        header = guess_header(split_lines(head.content), self._separator, head.is_growing)
        if self._columns:
            header = Header(
                0, self._separator or (header.separator if header else ","), self._columns
            )
        if header is None:
            return None if head.is_growing else Layout("csv", len(head.content), ",", ("value",))
        return self.layout(head, header)

    @staticmethod
    def layout(head: Head, header: Header) -> Layout:
        """Return the layout for a header that ends on line `header.line` of the head."""
        if not is_decoded("".join(header.names)):
            raise UsageError(f"{head.name} has a header that cannot be read: {_WRONG_ENCODING}.")
        start = sum(map(len, head.content.splitlines(keepends=True)[: header.line]))
        return Layout("csv", start, header.separator, distinct_names(header.names))

    def cut(self, data: bytes, layout: Layout) -> int:
        if b'"' not in data:
            return end_of_lines(data)
        _, rows, open_row = _csv_patterns(layout.separator)
        end, rescanned = _end_of_regular_rows(data, layout.separator), 0
        while True:
            end = whole.end() if (whole := rows.match(data, end)) else end
            may_close = len(data) - end < MAX_CELL_CHARACTERS and open_row.fullmatch(data, end)
            # A line with a stray quote is a record by itself, as it is to `split_rows`.
            if may_close or not (stray := _LINE.match(data, end)):
                return end
            rescanned += opened.end() - end if (opened := open_row.match(data, end)) else 0
            if rescanned > MAX_REREADS * len(data):
                return end_of_lines(data)
            end = stray.end()

    def decode(self, block: Block, reject: Reject) -> list[dict[str, str]]:
        allow_long_cells()
        if rows := _parse_regular_csv(block):
            return list(map(dict, map(zip, repeat(block.layout.names), rows)))
        return _good_values(self.parse(block), block, reject)

    def parse(self, block: Block) -> Iterator[ParsedRecord]:
        """Yield each row, good or bad, with its place."""
        allow_long_cells()
        names, lines = list(block.layout.names), block.content.splitlines()
        header = Header(-1, block.layout.separator, names)
        for index, cells in split_rows(iter(split_lines(block.content)), header):
            if isinstance(cells, BadRecord):
                yield index, lines[index], cells
            elif not is_decoded(row := header.separator.join(cells)):
                yield index, row.encode(errors="surrogateescape"), BadRecord(_WRONG_ENCODING)
            elif any(cells) and not _repeats_header(cells, names):
                text = b"\n".join(lines[index : index + row.count("\n") + 1])
                cells += [self._filler] * (len(names) - len(cells))
                yield index, text, dict(zip(names, cells, strict=True))

    @staticmethod
    def row_length(data: bytes, offset: int, layout: Layout) -> int:
        """Return how many lines the row at this offset has. A stray quote leaves it at one."""
        one_row, _, _ = _csv_patterns(layout.separator)
        row = one_row.match(data, offset, offset + 2 * MAX_CELL_CHARACTERS)
        return len(row[0].splitlines()) if row else 1


class JsonFormat(Format[Any]):
    """JSON lines (layout kind "json"), or multi-line objects or an array ("json-objects")."""

    name = "JSON"

    def inspect(self, head: Head) -> Layout:
        refuse_binary(head)
        # In JSON lines, an array that fills its line is one record.
        is_one_record = head.suffix != ".json" and _ARRAY_ON_A_LINE.match(head.content)
        is_array = not is_one_record and _ARRAY_OF_OBJECTS.match(head.content)
        return Layout(_JSON_OBJECTS if is_array or _INDENTED.match(head.content) else "json")

    def cut(self, data: bytes, layout: Layout) -> int:
        if layout.kind != _JSON_OBJECTS:
            return end_of_lines(data)
        ends = _object_ends(data)
        return len(data) if ends is None else max(ends, default=0)

    def decode(self, block: Block, reject: Reject) -> list[Any]:
        values = _parse_regular_json(block.content.splitlines()) if has_lines(block) else None
        return _good_values(self._parse_each(block), block, reject) if values is None else values

    def parse(self, block: Block) -> Iterator[ParsedRecord]:
        """Yield each value, good or bad, with its place."""
        lines = block.content.splitlines()
        values = _parse_regular_json(lines) if has_lines(block) else None
        return self._parse_each(block) if values is None else zip(count(), lines, values)

    @staticmethod
    def _parse_each(block: Block) -> Iterator[ParsedRecord]:
        pieces = (
            enumerate(block.content.splitlines()) if has_lines(block) else _split_objects(block)
        )
        for index, piece in pieces:
            for _, value in JsonLines(index, b" ".join(piece.splitlines())).values():
                if value is UNDECODABLE:
                    yield index, piece, BadRecord(_WRONG_ENCODING)
                else:
                    yield index, piece, BadRecord(TOO_DEEP) if is_too_deep(value, piece) else value


class ParquetFormat(Format[dict[str, Any]]):
    """Each row is a dict. The source reads the rows, and passes them on as DataFrames."""

    name = "Parquet"

    def inspect(self, head: Head) -> Layout:
        if not is_parquet(head.content):
            raise UsageError(f"{head.name} is not Parquet: use the reader for its format.")
        return Layout(PARQUET)

    def decode(self, block: Block, reject: Reject) -> Any:
        return unpack_rows(block.content)


def has_lines(block: Block) -> bool:
    """Return whether a block of JSON has one value on each line."""
    return block.layout.kind != _JSON_OBJECTS


def end_of_lines(data: bytes) -> int:
    """Return the offset after the last line ending, or 0 if there is none."""
    line_feed = data.rfind(b"\n")
    return max(line_feed, data.rfind(b"\r", line_feed + 1)) + 1


def refuse_binary(head: Head) -> None:
    """Raise `UsageError` for a binary file, whose lines would all be dead letters or garbage."""
    start = head.content[:300]
    if is_parquet(start):
        raise UsageError(f"{head.name} is Parquet: read it with read_parquet.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or start[257:262] == b"ustar":
        raise UsageError(f"{head.name} is a workbook or an archive: save it as CSV, or unpack it.")
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0\0" == start[1:4:2] != start[:4:2]:
        raise UsageError(f"{head.name} is not UTF-8 text: name its encoding, such as utf-16.")


def _split_text(text: str) -> list[str]:
    """Split at CR and LF only. `str.splitlines` also splits at form feeds and other separators."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def _good_values(records: Iterator[ParsedRecord], block: Block, reject: Reject) -> list[Any]:
    values = []
    for index, text, value in records:
        if isinstance(value, BadRecord):
            block.reject_line(reject, index, text, value.reason)
        else:
            values.append(value)
    return values


def _parse_regular_json(lines: list[bytes]) -> list[Any] | None:
    try:
        # Not `decode_lines`, which would join the halves of a broken line.
        return decode_each_json(lines)
    except (ValueError, RecursionError):
        return None


@cache
def _csv_patterns(separator: str) -> tuple[re.Pattern[bytes], ...]:
    """Return patterns for one row, for a run of complete rows, and for an incomplete row."""
    between = re.escape(separator)
    opened = r' *+"[^"]*+(?:""[^"]*+)*+'
    cell = rf'(?:{opened}"|(?! *+")[^{between}\r\n]*+)'
    row = rf"{cell}(?:{between}{cell})*+"
    patterns = (
        rf"{row}(?=[\r\n]|\Z)",
        rf"(?:{row}(?:\r\n|\n|\r))+",
        rf"(?:{cell}{between})*+(?:{opened}|{cell})",
    )
    return tuple(re.compile(pattern.encode()) for pattern in patterns)


def _end_of_regular_rows(data: bytes, separator: str) -> int:
    """Return the end of a row, near the first stray quote or the end of the data.

    This jumps from quote to quote, which is several times as fast as matching each cell.
    """
    edge = rf"{re.escape(separator)}\r\n"
    quoted = rf'(?:[^"]*+(?<![^{edge}])(?:"[^"]*+")++(?=[{edge}]))*+'
    regular = re.match(quoted.encode(), data) if separator != " " else None
    end, quotes = regular.end() if regular else 0, 0
    # Up to here quotes come in pairs, so an odd number after a line ending puts it inside a cell.
    while (line_feed := data.rfind(b"\n", 0, end)) >= 0:
        end, quotes = line_feed, quotes + data.count(b'"', line_feed, end)
        if quotes % 2 == 0:
            break
    return line_feed + 1


def _parse_regular_csv(block: Block) -> list[list[str]] | None:
    """Parse the whole block on the fast path, or return None if any row is irregular."""
    separator, names = block.layout.separator, list(block.layout.names)
    try:
        text = block.content.decode()
        lines = _split_text(text)
        if (
            '"' in text
            or f"{separator} " in text
            or "\n " in text
            or "\r " in text
            or text[0] == " "
        ):
            ended = [f"{line}\n" for line in lines]
            rows = list(csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True))
        else:
            rows = [line.split(separator) for line in lines]
    except (UnicodeDecodeError, csv.Error):
        return None
    is_even = set(map(len, rows)) == {len(names)} and all(map(any, rows))
    return rows if is_even and names not in rows and "\ufeff" not in text else None


def _repeats_header(cells: list[str], names: list[str]) -> bool:
    """Detect the header of a concatenated file. With one column, it could be a value."""
    return len(names) > 1 and [cells[0].removeprefix("\ufeff"), *cells[1:]] == names


def _object_ends(data: bytes) -> list[int] | None:
    """Return the end offset of each top-level object, or None if the nesting is too deep."""
    ends = []
    offset = depth = 0
    while brace := _BRACE.match(data, offset):
        offset = brace.end()
        depth = depth + 1 if brace[1] == b"{" else max(depth - 1, 0)
        if not depth:
            ends.append(offset)
        elif depth > _MAX_BRACE_DEPTH:
            return None
    return ends


def _split_objects(block: Block) -> Iterator[tuple[int, bytes]]:
    """Yield the first line index and the bytes of each top-level object, and of any remainder."""
    if (ends := _object_ends(data := block.content)) is None:
        raise UsageError(
            f"{block.name} has objects nested over {_MAX_BRACE_DEPTH:,} deep: "
            "look for missing braces."
        )
    begin = index = 0
    for end in (*ends, len(data)):
        piece = data[begin:end].lstrip(_BETWEEN_OBJECTS)
        index += data.count(b"\n", begin, end)
        yield index - piece.count(b"\n"), piece
        begin = end
