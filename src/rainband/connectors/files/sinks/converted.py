"""The Parquet sink, and the base of every sink whose format cannot be appended to.

Rows are staged as JSON lines in a hidden file, and converted at the commit. Later commits create
part files beside the first.
"""

import glob
import secrets
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from rainband.connectors.files.sinks.atomic import commit_file, create_if_missing, hidden_sibling
from rainband.connectors.files.sinks.encoders import RowEncoder
from rainband.connectors.files.sinks.file_sink import FileSink, WriteOffset
from rainband.flow.sink import Parcel
from rainband.formats.parquet_output import convert_to_parquet
from rainband.fs import Location, open_to_read

_PARQUET_LABEL_KEY = "rainband"


class ConvertingSink(FileSink):
    """The encoder must produce JSON lines."""

    def write(self, parcel: Parcel) -> Any:
        position = super().write(parcel)
        is_streaming = self._writing.is_endless and not self._writing.replaces
        return self.finish(position) if is_streaming else position

    @abstractmethod
    def _convert(self, lines: IO[bytes], target: Location, columns: Any, label: str) -> None:
        """Write the target. Store `label` in it, to show after a crash that it was committed."""

    @abstractmethod
    def _read_label(self, file: IO[bytes]) -> str | None: ...

    def _stages_rows(self) -> bool:
        return True

    def _commit(self, offset: WriteOffset) -> None:
        lines, target = self._output.hidden_path(offset), self._destination(offset)
        if offset.written[0] or target == self._path:
            # A unique name, in case a process that hung is converting the same rows.
            converted = hidden_sibling(target, secrets.token_hex(4))
            try:
                create_if_missing(converted, self._path)
                with open_to_read(lines) as file, file.on_disk() as rows:
                    self._convert(rows, converted, offset.columns, self._label(offset))
                commit_file(converted, target)
                if target == self._path:
                    self._remove_stale_parts()
            finally:
                converted.unlink(missing_ok=True)
        lines.unlink(missing_ok=True)

    def _remove_stale_parts(self) -> None:
        """Remove the parts by other states, which extended the file that was just replaced."""
        path, own_prefix = self._path, f"{self._path.stem}.part-{self._writing.id[:8]}-"
        pattern = f"{glob.escape(path.stem)}.part-{'[0-9a-f]' * 8}-{'[0-9]' * 8}{path.suffix}"
        for part in path.parent.glob(pattern):
            if not part.name.startswith(own_prefix):
                part.unlink(missing_ok=True)

    def _is_committed(self, offset: WriteOffset) -> bool:
        with (
            suppress(OSError),
            open_to_read(self._destination(offset)) as published,
            published.on_disk() as file,
        ):
            return self._read_label(file) == self._label(offset)
        return False

    def _next_generation(self, offset: WriteOffset) -> WriteOffset:
        return WriteOffset(offset.target, offset.generation + 1, is_hidden=True)

    def _destination(self, offset: WriteOffset) -> Location:
        path, writing = self._path, self._writing
        if writing.replaces or not (offset.generation or writing.is_endless):
            return path
        return path.with_stem(f"{path.stem}.part-{writing.id[:8]}-{offset.generation:08}")

    def _label(self, offset: WriteOffset) -> str:
        return f"{self._writing.id}.{offset.generation}"


class ParquetSink(ConvertingSink):
    kind = "Parquet file"

    def __init__(
        self,
        path: Location,
        encoder: RowEncoder,
        types: Mapping[str, type] | None = None,
        *,
        keeps_partial: bool = False,
    ) -> None:
        """Without `types`, the column types are inferred from the rows."""
        super().__init__(path, encoder, keeps_partial=keeps_partial)
        self._types = types

    def _convert(self, lines: IO[bytes], target: Location, columns: Any, label: str) -> None:
        convert_to_parquet(lines, target, columns or {}, self._types, {_PARQUET_LABEL_KEY: label})

    def _read_label(self, file: IO[bytes]) -> str | None:
        import polars as pl  # Slow to import, and most runs never need it.

        with suppress(pl.exceptions.PolarsError):
            return pl.read_parquet_metadata(file).get(_PARQUET_LABEL_KEY)
        return None
