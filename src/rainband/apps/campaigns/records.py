"""Impressions that are not in a table: JSON objects, and lines of four fields."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from rainband.apps.campaigns.columns import DAY, POSITIONAL, Columns
from rainband.connectors.files.time_columns import on_day
from rainband.core.errors import UsageError
from rainband.flow.source import Reject

_MAX_DEPTH = 8
_SPACES = re.compile(r"[ \t]+")


def frame_of_objects(
    values: Iterable[Any], columns: Columns, where: str, reject: Reject
) -> pl.DataFrame:
    rows = []
    for value in values:
        try:
            rows.append(fields_of(value, columns, where))
        except UsageError as error:
            reject(value, str(error))
    return frame_of_text(rows, columns.roles)


def frame_of_text(rows: list[list[str]], roles: tuple[str, ...]) -> pl.DataFrame:
    cells = zip(*rows, strict=True) if rows else [()] * len(roles)
    frame = pl.DataFrame(dict(zip(roles, cells, strict=True)), dict.fromkeys(roles, pl.String))
    return frame.select(pl.all().str.strip_chars())


def fields_of(value: Any, columns: Columns, where: str) -> list[str]:
    """The text of each role in a JSON object, or a `UsageError`."""
    if not isinstance(value, dict):
        raise UsageError(f"{where} has a record that is not a JSON object.")
    if dict in map(type, value.values()):
        value = dict(_flattened(value, "", _MAX_DEPTH))
    names = _find(columns, tuple(value), where)
    fields = [_as_text(value[name]) for name in names.values()]
    if DAY in names:
        *others, time, day = fields
        return [*others, on_day(day, time)]
    return fields


def fields_of_message(columns: Columns, value: bytes) -> list[str]:
    if value.lstrip().startswith(b"{"):
        return fields_of(msgspec.json.decode(value), columns, "A message")
    line = value.decode()
    fields = split_fields(line, " ") or split_fields(line, ",")
    if fields is None or columns.is_timed:
        wanted = "with a time" if columns.is_timed else f"or {' '.join(POSITIONAL)}"
        raise ValueError(f"expected a JSON object {wanted}")
    return fields


def split_fields(line: str, separator: str) -> list[str] | None:
    """The four fields of a line, if it has four. Any run of spaces and tabs is one space."""
    if '"' in line:
        with suppress(csv.Error):
            fields = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True))
            return _if_four(fields)
    return _if_four(_SPACES.split(line.strip()) if separator == " " else line.split(separator))


def _if_four(fields: list[str]) -> list[str] | None:
    return list(map(str.strip, fields)) if len(fields) == len(POSITIONAL) else None


@lru_cache(maxsize=256)
def _find(columns: Columns, names: tuple[str, ...], where: str) -> dict[str, str]:
    return columns.find(names, where)


def _flattened(value: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, each in value.items():
        if isinstance(each, dict) and depth:
            yield from _flattened(each, f"{prefix}{name}.", depth - 1)
        else:
            yield prefix + name, each


def _as_text(value: Any) -> str:
    """So that the id 7 is one id, whether it was saved as 7, 7.0 or "7"."""
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value).decode().removesuffix(".0")
