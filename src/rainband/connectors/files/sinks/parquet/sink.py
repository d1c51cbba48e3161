"""The sink for a Parquet file and its parts."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from rainband.connectors.files.sinks.atomic import Replacements
from rainband.connectors.files.sinks.converted import ConvertingSink
from rainband.connectors.files.sinks.encoders import RowEncoder
from rainband.connectors.files.sinks.file_sink import WriteOffset
from rainband.flow.sink import Writing
from rainband.fs import Location, ReadableFile, open_to_read

if TYPE_CHECKING:
    from rainband.connectors.files.sinks.parquet.column_types import Schema
    from rainband.connectors.files.sinks.parquet.conversion import Footer


class ParquetSink(ConvertingSink):
    """All the output's files have one schema. A commit that widens it rewrites the earlier files.

    The files are the only record of the schema. After a crash between two renames, the repeated
    commit finds the files that are still narrow, and rewrites those.
    """

    kind = "Parquet file"

    def __init__(
        self,
        path: Location,
        encoder: RowEncoder,
        types: Mapping[str, type] | None = None,
        *,
        keeps_partial: bool = False,
    ) -> None:
        """With `types`, the encoder produces JSON lines whose fields have those types."""
        super().__init__(path, encoder, keeps_partial=keeps_partial)
        self._types = types

    def open(self, writing: Writing) -> Any:
        self._schema: Schema | None = None
        return super().open(writing)

    def _convert(self, staged: IO[bytes], offset: WriteOffset, files: Replacements) -> None:
        from rainband.connectors.files.sinks.parquet.conversion import Conversion
        from rainband.connectors.files.sinks.parquet.decoding import SegmentDecoder

        if self._types:
            decoder = SegmentDecoder.of_types(self._types)
        else:
            decoder = SegmentDecoder(None, self._json_times(offset))
        conversion = Conversion(staged, decoder, files)
        folders = self._partition_folders(conversion.partitions)
        targets = {name: self._destination(offset, folder) for name, folder in folders.items()}
        if self._replaces_output(offset):
            conversion.write(targets, self._label(offset), None, dict)
        else:
            self._schema = conversion.write(
                targets, self._label(offset), self._schema, lambda: self._footers(targets.values())
            )

    def _json_times(self, offset: WriteOffset) -> Mapping[str, str]:
        return offset.columns or {}

    def _partition_folders(self, partitions: Collection[str]) -> dict[str, Location]:
        """Return the folders that get a file, by partition."""
        return {"": self._path.parent}

    def _footers(self, replaced: Collection[Location]) -> "dict[Location, Footer]":
        from rainband.connectors.files.sinks.parquet.conversion import read_footer

        footers = {}
        for path in sorted(set(self._output_files()).difference(replaced), key=str):
            # A reader may move the parts away as it finishes with them.
            with suppress(FileNotFoundError), open_to_read(path) as file:
                if footer := read_footer(file):
                    footers[path] = footer
        return footers

    def _read_label(self, file: ReadableFile) -> str | None:
        from rainband.connectors.files.sinks.parquet.conversion import read_footer

        return footer.label if (footer := read_footer(file)) else None
