"""Chooses Postgres's types for new columns, and loads rows and frames with COPY."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import msgspec
import polars as pl

from rainband.connectors.batches import Batch
from rainband.connectors.postgres.connection import Session
from rainband.connectors.sql import column_list
from rainband.formats.column_text import as_json_lines, as_text, with_nanoseconds_as_text
from rainband.formats.nested_columns import columns_of, types_within
from rainband.formats.serialization import value_as_text

INTEGER_TYPES = ("smallint", "integer", "bigint")
NUMBER_TYPES = (*INTEGER_TYPES, "real", "double precision", "numeric")

_SLICE_ROWS = 1 << 14
_JSON_TYPES = ("json", "jsonb")
_encode_json = msgspec.json.Encoder(decimal_format="number").encode
_BIGINTS = range(-(1 << 63), 1 << 63)
_MICROSECOND = timedelta(microseconds=1)
_TYPES_BY_DTYPE: Sequence[tuple[Any, str]] = (
    (pl.Boolean, "boolean"),
    ((pl.Int8, pl.UInt8, pl.Int16), "smallint"),
    ((pl.UInt16, pl.Int32), "integer"),
    ((pl.UInt32, pl.Int64), "bigint"),
    ((pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal), "numeric"),
    ((pl.Float16, pl.Float32), "real"),
    (pl.Float64, "double precision"),
    (pl.Binary, "bytea"),
    (pl.Date, "date"),
    (pl.Time, "time"),
    (pl.Duration, "interval"),
    ((pl.List, pl.Array, pl.Struct, pl.Map), "jsonb"),
)
_TYPES_BY_CLASS: Mapping[type, str] = {
    str: "text",
    bool: "boolean",
    int: "bigint",
    float: "double precision",
    Decimal: "numeric",
    bytes: "bytea",
    date: "date",
    time: "time",
    timedelta: "interval",
}


def types_for(batch: Batch) -> dict[str, str | None]:
    """Return the type that each column would be created with, or None if it has only nulls.

    The rows of a list must all have the same names.
    """
    if isinstance(batch, list):
        return {name: _type_for_values([row[name] for row in batch]) for name in batch[0]}
    return {name: _type_for_dtype(dtype) for name, dtype in batch.schema.items()}


def copy_rows(session: Session, table: str, batch: Batch, types: Mapping[str, str]) -> None:
    """The server loads one slice while the next is being spelled."""
    slices = (batch[begin : begin + _SLICE_ROWS] for begin in range(0, len(batch), _SLICE_ROWS))
    copy_cells(session, table, list(types), (spell_batch(rows, types) for rows in slices))


def copy_cells(
    session: Session, table: str, names: Sequence[str], frames: Iterable[pl.DataFrame]
) -> None:
    """Load frames from `spell_batch` as CSV, in which null is an empty cell.

    All text is quoted, so that none can be taken for a null or for the end of the data.
    """
    statement = f"COPY {table} ({column_list(names)}) FROM STDIN (FORMAT csv)"
    with session.cursor().copy(statement) as copy:
        for df in chain.from_iterable(frame.iter_slices(_SLICE_ROWS) for frame in frames):
            df.write_csv(content := io.BytesIO(), include_header=False, quote_style="non_numeric")
            copy.write(content.getvalue())


def spell_batch(batch: Batch, types: Mapping[str, str]) -> pl.DataFrame:
    """Spell the columns in `types`, each for the type that the table has, and number them."""
    if isinstance(batch, list):
        cells = [spell_values([row[name] for row in batch], types[name]) for name in types]
    else:
        columns = columns_of(batch)
        cells = [spell_column(columns[name], types[name]) for name in types]
    return pl.DataFrame({str(number): column for number, column in enumerate(cells)})


def _type_for_dtype(dtype: pl.DataType) -> str | None:
    if isinstance(dtype, pl.Datetime):
        return "timestamptz" if dtype.time_zone else "timestamp"
    found = (name for dtypes, name in _TYPES_BY_DTYPE if isinstance(dtype, dtypes))
    return None if dtype == pl.Null else next(found, "text")


def _type_for_values(values: list[Any]) -> str | None:
    """The first value decides, except that a column of numbers holds all the numbers."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, datetime):
        return "timestamptz" if first.tzinfo else "timestamp"
    if type(first) in (int, float):
        kinds = set(map(type, values))
        integers = [value for value in values if type(value) is int] if int in kinds else [0]
        low, high = min(integers), max(integers)
        if Decimal in kinds or low not in _BIGINTS or high not in _BIGINTS:
            return "numeric"
        if float in kinds:
            return "double precision" if max(-low, high) <= 1 << 53 else "numeric"
    return None if first is None else _TYPES_BY_CLASS.get(type(first), "jsonb")


def spell_column(column: pl.Series, target: str) -> pl.Series:
    dtype = column.dtype
    is_fraction = dtype.is_float() or dtype.is_decimal()
    if target in _JSON_TYPES and not any(inner.is_decimal() for inner in types_within(dtype)):
        objects = pl.Series([as_json_lines(column.to_frame("v"))]).cast(pl.String)
        json = objects.str.split("\n").explode().str.slice(len('{"v":')).str.head(-1)
        return json.set(column.is_null(), None)
    if target in _JSON_TYPES or target.endswith("]") or (target in INTEGER_TYPES and is_fraction):
        return spell_values(with_nanoseconds_as_text(column.to_frame())[:, 0].to_list(), target)
    if dtype.is_integer() or dtype in (pl.Boolean, pl.Float64, pl.String):
        return column
    if dtype == pl.Binary:
        return "\\x" + column.bin.encode("hex")
    if dtype == pl.Duration:
        return column.dt.total_microseconds().cast(pl.String) + " microseconds"
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        # A column with no zone ignores the offset, and so must be given UTC.
        return as_text(column.dt.convert_time_zone("UTC"))
    return as_text(column)


def spell_values(values: list[Any], target: str) -> pl.Series:
    kinds = set(map(type, values)) - {NoneType}
    spell: Callable[[Any], str]
    if target in _JSON_TYPES:
        spell = _spell_json
    elif kinds <= {str}:
        return pl.Series(values, dtype=pl.String)
    elif kinds == {int} or (kinds == {float} and target not in INTEGER_TYPES):
        spell = str
    else:

        def spell(value: Any) -> str:
            return _spell_value(value, target)

    return pl.Series([None if value is None else spell(value) for value in values], dtype=pl.String)


def _spell_json(value: Any) -> str:
    return _encode_json(value).decode()


def _spell_value(value: Any, target: str) -> str:
    match value:
        case float() | Decimal() if target in INTEGER_TYPES and _is_whole(value):
            return str(int(value))
        case bytes():
            return "\\x" + value.hex()
        case datetime() if value.tzinfo:
            return value_as_text(value.astimezone(UTC))
        case timedelta():
            return f"{value // _MICROSECOND} microseconds"
        case list() if target.endswith("]"):
            return "{" + ",".join(_spell_element(item, target) for item in value) + "}"
    return value_as_text(value)


def _spell_element(item: Any, array_type: str) -> str:
    element_type = array_type.removesuffix("[]")
    if item is None:
        return "NULL"
    if element_type in _JSON_TYPES:
        text = _spell_json(item)
    elif isinstance(item, list):
        return _spell_value(item, array_type)
    else:
        text = _spell_value(item, element_type)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _is_whole(number: float | Decimal) -> bool:
    return Decimal(number).is_finite() and -(1 << 64) < number < 1 << 64 and number == int(number)
