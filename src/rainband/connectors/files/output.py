"""Writes rows as JSON lines, CSV or Parquet. A file appears only once it is complete."""

import os
import secrets
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import astuple

from rainband.connectors.files.sources import Source
from rainband.connectors.files.writing.disk import (
    create,
    explaining_errors,
    hidden_beside,
    put_in_place,
    refuse_special_file,
)
from rainband.connectors.files.writing.stdout_sink import STANDARD_OUTPUT as STANDARD_OUTPUT
from rainband.connectors.files.writing.stdout_sink import print_lines
from rainband.connectors.files.writing.tables import as_cell, as_csv, convert_to_parquet
from rainband.core.errors import UsageError

_ROWS_PER_WRITE = 1024
_SUFFIXES = (".jsonl", ".csv", ".parquet", ".ndjson")

_encode_lines = msgspec.json.Encoder().encode_lines


class Output:
    """Where rows go. This one discards them."""

    def write(self, rows: Sequence[msgspec.Struct]) -> None:
        pass

    def publish(self, *, complete: bool) -> Path | None:
        """Put the rows in place, and return the file that has them."""
        return None

    def close(self) -> None:
        """Discard what was not published."""


class StandardOutput(Output):
    def write(self, rows: Sequence[msgspec.Struct]) -> None:
        print_lines(_encode_lines(rows))


class OutputFile(Output):
    """Rows gather in a hidden file beside the real one, until `publish`."""

    def __init__(self, path: Path, row_type: type[msgspec.Struct]) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        self._fields = msgspec.structs.fields(row_type)
        self._staged = hidden_beside(path, secrets.token_hex(4))
        create(self._staged, path)
        self._file = self._staged.open("wb")
        header = (
            _as_csv([[field.name for field in self._fields]]) if self._suffix == ".csv" else b""
        )
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[object] = self._writer.submit(self._file.write, header)

    def write(self, rows: Sequence[msgspec.Struct]) -> None:
        """Start on these rows in the background, once the previous ones are written."""
        with explaining_errors(self._path):
            self._writing.result()
        self._writing = self._writer.submit(self._append, rows)

    def publish(self, *, complete: bool) -> Path | None:
        """Incomplete rows never replace a file."""
        path = self._path
        while not complete and path.exists():
            path = path.with_suffix(f".partial{path.suffix}")
        with explaining_errors(self._path):
            self._writing.result()
            self._file.close()
            if self._suffix == ".parquet":
                self._convert_to_parquet()
            put_in_place(self._staged, path)
        return path

    def close(self) -> None:
        self._writer.shutdown()
        with suppress(OSError):
            self._file.close()
        self._staged.unlink(missing_ok=True)

    def _append(self, rows: Sequence[msgspec.Struct]) -> None:
        for begin in range(0, len(rows), _ROWS_PER_WRITE):
            some = rows[begin : begin + _ROWS_PER_WRITE]
            is_csv = self._suffix == ".csv"
            self._file.write(_as_csv(map(astuple, some)) if is_csv else _encode_lines(some))

    def _convert_to_parquet(self) -> None:
        import polars as pl  # Slow to import, and most runs never need it.

        kinds = {field.name: (*get_args(field.type), field.type)[0] for field in self._fields}
        times = {name: "instant" for name, kind in kinds.items() if kind is datetime}
        types = {bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
        schema = {name: types.get(kind, pl.String) for name, kind in kinds.items()}
        lines = self._staged.with_name(f"{self._staged.name}.jsonl")
        self._staged.replace(lines)
        try:
            create(self._staged, self._path)
            convert_to_parquet(lines, self._staged, times, schema)
        finally:
            lines.unlink()


def open_output(
    name: str | None, row_type: type[msgspec.Struct], inputs: Iterable[Source]
) -> Output:
    """Open "-" or a file, whose extension gives the format."""
    if name is None:
        return Output()
    if name == STANDARD_OUTPUT:
        return StandardOutput()
    path = Path(name).expanduser()
    refuse_to_overwrite(path, inputs)
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"End {name} in .jsonl, .csv or .parquet, or use - for standard output.")
    return OutputFile(path, row_type)


def refuse_to_overwrite(path: Path, inputs: Iterable[Source]) -> None:
    refuse_special_file(path)
    if path.exists() and any(os.path.samestat(path.stat(), each.stat()) for each in inputs):
        raise UsageError(f"{path} is an input, and would be destroyed: write to another name.")


def _as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    return as_csv(map(as_cell, row) for row in rows)
