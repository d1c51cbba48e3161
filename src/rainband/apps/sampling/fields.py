"""Extracts one field from every row of a block, for `--by` and `--time-column`."""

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
"""Stands in for the field of a row that could not be parsed."""


def groups_of(block: DecodedBlock, name: str) -> list[Any]:
    """Return each row's group as text, so that 7 and "7" are one group, or `UNPARSABLE`."""
    return list(map(_as_text, column_of(block, name, "--by")))


def column_of(block: DecodedBlock, name: str, option: str) -> Iterable[Any]:
    """Return the named field of each row. `option` is for error messages."""
    schema, fields = block.schema, block.fields
    if schema.kind == JSON:
        return map(partial(_field, name), block.rows.take(range(len(block.rows))))
    if schema.kind == LINES:
        raise UsageError(
            f"{block.name} has plain lines, with no field for {option}: "
            "add a header, or set its format with --format."
        )
    if (column := find_name(name, schema.names)) is None:
        raise UsageError(
            f"{block.name} has no column {name!r} among {shortened(str([*schema.names]), 500)}: "
            f"choose a column with {option}."
        )
    if schema.kind == PARQUET:
        return list(fields[column])
    assert schema.kind == CSV
    index = schema.names.index(column)
    return [
        UNPARSABLE if row is None else row[index].strip() if index < len(row) else ""
        for row in fields
    ]


def _field(name: str, row: bytes) -> Any:
    """Return a field of a JSON row. Unless a field is named "a.b", that is a nested path."""
    if not isinstance(value := json_value(row), dict):
        return UNPARSABLE
    if name in value:
        return value[name]
    for step in name.split("."):
        key = find_name(step, tuple(value)) if isinstance(value, dict) else None
        value = None if key is None else value[key]
    return value


def find_name(name: str, names: Sequence[str]) -> str | None:
    """Return the exact match, else one that ignores case and punctuation, else None."""
    if name in names:
        return name
    return next((other for other in names if _normalize(other) == _normalize(name)), None)


@lru_cache(maxsize=4096)
def _normalize(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or value is UNPARSABLE:
        return value or ""
    return msgspec.json.encode(value, enc_hook=str).decode().removesuffix(".0").strip('"')
