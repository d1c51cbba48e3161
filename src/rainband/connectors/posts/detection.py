"""The format of files of posts: detects it, and parses blocks into raw records."""

import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from rainband.connectors.files.formats import (
    Block,
    CsvFormat,
    Format,
    Head,
    JsonFormat,
    Layout,
    ParquetFormat,
)
from rainband.connectors.files.formats.base import HEAD_BYTES, end_of_lines, refuse_binary
from rainband.connectors.files.formats.json import JSON_OBJECTS, split_values
from rainband.connectors.files.formats.lines import WRONG_ENCODING
from rainband.connectors.posts.roles import ROLES, is_prose
from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.formats import rss
from rainband.formats.columns import ColumnFinder, unnamed_columns
from rainband.formats.csv import Header, distinct_names, find_header, guess_header, split_rows
from rainband.formats.detection import CSV, FEED, JSON, LINES, PARQUET, detect_format
from rainband.formats.inputs import DamagedInputError
from rainband.formats.json import JsonLines, parse_leniently
from rainband.formats.text import UNDECODABLE, BadRecord, is_decoded, split_lines
from rainband.formats.time_columns import looks_like_time

NumberedValue = tuple[int, Any]
"""A record or a `BadRecord`, after the number of its first line, row or entry."""

MISSING_CELLS = frozenset(
    {"NA", "#N/A", "NULL", "\\N"}
    # What a spreadsheet saves for text that began with a sign, and so was run as a formula.
    | {"#NAME?", "#NOM?", "#NOME?", "#NAAM?", "#¿NOMBRE?", "#VALUE!", "#ERROR!"}
)

_JSON_ARRAYS = "json-arrays"
"""The layout kind of arrays that hold something else than objects. They are parsed whole."""
_OTHER_ARRAY = re.compile(rb'\s*\[\s*("|\[\s*\{)')
_DECLARED_ENCODING = re.compile(rb"\A(\s*<\?xml[^>]*?)\sencoding=.(?!iso-2022)[\w.-]+.", re.I)
_CSV, _JSON = CsvFormat(filler=None), JsonFormat()
_JUDGED_ROWS = 50
_MAX_NAME_WORDS = 4
"""A cell with more words is taken for a post, not for the name of a column."""


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what a reader of posts would otherwise detect from the content."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The column for "id", "text", "time" or "author", if it does not have a usual name."""
    format: str | None = None
    """"json", "csv", "parquet", "feed" or "lines". By default it is detected from the content."""
    encoding: str | None = None
    day_first: bool | None = None
    """Whether 03/04/2024 is 3 April. By default it is inferred from the file's other dates."""
    sheet: str | None = None
    """The name of the sheet to read from each workbook."""


class PostFormat(Format[Any]):
    """The details of a JSON layout are the character with which a whole file ends, if any.

    Those of a CSV layout are the columns in which NA is an author's name, not a missing value.
    """

    max_chunk_bytes = 4 << 20

    def __init__(self, options: ReadOptions) -> None:
        self._options = options

    def inspect(self, head: Head) -> Layout | None:
        options, found = self._options, detect_format(head.content, head.suffix)
        kind = found if found == PARQUET else options.format or found
        if kind == PARQUET:
            return ParquetFormat().inspect(head)
        refuse_binary(head)
        if head.content[:100].count(0) > 1:
            raise UsageError(f"{head.name} is not text: name its encoding with --encoding.")
        if head.is_growing and not head.content.strip(b" \t\r\n[{"):
            return None
        if kind == JSON:
            return _json_layout(head)
        if kind == FEED or options.format == LINES:
            return Layout(kind or LINES)
        text = "\n".join(split_lines(head.content))
        if not (header := _find_table(text, options, is_csv=kind == CSV)):
            return Layout(LINES)
        _check_chosen_columns(head.name, header, options)
        # Not `column_1`, whose content would be judged as in a table without a header.
        layout = _CSV.layout(head, header._replace(names=[n or "(blank)" for n in header.names]))
        return layout._replace(details=_columns_with_author_na(text, header, options))

    def cut(self, data: bytes, layout: Layout) -> int:
        if layout.kind in (FEED, _JSON_ARRAYS):
            return 0
        if layout.kind == LINES:
            return end_of_lines(data)
        return (_CSV if layout.kind == CSV else _JSON).cut(data, layout)

    def decode(self, block: Block, reject: Reject) -> list[Any]:
        with suppress(DamagedInputError):
            return [value for _, value in raw_records(block) if not isinstance(value, BadRecord)]
        return []


