"""The operators that give records their timestamps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rainband.flow.operators.base import BatchContext, Stateless, UsedColumns
from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.rows import Rows
from rainband.flow.times import Time, timestamp_micros, timestamps_micros


@dataclass
class AssignTimestamps(Stateless):
    """Gives each record the time that a function returns, or else the processing time."""

    time_of: Callable[[Any], Time] | None
    only_routes = keeps_times = assigns_times = True

    @property
    def accepts_dataframes(self) -> bool:  # type: ignore[override]
        return self.time_of is None

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return None if self.time_of else used

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if self.time_of:
            return _with_times(rows, self.time_of, self.error_handler)
        return rows.with_times([batch.time] * len(rows))


@dataclass
class AssignSideTimestamps(AssignTimestamps):
    side: int
    """Tells the sides of a join apart in stored fingerprints."""


@dataclass
class AssignFieldTimestamps(Stateless):
    """Gives each record the time in its field or column of this name."""

    name: str
    accepts_dataframes = only_routes = keeps_times = assigns_times = True

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return None if used is None else used | {self.name}

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if isinstance(rows.values, list):
            return _with_times(rows, self._time_of, self.error_handler)
        return self._for_columns.apply(rows, batch)

    def _time_of(self, record: Any) -> Any:
        return (
            record[self.name] if isinstance(record, dict | Mapping) else getattr(record, self.name)
        )

    @cached_property
    def _for_columns(self) -> Stateless:
        from rainband.flow.columns.steps import timestamps_from  # Polars is slow to import.

        operator = timestamps_from(self.name)
        operator.error_handler = self.error_handler
        return operator


def _with_times(rows: Rows, time_of: Callable[[Any], Time], error_handler: ErrorHandler) -> Rows:
    try:
        times = timestamps_micros([time_of(record) for record in rows.values])
    except Exception:  # Find the bad records, one by one.
        rows, times = error_handler.apply(lambda record: timestamp_micros(time_of(record)), rows)
    else:
        if times:
            error_handler.succeeded()
    return rows.with_times(times)
