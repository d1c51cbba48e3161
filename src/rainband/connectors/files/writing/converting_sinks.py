"""Sinks for Parquet and Excel, which cannot be appended to.

Rows are staged as JSON lines in a hidden file, and converted at the commit. Later commits create
part files beside the first.
"""

import glob
import io
import re
import secrets
import zipfile
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import IO, Any

import msgspec

from rainband.connectors.files.writing.atomic import commit_file, create_if_missing, hidden_sibling
from rainband.connectors.files.writing.encoders import RowEncoder
from rainband.connectors.files.writing.file_sink import FileSink, WriteOffset
from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel, Writing
from rainband.formats.parquet import convert_to_parquet
from rainband.fs import Location, open_to_read

_PARQUET_LABEL_KEY = "rainband"

_SHEET_ROWS = (1 << 20) - 1  # Below the header.
_COLUMN_CHARACTERS = 21
_WORKBOOK_OPTIONS = {
    "constant_memory": True,
    "use_zip64": True,
    "default_date_format": "yyyy-mm-dd hh:mm:ss",
    "remove_timezone": True,
}


class _ConvertingSink(FileSink):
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


class ParquetSink(_ConvertingSink):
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


class WorkbookSink(_ConvertingSink):
    """Writes an Excel workbook. Unlike in CSV, long ids stay exact in a spreadsheet."""

    kind = "workbook"

    def __init__(self, path: Location, encoder: RowEncoder, types: Mapping[str, type]) -> None:
        super().__init__(path, encoder, keeps_partial=True)
        self._types = types

    def open(self, writing: Writing) -> Any:
        if writing.is_endless:
            raise UsageError("A workbook cannot grow with a live feed: write .csv or .jsonl.")
        return super().open(writing)

    def _convert(self, lines: IO[bytes], target: Location, columns: Any, label: str) -> None:
        import xlsxwriter  # type: ignore[import-untyped, unused-ignore]

        lines.seek(0)
        # In memory, since the library would hide a full disk behind errors of its own.
        with xlsxwriter.Workbook(content := io.BytesIO(), _WORKBOOK_OPTIONS) as book:
            book.set_properties({"keywords": label})
            sheet, number = self._add_sheet(book), 0
            for row in map(msgspec.json.decode, lines):
                if number == _SHEET_ROWS:
                    sheet, number = self._add_sheet(book), 0
                number += 1
                for column, (name, kind) in enumerate(self._types.items()):
                    if (value := row.get(name)) is not None:
                        _write_cell(sheet, number, column, value, kind)
        target.write_bytes(content.getvalue())

    def _add_sheet(self, book: Any) -> Any:
        sheet = book.add_worksheet()
        sheet.set_column(0, len(self._types) - 1, _COLUMN_CHARACTERS)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, self._types)
        return sheet

    def _read_label(self, file: IO[bytes]) -> str | None:
        with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(file) as book:
            found = re.search(rb"<cp:keywords>([\w.-]+)<", book.read("docProps/core.xml"))
            return found[1].decode() if found else None
        return None


def _write_cell(sheet: Any, row: int, column: int, value: Any, kind: type) -> None:
    if kind is not str:
        sheet.write(row, column, datetime.fromisoformat(value) if kind is datetime else value)
    elif value.startswith("<r>"):  # The library would take it for XML.
        sheet.write_rich_string(row, column, value[:1], value[1:2], value[2:])
    else:  # Not `write`, which makes formulas and links of some text.
        sheet.write_string(row, column, value)
