"""Encodes Parquet rows as bytes and decodes them again, preserving their types."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import polars as pl

from rainband.core.errors import UsageError
from rainband.flow.sampling.byte_column import ByteColumn
from rainband.flow.sampling.rounds import IntArray
from rainband.formats.parquet import as_ipc


class DataFrameRows:
    def __init__(self, df: pl.DataFrame) -> None:
        self._df = df

    def __len__(self) -> int:
        return len(self._df)

    def take(self, indices: IntArray) -> ByteColumn:
        chosen = self._df[indices].cast(_plain_schema(self._df.schema))
        return ByteColumn.of(list(map(msgspec.msgpack.encode, chosen.iter_rows())))


def encode_schema(df: pl.DataFrame) -> bytes:
    return as_ipc(pl.DataFrame(schema=df.schema))


def decode_rows(schema: bytes, rows: Iterable[bytes]) -> pl.DataFrame:
    types = pl.read_ipc_stream(schema).schema
    values = list(map(msgspec.msgpack.decode, rows))
    return pl.DataFrame(values, _plain_schema(types), orient="row").cast(types)


def as_parquet(dfs: Sequence[pl.DataFrame]) -> bytes:
    try:
        joined = pl.concat(dfs, how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        raise UsageError(
            "A column has incompatible types in different inputs: write to .jsonl instead."
        ) from None
    joined.write_parquet(packed := io.BytesIO())
    return packed.getvalue()


def _plain_schema(schema: pl.Schema) -> pl.Schema:
    return pl.Schema({name: _plain_type(dtype) for name, dtype in schema.items()})


def _plain_type(dtype: Any) -> Any:
    """Return a type that survives a round trip through Python values and MessagePack.

    Python's times have no nanoseconds, and MessagePack has no decimals.
    """
    match dtype:
        case pl.Struct():
            return pl.Struct({field.name: _plain_type(field.dtype) for field in dtype.fields})
        case pl.Array():
            return pl.Array(_plain_type(dtype.inner), dtype.size)
        case pl.List():
            return pl.List(_plain_type(dtype.inner))
        case pl.Decimal() | pl.Categorical() | pl.Enum() | pl.Int128():
            return pl.String
    return pl.Int64 if dtype.is_temporal() else dtype
