r"""Detects CSV as Spark writes it, and converts it to standard CSV.

In a quoted cell, Spark writes \" for a quote and \\ for a backslash. A row that has only the
latter is valid standard CSV too, so the dialect belongs to the file and not to the row.
"""

import logging
import re

from rainband.connectors.files.formats.base import Dialect
from rainband.formats import workbooks

log = logging.getLogger(__name__)

_SPARK_TEXT = rb'(?:[^"\\]++|\\["\\])*+'
_STANDARD_TEXT = rb'(?:[^"]++|"")*+'
_ESCAPE = re.compile(rb'\\["\\]')
_UNESCAPED = {b'\\"': b'""', b"\\\\": b"\\"}


class SparkCsv(Dialect):
    """The dialect of one input, as its first rows show it. Standard CSV passes unchanged."""

    def __init__(self, name: str, first_rows: bytes, separator: str) -> None:
        self._name, self._edges = name, re.escape(separator.encode()) + rb"\r\n"
        self._quoted_cell = re.compile(
            rb'(?<![^%b])(?:"(%b)"|"%b")(?![^%b])'
            % (self._edges, _SPARK_TEXT, _STANDARD_TEXT, self._edges)
        )
        is_workbook = name.lower().endswith(workbooks.SUFFIXES)
        may_be_spark = not is_workbook and self._fits(first_rows, _SPARK_TEXT)
        self._is_spark = may_be_spark and not self._fits(first_rows, _STANDARD_TEXT)
        self._should_warn = may_be_spark and not self._is_spark

    def masked(self, data: bytes) -> bytes:
        """Return standard CSV whose rows end at the same offsets."""
        return data.replace(b"\\\\", b"__").replace(b'\\"', b'""') if self._is_spark else data

    def standardized(self, rows: bytes) -> bytes:
        """Return whole rows as standard CSV. Warn once if their meaning is in doubt."""
        if self._is_spark and b"\\" in rows:
            return self._quoted_cell.sub(_as_standard_cell, rows)
        if self._should_warn and b"\\" in rows and self._is_ambiguous(rows):
            self._should_warn = False
            log.warning(
                r"%s has \\ in a quoted cell, which is two backslashes in standard CSV but one as "
                "Spark writes it. The first rows do not show which is meant, so it is read as "
                'standard CSV. If Spark wrote it, write it again with option("escape", \'"\').',
                self._name,
            )
        return rows

    def _is_ambiguous(self, rows: bytes) -> bool:
        return b"\\\\" in rows and any(b"\\\\" in text for text in self._quoted_cell.findall(rows))

    def _fits(self, rows: bytes, text: bytes) -> bool:
        """Return whether quotes only enclose whole cells of such text. The last may be open."""
        pattern = rb'(?:[^"]*+(?<![^%b])"%b(?:"(?![^%b])|\\?\Z))*+[^"]*+'
        return bool(re.fullmatch(pattern % (self._edges, text, self._edges), rows))


def _as_standard_cell(cell: re.Match[bytes]) -> bytes:
    if not (cell[1] and b"\\" in cell[1]):
        return cell[0]
    return _ESCAPE.sub(lambda escape: _UNESCAPED[escape[0]], cell[0])
