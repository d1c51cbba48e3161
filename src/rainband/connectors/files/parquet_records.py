"""Parquet, a batch of rows at a time."""

import io
from collections.abc import Iterator
from typing import Any

from rainband.connectors.files.sources import DamagedInputError, Source

MAGIC = b"PAR1"


def read_parquet(source: Source, file: io.BufferedReader) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row with its number."""
    import polars as pl  # Slow to import, and most runs never need it.

    # Parquet is read from its end, so a pipe or an archive must be loaded whole.
    is_plain_file = isinstance(file, io.BufferedReader) and not source.is_pipe
    content = source.path.absolute() if source.path and is_plain_file else file.read()
    try:
        batches = pl.scan_parquet(content, glob=False).collect_batches(chunk_size=10_000)
        yield from enumerate((row for batch in batches for row in batch.iter_rows(named=True)), 1)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise DamagedInputError(f"{source.name} is cut short or damaged: {cause}.") from None