def raw_records(block: Block) -> Iterator[NumberedValue]:
    """Parse a block, one record at a time."""
    kind, first = block.layout.kind, block.line or 1
    if kind == PARQUET:
        rows: Any = block.content
        return enumerate(rows.iter_rows(named=True), first)
    if kind == CSV:
        return _table_rows(block)
    if kind == FEED:
        return rss.iter_feed_entries(block.name, io.BytesIO(_with_true_encoding(block.content)))
    if kind == LINES:
        lines = enumerate(split_lines(block.content), first)
        return ((n, line if is_decoded(line) else UNDECODABLE) for n, line in lines if line.strip())
    if kind == _JSON_ARRAYS:
        return _array_items(block)
    return (value for at, piece in split_values(block) for value in json_values(block, at, piece))


def json_values(block: Block, index: int, piece: bytes) -> Iterator[NumberedValue]:
    """Parse one of the pieces that `split_values` yields."""
    line = (block.line or 1) + index
    if block.layout.kind == JSON_OBJECTS and not piece.startswith(b"{"):
        # The items of an array that are no objects come in one piece with the next object.
        text = piece.decode(errors="surrogateescape").strip(" \t\r\n,;]")
        items = parse_leniently(f"[{text}]")
        return ((line, item) for item in (items if isinstance(items, list) else [items]))
    return JsonLines(line, b" ".join(piece.splitlines())).values()


def table_row(cells: Mapping[str, str | None], layout: Layout) -> dict[str, str] | None:
    """Return a row of CSV as a record, or None if it is blank or repeats the header."""
    row = {name: cell for name, cell in cells.items() if cell is not None}
    if not "".join(row.values()).strip() or [c.strip("\ufeff ") for c in row.values()] == [*cells]:
        return None
    return {name: cell_value(cell, name, layout) for name, cell in row.items()}


def cell_value(cell: str, name: str, layout: Layout) -> str:
    if cell.startswith('="') and cell.endswith('"'):  # Exporters do this to keep ids exact.
        return cell[2:-1]
    return "" if cell in MISSING_CELLS and not (cell == "NA" and name in layout.details) else cell


def _table_rows(block: Block) -> Iterator[NumberedValue]:
    undecodable, has_utf8 = 0, block.offset > HEAD_BYTES
    for index, text, cells in _CSV.parse(block):
        line = (block.line or 1) + index
        if not isinstance(cells, BadRecord):
            has_utf8 = has_utf8 or not text.isascii()
            if row := table_row(cells, block.layout):
                yield line, row
        elif cells.reason != WRONG_ENCODING:
            yield line, cells
        elif (undecodable := undecodable + 1) > 1 and not has_utf8:
            raise UsageError(f"{block.name} cannot be read, because {UNDECODABLE.reason}.")
        else:
            yield line, UNDECODABLE


def _json_layout(head: Head) -> Layout:
    layout = _JSON.inspect(head)
    if layout.kind != JSON_OBJECTS:
        return Layout(_JSON_ARRAYS, details="]") if _OTHER_ARRAY.match(head.content) else layout
    is_array = head.content[layout.start :].lstrip().startswith(b"[")
    return layout._replace(details="]" if is_array else "}")


def _array_items(block: Block) -> Iterator[NumberedValue]:
    values = list(JsonLines(1, b" ".join(block.content.splitlines())).values())
    if any(isinstance(value, BadRecord) for _, value in values):
        values = list(JsonLines(1, block.content).values())
    for line, value in values:
        yield from ((line, item) for item in (value if isinstance(value, list) else [value]))


