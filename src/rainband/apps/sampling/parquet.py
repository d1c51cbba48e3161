"""Rows of Parquet as bytes, and back, with their exact types."""

import io
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from rainband.core.errors import UsageError


class DataFrameRows:
    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def take(self, indices: Sequence[int]) -> list[bytes]:
        chosen = self._frame[list(indices)].cast(_plain_schema(self._frame.schema))
        return list(map(msgspec.msgpack.encode, chosen.iter_rows()))


def encode_schema(frame: pl.DataFrame) -> bytes:
    pl.DataFrame(schema=frame.schema).write_ipc_stream(packed := io.BytesIO())
    return packed.getvalue()


def decode_rows(schema: bytes, rows: Sequence[bytes]) -> pl.DataFrame:
    types = pl.read_ipc_stream(schema).schema
    values = list(map(msgspec.msgpack.decode, rows))
    return pl.DataFrame(values, _plain_schema(types), orient="row").cast(types)


def as_parquet(frames: Sequence[pl.DataFrame]) -> bytes:
    try:
        joined = pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        raise UsageError(
            "The inputs have columns of one name whose types do not mix: write to .jsonl instead."
        ) from None
    joined.write_parquet(packed := io.BytesIO())
    return packed.getvalue()


def _plain_schema(schema: pl.Schema) -> pl.Schema:
    return pl.Schema({name: _plain(kind) for name, kind in schema.items()})


def _plain(kind: Any) -> Any:
    """Python's own times have no nanoseconds, and MessagePack has no decimals."""
    match kind:
        case pl.Struct():
            return pl.Struct({field.name: _plain(field.dtype) for field in kind.fields})
        case pl.Array():
            return pl.Array(_plain(kind.inner), kind.size)
        case pl.List():
            return pl.List(_plain(kind.inner))
        case pl.Decimal() | pl.Categorical() | pl.Enum() | pl.Int128():
            return pl.String
    return pl.Int64 if kind.is_temporal() else kind
