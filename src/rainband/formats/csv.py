"""CSV: header detection, lenient parsing and writing.

The parser accepts tables as people save them: any common separator, a title above the header,
empty rows and stray quotes.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from statistics import median_low
from typing import NamedTuple

import msgspec

from rainband.formats.text import BadRecord

MAX_CELL_CHARACTERS = 1 << 20
SEPARATORS = ",\t;|"
MAX_TITLE_LINES = 30
MAX_REREADS = 4
"""How often, on average, the lines after a stray quote may be parsed again. Beyond that, each line
is parsed alone, to avoid quadratic time."""
MARKDOWN_FENCE = "```"
"""The line that ends a table or JSON which was copied from a chat or a web page."""
_SPARE_REREAD_LINES = 10_000

_SAMPLE_LINES = 2 * MAX_TITLE_LINES
_NUMBER = re.compile(r"[-+]?\d[\d.,]*")

_NUMBER_OR_DATE = re.compile(r"\d[\d.,/:+TZ -]*")

_FORMULA = re.compile(r"\s*[=+\-@](?![\d.,]+([eE][+-]?\d+)?%?$)|[\t\r]")
ESCAPED = re.compile(r"'+(?:\s*[=+\-@]|[\t\r\n])")
"""A cell whose first apostrophe only keeps a spreadsheet from running it."""
_MAY_BE_ESCAPED = re.compile(rb"'[\s\x1c-\x1f=+\-@\xc2\xe1-\xe3]")
NEEDS_QUOTES = r'^ |[",\r\n]'
_needs_quotes = re.compile(NEEDS_QUOTES).search
_ESCAPED_QUOTE_AT_END = ('\\"\n', '\\"\r\n', '\\"\r')
_BACKSLASH_ESCAPE = re.compile(r'\\([\\"])')


class BackslashPatterns(NamedTuple):
    """CSV as Spark writes it, with a backslash before a quote or a backslash in a quoted cell."""

    cell: str
    row: str
    open_row: str
    """A row that more lines may complete."""
    standard_rest: str
    """What follows a row in standard CSV, up to the next quote, which must begin a cell."""


class Header(NamedTuple):
    line: int
    """The number of the header's last line, counting from 1."""
    separator: str
    names: list[str]


def split_rows(below: Iterator[str], header: Header) -> Iterator[tuple[int, list[str] | BadRecord]]:
    """Yield the first line number and the cells of each row below the header.

    A line that lacks its line ending is taken to end in a line feed.
    """
    lines = _RewindableLines(below)
    width, number = len(header.names), header.line + 1
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while True:
        lines.taken.clear()
        try:
            cells: list[str] | None = next(rows)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        found: list[str] | BadRecord
        if cells is not None and not any(cells[width:]):
            found = [] if width > 1 and cells == [MARKDOWN_FENCE] else cells[:width]
            if lines.taken[-1].endswith(_ESCAPED_QUOTE_AT_END):
                found = _split_continued(lines, header) or found
        else:
            found = _split_backslashed(lines, header) or _split_unquoted(lines, header)
        if type(found) is list and (len(lines.taken) > 1 or "'" in lines.taken[0]):
            found = list(map(from_cell, found))
        yield number, found
        number += len(lines.taken)


@cache
def backslash_patterns(separator: str) -> BackslashPatterns:
    between = re.escape(separator)
    opened = r' *+"(?:[^"\\]++|\\[\s\S])*+'
    cell = rf'(?:{opened}"|(?! *+")[^{between}\r\n]*+)'
    return BackslashPatterns(
        cell,
        row=rf"{cell}(?:{between}{cell})*+",
        open_row=rf"(?:{cell}{between})*+(?:{opened}\\?|{cell})",
        standard_rest=rf'(?:[^"]*[{between}\r\n])? *+"',
    )


def find_header(
    head: str, count_known: Callable[[Sequence[str]], int], separators: str = SEPARATORS
) -> Header | None:
    """Find the header by its names: return the early line with the most known column names.

    Among equals, a line with several columns wins.
    """
    allow_long_cells()
    candidates = [
        Header(number, separator, _split_names(line, separator))
        for number, line in enumerate(head.split("\n")[:MAX_TITLE_LINES], 1)
        for separator in separators
        if line.strip()
    ]

    def score(header: Header) -> tuple[int, bool]:
        return count_known(header.names), sum(map(bool, header.names)) > 1

    return max(candidates, key=score, default=None)


