"""Encodes rows as the bytes of each kind of output file."""

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from rainband.core.errors import UsageError
from rainband.formats.csv import as_cell, as_csv
from rainband.formats.serialization import as_columns, as_json
from rainband.fs import Location


class RowEncoder(ABC):
    """A file's `columns` are plain data that is saved in its offset, and None until a row."""

    @abstractmethod
    def prepare(self, row: object) -> Any: ...

    def encode(self, rows: list[Any], columns: Any, path: Location) -> tuple[bytes, Any]:
        """Return the bytes that append the prepared rows to a file, and its new `columns`."""
        return self.join(rows), None

    def join(self, rows: list[Any]) -> bytes:
        return b"\n".join([*rows, b""])

    def columns_of(self, path: Location) -> Any:
        """Return the `columns` of an existing file that another writer created."""
        return None


class JsonEncoder(RowEncoder):
    def prepare(self, row: object) -> bytes:
        return as_json(row)


class LineEncoder(RowEncoder):
    def prepare(self, row: object) -> bytes:
        return row.encode() if isinstance(row, str) else as_json(row)


class CsvEncoder(RowEncoder):
    def __init__(self, columns: Sequence[str]) -> None:
        if isinstance(columns, str):
            raise UsageError(f"Give the columns as a list, as in columns={columns.split(',')}.")
        self._columns = dict.fromkeys(columns)

    def prepare(self, row: object) -> Any:
        columns = as_columns(row)
        if self._columns and isinstance(row, list | tuple) and not hasattr(row, "_fields"):
            columns = dict(zip(self._columns, columns.values(), strict=True))
        if self._columns and (extra := [name for name in columns if name not in self._columns]):
            raise ValueError(f"The row has the columns {extra}, which the header lacks.")
        cells = {name: as_cell(value) for name, value in columns.items()}
        as_json(cells)  # Fail on a lone surrogate now, while it can be a dead letter.
        return cells

    def encode(self, rows: list[Any], columns: Any, path: Location) -> tuple[bytes, Any]:
        used = self._columns or dict.fromkeys(name for row in rows for name in row)
        header = [] if columns else [map(as_cell, used)]
        columns = columns or tuple(used)
        if extra := [name for name in used if name not in columns]:
            raise UsageError(
                f"The header of {path} lacks the columns {extra}: write to another file, "
                "and name all its columns with write_csv(columns=...)."
            )
        return as_csv(header) + as_csv(map(row.get, columns) for row in rows), columns

    def columns_of(self, path: Location) -> Any:
        with io.TextIOWrapper(path.open("rb"), "utf-8-sig", "replace", newline="") as file:
            return tuple(next(csv.reader([file.readline(csv.field_size_limit())]), ())) or None


class ParquetEncoder(RowEncoder):
    """Encodes JSON lines, to be converted later. Its `columns` name those that hold times."""

    def prepare(self, row: object) -> tuple[bytes, dict[str, str]]:
        columns = as_columns(row, keep=(datetime, date))
        times = {
            name: _time_kind(value) for name, value in columns.items() if isinstance(value, date)
        }
        return as_json(columns), times

    def encode(self, rows: list[Any], columns: Any, path: Location) -> tuple[bytes, Any]:
        times = {name: kind for _, kinds in rows for name, kind in kinds.items()}
        return b"".join(line + b"\n" for line, _ in rows), times | (columns or {})


def _time_kind(time: date) -> str:
    if isinstance(time, datetime):
        return "local" if time.utcoffset() is None else "instant"
    return "date"
