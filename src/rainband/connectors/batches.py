"""Carries typed rows and frames through the state, for the sinks of tables with typed columns."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, TypeAlias

import polars as pl

from rainband.connectors.files.sinks.parquet.packed_rows import join_rows, unpack_rows
from rainband.formats.column_text import as_json_values, with_nanoseconds_as_text
from rainband.formats.nested_columns import columns_of
from rainband.formats.parquet import as_ipc

Row: TypeAlias = dict[str, Any]
Batch: TypeAlias = list[Row] | pl.DataFrame
Item: TypeAlias = bytes | list[bytes]
"""A row from `pack_row`, or a list that holds one frame as Arrow IPC."""


def pack_frame(df: pl.DataFrame) -> Item:
    return [as_ipc(df)]


def unpack(items: list[Any]) -> Iterator[Batch]:
    """Yield the items in order, with neighbours joined where their form and types are the same."""
    for kind, group in groupby(items, type):
        if kind is bytes:
            yield unpack_rows(join_rows(list(group)))
        else:
            frames = (pl.read_ipc_stream(content) for (content,) in group)
            for _, alike in groupby(frames, lambda df: list(df.schema.items())):
                yield pl.concat(alike)


def row_at(batch: Batch, position: int) -> Row:
    """Return a row for a dead letter. A time that Python cannot hold is text."""
    if isinstance(batch, list):
        return batch[position]
    df = batch.slice(position, 1)
    try:
        return with_nanoseconds_as_text(df).row(0, named=True)
    except (ValueError, OverflowError, pl.exceptions.PanicException):
        return {
            name: as_json_values(column).to_list()[0] for name, column in columns_of(df).items()
        }
