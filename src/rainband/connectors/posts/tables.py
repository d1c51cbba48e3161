"""Parses blocks of flat JSON, CSV and Parquet into columns, with no object for each record.

A row that only the record parser can read has no text in its table.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from rainband.connectors.files.formats import Block
from rainband.connectors.files.formats.json import decode_objects, has_lines, split_values
from rainband.connectors.posts.detection import (
    MISSING_CELLS,
    NumberedValue,
    cell_value,
    json_values,
    table_row,
)
from rainband.formats.bulk_csv import split_csv, split_regular_csv
from rainband.formats.bulk_times import from_micros, recent_micros
from rainband.formats.csv import from_cell

_MIN_CSV_BYTES = 128 << 10
"""A smaller block is parsed in less time than Polars takes to import."""


class Table(NamedTuple):
    columns: dict[str, list[Any]]
    records: Callable[[int], Iterable[NumberedValue]]
    """Returns what the record parser makes of the row at an index."""


class JsonTables:
    """Parses objects that have all the `required` keys, and no keys but `names`."""

    def __init__(
        self, names: Sequence[str], required: Collection[str], wanted: Collection[str]
    ) -> None:
        keys = {f"_{index}": name for index, name in enumerate(names)}
        fields: list[Any] = [
            (field, Any if name in wanted else msgspec.Raw, *[None] * (name not in required))
            for field, name in keys.items()
        ]
        self._row: Any = msgspec.defstruct(
            "Row", fields, rename=keys, kw_only=True, forbid_unknown_fields=True, gc=False
        )
        self._decoder, self._blank = (
            msgspec.json.Decoder(self._row),
            self._row(**dict.fromkeys(keys)),
        )
        self._getters = {name: attrgetter(field) for field, name in keys.items() if name in wanted}

    def table(self, block: Block, lines: int) -> Table:
        pieces = cache(lambda: [piece for piece in split_values(block) if piece[1].strip()])

        def columns_of(rows: list[Any]) -> dict[str, list[Any]]:
            return {name: list(map(get, rows)) for name, get in self._getters.items()}

        rows = self._decode_all(block, lines) or [self._decode(piece) for _, piece in pieces()]
        return Table(columns_of(rows), lambda index: json_values(block, *pieces()[index]))

    def _decode_all(self, block: Block, lines: int) -> list[Any] | None:
        with suppress(ValueError, RecursionError):
            if not has_lines(block):
                return decode_objects(block.content, self._row)
            if len(rows := self._decoder.decode_lines(block.content)) == lines:
                return rows
        return None

    def _decode(self, piece: bytes) -> Any:
        try:
            return self._decoder.decode(piece)
        except (ValueError, RecursionError):
            return self._blank


def csv_table(block: Block, wanted: Collection[str], text: str) -> Table | None:
    """Return None for a block that is small, or on which Polars and our parser could differ."""
    content, separator, names = block.content, block.layout.separator, block.layout.names
    is_too_small = len(content) < _MIN_CSV_BYTES and "polars" not in sys.modules
    if is_too_small or (frame := split_regular_csv(content, separator, len(names))) is None:
        return None
    import polars as pl

    cells = {name: pl.nth(names.index(name)) for name in wanted}
    is_special = (c.str.contains("^['=]") | c.is_in(list(MISSING_CELLS)) for c in cells.values())
    is_header = pl.nth(names.index(text)).str.strip_chars("\ufeff ").is_in(list(names))
    may_have_header, specials = frame.select(
        may_have_header=is_header.any(),
        specials=pl.any_horizontal(is_special).arg_true().implode(),
    ).row(0)
    if may_have_header:
        return None
    columns = {name: frame.to_series(names.index(name)).to_list() for name in wanted}
    for name, column in columns.items():
        for index in specials:
            column[index] = cell_value(from_cell(column[index]), name, block.layout)

    def records(index: int) -> Iterator[NumberedValue]:
        cells = map(from_cell, frame.row(index))
        if row := table_row(dict(zip(names, cells, strict=True)), block.layout):
            yield (block.line or 1) + index, row

    return Table(columns, records)


def csv_keys(block: Block, wanted: Collection[str]) -> Table | None:
    """Return a few columns, unchecked. A row that Polars splits wrongly gets no usable time."""
    names = block.layout.names
    numbers = sorted(map(names.index, wanted))
    if (frame := split_csv(block.content, block.layout.separator, len(names), numbers)) is None:
        return None
    columns = {names[n]: column.to_list() for n, column in zip(numbers, frame, strict=True)}
    return Table(columns, lambda _: ())


def parquet_table(block: Block, wanted: Collection[str], time: str | None) -> Table:
    """`time` names the column that alone gives the times, in which a time with no zone is UTC."""
    import polars as pl

    frame: Any = block.content
    columns = {}
    for name in wanted:
        column, micros = frame.get_column(name), None
        if name == time and column.dtype == pl.Datetime and not column.has_nulls():
            micros = recent_micros(column.dt.epoch("us").to_numpy())
        columns[name] = column.to_list() if micros is None else from_micros(micros)
    return Table(columns, lambda index: [((block.line or 1) + index, frame.row(index, named=True))])
