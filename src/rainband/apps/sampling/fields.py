"""Reads a field of each row."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import msgspec

from rainband.apps.sampling.formats import DecodedBlock
from rainband.apps.sampling.schemas import CSV, JSON, LINES, json_value
from rainband.connectors.files.formats import PARQUET
from rainband.core.errors import UsageError
from rainband.core.terminal import shortened

UNPARSABLE = object()
"""In place of a field of a row that could not be parsed."""


def groups_of(piece: DecodedBlock, name: str) -> list[Any]:
    """Each is text, so that 7 and "7" are one group, or else `UNPARSABLE`."""
    return list(map(_as_text, column_of(piece, name, "--by")))


def column_of(piece: DecodedBlock, name: str, option: str) -> Iterable[Any]:
    shape, fields = piece.shape, piece.fields
    if shape.kind == JSON:
        return map(partial(_field, name), piece.rows.take(range(len(piece.rows))))
    if shape.kind == LINES:
        raise UsageError(
            f"{piece.name} has plain lines, with no field for {option}: "
            "give it a header, or name its kind with --format."
        )
    if (found := find_name(name, shape.names)) is None:
        raise UsageError(
            f"{piece.name} has no column {name!r} among {shortened(str([*shape.names]), 500)}: "
            f"name one of those with {option}."
        )
    if shape.kind == PARQUET:
        return list(fields[found])
    assert shape.kind == CSV
    at = shape.names.index(found)
    return [
        UNPARSABLE if row is None else row[at].strip() if at < len(row) else "" for row in fields
    ]


def _field(name: str, row: bytes) -> Any:
    """a.b is the field b of the object a, unless a field has that very name."""
    if not isinstance(value := json_value(row), dict):
        return UNPARSABLE
    if name in value:
        return value[name]
    for step in name.split("."):
        key = find_name(step, tuple(value)) if isinstance(value, dict) else None
        value = None if key is None else value[key]
    return value


def find_name(name: str, names: Sequence[str]) -> str | None:
    """Letter case and punctuation matter only if they must."""
    if name in names:
        return name
    return next((each for each in names if _normalize(each) == _normalize(name)), None)


@lru_cache(maxsize=4096)
def _normalize(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or value is UNPARSABLE:
        return value or ""
    return msgspec.json.encode(value, enc_hook=str).decode().removesuffix(".0").strip('"')
