"""Takes columns of lists and structs apart, and puts them together again."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl

from rainband.flow.columns.widening import as_lists


def types_within(dtype: Any) -> Iterator[pl.DataType]:
    """Yield a type, and every type that it contains at any depth."""
    yield dtype
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from types_within(field.dtype)
    elif isinstance(dtype, pl.List | pl.Array):
        yield from types_within(dtype.inner)
    elif isinstance(dtype, pl.Map):
        yield from types_within(dtype.key)
        yield from types_within(dtype.value)


def columns_of(df: pl.DataFrame) -> dict[str, pl.Series]:
    """Return each column without its name, since Polars takes a name like "^a$" for a pattern."""
    return {column.name: column.alias("") for column in df}


def as_dataframe(columns: Mapping[str, pl.Series], height: int) -> pl.DataFrame:
    """Return a frame that has this many rows, even if there are no columns."""
    return pl.DataFrame(columns or None, height=height)


def fields_of(structs: pl.Series) -> dict[str, pl.Series]:
    return columns_of(structs.struct.unnest())


def as_structs(fields: Mapping[str, pl.Series], is_present: pl.Series) -> pl.Series:
    """Return a struct for each row of the fields, or null where `is_present` is false."""
    structs = as_dataframe(fields, len(is_present)).to_struct()
    if is_present.all():
        return structs
    return structs.gather(pl.select(pl.when(is_present).then(pl.int_range(len(structs))))[:, 0])


def map_children(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert a column's fields, items, entries or storage. Return any other column unchanged."""
    match column.dtype:
        case pl.Struct():
            fields = {name: convert(field) for name, field in fields_of(column).items()}
            return as_structs(fields, column.is_not_null())
        case pl.List() | pl.Array():
            return map_items(column, convert)
        case pl.Map():
            return map_entries(column, convert)
        case pl.BaseExtension():
            return convert(column.ext.storage())
    return column


def map_items(lists: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert the items of a column of lists or arrays, all in one call. The result has lists."""
    lists = lists.arr.to_list() if isinstance(lists.dtype, pl.Array) else lists
    items = lists.explode(empty_as_null=False, keep_nulls=False)
    return as_lists(convert(items), lists.list.len())


def map_entries(maps: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert the entries of a column of maps, as one column of structs with a key and a value."""
    entries = map_items(maps.map.entries(), convert)
    lists: Any = entries.dtype
    return entries.cast(pl.Map(*(field.dtype for field in lists.inner.fields)))
