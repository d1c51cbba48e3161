"""What must be known of an input to write its rows again, or to read their fields."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from rainband.connectors.files.formats import PARQUET
from rainband.flow.sampling.rounds import hash_text
from rainband.formats.csv import Header, allow_long_cells, split_rows
from rainband.formats.json import JsonLines
from rainband.formats.text import BadRecord

LINES, CSV, JSON = "lines", "csv", "jsonl"


class RowSchema(NamedTuple):
    """The memory keeps each only once, under its `id`."""

    kind: str
    header: bytes = b""
    """A CSV's, as it was written and without its end. For Parquet, the schema."""
    line_end: bytes = b"\n"
    separator: str = ""
    names: tuple[str, ...] = ()
    suffix: str = ""

    @property
    def id(self) -> int:
        return hash_text(repr(tuple(self))) >> 16

    def as_written(self, rows: Sequence[bytes]) -> list[bytes]:
        """Each with a line end."""
        if self.kind != LINES:
            return [row + self.line_end for row in rows]
        return [row if row.endswith(self.line_end[-1:]) else row + self.line_end for row in rows]

    def records(self, rows: Sequence[bytes]) -> list[Any]:
        """As Python's values. A row that is not what its format promises is given as text."""
        if self.kind == PARQUET:
            from rainband.apps.sampling.parquet import decode_rows  # Slow to import.

            return decode_rows(self.header, rows).to_dicts()
        return list(map({CSV: self._cells, JSON: json_value}.get(self.kind, _text), rows))

    def _cells(self, row: bytes) -> Any:
        allow_long_cells()
        header = Header(0, self.separator, list(self.names))
        lines = (line.decode(errors="replace") for line in row.splitlines())
        _, cells = next(split_rows(lines, header))
        if isinstance(cells, BadRecord):
            return _text(row)
        return dict(zip(self.names, cells + [""] * (len(self.names) - len(cells)), strict=True))


Row = tuple[int, bytes]
"""The id of its shape, and its bytes."""
SchemasById = dict[int, RowSchema]


def group_by_schema(
    rows: Iterable[Row], shapes: SchemasById
) -> Iterator[tuple[RowSchema, list[bytes]]]:
    for key, run in groupby(rows, itemgetter(0)):
        yield shapes[key], list(map(itemgetter(1), run))


def as_records(rows: Iterable[Row], shapes: SchemasById) -> Iterator[Any]:
    for shape, contents in group_by_schema(rows, shapes):
        yield from shape.records(contents)


def json_value(row: bytes) -> Any:
    """As leniently as other files of JSON are read. What is not JSON is given as text."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(row)
    values = [value for _, value in JsonLines(0, row).values()]
    return values[0] if len(values) == 1 and isinstance(values[0], dict) else _text(row)


def _text(row: bytes) -> str:
    return row.removesuffix(b"\n").removesuffix(b"\r").decode(errors="replace")
