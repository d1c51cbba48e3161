"""Extracts each row's timestamp, for `--window`."""

import re

from rainband.apps.sampling.fields import UNPARSABLE, column_of, find_name
from rainband.apps.sampling.formats import DecodedBlock
from rainband.apps.sampling.options import SampleOptions
from rainband.apps.sampling.schemas import JSON, RowSchema
from rainband.connectors.files.formats import Head
from rainband.core.errors import UsageError
from rainband.flow.sampling.candidates import Labels
from rainband.flow.times import timestamp_micros
from rainband.formats.text import split_lines
from rainband.formats.times import TimeReader, combine_day_and_time, day_column, infer_day_first

_USUAL_NAMES = ("time", "timestamp", "ts", "datetime", "event_time", "created_at", "date")
_HEAD_ROWS = 30


class TimestampExtractor:
    """Finds and parses the time column of one input."""

    def __init__(self, options: SampleOptions) -> None:
        self._column, self._day_first = options.time_column, options.day_first
        self._reader = TimeReader(self._is_day_first)
        self._json_names: list[str] = []

    def inspect(self, head: Head, schema: RowSchema) -> None:
        """Learn the date order and field names from the file's head, which every run sees alike."""
        lines = split_lines(head.content)
        if self._day_first is None:
            orders = (order for order in map(infer_day_first, lines) if order is not None)
            self._day_first = next(orders, None)
        if schema.kind == JSON:
            values = schema.records(head.content.splitlines()[:_HEAD_ROWS])
            names = [name for value in values if isinstance(value, dict) for name in value]
            # The objects of a JSON array are not one per line, so fall back to a regex.
            self._json_names = names or re.findall(r'"([^"\\]+)"\s*:', "".join(lines))

    def extract(self, block: DecodedBlock) -> Labels | None:
        """Return each row's time in microseconds, or None if there is no time column.

        A row without a usable time gives None.
        """
        names = self._json_names if block.schema.kind == JSON else block.schema.names
        usual = filter(None, (find_name(name, names) for name in _USUAL_NAMES))
        if (name := self._column or next(usual, None)) is None:
            return None
        values = column_of(block, name, "--time-column")
        if day := day_column(name, names):
            joined = map(combine_day_and_time, column_of(block, day, "--time-column"), values)
            values = Labels.of(None if isinstance(time, dict | list) else time for time in joined)
        return values.map(self._instant)

    def _instant(self, value: object) -> int | None:
        is_scalar = not (value is UNPARSABLE or isinstance(value, dict | list))
        time = self._reader.read(value) if is_scalar else None
        return None if time is None else timestamp_micros(time)

    def _is_day_first(self, date: str) -> bool:
        if self._day_first is None:
            raise UsageError(
                f"The input has the ambiguous date {date!r}: pass --day-first or --month-first."
            )
        return self._day_first
