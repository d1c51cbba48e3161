"""Fits rows and frames to a Delta table's columns, and finds the rows that it would refuse."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

import polars as pl

from rainband.connectors.batches import Batch, row_at
from rainband.connectors.delta.constraints import breaches
from rainband.flow.columns.schemas import SchemaLearner
from rainband.flow.columns.widening import cast, field_types, frame_of, instance, nulls
from rainband.formats.column_text import as_text
from rainband.formats.nested_columns import (
    as_dataframe,
    columns_of,
    map_children,
    types_within,
)

Schema: TypeAlias = Mapping[str, pl.DataType]

_MAX_FOLDER_BYTES = 255
_NULL = pl.Null()
_SIGNED: Mapping[type, pl.DataType] = {
    pl.UInt8: pl.Int16(),
    pl.UInt16: pl.Int32(),
    pl.UInt32: pl.Int64(),
    pl.UInt64: pl.Decimal(20, 0),
    pl.Int128: pl.Decimal(38, 0),
    pl.UInt128: pl.Decimal(38, 0),
}


class TableRules(NamedTuple):
    schema: Schema
    partition_by: Sequence[str]
    not_null: Sequence[str] = ()
    checks: Sequence[str] = ()
    """The table's CHECK constraints, in SQL."""


def with_delta_values(df: pl.DataFrame) -> pl.DataFrame:
    """Convert the types that Delta lacks: times of day and durations become text."""
    return as_dataframe({n: _delta_values(c) for n, c in columns_of(df).items()}, df.height)


def fit(
    batches: Iterable[Batch], rules: TableRules
) -> tuple[pl.DataFrame, list[tuple[object, str]]]:
    """Return the rows that fit, with the table's columns and any new ones, and the other rows."""
    # Structs are learnt and not declared, since a declared type cannot gain fields.
    structs = {name: dtype for name, dtype in rules.schema.items() if _has_struct(dtype)}
    learner = SchemaLearner({n: t for n, t in rules.schema.items() if n not in structs})
    learner.adopt(structs)
    conformed = [(batch, *learner.conform(batch)) for batch in batches]
    types = _field_types(rules.schema, learner.schema)
    for name in rules.partition_by:
        dtype = types.get(name, _NULL)
        types[name] = pl.String() if dtype.is_nested() or dtype in (_NULL, pl.Binary) else dtype
    frames, refusals = [], list[tuple[object, str]]()
    for batch, learnt, refused in conformed:
        df, misfits = _cast(learnt, types)
        for position, reason in _violations(df, rules):
            misfits.setdefault(position, reason)
        if misfits:
            kept = [position for position in range(len(batch)) if position not in refused]
            refused |= {kept[position]: reason for position, reason in misfits.items()}
            df = df.filter(~pl.int_range(df.height, eager=True).is_in(list(misfits)))
        frames.append(df)
        refusals += [
            (row_at(batch, position), f"The Delta table refused the row: {refused[position]}.")
            for position in sorted(refused)
        ]
    return pl.concat(frames), refusals


def _delta_values(column: pl.Series) -> pl.Series:
    match column.dtype:
        case pl.Time() | pl.Duration() | pl.Categorical() | pl.Enum():
            return as_text(column)
        case pl.Datetime(time_zone=zone):
            return column.cast(pl.Datetime("us", zone and "UTC"))
        case pl.Float16():
            return column.cast(pl.Float32)
    return map_children(column, _delta_values)


def _has_struct(dtype: pl.DataType) -> bool:
    return any(isinstance(inner, pl.Struct) for inner in types_within(dtype))


def _field_types(held: Schema, learnt: Schema) -> dict[str, pl.DataType]:
    """Delta ignores case. A name that differs only in case gets Null, which holds no value."""
    types, taken = dict(held), {name.lower() for name in held}
    for name, dtype in learnt.items():
        if name in held or name.lower() not in taken:
            types[name] = _type_for(held.get(name, _NULL), dtype)
            taken |= {name.lower()} if _known_part(types[name]) else set()
        else:
            types[name] = _NULL
    return types


