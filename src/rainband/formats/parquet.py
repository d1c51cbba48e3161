"""Reads Parquet in batches of rows."""

import io
from collections.abc import Collection, Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any

from rainband.formats.inputs import DamagedInputError
from rainband.formats.parquet_ranges import iter_pieces
from rainband.fs import ReadableFile, RemoteFile
from rainband.fs.local import LocalFile

if TYPE_CHECKING:
    import polars as pl

_ALL_ROWS = 1 << 62


def iter_dataframes(
    name: str,
    content: bytes | IO[bytes] | ReadableFile,
    length: int,
    skip: int = 0,
    columns: Collection[str] | None = None,
    partition: Mapping[str, Any] | None = None,
    stop: int = _ALL_ROWS,
) -> "Iterator[pl.DataFrame]":
    """Yield the rows after the first `skip`, in DataFrames of `length` rows.

    Polars reads a few DataFrames ahead, on its own threads.

    Args:
        columns: The columns to read, or None for all. The others have the type `pl.Null`.
        partition: The values of further columns. The file's own columns take precedence.
        stop: Where to end, which must be the end of a row group.
    """
    if isinstance(content, RemoteFile):
        for piece, piece_skip in iter_pieces(content, skip, stop, columns):
            yield from iter_dataframes(name, piece, length, piece_skip, columns, partition)
        return
    if isinstance(content, LocalFile):
        with content.on_disk() as file:
            yield from iter_dataframes(name, file, length, skip, columns, partition, stop)
        return
    import polars as pl  # Slow to import, and most runs never need it.

    try:
        rows = pl.scan_parquet(content, glob=False)
        if partition or columns is not None:
            own = rows.collect_schema().names()
            values = {key: value for key, value in (partition or {}).items() if key not in own}
            if columns is not None:
                values |= dict.fromkeys(key for key in (*own, *values) if key not in columns)
            rows = rows.with_columns(
                pl.lit(value, pl.Int64 if type(value) is int else None).alias(key)
                for key, value in values.items()
            )
        if skip or stop < _ALL_ROWS:
            rows = rows.slice(skip, stop - skip if stop < _ALL_ROWS else None)
        yield from rows.collect_batches(chunk_size=length)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise DamagedInputError(f"{name} is cut short or damaged: {cause}.") from None


def as_ipc(df: "pl.DataFrame") -> bytes:
    """Return the frame in Arrow's IPC format, to be saved or sent to another process."""
    df.write_ipc_stream(packed := io.BytesIO())
    return packed.getvalue()


def from_ipc(content: "bytes | pl.DataFrame") -> "pl.DataFrame":
    import polars as pl

    return pl.read_ipc_stream(content) if isinstance(content, bytes) else content
