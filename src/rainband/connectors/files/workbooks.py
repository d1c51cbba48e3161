"""A spreadsheet's workbook as CSV, so that whatever reads the one reads the other."""

import csv
import errno
import io
import zipfile
from collections.abc import Iterable
from typing import Any

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_MAX_BYTES = 1 << 30
_EXACT_DIGITS = 15


class Sheet(io.BufferedReader):
    """It is UTF-8, whatever encoding was named for the other inputs."""


def as_sheet(file: io.BufferedReader) -> Sheet:
    """Raises an `OSError` that says what to do, unless just one visible sheet has cells."""
    text = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace", newline="")
    # With every cell in quotes, no other separator can seem to fit.
    table = csv.writer(text, quoting=csv.QUOTE_ALL)
    for row in _rows(_content(file)):
        table.writerow(map(_as_text, row))
        if text.buffer.tell() > _MAX_BYTES:  # Many cells may share one long text.
            raise _too_large()
    (content := text.detach()).seek(0)
    return Sheet(content)


def _content(file: io.BufferedReader) -> io.BytesIO:
    content = io.BytesIO()
    while piece := file.read1():
        if content.tell() + content.write(piece) > _MAX_BYTES:
            raise _too_large()
    return content


def _rows(content: io.BytesIO) -> Iterable[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if content.getvalue().startswith(b"PK"):
            with zipfile.ZipFile(content) as packed:
                if sum(part.file_size for part in packed.infolist()) > _MAX_BYTES:
                    raise _too_large()
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        shown = [
            book.get_sheet_by_name(each.name, load_merged_cells=False)
            for each in book.sheets_metadata
            if (each.typ, each.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        ]
    except (CalamineError, zipfile.BadZipFile, ValueError, NotImplementedError):
        raise _refusal("it opens as no workbook: unpack it, or save it as CSV") from None
    if len(filled := [sheet for sheet in shown if sheet.height]) > 1:
        names = [sheet.name for sheet in filled]
        raise _refusal(f"it has the sheets {names!r:.200}: hide or delete all but one")
    return filled[0].iter_rows() if filled else ()


def _as_text(cell: object) -> str:
    """A long number has an exponent, which shows that the spreadsheet has rounded it."""
    return f"{cell:.{_EXACT_DIGITS}G}" if isinstance(cell, float) else str(cell)


def _too_large() -> OSError:
    return _refusal(f"it unpacks to over {_MAX_BYTES >> 30} GiB: unpack it, or save it as CSV")


def _refusal(problem: str) -> OSError:
    return OSError(errno.EINVAL, problem)
