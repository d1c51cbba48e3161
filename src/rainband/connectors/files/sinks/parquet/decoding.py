"""Makes a frame of each staged segment, inferring the types of Python rows and JSON lines."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, repeat
from types import NoneType
from typing import Any

import msgspec
import polars as pl

from rainband.connectors.files.sinks.parquet.column_types import Schema
from rainband.connectors.files.sinks.parquet.packed_rows import unpack_rows
from rainband.connectors.files.sinks.parquet.staging import ARROW, PACKED_ROWS, PARQUET
from rainband.flow.columns.widening import (
    EXACT_INTEGERS,
    INTEGER_RANGES,
    MAX_DECIMAL_DIGITS,
    as_lists,
    field_types,
    instance,
    nulls,
)
from rainband.formats.nested_columns import as_dataframe, as_structs, columns_of
from rainband.formats.serialization import value_as_text

_MAX_DEPTH = 32
"""Anything nested deeper is JSON text, since readers of Parquet limit the depth."""
_SIMPLE_TYPES: Mapping[type, pl.DataType] = {
    str: pl.String(),
    bool: pl.Boolean(),
    float: pl.Float64(),
    bytes: pl.Binary(),
    date: pl.Date(),
    time: pl.Time(),
}
_TIME_TYPES: Mapping[str, pl.DataType] = {
    "instant": pl.Datetime("us", "UTC"),
    "local": pl.Datetime("us"),
    "date": pl.Date(),
}
_TIME_FORMATS = {"instant": "%+", "local": "%Y-%m-%dT%H:%M:%S%.f", "date": "%Y-%m-%d"}
_MICROSECOND = timedelta(microseconds=1)


@dataclass
class SegmentDecoder:
    json_schema: Schema | None
    """The types in which to read JSON lines, or None to infer them."""
    json_times: Mapping[str, str]
    """The columns of JSON lines that hold an "instant", a "local" time or a "date", as text."""

    @classmethod
    def of_types(cls, types: Mapping[str, type]) -> "SegmentDecoder":
        """Return a decoder for JSON lines whose fields have these Python types."""
        simple = {bool: pl.Boolean(), int: pl.Int64(), float: pl.Float64()}
        temporal = {datetime: "instant", date: "date"}
        return cls(
            {name: simple.get(kind, pl.String()) for name, kind in types.items()},
            {name: temporal[kind] for name, kind in types.items() if kind in temporal},
        )

    @property
    def declared_schema(self) -> Schema:
        """The columns that the output has even with no rows."""
        return self._parse_times(pl.DataFrame(schema=self.json_schema), {}).schema

    def decode(self, encoding: int, content: bytes, wanted: Schema) -> pl.DataFrame:
        """Where `wanted` has text, rows are spelled from their own values: 1 is never "1.0"."""
        if encoding == PARQUET:
            return pl.read_parquet(content)
        if encoding == ARROW:
            return pl.read_ipc_stream(content)
        if encoding == PACKED_ROWS:
            return _dataframe_of(unpack_rows(content), wanted)
        if self.json_schema:
            return self._parse_times(pl.read_ndjson(content, schema=self.json_schema), wanted)
        rows = msgspec.json.Decoder().decode_lines(content)
        return self._parse_times(_dataframe_of(rows, wanted), wanted)

    def _parse_times(self, df: pl.DataFrame, wanted: Schema) -> pl.DataFrame:
        columns = columns_of(df)
        for name, kind in self.json_times.items():
            text = columns.get(name)
            if text is not None and text.dtype == pl.String and wanted.get(name) != pl.String:
                dtype: Any = _TIME_TYPES[kind]
                parsed = text.str.strptime(dtype, _TIME_FORMATS[kind], strict=False)
                columns[name] = parsed if parsed.null_count() == text.null_count() else text
        return as_dataframe(columns, df.height)


def _dataframe_of(rows: list[dict[str, Any]], wanted: Schema) -> pl.DataFrame:
    return as_dataframe(_columns_of(rows, wanted, 0), len(rows))


def _columns_of(rows: list[dict[str, Any]], wanted: Schema, depth: int) -> dict[str, pl.Series]:
    return {
        name: _column_of(list(map(dict.get, rows, repeat(name))), wanted.get(name), depth)
        for name in dict.fromkeys(chain.from_iterable(rows))
    }


def _column_of(values: list[Any], wanted: pl.DataType | None, depth: int) -> pl.Series:
    kinds = set(map(type, values)) - {NoneType}
    if not kinds:
        return nulls("", pl.Null(), len(values))
    if kinds == {str} or (wanted != pl.String and depth < _MAX_DEPTH):
        if kinds == {dict}:
            fields = field_types(wanted) if isinstance(wanted, pl.Struct) else {}
            columns = _columns_of([value or {} for value in values], fields, depth + 1)
            return as_structs(columns, pl.Series([value is not None for value in values]))
        if kinds == {list}:
            inner = instance(wanted.inner) if isinstance(wanted, pl.List) else None
            items = _column_of(list(chain.from_iterable(filter(None, values))), inner, depth + 1)
            return as_lists(items, pl.Series([None if v is None else len(v) for v in values]))
        if (column := _scalar_column(values, kinds)) is not None:
            return column
    return pl.Series([None if v is None else value_as_text(v) for v in values], dtype=pl.String)


def _scalar_column(values: list[Any], kinds: set[type]) -> pl.Series | None:
    """Return None unless one type holds all the values exactly."""
    if len(kinds) == 1 and (dtype := _SIMPLE_TYPES.get(next(iter(kinds)))):
        return pl.Series(values, dtype=dtype)
    if kinds == {int}:
        return _integer_column(values, pl.Int64, pl.UInt64)
    if kinds == {int, float}:
        largest = max(abs(value) for value in values if type(value) is int)
        is_exact = largest <= EXACT_INTEGERS[pl.Float64]
        return pl.Series(values, dtype=pl.Float64) if is_exact else None
    if kinds <= {int, Decimal}:
        return _decimal_column([None if value is None else Decimal(value) for value in values])
    if kinds == {timedelta}:
        ticks = _integer_column(
            [None if v is None else v // _MICROSECOND for v in values], pl.Int64
        )
        return None if ticks is None else ticks.cast(pl.Duration("us"))
    return _datetime_column(values) if kinds == {datetime} else None


def _integer_column(values: list[int | None], *dtypes: type[pl.DataType]) -> pl.Series | None:
    low, high = min(filter(None, values), default=0), max(filter(None, values), default=0)
    for dtype in dtypes:
        if low in INTEGER_RANGES[dtype] and high in INTEGER_RANGES[dtype]:
            return pl.Series(values, dtype=dtype)
    return None


def _decimal_column(values: list[Decimal | None]) -> pl.Series | None:
    numbers = [value for value in values if value is not None]
    if not all(map(Decimal.is_finite, numbers)):
        return None
    scale = max(0, -min(int(number.as_tuple().exponent) for number in numbers))
    if max(0, max(map(Decimal.adjusted, numbers)) + 1) + scale > MAX_DECIMAL_DIGITS:
        return None
    text = pl.Series([None if v is None else f"{v:f}" for v in values], dtype=pl.String)
    return text.cast(pl.Decimal(MAX_DECIMAL_DIGITS, scale))


def _datetime_column(values: list[datetime | None]) -> pl.Series | None:
    zones = {value.tzinfo for value in values if value}
    if None in zones:
        return pl.Series(values, dtype=pl.Datetime("us")) if len(zones) == 1 else None
    if zones != {UTC}:
        values = [value and value.astimezone(UTC) for value in values]
    instants = pl.Series(values)
    if len(zones) == 1:
        with suppress(pl.exceptions.PolarsError):  # Polars does not know every zone.
            return instants.dt.convert_time_zone(str(zones.pop()))
    return instants
