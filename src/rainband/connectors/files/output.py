"""Writes rows as JSON lines, CSV or Parquet. A file appears only once it is complete."""

import csv
import io
import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import astuple

from rainband.connectors.files.sources import Source
from rainband.core.errors import OutputClosedError, RainbandError, UsageError

STANDARD_OUTPUT = "-"
_ROWS_PER_WRITE = 1024
_SUFFIXES = (".jsonl", ".csv", ".parquet", ".ndjson")
_FORMULA = re.compile(r"\s*[=+\-@](?![\d.]+$)|[\t\r]")
_C1_CONTROLS = re.compile("[\x7f-\x9f]")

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
        lines = _encode_lines(rows)
        if sys.stdout.isatty():
            lines = _C1_CONTROLS.sub(
                lambda found: json.dumps(found[0])[1:-1], lines.decode()
            ).encode()
        try:
            sys.stdout.buffer.write(lines)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise OutputClosedError from None


class OutputFile(Output):
    """Rows gather in a hidden file beside the real one, until `publish`."""

    def __init__(self, path: Path, row_type: type[msgspec.Struct]) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        self._fields = msgspec.structs.fields(row_type)
        self._staged = path.resolve().with_name(f".{path.name}.{secrets.token_hex(4)}")
        try:
            self._file = self._staged.open("xb")
            if path.exists():
                shutil.copymode(path, self._staged)
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
        header = (
            _as_csv([[field.name for field in self._fields]]) if self._suffix == ".csv" else b""
        )
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[object] = self._writer.submit(self._file.write, header)

    def write(self, rows: Sequence[msgspec.Struct]) -> None:
        """Start on these rows in the background, once the previous ones are written."""
        with self._explaining_errors():
            self._writing.result()
        self._writing = self._writer.submit(self._append, rows)

    def publish(self, *, complete: bool) -> Path | None:
        """Incomplete rows never replace a file."""
        path = self._path
        while not complete and path.exists():
            path = path.with_suffix(f".partial{path.suffix}")
        with self._explaining_errors():
            self._writing.result()
            self._file.close()
            if self._suffix == ".parquet":
                self._convert_to_parquet()
            with self._staged.open("ab") as file:
                os.fsync(file.fileno())
            self._staged.replace(path.resolve())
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
        times = [name for name, kind in kinds.items() if kind is datetime]
        types = {bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
        schema = {name: types.get(kind, pl.String) for name, kind in kinds.items()}
        lines = self._staged.with_name(f"{self._staged.name}.jsonl")
        self._staged.replace(lines)
        try:
            self._staged.touch()
            shutil.copymode(lines, self._staged)
            with lines.open("rb") as source, self._staged.open("wb") as target:
                rows = pl.scan_ndjson(source, schema=schema)
                as_times = pl.col(times).str.to_datetime("%+", time_unit="us", time_zone="UTC")
                rows.with_columns(as_times).sink_parquet(target)
        finally:
            lines.unlink()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise RainbandError(f"{self._path} could not be written: {cause}.") from None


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
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not an ordinary file: write to another name.")
    if path.exists() and any(os.path.samestat(path.stat(), each.stat()) for each in inputs):
        raise UsageError(f"{path} is an input, and would be destroyed: write to another name.")


def _as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, bool):
        return "true" if value else "false"
    return msgspec.to_builtins(value)
