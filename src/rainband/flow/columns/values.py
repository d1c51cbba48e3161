"""Finds the types of Python values, and converts them to a column's type if nothing is lost."""

import dataclasses
import math
import reprlib
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal
from enum import Enum
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec
import polars as pl

from rainband.flow.columns.parsing import (
    NANOSECONDS_IN,
    Nanoseconds,
    nanoseconds_in,
    nanoseconds_since_epoch,
    parse,
)
from rainband.flow.columns.widening import (
    EXACT_INTEGERS,
    INTEGER_RANGES,
    MAX_DECIMAL_DIGITS,
    TEXT_TYPES,
    field_types,
    instance,
    widen,
)

MAX_FIELDS = 2000
"""Limits the columns that are learnt, and a struct's fields, where ids are used as names."""
NULL = pl.Null()

_MAX_DEPTH = 32
_SIMPLE_TYPES: Mapping[type, pl.DataType] = {
    bool: pl.Boolean(),
    int: pl.Int64(),
    float: pl.Float64(),
    str: pl.String(),
    bytes: pl.Binary(),
    date: pl.Date(),
    time: pl.Time(),
    timedelta: pl.Duration("us"),
}
_PLAIN_TYPES = frozenset({*_SIMPLE_TYPES, NoneType, datetime, Decimal, dict, list})
PYTHON_TYPES = {type(dtype): python_type for python_type, dtype in _SIMPLE_TYPES.items()}
_LARGEST_FLOATS: Mapping[Any, float] = {pl.Float16: 65504.0, pl.Float32: 3.4028234e38}
_EXACT = Context(prec=2 * MAX_DECIMAL_DIGITS)


class MisfitError(Exception):
    """A value does not fit its column. The message completes "the column 'x' ..."."""

    @classmethod
    def of(cls, value: object, dtype: pl.DataType) -> "MisfitError":
        is_huge = isinstance(value, int) and value.bit_length() > 256
        return cls(
            f"is {dtype}, and cannot hold {'that number' if is_huge else reprlib.repr(value)}"
        )


def as_fields(record: Any) -> dict[Any, Any] | None:
    """Return the fields of a dict, named tuple, dataclass or msgspec struct, or else None."""
    if isinstance(record, Mapping):
        return dict(record)
    if isinstance(record, tuple) and hasattr(record, "_fields"):
        return dict(zip(record._fields, record, strict=True))
    if isinstance(record, msgspec.Struct):
        return msgspec.structs.asdict(record)
    if dataclasses.is_dataclass(record) and not isinstance(record, type):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return None


def type_for(value: Any, held: pl.DataType, depth: int = 0) -> pl.DataType:
    """Return `held` itself if it suits the value, or else a wider type. Raises `MisfitError`."""
    value = _plain(value)
    if value is None:
        return held
    if depth > _MAX_DEPTH:
        raise MisfitError(f"cannot hold a value that is nested over {_MAX_DEPTH} deep")
    if type(value) is dict and isinstance(held, pl.Struct | pl.Null):
        return _struct_type_for(value, held, depth)
    if type(value) is list and isinstance(held, pl.List | pl.Null):
        inner = before = instance(held.inner) if isinstance(held, pl.List) else NULL
        for item in value:
            inner = type_for(item, inner, depth + 1)
        return held if inner is before and isinstance(held, pl.List) else pl.List(inner)
    if held.is_nested() or (type(value) is str and isinstance(held, pl.Categorical)):
        return held
    if type(value) is int and value in INTEGER_RANGES.get(type(held), ()):
        return held
    if (own := _scalar_type(value)) is held:
        return held
    if own is None and isinstance(held, pl.Null):
        raise MisfitError(f"cannot hold a value of the type {type(value).__name__}")
    if own is None or (wide := widen(held, own)) is None:
        raise MisfitError.of(value, held)
    return held if wide == held else wide


def convert(value: Any, dtype: pl.DataType, parses_text: bool = False) -> Any:
    """Return the value as `build` takes it, or raise `MisfitError` if that would change it."""
    plain = _plain(value)
    if plain is None:
        return None
    if parses_text and type(plain) is str:
        plain = parse(plain, dtype)
    if dtype.is_nested():
        converted = _convert_nested(plain, dtype, parses_text)
    elif dtype.is_numeric():
        converted = _convert_number(plain, dtype)
    elif isinstance(dtype, pl.Datetime | pl.Duration):
        converted = _convert_time(plain, dtype)
    elif isinstance(dtype, TEXT_TYPES):
        converted = plain if type(plain) is str and _is_valid_text(plain, dtype) else None
    else:
        is_zoned = type(plain) is time and plain.tzinfo
        converted = plain if type(plain) is PYTHON_TYPES.get(type(dtype)) and not is_zoned else None
    if converted is None:
        raise MisfitError.of(value, dtype)
    return converted


