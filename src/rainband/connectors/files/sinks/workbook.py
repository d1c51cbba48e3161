"""Writes Excel workbooks. It is a module of its own, so that flows do not ship XlsxWriter."""

import io
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import IO, Any

import msgspec

from rainband.connectors.files.sinks.file_set import Commit, FileSet, PendingFiles
from rainband.core.errors import UsageError
from rainband.flow.sink import Writing
from rainband.fs import Location, ReadableFile
from rainband.fs.temporary import temporary_folder

_SHEET_ROWS = (1 << 20) - 1  # Below the header.


_COLUMN_CHARACTERS = 21


_WORKBOOK_OPTIONS = {
    "constant_memory": True,
    "use_zip64": True,
    "default_date_format": "yyyy-mm-dd hh:mm:ss",
    "remove_timezone": True,
}


class WorkbookFiles(FileSet):
    """Writes an Excel workbook. Unlike in CSV, long ids stay exact in a spreadsheet."""

    kind = "workbook"

    def __init__(self, path: Location, types: Mapping[str, type]) -> None:
        super().__init__(path)
        self._types = types

    def check(self, writing: Writing) -> None:
        if writing.is_endless:
            raise UsageError("A workbook cannot grow with a live feed: write .csv or .jsonl.")

    def convert(self, staged: IO[bytes], commit: Commit, files: PendingFiles) -> None:
        import xlsxwriter  # type: ignore[import-untyped, unused-ignore]

        staged.seek(0)
        # In memory, since the library would hide a full disk behind errors of its own.
        content = io.BytesIO()
        with (
            temporary_folder() as folder,  # For the sheets, which a kill must not leave behind.
            xlsxwriter.Workbook(content, _WORKBOOK_OPTIONS | {"tmpdir": folder}) as book,
        ):
            book.set_properties({"keywords": commit.label})
            sheet, number = self._add_sheet(book), 0
            for row in map(msgspec.json.decode, staged):
                if number == _SHEET_ROWS:
                    sheet, number = self._add_sheet(book), 0
                number += 1
                for column, (name, kind) in enumerate(self._types.items()):
                    if (value := row.get(name)) is not None:
                        _write_cell(sheet, number, column, value, kind)
        files.add(self.path.with_name(self.name_for(commit))).write_bytes(content.getvalue())

    def _add_sheet(self, book: Any) -> Any:
        sheet = book.add_worksheet()
        sheet.set_column(0, len(self._types) - 1, _COLUMN_CHARACTERS)
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, self._types)
        return sheet

    def read_label(self, file: ReadableFile) -> str | None:
        with (
            suppress(zipfile.BadZipFile, KeyError),
            file.on_disk() as content,
            zipfile.ZipFile(content) as book,
        ):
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
