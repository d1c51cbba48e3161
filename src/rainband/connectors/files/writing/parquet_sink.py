"""Rows as a Parquet file."""

from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from rainband.connectors.files.writing.converted_sink import ConvertedSink
from rainband.connectors.files.writing.encodings import RowEncoding
from rainband.connectors.files.writing.tables import convert_to_parquet
from rainband.core.places import Location

_LABEL_KEY = "rainband"


class ParquetSink(ConvertedSink):
    kind = "Parquet file"

    def __init__(
        self,
        path: Location,
        encoding: RowEncoding,
        types: Mapping[str, type] | None = None,
        *,
        keeps_partial: bool = False,
    ) -> None:
        """Without the columns' `types`, the rows decide them."""
        super().__init__(path, encoding, keeps_partial=keeps_partial)
        self._types = types

    def _convert(self, lines: IO[bytes], target: Location, columns: Any, label: str) -> None:
        convert_to_parquet(lines, target, columns or {}, self._types, {_LABEL_KEY: label})

    def _label_in(self, file: IO[bytes]) -> str | None:
        import polars as pl  # Slow to import, and most runs never need it.

        with suppress(pl.exceptions.PolarsError):
            return pl.read_parquet_metadata(file).get(_LABEL_KEY)
        return None