def guess_header(lines: Sequence[str], separator: str | None, is_growing: bool) -> Header | None:
    """Find the header by its shape, when no column names are known.

    The header is the first row of the median width, under the separator that most rows agree on.
    Return None if there is no row, or if a growing file does not yet have enough rows to decide.
    """
    allow_long_cells()
    tables = {
        candidate: _sample_rows(lines[:_SAMPLE_LINES], candidate)
        for candidate in separator or SEPARATORS
    }
    if guesses := [
        guess for candidate, rows in tables.items() if (guess := _score_header(rows, candidate))
    ]:
        return max(guesses, key=lambda guess: guess[0])[1]
    separator = separator or ","
    rows = tables[separator]
    # A lone cell may yet prove to be a title, and the line after it the header.
    is_doubtful = len(rows) < 2 or any(table and table[-1].width > 1 for table in tables.values())
    if not rows or (is_growing and is_doubtful):
        return None
    return Header(
        rows[0].last_line, separator, [clean_name(c) for c in rows[0].cells[: rows[0].width]]
    )


def distinct_names(names: Sequence[str]) -> tuple[str, ...]:
    """Return the names with blanks and duplicates renamed, so that no column hides another."""
    distinct: dict[str, None] = {}
    given = set(names)
    for number, name in enumerate(names, 1):
        chosen = name or f"column_{number}"
        while chosen in distinct or (chosen != name and chosen in given):
            chosen = f"{chosen}_{number}"
        distinct[chosen] = None
    return tuple(distinct)


def clean_name(cell: str) -> str:
    return " ".join(from_cell(cell).split())


def allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Encode rows as CSV. Their values must already have been converted by `as_cell`."""
    table = [list(row) for row in rows]
    csv.writer(text := io.StringIO()).writerows(table)
    content = text.getvalue()
    if content.startswith(" ") or ", " in content or "\n " in content:
        # Readers drop spaces before a cell, and Python's writer does not quote them.
        content = "".join(map(_as_line, table))
    return content.encode()


def as_cell(value: object) -> object:
    """Convert a value for CSV. Text that a spreadsheet would run as a formula gets a leading '."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) or ESCAPED.match(value) else value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (dict, list)):
        return msgspec.json.encode(value).decode()
    return msgspec.to_builtins(value)


def from_cell(cell: str) -> str:
    """Remove the apostrophe that `as_cell` adds."""
    return cell[1:] if cell[:1] == "'" and ESCAPED.match(cell) else cell


def may_continue_rows(content: bytes) -> bool:
    r"""Return whether a line ends in \", which may either close a cell or lie inside it."""
    return b"\\" in content and (b'\\"\n' in content or b'\\"\r' in content)


def may_have_escaped_cells(content: bytes) -> bool:
    """Return False if `from_cell` would change no cell of this CSV."""
    return b"'" in content and bool(_MAY_BE_ESCAPED.search(content))


def _as_line(row: list[object]) -> str:
    cells = ["" if value is None else str(value) for value in row]
    quoted = ('"' + c.replace('"', '""') + '"' if _needs_quotes(c) else c for c in cells)
    return (",".join(quoted) or '""' * len(cells)) + "\r\n"


class _SampleRow(NamedTuple):
    last_line: int
    cells: list[str]
    width: int
    """The number of cells up to the last non-empty one."""


def _split_continued(lines: "_RewindableLines", header: Header) -> list[str] | None:
    """Parse a valid row again with backslash escapes, if only they explain the lines after it."""
    length, standard = len(lines.taken), backslash_patterns(header.separator).standard_rest
    cells = _split_backslashed(lines, header)
    if cells and (rest := "".join(lines.taken[length:])) and not re.match(standard, rest):
        return cells
    lines.keep(length)
    return None


def _split_backslashed(lines: "_RewindableLines", header: Header) -> list[str] | None:
    """Parse the current row again with backslash escapes, if it has any."""
    if not any('\\"' in line for line in lines.taken):
        return None
    lines.keep(1)
    patterns, text = backslash_patterns(header.separator), lines.text
    with suppress(StopIteration, csv.Error):
        while not re.fullmatch(patterns.row, text):
            if len(text) > MAX_CELL_CHARACTERS or not re.fullmatch(patterns.open_row, text):
                return None
            while '"' not in next(lines) and len(lines.taken) < _SPARE_REREAD_LINES:
                pass
            text = lines.text
        separator = header.separator
        cells = re.findall(f"({patterns.cell}){re.escape(separator)}", text + separator)
        return list(map(_unquote, cells)) if len(cells) == len(header.names) else None
    return None