def _plain(value: Any) -> Any:
    """Return the value as one of `_PLAIN_TYPES`, if it has such a form."""
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, UUID):
        return str(value)
    if type(value).__module__ == "numpy":
        return value.tolist() if value.dtype.kind not in "mM" else value
    if (fields := as_fields(value)) is not None:
        return fields
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    bases = {tuple: list, list: list, bytearray: bytes, int: int, float: float, str: str}
    return next((to(value) for base, to in bases.items() if isinstance(value, base)), value)


def _scalar_type(value: Any) -> pl.DataType | None:
    if type(value) is int and value not in INTEGER_RANGES[pl.Int64]:
        return pl.Int128()
    if type(value) is datetime:
        zone = getattr(value.tzinfo, "key", None) or "UTC"
        return pl.Datetime("us", None if value.utcoffset() is None else zone)
    if type(value) is Decimal:
        scale = -int(value.as_tuple().exponent) if value.is_finite() else 0
        return pl.Decimal(MAX_DECIMAL_DIGITS, min(max(scale, 0), MAX_DECIMAL_DIGITS))
    return _SIMPLE_TYPES.get(type(value))


def _struct_type_for(value: dict[Any, Any], held: pl.Struct | pl.Null, depth: int) -> pl.DataType:
    fields = field_types(held) if isinstance(held, pl.Struct) else {}
    wider = {}
    for name, item in value.items():
        if not is_name(name):
            raise MisfitError(f"has the key {name!r}, which is not text: declare it as a pl.Map")
        if (dtype := type_for(item, fields.get(name, NULL), depth + 1)) is not fields.get(name):
            wider[name] = dtype
    if not wider and isinstance(held, pl.Struct):
        return held
    if len(fields | wider) > MAX_FIELDS:
        raise MisfitError(f"would have over {MAX_FIELDS:,} fields: declare it as a pl.Map")
    return pl.Struct(fields | wider)


def is_name(name: object) -> bool:
    return isinstance(name, str) and _is_valid_text(name, NULL)


def _is_valid_text(text: str, dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Enum):
        return text in dtype.categories
    return text.isascii() or text.encode(errors="replace").decode() == text


def _convert_nested(value: Any, dtype: pl.DataType, parses_text: bool) -> Any:
    if isinstance(dtype, pl.Struct) and type(value) is dict:
        fields = field_types(dtype)
        if unknown := [name for name in value if name not in fields]:
            raise MisfitError(f"is declared without the field {unknown[0]!r}")
        return {name: convert(value.get(name), t, parses_text) for name, t in fields.items()}
    if isinstance(dtype, pl.Map) and type(value) is dict and None not in value:
        key_type, item_type = instance(dtype.key), instance(dtype.value)
        return {
            convert(key, key_type, parses_text): convert(item, item_type, parses_text)
            for key, item in value.items()
        }
    if isinstance(dtype, pl.List | pl.Array) and type(value) is list:
        items = [convert(item, instance(dtype.inner), parses_text) for item in value]
        return items if isinstance(dtype, pl.List) or len(items) == dtype.size else None
    return None


def _convert_number(value: Any, dtype: pl.DataType) -> Any:
    kind = type(value)
    if dtype.is_float():
        if kind is int:
            return float(value) if abs(value) <= EXACT_INTEGERS[type(dtype)] else None
        largest = _LARGEST_FLOATS.get(type(dtype), math.inf)
        return value if kind is float and not largest < abs(value) < math.inf else None
    if kind is int and dtype.is_integer():
        return value if value in INTEGER_RANGES[type(dtype)] else None
    if kind not in (int, float, Decimal):
        return None
    # A float stands for its shortest spelling, which is what a JSON file had.
    number = Decimal(repr(value) if kind is float else value)
    if not number.is_finite() or (number and number.adjusted() > MAX_DECIMAL_DIGITS):
        return None
    if isinstance(dtype, pl.Decimal):
        if number.copy_abs() >= 10 ** ((dtype.precision or MAX_DECIMAL_DIGITS) - dtype.scale):
            return None
        rounded = number.quantize(Decimal(1).scaleb(-dtype.scale), context=_EXACT)
        return rounded if rounded == number else None
    is_rounded = kind is float and abs(value) > EXACT_INTEGERS[pl.Float64]
    is_whole = number == int(number) and not is_rounded
    return int(number) if is_whole and int(number) in INTEGER_RANGES[type(dtype)] else None


def _convert_time(value: Any, dtype: pl.Datetime | pl.Duration) -> int | None:
    if isinstance(dtype, pl.Datetime) and type(value) is datetime:
        nanoseconds = nanoseconds_since_epoch(value, dtype.time_zone)
    elif isinstance(dtype, pl.Duration) and type(value) is timedelta:
        nanoseconds = nanoseconds_in(value)
    elif type(value) is Nanoseconds:
        nanoseconds = value
    else:
        return None
    count, rest = divmod(nanoseconds, NANOSECONDS_IN[dtype.time_unit])
    return count if not rest and count in INTEGER_RANGES[pl.Int64] else None
