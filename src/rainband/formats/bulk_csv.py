"""Splits blocks of CSV into columns of text with Polars, where our own parser would agree."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rainband.formats.csv import MAX_CELL_CHARACTERS, may_continue_rows

if TYPE_CHECKING:
    import polars as pl

MAX_BULK_COLUMNS = 2000
"""A wider block has too few rows to repay the time and memory that Polars spends on each column."""
_STRAY_QUOTE = re.compile(rb'"(?:(?<![\n"]")|(?![\n"]))')


def split_regular_csv(content: bytes, separator: str, width: int) -> "pl.DataFrame | None":
    """Return the cells, or None unless `split_rows` would give the same, apostrophes aside."""
    if not _is_regular(content, separator.encode(), width):
        return None
    if (frame := split_csv(content, separator, width, range(width))) is None:
        return None
    import polars as pl

    longest = frame.select(pl.max_horizontal(pl.all().str.len_bytes().max())).item()
    return None if (longest or 0) > MAX_CELL_CHARACTERS else frame


def split_csv(
    content: bytes, separator: str, width: int, columns: Sequence[int]
) -> "pl.DataFrame | None":
    """Return these columns as Polars reads them, or None if it cannot."""
    import polars as pl  # Slow to import, and most runs never need it.

    # Our own header, since Polars takes some names for patterns and some first bytes for a format.
    header = separator.join(f"_{number}" for number in range(width)) + "\n"
    try:
        return pl.read_csv(
            header.encode() + content,
            separator=separator,
            columns=list(columns),
            infer_schema=False,
            empty_string_is_null=False,
        )
    except pl.exceptions.PolarsError:
        return None


def _is_regular(content: bytes, separator: bytes, width: int) -> bool:
    """Check that every row has `width` cells, each wholly quoted or with no quote or indent."""
    parts = content.split(b'"')
    if len(parts) % 2 == 0 or separator == b" " or may_continue_rows(content):
        return False
    # What is left when each quoted stretch becomes one quote.
    outline = b"\n" + b'"'.join(parts[::2]).replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"
    # A separator and a line end are alike to a quote, which must have one of them on each side.
    cells = outline.replace(separator, b"\n")
    if b"\r" in cells or b"\n " in cells or b"\n\n" in outline or _STRAY_QUOTE.search(cells):
        return False
    marks = outline.translate(None, bytes(set(range(256)) - {*separator, *b"\n"}))[1:]
    return marks == (separator * (width - 1) + b"\n") * (len(marks) // width)