def _type_for(held: pl.DataType, learnt: pl.DataType) -> pl.DataType:
    """A type that the table has never changes, except that a struct gains fields."""
    match held, learnt:
        case ((pl.Struct() | pl.Null()), pl.Struct()):
            fields = field_types(held) if isinstance(held, pl.Struct) else {}
            return pl.Struct(_field_types(fields, field_types(learnt)))
        case ((pl.List() | pl.Null()), pl.List()):
            inner = instance(getattr(held, "inner", _NULL))
            return pl.List(_type_for(inner, instance(learnt.inner)))
        case pl.Null(), pl.Map():
            return pl.Map(*(_type_for(_NULL, instance(t)) for t in (learnt.key, learnt.value)))
        case pl.Null(), pl.Datetime():
            return pl.Datetime("us", learnt.time_zone and "UTC")
        case pl.Null(), _:
            return _SIGNED.get(type(learnt), learnt)
    return held


def _known_part(dtype: pl.DataType) -> pl.DataType | None:
    """Leave out whatever no value has given a type yet, since Delta cannot change one later."""
    match dtype:
        case pl.Struct():
            parts = {name: _known_part(field) for name, field in field_types(dtype).items()}
            fields = {name: part for name, part in parts.items() if part is not None}
            return pl.Struct(fields) if fields else None
        case pl.List():
            return None if (inner := _known_part(instance(dtype.inner))) is None else pl.List(inner)
        case pl.Map():
            return None if _NULL in types_within(dtype) else dtype
    return None if dtype == _NULL else dtype


def _cast(df: pl.DataFrame, types: Schema) -> tuple[pl.DataFrame, dict[int, str]]:
    own, columns, misfits = df.to_dict(), [], dict[int, str]()
    for name, dtype in types.items():
        column = own[name] if name in own else nulls(name, dtype, df.height)
        try:
            converted, changed = cast(column, dtype)
        except pl.exceptions.PolarsError:
            converted = nulls(name, dtype, df.height)
            changed = column.is_not_null().arg_true().to_list()
        has_clash = any(inner == _NULL for inner in types_within(dtype))
        problem = (
            "has a name that differs from another only in case" if has_clash else f"is {dtype}"
        )
        misfits = dict.fromkeys(changed, f"the column {name!r} {problem}") | misfits
        if (known := _known_part(dtype)) is not None:
            columns.append(cast(converted, known)[0])
    return frame_of(columns) if columns else pl.DataFrame(height=df.height), misfits


def _violations(df: pl.DataFrame, rules: TableRules) -> Iterator[tuple[int, str]]:
    def each(is_bad: pl.Series, reason: str) -> Iterator[tuple[int, str]]:
        return ((position, reason) for position in is_bad.arg_true())

    if df.width == len(rules.partition_by):
        reason = "a new table needs a value in a column that is not a partition column"
        yield from each(pl.repeat(True, df.height, eager=True), reason)
    for name in rules.not_null:
        yield from each(df.get_column(name).is_null(), f"the column {name!r} may not be null")
    for name in rules.partition_by:
        if (column := df.get_column(name)).dtype == pl.String or column.dtype.is_float():
            long = [v for v in column.unique().drop_nulls() if _is_too_long(name, v)]
            is_long = column.is_in(pl.Series(long, dtype=column.dtype).implode())
            yield from each(is_long, f"the partition {name!r} is too long for a folder")
    for position, check in breaches(df, rules.checks):
        yield position, f"it breaks the constraint {check}"


def _is_too_long(name: str, value: str | float) -> bool:
    text = value if isinstance(value, str) else f"{Decimal(repr(value)):f}"  # With no exponent.
    return len(f"{quote(name, safe='')}={quote(text, safe='')}") > _MAX_FOLDER_BYTES
