"""How every benchmark reports: as Markdown tables, each under a comment that names it."""

import re
from collections.abc import Iterable, Iterator, Mapping

Row = Mapping[str, object]

_TABLE = re.compile(r"^<!-- figures: (\S+) -->\n((?:\|.*\n)*)", re.MULTILINE)


def show_table(name: str, rows: Iterable[Row]) -> None:
    """Print each row as it comes. Its keys are the headings, and its first cell is its label."""
    for line in _lines(name, rows):
        print(line, end="", flush=True)
    print(flush=True)


def read_tables(text: str) -> dict[str, list[Row]]:
    """Return the tables in a text by name. Tables that share a name are joined."""
    tables: dict[str, list[Row]] = {}
    for name, body in _TABLE.findall(text):
        cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in body.splitlines()]
        tables.setdefault(name, []).extend(
            dict(zip(cells[0], row, strict=True)) for row in cells[2:]
        )
    return tables


def with_tables(page: str, tables: Mapping[str, Iterable[Row]]) -> str:
    """Return the page, with these tables under the comments that name them."""

    def renewed(old: re.Match[str]) -> str:
        return "".join(_lines(old[1], tables[old[1]])) if old[1] in tables else old[0]

    return _TABLE.sub(renewed, page)


def _lines(name: str, rows: Iterable[Row]) -> Iterator[str]:
    for number, row in enumerate(rows):
        if not number:
            yield f"<!-- figures: {name} -->\n{_line(row)}{'|---' * len(row)}|\n"
        yield _line(row.values())


def _line(cells: Iterable[object]) -> str:
    return "".join(f"| {cell} " if cell != "" else "| " for cell in cells) + "|\n"
