"""CSV and its relatives, as dicts of text."""

import csv
import re
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from typing import Any

from rainband.connectors.files.csv_records import (
    MAX_CELL_CHARACTERS,
    REREADS,
    Header,
    allow_long_cells,
    split_rows,
)
from rainband.connectors.files.formats.headers import distinct_names, guess_header
from rainband.connectors.files.formats.interface import (
    UNDECODABLE,
    Block,
    Format,
    Head,
    Layout,
    end_of_lines,
)
from rainband.connectors.files.formats.lines import lines_of, refuse_binary
from rainband.connectors.files.text import BadRecord, is_decoded, split_lines
from rainband.core.errors import UsageError
from rainband.flow.source import Reject

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\n|\r)")


class CsvFormat(Format[dict[str, str]]):
    """With `columns`, the files have no header. `filler` is for cells that a short row lacks."""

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
        """For a header that ends on line `header.line` of the head."""
        if not is_decoded("".join(header.names)):
            raise UsageError(f"{head.name} has a header that cannot be read: {UNDECODABLE}.")
        start = sum(map(len, head.content.splitlines(keepends=True)[: header.line]))
        return Layout("csv", start, header.separator, distinct_names(header.names))

    def cut(self, data: bytes, layout: Layout) -> int:
        if b'"' not in data:
            return end_of_lines(data)
        rows, open_row = _patterns(layout.separator)
        end = rescanned = 0
        while True:
            end = whole.end() if (whole := rows.match(data, end)) else end
            may_close = len(data) - end < MAX_CELL_CHARACTERS and open_row.fullmatch(data, end)
            # A line with a stray quote is a record by itself, as it is to `split_rows`.
            if may_close or not (stray := _LINE.match(data, end)):
                return end
            rescanned += opened.end() - end if (opened := open_row.match(data, end)) else 0
            if rescanned > REREADS * len(data):
                return end_of_lines(data)
            end = stray.end()

    def decode(self, block: Block, reject: Reject) -> list[dict[str, str]]:
        allow_long_cells()
        rows = _regular_rows(block) or _rows_one_by_one(block, reject, self._filler)
        return list(map(dict, map(zip, repeat(block.layout.names), rows)))


@cache
def _patterns(separator: str) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """For whole rows, and for a row that stops before its end."""
    between = re.escape(separator)
    opened = r' *+"[^"]*+(?:""[^"]*+)*+'
    cell = rf'(?:{opened}"|(?! *+")[^{between}\r\n]*+)'
    rows = rf"(?:{cell}(?:{between}{cell})*+(?:\r\n|\n|\r))+"
    return re.compile(rows.encode()), re.compile(
        rf"(?:{cell}{between})*+(?:{opened}|{cell})".encode()
    )


def _regular_rows(block: Block) -> list[list[str]] | None:
    """All at once, unless any row needs a closer look."""
    separator, names = block.layout.separator, list(block.layout.names)
    try:
        text = block.content.decode()
        lines = lines_of(text)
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


def _rows_one_by_one(block: Block, reject: Reject, filler: Any) -> list[list[str]]:
    names, lines = list(block.layout.names), block.content.splitlines()
    header = Header(-1, block.layout.separator, names)
    rows = []
    for index, cells in split_rows(iter(split_lines(block.content)), header):
        if isinstance(cells, BadRecord):
            block.reject_line(reject, index, lines[index], cells.reason)
        elif not is_decoded(row := header.separator.join(cells)):
            block.reject_line(reject, index, row.encode(errors="surrogateescape"), UNDECODABLE)
        elif any(cells) and not _repeats_header(cells, names):
            rows.append(cells + [filler] * (len(names) - len(cells)))
    return rows


def _repeats_header(cells: list[str], names: list[str]) -> bool:
    """As happens when files are joined. In a single column, it may as well be a value."""
    return len(names) > 1 and [cells[0].removeprefix("\ufeff"), *cells[1:]] == names
