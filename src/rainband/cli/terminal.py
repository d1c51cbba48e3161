"""What every command owes its terminal: harmless text, diagnostics on stderr, an exit status."""

import logging
import re
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum

from rainband import Report

# Controls other than tab and newline, and the marks that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    MISTAKE = 2
    INTERRUPTED = 130

    @classmethod
    def of(cls, report: Report) -> "ExitStatus":
        if report.dead_letters:
            return cls.FAILED
        return cls.INTERRUPTED if report.stopped else cls.OK


def printable(text: str) -> str:
    """Text that can only be read: it cannot move the cursor or talk to the terminal."""
    return _UNSAFE.sub("\ufffd", text)


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def show_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is flush left, and the others flush right."""
    lines = [titles, *([f"{c:,}" if type(c) is int else str(c) for c in row] for row in rows)]
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, *cells in lines:
        print(printable("  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()))


def log_to_stderr() -> None:
    logger = logging.getLogger("rainband")
    logger.handlers = [_Stderr()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up each time, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        component = record.name.removeprefix("rainband.components.")
        say(
            self.format(record)
            if component == record.name
            else f"{component}: {self.format(record)}"
        )
