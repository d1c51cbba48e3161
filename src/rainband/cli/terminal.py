"""What every command owes its terminal: harmless text, diagnostics on stderr, an exit status."""

import logging
import re
import sys
from enum import IntEnum
from typing import TYPE_CHECKING

from rainband.core.terminal import printable

if TYPE_CHECKING:
    from rainband import Report

_PASSWORD_IN_URL = re.compile(r"(:/{1,2}[^\s/:@]{0,100}:)\S{1,300}@")


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    USAGE_ERROR = 2
    INTERRUPTED = 130

    @classmethod
    def of(cls, report: "Report") -> "ExitStatus":
        if report.dead_letters:
            return cls.FAILED
        return cls.INTERRUPTED if report.stopped else cls.OK


def print_stderr(message: str) -> None:
    print(printable(_PASSWORD_IN_URL.sub(r"\1***@", message)), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    logger = logging.getLogger("rainband")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up each time, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        component = record.name.removeprefix("rainband.components.")
        print_stderr(
            self.format(record)
            if component == record.name
            else f"{component}: {self.format(record)}"
        )
