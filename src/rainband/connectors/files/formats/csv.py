"""The CSV format: finds where rows end, and parses them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

from rainband.connectors.files.formats.base import (
    Block,
    Dialect,
    Format,
    Head,
    Layout,
    ParsedRecord,
    end_of_lines,
    good_values,
    refuse_binary,
)
from rainband.connectors.files.formats.lines import WRONG_ENCODING, split_text
from rainband.connectors.files.formats.spark_csv import SparkCsv
from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.formats.csv import (
    MAX_CELL_CHARACTERS,
    MAX_REREADS,
    Header,
    allow_long_cells,
    backslash_patterns,
    distinct_names,
    from_cell,
    guess_header,
    may_continue_rows,
    may_have_escaped_cells,
    split_rows,
)
from rainband.formats.detection import CSV
from rainband.formats.text import MAX_HEAD_BYTES, BadRecord, is_decoded, split_lines

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\n|\r)")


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
            return None if head.is_growing else Layout(CSV, len(head.content), ",", ("value",))
        return self.layout(head, header)

    @staticmethod
    def layout(head: Head, header: Header) -> Layout:
        """Return the layout for a header that ends on line `header.line` of the head."""
        if not is_decoded("".join(header.names)):
            raise UsageError(f"{head.name} has a header that cannot be read: {WRONG_ENCODING}.")
        start = sum(map(len, head.content.splitlines(keepends=True)[: header.line]))
        if end_of_lines(head.content) < start > MAX_HEAD_BYTES // 2:
            raise UsageError(
                f"{head.name} begins with a line of over {MAX_HEAD_BYTES >> 20} MiB: "
                "save it with one row on each line, or with fewer columns."
            )
        return Layout(CSV, start, header.separator, distinct_names(header.names))

    def cut(self, data: bytes, layout: Layout) -> int:
        if b'"' not in data:
            return end_of_lines(data)
        patterns = _csv_patterns(layout.separator)
        one_row, rows, open_row, _, backslash_row, open_backslash_row = patterns
        end = 0 if may_continue_rows(data) else _end_of_regular_rows(data, layout.separator)
        rescanned = 0
        while True:
            end = whole.end() if (whole := rows.match(data, end)) else end
            is_short = len(data) - end < MAX_CELL_CHARACTERS
            if is_short and open_row.fullmatch(data, end):
                return end
            if (row := backslash_row.match(data, end)) and row.end() < len(data):
                end = row.end() + 1 + data.startswith(b"\r\n", row.end())
                continue
            may_close = is_short and open_backslash_row.fullmatch(data, end)
            # A line with a stray quote is a record by itself, as it is to `split_rows`.
            last_line = row.end() if (row := one_row.match(data, end)) else end
            if may_close or not (stray := _LINE.match(data, last_line)):
                return end
            rescanned += opened.end() - end if (opened := open_row.match(data, end)) else 0
            if rescanned > MAX_REREADS * len(data):
                return end_of_lines(data)
            end = stray.end()

    def decode(self, block: Block, reject: Reject) -> list[dict[str, str]]:
        allow_long_cells()
        if rows := _parse_regular_csv(block):
            return list(map(dict, map(zip, repeat(block.layout.names), rows)))
        return good_values(self.parse(block), block, reject)

    def parse(self, block: Block) -> Iterator[ParsedRecord]:
        """Yield each row, good or bad, with its place."""
        allow_long_cells()
        names, lines = list(block.layout.names), block.content.splitlines()
        header = Header(-1, block.layout.separator, names)
        for index, cells in split_rows(iter(split_lines(block.content, keep_ends=True)), header):
            if isinstance(cells, BadRecord):
                yield index, lines[index], cells
            elif not is_decoded(row := header.separator.join(cells)):
                yield index, row.encode(errors="surrogateescape"), BadRecord(WRONG_ENCODING)
            elif _reorders_header(cells, names):
                raise UsageError(
                    f"{block.place(index)} repeats the header with its columns in another order: "
                    "split the file there, and read the parts as separate files."
                )
            elif any(cells) and not _repeats_header(cells, names):
                text = b"\n".join(lines[index : index + len(f"{row} ".encode().splitlines())])
                cells += [self._filler] * (len(names) - len(cells))
                yield index, text, dict(zip(names, cells, strict=True))

    @staticmethod
    def row_length(data: bytes, offset: int, layout: Layout) -> int:
        """Return how many lines the row at this offset has. A stray quote leaves it at one."""
        patterns, limit = _csv_patterns(layout.separator), offset + 2 * MAX_CELL_CHARACTERS
        row = patterns.row.match(data, offset, limit)
        if not row or (
            row[0].endswith(b'\\"') and not patterns.standard_rest.match(data, row.end(), limit)
        ):
            row = patterns.backslash_row.match(data, offset, limit) or row
        return len(row[0].splitlines()) if row else 1


def detect_dialect(head: Head, layout: Layout) -> Dialect:
    """Go by the layout, so that a format which delegates to `CsvFormat` has its dialects too."""
    if layout.kind == CSV and layout.separator:
        return SparkCsv(head.name, head.content[layout.start :], layout.separator)
    return Dialect()


class _Patterns(NamedTuple):
    row: re.Pattern[bytes]
    complete_rows: re.Pattern[bytes]
    open_row: re.Pattern[bytes]
    standard_rest: re.Pattern[bytes]
    backslash_row: re.Pattern[bytes]
    open_backslash_row: re.Pattern[bytes]


@cache
def _csv_patterns(separator: str) -> _Patterns:
    between = re.escape(separator)
    opened = r' *+"[^"]*+(?:""[^"]*+)*+'
    cell = rf'(?:{opened}"|(?! *+")[^{between}\r\n]*+)'
    row = rf"{cell}(?:{between}{cell})*+"
    standard_rest = backslash_patterns(separator).standard_rest
    patterns = (
        rf"{row}(?=[\r\n]|\Z)",
        rf'(?:{row}(?:(?<!\\")|(?={standard_rest}))(?:\r\n|\n|\r))+',
        rf"(?:{cell}{between})*+(?:{opened}|{cell})",
        standard_rest,
        rf"{backslash_patterns(separator).row}(?=[\r\n]|\Z)",
        backslash_patterns(separator).open_row,
    )
    return _Patterns(*(re.compile(pattern.encode()) for pattern in patterns))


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
    if may_continue_rows(block.content):
        return None
    try:
        text = block.content.decode()
        if (
            '"' in text
            or f"{separator} " in text
            or "\n " in text
            or "\r " in text
            or text.startswith(" ")
        ):
            lines = io.StringIO(text, newline="")
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        else:
            rows = [line.split(separator) for line in split_text(text)]
    except (UnicodeDecodeError, csv.Error):
        return None
    if may_have_escaped_cells(block.content):
        rows = [list(map(from_cell, row)) for row in rows]
    is_even = set(map(len, rows)) == {len(names)} and all(map(any, rows))
    is_regular = is_even and set(names).isdisjoint(map(itemgetter(0), rows))
    return rows if is_regular and "\ufeff" not in text else None


def _reorders_header(cells: list[str], names: list[str]) -> bool:
    """Two names, such as "a" and "b", could well be values."""
    if len(cells) < 3 or cells[-1] not in names or _repeats_header(cells, names):
        return False
    return sorted(cell.removeprefix("\ufeff") for cell in cells) == sorted(names)


def _repeats_header(cells: list[str], names: list[str]) -> bool:
    """Detect the header of a concatenated file. With one column, it could be a value."""
    return len(names) > 1 and [cells[0].removeprefix("\ufeff"), *cells[1:]] == names
