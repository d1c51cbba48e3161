"""Parquet, a batch of rows at a time."""

import io
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from rainband.connectors.files.sources import DamagedInputError, Source

if TYPE_CHECKING:
    import polars as pl

MAGIC = b"PAR1"


def is_parquet(head: bytes) -> bool:
    """Text may begin with the magic word too, but not with a control character after it."""
    return head.startswith(MAGIC) and b"\x15" in head[:64]


def read_parquet(source: Source, file: io.BufferedReader) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row with its number."""
    # Parquet is read from its end, so a pipe or an archive must be loaded whole.
    if isinstance(file, io.BufferedReader) and not source.is_pipe:
        with source.open_raw() as raw, raw.on_disk() as content:
            yield from _numbered_rows(source.name, content)
    else:
        yield from _numbered_rows(source.name, file.read())


def _numbered_rows(name: str, content: bytes | IO[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    frames = read_frames(name, content, 10_000)
    return enumerate((row for frame in frames for row in frame.iter_rows(named=True)), 1)


def read_frames(
    name: str, content: bytes | IO[bytes], length: int, skip: int = 0
) -> "Iterator[pl.DataFrame]":
    """Yield the rows after the first `skip`, in frames of `length`."""
    import polars as pl  # Slow to import, and most runs never need it.

    try:
        rows = pl.scan_parquet(content, glob=False)
        yield from (rows.slice(skip) if skip else rows).collect_batches(chunk_size=length)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise DamagedInputError(f"{name} is cut short or damaged: {cause}.") from None