def _with_true_encoding(feed: bytes) -> bytes:
    """Drop the encoding that a feed declares, if it has been converted to UTF-8."""
    is_utf8 = is_decoded(feed.decode(errors="surrogateescape"))
    return _DECLARED_ENCODING.sub(rb"\1", feed) if is_utf8 else feed


def _find_table(head: str, options: ReadOptions, *, is_csv: bool) -> Header | None:
    """Find a table's header by its names, or else the table by its shape."""
    finder = ColumnFinder(ROLES, options.columns)
    named = find_header(head, lambda names: len(finder.by_name(names)))
    roles = finder.by_name(named.names) if named else {}
    is_data = named and len(roles) < 2 and _is_data(named.names)
    if named and roles and not is_data and _is_table_header(named, roles, options):
        return named
    if named and is_csv and "text" in roles and not is_data:
        return named
    lines = head.split("\n")
    if (guessed := guess_header(lines, None, is_growing=False)) is None:
        return None
    rows = _rows_below(lines, guessed)
    headings = (guessed.names[index] for index in _time_indexes(guessed, rows))
    has_heading_over_times = any(name and not looks_like_time("time", name) for name in headings)
    if _is_data(guessed.names) and not has_heading_over_times:
        header = Header(0, guessed.separator, unnamed_columns(len(guessed.names)))
        if not (rows := _rows_below(lines, header)):
            return None  # Posts with commas in them.
    else:
        header = guessed._replace(names=list(distinct_names(guessed.names)))
    has_times = len(rows) > 1 and len(header.names) > 1 and _time_indexes(header, rows)
    return header if is_csv or options.columns or has_times else None


def _columns_with_author_na(head: str, header: Header, options: ReadOptions) -> tuple[str, ...]:
    """Return the authors' columns, unless the first rows show that NA marks missing values."""
    authors = ColumnFinder(ROLES, options.columns).by_name(header.names).get("author")
    if not (authors and (rows := _rows_below(head.split("\n"), header))):
        return ()
    for name, cells in zip(header.names, zip(*rows, strict=True), strict=True):
        if cells.count("NA") > (len(cells) / 2 if name in authors else 0):
            return ()
    return tuple(authors)


def _is_data(cells: Sequence[str]) -> bool:
    """Return whether a row has a date or a sentence, and so is unlikely to be a header."""
    has_number = any(cell.isdecimal() for cell in cells)
    sentences = (cell for cell in cells if is_prose(cell) and not cell.endswith("?"))
    return any(looks_like_time("time", cell) for cell in cells) or any(
        has_number or len(cell.split()) > _MAX_NAME_WORDS for cell in sentences
    )


def _rows_below(lines: list[str], header: Header) -> list[list[str]]:
    """Return the first rows that have the header's width, or none unless nearly all have it."""
    below = iter(lines[header.line :])
    rows = [cells for _, cells in islice(split_rows(below, header), _JUDGED_ROWS) if cells]
    whole = [row for row in rows if isinstance(row, list) and len(row) == len(header.names)]
    return whole if len(whole) > 0.8 * len(rows) else []


def _time_indexes(header: Header, rows: list[list[str]]) -> list[int]:
    """Return the positions of the columns that hold times."""
    names = header.names if header.line else ["time"] * len(header.names)
    columns = enumerate(zip(names, zip(*rows, strict=True), strict=False))
    return [at for at, (name, cells) in columns if all(looks_like_time(name, c) for c in cells)]


def _is_table_header(header: Header, roles: Collection[str], options: ReadOptions) -> bool:
    """Return whether this line is a table's header, rather than a post that has commas."""
    if options.columns or (len(roles) > 1 and len(roles) >= len(header.names) / 10):
        return True
    is_plain = all(re.fullmatch(r"[\w.]*", name) for name in header.names)
    return header.line == 1 and is_plain and "text" in map(str.lower, header.names)


def _check_chosen_columns(file_name: str, header: Header, options: ReadOptions) -> None:
    found = ColumnFinder(ROLES, options.columns).by_name(header.names)
    for role, name in options.columns.items():
        if name and role not in found:
            raise UsageError(
                f"{file_name} has no column {name!r} among {header.names[:30]}: "
                f"name one of those with --{role}-column."
            )
