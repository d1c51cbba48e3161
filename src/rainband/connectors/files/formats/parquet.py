"""Parquet, which the source reads by rows and passes on as frames."""

from typing import TYPE_CHECKING, Any

from rainband.connectors.files.formats.interface import PARQUET, Block, Format, Head, Layout
from rainband.connectors.files.parquet_records import is_parquet
from rainband.core.errors import UsageError
from rainband.flow.source import Reject

if TYPE_CHECKING:
    import polars as pl


class ParquetFormat(Format[dict[str, Any]]):
    name = "Parquet"

    def inspect(self, head: Head) -> Layout:
        if not is_parquet(head.content):
            raise UsageError(f"{head.name} is not Parquet: use the reader for its format.")
        return Layout(PARQUET)

    def decode(self, block: Block, reject: Reject) -> "pl.DataFrame":
        import polars as pl  # Slow to import, and most runs never need it.

        return pl.read_ipc_stream(block.content)
