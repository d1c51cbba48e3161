"""Reads each row's time, for a window."""

import re
from functools import cache

from rainband.apps.sampling.fields import UNPARSABLE, column_of, find_name
from rainband.apps.sampling.formats import DecodedBlock
from rainband.apps.sampling.options import SampleOptions
from rainband.apps.sampling.schemas import JSON, RowSchema
from rainband.connectors.files.formats import Head
from rainband.core.errors import UsageError
from rainband.flow.times import timestamp_micros
from rainband.formats.text import split_lines
from rainband.formats.times import TimeReader, combine_day_and_time, day_column, infer_day_first

_USUAL_NAMES = ("time", "timestamp", "ts", "datetime", "event_time", "created_at", "date")
_HEAD_ROWS = 30


class TimestampExtractor:
    """For one input."""

    def __init__(self, options: SampleOptions) -> None:
        self._column, self._day_first = options.time_column, options.day_first
        self._reader = TimeReader(self._is_day_first)
        self._json_names: list[str] = []

    def inspect(self, head: Head, shape: RowSchema) -> None:
        """Learn from a file's beginning, which is the same in every run."""
        lines = split_lines(head.content)
        if self._day_first is None:
            orders = (each for each in map(infer_day_first, lines) if each is not None)
            self._day_first = next(orders, None)
        if shape.kind == JSON:
            values = shape.records(head.content.splitlines()[:_HEAD_ROWS])
            names = [name for each in values if isinstance(each, dict) for name in each]
            # The objects of an array do not have a line each.
            self._json_names = names or re.findall(r'"([^"\\]+)"\s*:', "".join(lines))

    def of(self, piece: DecodedBlock) -> list[int | None] | None:
        """In microseconds, with None for a row that has none. None if there is no time column."""
        names = self._json_names if piece.shape.kind == JSON else piece.shape.names
        usual = filter(None, (find_name(each, names) for each in _USUAL_NAMES))
        if (name := self._column or next(usual, None)) is None:
            return None
        instant, values = cache(self._instant), column_of(piece, name, "--time-column")
        if day := day_column(name, names):
            values = map(combine_day_and_time, column_of(piece, day, "--time-column"), values)
        return [None if isinstance(each, dict | list) else instant(each) for each in values]

    def _instant(self, value: object) -> int | None:
        time = None if value is UNPARSABLE else self._reader.read(value)
        return None if time is None else timestamp_micros(time)

    def _is_day_first(self, date: str) -> bool:
        if self._day_first is None:
            raise UsageError(f"The input has the date {date!r}: pass --day-first or --month-first.")
        return self._day_first
