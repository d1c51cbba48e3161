"""Prepares rows and frames for a Parquet output, and encodes them for its staged file."""

from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from rainband.connectors.files.sinks.encoders import RowEncoder
from rainband.connectors.files.sinks.parquet.packed_rows import join_rows, pack_row, typed_columns
from rainband.connectors.files.sinks.parquet.staging import (
    ARROW,
    JSON_LINES,
    PACKED_ROWS,
    PARQUET,
    segment_pieces,
)
from rainband.formats.parquet import as_ipc
from rainband.fs import Location

if TYPE_CHECKING:
    import polars as pl

Item = tuple[int, str, bytes]
"""An encoding, a partition, and a row or a frame in that encoding."""

_MIN_ROW_GROUP_ROWS, _MIN_ROW_GROUP_BYTES = 1 << 15, 4 << 20


class ParquetEncoder(RowEncoder):
    """Staging only joins the prepared bytes, so a repeat matches even after Polars is upgraded.

    State format 1 prepared a row as a JSON line and the kind of each column that holds times. Such
    rows are staged as they were then, and `columns` collects those kinds.
    """

    def prepare(self, row: object) -> Item:
        return PACKED_ROWS, "", pack_row(typed_columns(row))

    def prepare_dataframe(self, df: "pl.DataFrame") -> list[Any] | None:
        import polars as pl

        return None if pl.Object in df.dtypes else [dataframe_item(df, "")]

    def encode(self, rows: list[Any], columns: Any, path: Location) -> tuple[bytes, Any]:
        times = {name: kind for row in rows if len(row) == 2 for name, kind in row[1].items()}
        items = [(JSON_LINES, "", row[0] + b"\n") if len(row) == 2 else row for row in rows]
        return encode_items(items), times | (columns or {})


def dataframe_item(df: "pl.DataFrame", partition: str) -> Item:
    """A large frame is encoded in its final form. Small ones are later joined into row groups."""
    from rainband.connectors.files.sinks.parquet.column_types import is_storable
    from rainband.formats.parquet_output import as_parquet

    is_large = df.height >= _MIN_ROW_GROUP_ROWS or df.estimated_size() >= _MIN_ROW_GROUP_BYTES
    if is_large and df.width and all(map(is_storable, df.dtypes)):
        return PARQUET, partition, as_parquet(df.rechunk())
    return ARROW, partition, as_ipc(df)


def encode_items(items: list[Item]) -> bytes:
    pieces = []
    for (encoding, partition), group in groupby(items, itemgetter(0, 1)):
        contents = [content for _, _, content in group]
        for content in [join_rows(contents)] if encoding == PACKED_ROWS else contents:
            pieces += segment_pieces(encoding, partition, content)
    return b"".join(pieces)
