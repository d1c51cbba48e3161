"""Builds Polars columns from Python values.

Lists and structs are assembled here from flat columns. Polars' own constructor is many times slower
for them, and casts or drops what does not fit.
"""

from collections.abc import Callable
from datetime import date, datetime
from functools import partial
from itertools import chain, repeat
from types import NoneType
from typing import Any

import polars as pl

from rainband.flow.columns.parsing import parse_column
from rainband.flow.columns.values import PYTHON_TYPES
from rainband.flow.columns.widening import (
    EXACT_INTEGERS,
    as_lists,
    field_types,
    frame_of,
    instance,
    null_where,
    nulls,
)

_MIN_PARSED_AT_ONCE = 40

_BuildFlat = Callable[[str, list[Any], set[type], pl.DataType], pl.Series]
"""Builds a column that is no list or struct, from its name, values, their classes and its type."""


class _IrregularError(Exception):
    """Some value needs a closer look."""


def build(name: str, converted: list[Any], dtype: pl.DataType) -> pl.Series:
    """Make a column of the results of `values.convert`."""
    return _assemble(name, converted, dtype, _build_converted)


def build_regular(
    name: str, values: list[Any], dtype: pl.DataType, parses_text: bool
) -> pl.Series | None:
    """Make a column with no loop over its values, or return None if any needs a closer look."""
    try:
        return _assemble(name, values, dtype, partial(_build_unchanged, parses_text=parses_text))
    except (_IrregularError, TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        return None  # Polars raises for a number out of range, and for a lone surrogate.


def _assemble(name: str, values: list[Any], dtype: pl.DataType, flat: _BuildFlat) -> pl.Series:
    kinds = set(map(type, values))
    has_nulls, kinds = NoneType in kinds, kinds - {NoneType}
    if not kinds:
        return nulls(name, dtype, len(values))
    if isinstance(dtype, pl.List) and kinds == {list}:
        column = _assemble_lists([value or () for value in values], dtype, flat)
    elif isinstance(dtype, pl.Struct) and kinds == {dict}:
        column = _assemble_structs([value or {} for value in values], dtype, flat)
    else:
        return flat(name, values, kinds, dtype)
    if has_nulls:
        column = null_where(column, pl.Series([value is None for value in values]))
    return column.alias(name)


def _assemble_lists(lists: list[Any], dtype: pl.List, flat: _BuildFlat) -> pl.Series:
    items = _assemble("", list(chain.from_iterable(lists)), instance(dtype.inner), flat)
    return items.implode() if len(lists) == 1 else as_lists(items, pl.Series(list(map(len, lists))))


def _assemble_structs(structs: list[Any], dtype: pl.Struct, flat: _BuildFlat) -> pl.Series:
    types = field_types(dtype)
    if not set().union(*structs) <= types.keys():
        raise _IrregularError
    if not types:
        return pl.Series(structs, dtype=dtype)
    fields = [
        _assemble(name, list(map(dict.get, structs, repeat(name))), field, flat)
        for name, field in types.items()
    ]
    return frame_of(fields).to_struct()


def _build_converted(
    name: str, values: list[Any], kinds: set[type], dtype: pl.DataType
) -> pl.Series:
    match dtype:
        case pl.Datetime() | pl.Duration():
            return pl.Series(name, values, pl.Int64).cast(dtype)
        case pl.Float16() | pl.Float32():
            return pl.Series(name, values, pl.Float64).cast(dtype)
        case pl.Array():
            return build(name, values, pl.List(dtype.inner)).cast(dtype)
        case pl.Map():
            entries = [
                None if value is None else [{"key": k, "value": v} for k, v in value.items()]
                for value in values
            ]
            entry = pl.Struct({"key": dtype.key, "value": dtype.value})
            return build(name, entries, pl.List(entry)).cast(dtype)
    return pl.Series(name, values, dtype)


def _build_unchanged(
    name: str, values: list[Any], kinds: set[type], dtype: pl.DataType, parses_text: bool
) -> pl.Series:
    if _is_exact(values, kinds, dtype):
        return pl.Series(name, values, dtype)
    if parses_text and kinds == {str} and len(values) >= _MIN_PARSED_AT_ONCE:
        parsed = parse_column(texts := pl.Series(name, values, pl.String), dtype)
        if parsed.null_count() == texts.null_count():
            return parsed
    raise _IrregularError


def _is_exact(values: list[Any], kinds: set[type], dtype: pl.DataType) -> bool:
    """Return whether Polars' constructor either takes these values unchanged, or raises."""
    if kinds == {int} and dtype.is_integer():
        return True
    if isinstance(dtype, pl.Float64) and kinds <= {int, float}:
        integers = (abs(value) for value in values if type(value) is int)
        return int not in kinds or max(integers) <= EXACT_INTEGERS[pl.Float64]
    if isinstance(dtype, pl.Datetime) and kinds == {datetime} and dtype.time_unit == "us":
        zones = {value.tzinfo for value in values if value}
        return all(str(zone) == str(dtype.time_zone) for zone in zones)
    return kinds <= {str, bool, bytes, date} and kinds == {PYTHON_TYPES.get(type(dtype))}
