"""Finds the type that holds two column types, and casts columns without changing a value."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from rainband.core.errors import UsageError

MAX_DECIMAL_DIGITS = 38
INTEGER_RANGES: Mapping[Any, range] = {
    pl.Int8: range(-(2**7), 2**7),
    pl.UInt8: range(2**8),
    pl.Int16: range(-(2**15), 2**15),
    pl.UInt16: range(2**16),
    pl.Int32: range(-(2**31), 2**31),
    pl.UInt32: range(2**32),
    pl.Int64: range(-(2**63), 2**63),
    pl.UInt64: range(2**64),
    pl.Int128: range(-(2**127), 2**127),
    pl.UInt128: range(2**128),
}
EXACT_INTEGERS: Mapping[Any, int] = {pl.Float16: 2**11, pl.Float32: 2**24, pl.Float64: 2**53}
"""For each float type, the magnitude up to which it holds every integer."""
TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)

_TIME_UNITS = ("ms", "us", "ns")


class TypeConflictError(UsageError):
    """A column has two types that no one type can hold."""

    @classmethod
    def between(cls, column: str, a: pl.DataType, b: pl.DataType) -> "TypeConflictError":
        return cls(
            f"The column {column!r} is {a} in some records and {b} in others, and no type holds "
            "all its values: declare its type with schema= on the source, or cast it."
        )


def widen(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    """Return the type that holds both types, or None. A number never becomes text.

    >>> widen(pl.Int8(), pl.UInt8()), widen(pl.Int64(), pl.String())
    (Int16, None)
    """
    a, b = instance(a), instance(b)
    match a, b:
        case pl.Null(), _:
            return b
        case _, pl.Null():
            return a
        case pl.Struct(), pl.Struct():
            return _widen_structs(a, b)
        case _ if a == b:
            return a
        case ((pl.List() | pl.Array()), (pl.List() | pl.Array())):
            inner = widen(instance(a.inner), instance(b.inner))
            return None if inner is None else pl.List(inner)
        case pl.Map(), pl.Map():
            key = widen(instance(a.key), instance(b.key))
            value = widen(instance(a.value), instance(b.value))
            return None if key is None or value is None else pl.Map(key, value)
        case pl.Datetime(), pl.Datetime() if (a.time_zone is None) == (b.time_zone is None):
            zone = a.time_zone if a.time_zone == b.time_zone else "UTC"
            return pl.Datetime(max(a.time_unit, b.time_unit, key=_TIME_UNITS.index), zone)
        case pl.Duration(), pl.Duration():
            return pl.Duration(max(a.time_unit, b.time_unit, key=_TIME_UNITS.index))
    if isinstance(a, TEXT_TYPES) and isinstance(b, TEXT_TYPES):
        return pl.String()
    return _widen_numbers(a, b) if a.is_numeric() and b.is_numeric() else None


def concat(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate frames. The result has all their columns, each in the type that holds them all.

    Raises `TypeConflictError` if there is no such type, or if a value would change.
    """
    if len(frames) <= 1:
        return frames[0] if frames else pl.DataFrame()
    names, dtypes = frames[0].columns, frames[0].dtypes
    if not all(frame.columns == names and frame.dtypes == dtypes for frame in frames[1:]):
        schema = _common_schema(frames)
        frames = [_with_schema(frame, schema) for frame in frames]
    joined = frames[0].clone()
    for frame in frames[1:]:
        joined.vstack(frame, in_place=True)
    return joined


def frame_of(columns: Sequence[pl.Series]) -> pl.DataFrame:
    """Polars' own constructor would rename a column whose name is empty."""
    return columns[0].to_frame().hstack(list(columns[1:])) if columns else pl.DataFrame()


def cast(column: pl.Series, dtype: pl.DataType) -> tuple[pl.Series, list[int]]:
    """Cast a column to a type of its own kind. Also return the positions of changed values."""
    old = column.dtype
    if old == dtype:
        return column, []
    if column.null_count() == len(column):
        return nulls(column.name, dtype, len(column)), []
    # Polars' own cast needs the same fields on both sides, and hides what it changes inside.
    if isinstance(old, pl.Struct) and isinstance(dtype, pl.Struct):
        return _cast_structs(column, dtype)
    if isinstance(old, pl.List | pl.Array) and isinstance(dtype, pl.List):
        return _cast_lists(column.arr.to_list() if isinstance(old, pl.Array) else column, dtype)
    converted = column.cast(dtype, strict=False)
    if old.is_integer() and dtype.is_float():
        limit = EXACT_INTEGERS[type(dtype)]
        is_exact = column.cast(pl.Int128, strict=False).is_between(-limit, limit)
        is_changed = column.is_not_null() & ~is_exact.fill_null(False)
    else:
        is_changed = converted.cast(old, strict=False).ne_missing(column)
    return converted, is_changed.arg_true().to_list()


