"""Finds a table's header by its shape, when nothing is known of its names."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from statistics import median_low
from typing import NamedTuple

from rainband.connectors.files.csv_records import (
    SEPARATORS,
    TITLE_LINES,
    Header,
    allow_long_cells,
    as_name,
)

_SAMPLE_LINES = 2 * TITLE_LINES
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")


class _Row(NamedTuple):
    last_line: int
    cells: list[str]
    width: int
    """Up to the last cell that is not empty."""


def guess_header(lines: Sequence[str], separator: str | None, is_growing: bool) -> Header | None:
    """The first row as wide as most, by the separator that most rows agree on."""
    allow_long_cells()
    tables = {each: _rows(lines[:_SAMPLE_LINES], each) for each in separator or SEPARATORS}
    if guesses := [guess for each, rows in tables.items() if (guess := _guess(rows, each))]:
        return max(guesses, key=lambda guess: guess[0])[1]
    separator = separator or ","
    rows = tables[separator]
    # A lone cell may yet prove to be a title, and the line after it the header.
    is_doubtful = len(rows) < 2 or any(table and table[-1].width > 1 for table in tables.values())
    if not rows or (is_growing and is_doubtful):
        return None
    return Header(
        rows[0].last_line, separator, [as_name(c) for c in rows[0].cells[: rows[0].width]]
    )


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """So that no column hides another."""
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        chosen = name or f"column_{number}"
        while chosen in distinct or (chosen != name and chosen in names):
            chosen = f"{chosen}_{number}"
        distinct[chosen] = None
    return tuple(distinct)


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in reader:
            if width := max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0):
                rows.append(_Row(reader.line_num, cells, width))
    return rows


def _guess(rows: list[_Row], separator: str) -> tuple[tuple[int, ...], Header] | None:
    """The header for this separator, after its merit."""
    wide = [row for row in rows if row.width > 1]
    if not wide:
        return None
    usual = median_low(row.width for row in wide)
    header = next(row for row in wide if row.width >= usual)
    if _has_numbers(header) and not _has_numbers(wide[0]):
        header = wide[0]  # It is the rows that are too wide.
    below = [row for row in rows if row.last_line > header.last_line]
    agreeing = sum(row.width <= len(header.cells) <= len(row.cells) for row in below)
    if header is not rows[0] and 2 * sum(len(row.cells) > 1 for row in below) <= len(below):
        return None  # One column, in which a few values have this character.
    width = max(row.width for row in (header, *below) if row.width <= len(header.cells))
    names = list(map(as_name, header.cells[:width]))
    merit = (agreeing, -header.last_line, width)
    return merit, Header(header.last_line, separator, names)


def _has_numbers(row: _Row) -> bool:
    return any(map(_NUMBER.fullmatch, row.cells))
