"""Converts a spreadsheet workbook to CSV, so that every CSV reader also reads workbooks.

The conversion runs this file as a subprocess, because the library aborts its process when an
allocation fails, and one stray cell or damaged byte can make it allocate a vast amount.
"""

import csv
import errno
import io
import re
import sys
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from subprocess import PIPE, Popen
from types import SimpleNamespace
from typing import Any, NoReturn

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_MAX_BYTES = 1 << 30
_EXACT_DIGITS = 15
_REFUSED_STATUS = 2
"""The exit status of the subprocess when it has printed the reason."""
_TOO_LARGE = f"it unpacks to over {_MAX_BYTES >> 30} GiB: unpack it, or save it as CSV"
_TOO_WIDE = (
    "a sheet spans too many cells, perhaps because of a stray cell far from the others: "
    "delete that cell, or save the table as CSV"
)
_DAMAGED = (
    "it is damaged, needs too much memory, or has a stray cell far from the others: "
    "save its table as CSV"
)


class SheetCsv(io.BufferedReader):
    """A converted sheet. It is UTF-8, whatever encoding was given for the other inputs."""


def workbook_to_csv(file: io.BufferedReader, sheet: str | None) -> SheetCsv:
    """Convert a sheet, by default the only visible one with cells, or raise an `OSError`."""
    content = bytearray()
    while piece := file.read1():
        content += piece
        if len(content) > _MAX_BYTES:
            raise OSError(errno.EINVAL, _TOO_LARGE)
    return SheetCsv(io.BytesIO(_converted(bytes(content), sheet)))


@lru_cache(maxsize=1)  # A source opens a file to identify it, to inspect it and to read it.
def _converted(content: bytes, sheet: str | None) -> bytes:
    from rainband.formats.csv import ESCAPED  # The subprocess does without our package.

    command = [sys.executable, "-P", __file__, ESCAPED.pattern, *([] if sheet is None else [sheet])]
    # A new session, so that Ctrl-C cannot make a valid workbook look damaged.
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True) as child:
        assert child.stdin
        assert child.stdout
        assert child.stderr
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(content)
        # Not `communicate`, which would hold the table twice.
        table, problem = child.stdout.read(), child.stderr.read().decode(errors="replace")
    if child.returncode:
        raise OSError(errno.EINVAL, problem if child.returncode == _REFUSED_STATUS else _DAMAGED)
    return table


def _convert(escaped: str, sheet: str | None = None) -> None:
    """`escaped` matches the cells from which a CSV reader removes an apostrophe."""
    _limit_resources(len(book := sys.stdin.buffer.read()) >> 20)
    output, size = sys.stdout.buffer, 0
    encoder = SimpleNamespace(write=lambda line: output.write(line.encode(errors="replace")))
    # With every cell in quotes, no other separator can seem to fit.
    table = csv.writer(encoder, quoting=csv.QUOTE_ALL)
    for row in _rows(book, sheet):
        texts = map(_as_text, row)
        size += table.writerow(
            f"'{c}" if c[:1] == "'" and re.match(escaped, c) else c for c in texts
        )
        if size > _MAX_BYTES:  # Many cells may share one long text.
            _refuse(_TOO_LARGE)
    output.flush()


def _limit_resources(megabytes: int) -> None:
    if sys.platform == "linux":
        import resource

        for kind, limit in (
            (resource.RLIMIT_DATA, (512 + 200 * megabytes) << 20),
            (resource.RLIMIT_CPU, 30 + 30 * megabytes),
            (resource.RLIMIT_CORE, 0),
        ):
            if not 0 <= resource.getrlimit(kind)[0] <= limit:
                resource.setrlimit(kind, (limit, limit))


def _rows(content: bytes, wanted: str | None) -> Iterable[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as packed:
                if sum(part.file_size for part in packed.infolist()) > _MAX_BYTES:
                    _refuse(_TOO_LARGE)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        tables = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if wanted is None:
            names = [sheet.name for sheet in tables if sheet.visible == SheetVisibleEnum.Visible]
        else:
            names = [sheet.name for sheet in tables if sheet.name.lower() == wanted.lower()]
            if not names:
                _refuse(f"it has no sheet {wanted!r} among {[s.name for s in tables]!r:.200}")
        chosen = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        if "Cell limit" in str(error):
            _refuse(_TOO_WIDE)
        _refuse("it opens as no workbook: unpack it, or save it as CSV")
    if len(filled := [sheet for sheet in chosen if sheet.height]) > 1:
        names = [sheet.name for sheet in filled]
        _refuse(f"it has the sheets {names!r:.200}: name one with --sheet, or sheet= in Python")
    return filled[0].iter_rows() if filled else ()


def _as_text(cell: object) -> str:
    """Format a cell. A long number keeps an exponent, to show that the spreadsheet rounded it."""
    return f"{cell:.{_EXACT_DIGITS}G}" if isinstance(cell, float) else str(cell)


def _refuse(problem: str) -> NoReturn:
    sys.stderr.buffer.write(problem.encode())
    sys.exit(_REFUSED_STATUS)


if __name__ == "__main__":
    _convert(*sys.argv[1:])
