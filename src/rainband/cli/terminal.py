"""Exit statuses, and messages and logs on standard error."""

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
    """Print a message, with passwords in URLs masked and control characters made harmless."""
    print(printable(_PASSWORD_IN_URL.sub(r"\1***@", message)), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    logger = logging.getLogger("rainband")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for every record, because the progress bar replaces that stream."""

    def emit(self, record: logging.LogRecord) -> None:
        component = record.name.removeprefix("rainband.components.")
        prefix = "" if component == record.name else f"{component}: "
        print_stderr(prefix + self.format(record))
