"""Tables as people save them: any usual separator, a title above, empty rows, stray quotes."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rainband.connectors.files.text import UNDECODABLE, BadRecord, Text, is_decoded
from rainband.core.errors import UsageError

MAX_CELL_CHARACTERS = 1 << 20
SEPARATORS = ",\t;|"
TITLE_LINES = 30
REREADS = 4
"""On average, of what follows a stray quote. Then lines stand alone, or time would be squared."""
_SPARE_REREAD_LINES = 10_000
_MISSING = {"NA", "#N/A", "NULL", "\\N"}
_FAILED_FORMULAS = {"#NAME?", "#NOM?", "#NOME?", "#NAAM?", "#¿NOMBRE?", "#VALUE!", "#ERROR!"}
"""What a spreadsheet leaves of a post that began with a sign."""
_GUARDED_FORMULAS = ("'=", "'+", "'-", "'@")


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))


def find_header(
    head: str, count_known: Callable[[Sequence[str]], int], separators: str = SEPARATORS
) -> Header | None:
    """The early line with most of the expected column names, or else with most columns."""
    allow_long_cells()
    candidates = [
        Header(number, separator, _split(line, separator))
        for number, line in enumerate(head.split("\n")[:TITLE_LINES], 1)
        for separator in separators
        if line.strip()
    ]

    def merit(header: Header) -> tuple[int, bool]:
        return count_known(header.names), sum(map(bool, header.names)) > 1

    return max(candidates, key=merit, default=None)


def read_csv(text: Text, header: Header) -> Iterator[tuple[int, dict[str, str] | BadRecord]]:
    """Yield each row under the header's names, with the line on which it begins."""
    names, undecodable, has_utf8 = header.names, 0, False
    for line, cells in split_rows(islice(text.lines(), header.line, None), header):
        if isinstance(cells, BadRecord):
            yield line, cells
        elif not is_decoded(content := "".join(cells)):
            if (undecodable := undecodable + 1) > 1 and not has_utf8:
                raise UsageError(f"{text.name} cannot be read, because {UNDECODABLE.reason}.")
            yield line, UNDECODABLE
        elif content.strip() and [cell.strip("\ufeff ") for cell in cells] != names:
            has_utf8 |= not content.isascii()
            # Backwards, so that the first of two columns with one name wins.
            yield (
                line,
                dict(zip(names[len(cells) - 1 :: -1], map(_value, cells[::-1]), strict=True)),
            )


def _value(cell: str) -> str:
    if cell in _MISSING or cell in _FAILED_FORMULAS:
        return ""
    if cell.startswith('="') and cell.endswith('"'):  # As exporters keep an id from being rounded.
        return cell[2:-1]
    return cell[1:] if cell.startswith(_GUARDED_FORMULAS) else cell


def split_rows(below: Iterator[str], header: Header) -> Iterator[tuple[int, list[str] | BadRecord]]:
    """Yield the cells of each row below the header, with the line on which it begins."""
    lines = _Lines(below)
    width, number = len(header.names), header.line + 1
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while True:
        lines.taken.clear()
        try:
            cells: list[str] | None = next(rows)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        if cells is not None and not any(cells[width:]):
            yield number, cells[:width]
        else:
            # A stray quote swallows the lines after it. They get another chance.
            lines.put_back_all_but_first()
            yield number, _split_unquoted(lines.taken[0], header)
        number += len(lines.taken)


def _split_unquoted(line: str, header: Header) -> list[str] | BadRecord:
    width = len(header.names)
    cells = line.split(header.separator) if width > 1 else [line]
    if len(cells) == width and (header.separator == "\t" or not cells[-1].startswith('"')):
        return cells
    return BadRecord(f"it has a stray quote, or not the header's {width} columns")


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return list(map(as_name, cells))


def as_name(cell: str) -> str:
    return re.sub(r"\s+", " ", cell).strip()


class _Lines:
    def __init__(self, lines: Iterator[str]) -> None:
        self.taken: list[str] = []
        self._lines = lines
        self._put_back: deque[str] = deque()
        self._rereadable = _SPARE_REREAD_LINES

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if self._put_back:
            self.taken.append(self._put_back.popleft())
            self._rereadable -= 1
            if self._rereadable < 0 and len(self.taken) > 1:
                raise csv.Error
        else:
            self.taken.append(next(self._lines))
            self._rereadable += REREADS
        return self.taken[-1] + "\n"

    def put_back_all_but_first(self) -> None:
        self._put_back.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