def _unquote(cell: str) -> str:
    cell = cell.lstrip(" ")
    return _BACKSLASH_ESCAPE.sub(r"\1", cell[1:-1]) if cell.startswith('"') else cell


def _split_unquoted(lines: "_RewindableLines", header: Header) -> list[str] | BadRecord:
    # A stray quote swallows the lines after it, so parse those again.
    lines.keep(1)
    line, width = lines.text, len(header.names)
    cells = line.split(header.separator) if width > 1 else [line]
    if len(line) > MAX_CELL_CHARACTERS and any(c.lstrip(" ").startswith('"') for c in cells):
        limit = f"{MAX_CELL_CHARACTERS:,} characters"
        return BadRecord(f"it has a stray quote, or quotes and a cell of over {limit}")
    if len(cells) == width and (header.separator == "\t" or not cells[-1].startswith('"')):
        return cells
    return BadRecord(f"it has a stray quote, or not the header's {width} columns")


def _split_names(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A cell is too long to be a name.
        cells = [""]
    return list(map(clean_name, cells))


class _RewindableLines:
    """An iterator of lines that can put back the lines that the current row has consumed."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.taken: list[str] = []
        self._lines = lines
        self._put_back: deque[str] = deque()
        self._rereadable = _SPARE_REREAD_LINES

    def __iter__(self) -> "_RewindableLines":
        return self

    def __next__(self) -> str:
        if self._put_back:
            self.taken.append(self._put_back.popleft())
            self._rereadable -= 1
            if self._rereadable < 0 and len(self.taken) > 1:
                raise csv.Error
        else:
            line = next(self._lines)
            self.taken.append(line if line.endswith(("\n", "\r")) else line + "\n")
            self._rereadable += MAX_REREADS
        return self.taken[-1]

    @property
    def text(self) -> str:
        """The lines of the current row, without the last line ending."""
        return "".join(self.taken).removesuffix("\n").removesuffix("\r")

    def keep(self, count: int) -> None:
        """Make the current row its first `count` lines, all of which have been read before."""
        self._put_back.extendleft(reversed(self.taken))
        self.taken[:] = [self._put_back.popleft() for _ in range(count)]


def _sample_rows(lines: Sequence[str], separator: str) -> list[_SampleRow]:
    if '\\"' in (text := "\n".join(lines)):
        # A quote after a backslash would otherwise seem to end a cell, and make its row wider.
        patterns = backslash_patterns(separator)
        if re.fullmatch(rf"(?:{patterns.row}\n)*+{patterns.open_row}", text):
            lines = _BACKSLASH_ESCAPE.sub(lambda found: found[1] * 2, text).split("\n")
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):
        for cells in reader:
            if width := max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0):
                rows.append(_SampleRow(reader.line_num, cells, width))
    return rows


def _score_header(rows: list[_SampleRow], separator: str) -> tuple[tuple[int, ...], Header] | None:
    """Return a score and the header for this separator, or None if the separator does not fit."""
    wide = [row for row in rows if row.width > 1]
    if not wide:
        return None
    median_width = median_low(row.width for row in wide)
    header = next(row for row in wide if row.width >= median_width)
    if _has_numbers(header) and not _has_numbers(wide[0]):
        header = wide[0]  # The header is right, and the data rows are too wide.
    following = next((row for row in rows if row.last_line > header.last_line), None)
    if following and _is_title(header, following):
        header = following
    below = [row for row in rows if row.last_line > header.last_line]
    agreeing = sum(row.width <= len(header.cells) <= len(row.cells) for row in below)
    if header is not rows[0] and 2 * sum(len(row.cells) > 1 for row in below) <= len(below):
        return None  # A single column, in which a few values contain the separator.
    width = max(row.width for row in (header, *below) if row.width <= len(header.cells))
    names = list(map(clean_name, header.cells[:width]))
    score = (agreeing, -header.last_line, width)
    return score, Header(header.last_line, separator, names)


def _is_title(row: _SampleRow, following: _SampleRow) -> bool:
    """A title as wide as the table has a number or a date, then an empty row, and then names."""
    lines = 1 + "".join(following.cells).count("\n")
    return (
        following.last_line - lines > row.last_line
        and following.width >= row.width
        and any(map(_NUMBER_OR_DATE.fullmatch, row.cells))
        and not any(map(_NUMBER_OR_DATE.search, following.cells))
    )


def _has_numbers(row: _SampleRow) -> bool:
    return any(map(_NUMBER.fullmatch, row.cells))