def as_lists(items: pl.Series, lengths: pl.Series) -> pl.Series:
    """Divide the items into lists of these lengths. A null length gives a null."""
    # `list.slice` is shorter, but on one long list it turns dates and maps into their storage.
    frame = pl.DataFrame({"owner": _owners(lengths).set_sorted(), "items": items})
    filled = frame.group_by("owner", maintain_order=True).agg("items").get_column("items")
    if len(filled) < len(lengths):
        is_filled = (lengths > 0).cast(pl.Int64)
        empty = items.slice(0, 0).implode()
        filled = pl.concat([empty, filled]).gather(is_filled.cum_sum() * is_filled)
    return filled.alias(items.name)


def null_where(column: pl.Series, is_null: pl.Series) -> pl.Series:
    if not is_null.any():
        return column
    return column.gather(pl.int_range(len(column), eager=True).scatter(is_null.arg_true(), None))


def nulls(name: str, dtype: pl.DataType, length: int) -> pl.Series:
    return pl.Series(name, [None], dtype).new_from_index(0, length)


def instance(dtype: Any) -> pl.DataType:
    """Return `pl.Int64()` for `pl.Int64`. Polars takes either, and nested types keep either."""
    return dtype() if isinstance(dtype, type) else dtype  # type: ignore[no-any-return]


def field_types(dtype: pl.Struct) -> dict[str, pl.DataType]:
    return {field.name: instance(field.dtype) for field in dtype.fields}


def _widen_structs(a: pl.Struct, b: pl.Struct) -> pl.DataType | None:
    fields = field_types(a)
    for name, dtype in field_types(b).items():
        if (wide := widen(fields.get(name, pl.Null()), dtype)) is None:
            return None
        fields[name] = wide
    return pl.Struct(fields)


def _widen_numbers(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    if a.is_decimal() or b.is_decimal():
        if a.is_float() or b.is_float():
            return None
        whole, scale = map(max, _digits(a), _digits(b))
        return pl.Decimal(min(whole + scale, MAX_DECIMAL_DIGITS), scale)
    if a.is_float() or b.is_float():
        needed = max(EXACT_INTEGERS.get(type(t)) or INTEGER_RANGES[type(t)].stop for t in (a, b))
        return instance(next((t for t, n in EXACT_INTEGERS.items() if n >= needed), pl.Float64))
    ranges = INTEGER_RANGES[type(a)], INTEGER_RANGES[type(b)]
    low, high = min(r.start for r in ranges), max(r.stop for r in ranges) - 1
    return instance(next((t for t, r in INTEGER_RANGES.items() if low in r and high in r), None))


def _digits(dtype: pl.DataType) -> tuple[int, int]:
    """Return how many digits a decimal or integer type has before and after the point."""
    if isinstance(dtype, pl.Decimal):
        return (dtype.precision or MAX_DECIMAL_DIGITS) - dtype.scale, dtype.scale
    return len(str(INTEGER_RANGES[type(dtype)].stop)), 0


def _cast_structs(column: pl.Series, dtype: pl.Struct) -> tuple[pl.Series, list[int]]:
    fields, changed = _cast_columns(
        column.struct.unnest().to_dict(), field_types(dtype), len(column)
    )
    structs = null_where(fields.to_struct(column.name), column.is_null())
    return structs, sorted(set().union(*changed.values()))


def _cast_lists(column: pl.Series, dtype: pl.List) -> tuple[pl.Series, list[int]]:
    lengths = column.list.len()
    items, changed = cast(column.filter(lengths > 0).explode(), instance(dtype.inner))
    owners = _owners(lengths).gather(changed).unique(maintain_order=True) if changed else ()
    return as_lists(items, lengths), list(owners)


def _cast_columns(
    own: Mapping[str, pl.Series], schema: Mapping[str, pl.DataType], length: int
) -> tuple[pl.DataFrame, dict[str, list[int]]]:
    """Return a frame with this schema, and the positions of the changed values by column."""
    columns, changed = [], dict[str, list[int]]()
    for name, dtype in schema.items():
        column, positions = cast(own[name], dtype) if name in own else (None, [])
        columns.append(nulls(name, dtype, length) if column is None else column)
        changed |= {name: positions} if positions else {}
    return frame_of(columns), changed


def _owners(lengths: pl.Series) -> pl.Series:
    """Return, for each item of lists of these lengths, the position of its list."""
    filled = (lengths > 0).arg_true()
    return filled.repeat_by(lengths.gather(filled)).explode()


def _common_schema(frames: Sequence[pl.DataFrame]) -> dict[str, pl.DataType]:
    columns = [column for frame in frames for column in frame]
    schema = dict.fromkeys((column.name for column in columns), instance(pl.Null))
    # Columns of only nulls come last, and count only where they agree with the others.
    for column in sorted(columns, key=lambda column: column.null_count() == len(column)):
        held = schema[column.name]
        if column.null_count() == len(column) and held != pl.Null:
            continue
        if (wide := widen(held, column.dtype)) is None:
            raise TypeConflictError.between(column.name, held, column.dtype)
        schema[column.name] = wide
    return schema


def _with_schema(frame: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    converted, changed = _cast_columns(frame.to_dict(), schema, len(frame))
    for name in changed:
        raise TypeConflictError.between(name, frame.schema[name], schema[name])
    return converted
