"""Chooses the types of a Parquet output's columns, and converts columns to them.

The rows are already checkpointed, so nothing here may refuse a value. Where types conflict, or the
wider type would change a value, the column or the nested field becomes text.
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import polars as pl

from rainband.flow.columns.widening import cast, field_types, instance, nulls, widen
from rainband.formats.column_text import as_text
from rainband.formats.nested_columns import (
    as_structs,
    columns_of,
    fields_of,
    map_entries,
    map_items,
    types_within,
)

Schema: TypeAlias = Mapping[str, pl.DataType]


def merge_schemas(schemas: Iterable[Schema]) -> dict[str, pl.DataType]:
    """Return all the columns, in the order first seen, each with the type that holds it all."""
    merged: dict[str, pl.DataType] = {}
    for schema in schemas:
        for name, dtype in schema.items():
            merged[name] = _common_type(merged.get(name, dtype), dtype)
    return merged


def is_storable(dtype: pl.DataType) -> bool:
    """Parquet has no struct without fields, and only Polars could read 128-bit integers."""
    return not any(
        isinstance(inner, pl.Int128 | pl.UInt128)
        or (isinstance(inner, pl.Struct) and not inner.fields)
        for inner in map(instance, types_within(dtype))
    )


def storable_schema(schema: Schema) -> dict[str, pl.DataType]:
    return {name: _storable_type(dtype) for name, dtype in schema.items()}


def conform(df: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Convert a frame to a schema that it was merged into. What would change is text instead."""
    return pl.DataFrame(_conform_columns(columns_of(df), schema, df.height))


def _common_type(a: pl.DataType, b: pl.DataType) -> pl.DataType:
    if isinstance(a, pl.Struct) and isinstance(b, pl.Struct):
        return pl.Struct(merge_schemas([field_types(a), field_types(b)]))
    if a == b:
        return a
    if isinstance(a, pl.List | pl.Array) and isinstance(b, pl.List | pl.Array):
        return pl.List(_common_type(instance(a.inner), instance(b.inner)))
    wide = widen(a, b) or pl.String()
    # 64-bit hashes are signed in a batch that has only small ones, and unsigned in the others.
    return pl.UInt64() if wide == pl.Int128 and pl.Int128 not in (a, b) else wide


def _storable_type(dtype: pl.DataType) -> pl.DataType:
    if is_storable(dtype):
        return dtype
    if isinstance(dtype, pl.Struct) and dtype.fields:
        return pl.Struct(storable_schema(field_types(dtype)))
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_storable_type(instance(dtype.inner)))
    return pl.String()


def _conform_columns(
    columns: Mapping[str, pl.Series], schema: Schema, length: int
) -> dict[str, pl.Series]:
    return {
        name: _conform_column(columns[name], dtype) if name in columns else nulls("", dtype, length)
        for name, dtype in schema.items()
    }


def _conform_column(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if isinstance(column.dtype, pl.Struct) and isinstance(dtype, pl.Struct):
        fields = _conform_columns(fields_of(column), field_types(dtype), len(column))
        return as_structs(fields, column.is_not_null())
    if isinstance(column.dtype, pl.List | pl.Array) and isinstance(dtype, pl.List):
        return map_items(column, lambda items: _conform_column(items, instance(dtype.inner)))
    if isinstance(column.dtype, pl.Map) and isinstance(dtype, pl.Map):
        entry = pl.Struct({"key": dtype.key, "value": dtype.value})
        return map_entries(column, lambda entries: _conform_column(entries, entry))
    if dtype != pl.String:
        converted, changed = cast(column, dtype)
        if not changed:
            return converted
    return as_text(column)
