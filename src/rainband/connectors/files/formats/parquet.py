"""The Parquet format."""

from typing import Any

from rainband.connectors.files.formats.base import Block, Format, Head, Layout
from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.formats.detection import PARQUET, is_parquet
from rainband.formats.parquet import from_ipc


class ParquetFormat(Format[dict[str, Any]]):
    """Each row is a dict. The source reads the rows, and passes them on as DataFrames."""

    name = "Parquet"

    def inspect(self, head: Head) -> Layout:
        if not is_parquet(head.content):
            raise UsageError(f"{head.name} is not Parquet: use the reader for its format.")
        return Layout(PARQUET)

    def decode(self, block: Block, reject: Reject) -> Any:
        return from_ipc(block.content)
