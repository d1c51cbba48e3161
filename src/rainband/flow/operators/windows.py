"""Window assigners, and what all kinds of window share. Times are in microseconds."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from copy import copy
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import lru_cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self, TypeVar

from rainband.flow.operators.aggregates import BaseAggregate, named_tuples
from rainband.flow.operators.base import (
    BatchContext,
    ChangelogMode,
    Operator,
    PlanContext,
    Stateful,
)
from rainband.flow.operators.by_key import sorted_by_key
from rainband.flow.operators.calendar import Calendar
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import Rows
from rainband.flow.results import Window
from rainband.flow.times import DAY, END_OF_TIME, NEVER, SECOND, as_datetime

if TYPE_CHECKING:
    import polars as pl

Times = TypeVar("Times", int, "pl.Expr")

_WEEK, _FIRST_MONDAY = 7 * DAY, 4 * DAY


WindowTotal = tuple[Any, int, int, Any]
"""A window's key, start, end and total. With a calendar, the start and end are its positions."""
_key_of, _start_of, _end_of, _total_of = map(itemgetter, range(4))
_time_of = lru_cache(maxsize=1024)(as_datetime)
"""The windows of many keys share their edges."""


@dataclass(frozen=True)
class SlidingAssigner:
    """Windows begin at multiples of `every` since 1970, or on Mondays if that is whole weeks.

    They are tumbling windows if `every` equals `size`.
    """

    size: int
    every: int
    calendar = None

    @property
    def grid(self) -> Self:
        return self

    @property
    def stride(self) -> int:
        return self.every

    @property
    def overlaps(self) -> int:
        """The most windows that a record is in."""
        return -(-self.size // self.every)

    def first_end(self, time: Times) -> Times:
        """Return the end of the first window that ends after this time."""
        return self._last_start(time - self.size) + self.size + self.every

    def last_end(self, time: Times) -> Times:
        """Return the end of the last window that contains this time."""
        return self._last_start(time) + self.size

    def is_late(self, time: int, watermark: int) -> bool:
        return self.last_end(time) <= watermark

    def open_starts(self, time: int, watermark: int) -> range:
        return range(self._last_start(time), max(time, watermark) - self.size, -self.every)

    def first_starts(self, times: list[int]) -> list[int]:
        """Return the start of the first window that contains each time."""
        span = self.size - self.every
        return self.last_starts([time - span for time in times])

    def last_starts(self, times: list[int]) -> list[int]:
        """Like `_last_start`, without a call for each time."""
        origin, every = self._origin, self.every
        return [time - (time - origin) % every for time in times]

    def _last_start(self, time: Times) -> Times:
        return time - (time - self._origin) % self.every

    @property
    def _origin(self) -> int:
        return 0 if self.every % _WEEK else _FIRST_MONDAY


@dataclass(frozen=True)
class CalendarAssigner:
    """Windows of whole days or months. Its methods take and return real times."""

    calendar: Calendar
    grid: SlidingAssigner
    """The same windows, over the calendar's positions in place of times."""

    @property
    def stride(self) -> int:
        return self.calendar.nominal_length(self.grid.every)

    def last_end(self, time: int) -> int:
        return self.calendar.start(self.grid.last_end(self.calendar.position(time)))

    def is_late(self, time: int, watermark: int) -> bool:
        return self.last_end(time) <= watermark


@dataclass(frozen=True)
class SessionAssigner:
    gap: int
    calendar = None

    @property
    def stride(self) -> int:
        return self.gap

    def last_end(self, time: int) -> int:
        return time + self.gap

    def is_late(self, time: int, watermark: int) -> bool:
        """Return whether the record might belong to a session that has closed."""
        return time < watermark


GridAssigner = SlidingAssigner | CalendarAssigner
"""An assigner whose windows do not depend on the records."""
WindowAssigner = GridAssigner | SessionAssigner


def on_time(rows: Rows, assigner: WindowAssigner) -> Rows:
    behind = rows.behind_watermark()
    late = [at for at in behind if assigner.is_late(rows.times[at], rows.watermarks[at])]
    return rows.without(late) if late else rows


class WindowOperator(Stateful):
    """The trigger of row and column windows, which are emitted when the watermark passes them.

    Unless the operator `closes` windows, it emits them at the end of the input, and keeps them.
    By event time, the time of a window's row is the window's last microsecond.
    """

    assigner: WindowAssigner
    by_event_time: bool
    closes: bool
    accepts_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        assigner, calendar = self.assigner, self.assigner.calendar
        lengths = asdict(assigner.grid if isinstance(assigner, CalendarAssigner) else assigner)
        shape = {
            name: f"{length}mo" if calendar and calendar.in_months else length / SECOND
            for name, length in lengths.items()
        }
        zone = {"zone": calendar.zone} if calendar else {}
        return super().settings | shape | zone | {"event time": self.by_event_time}

    @property
    def keeps_times(self) -> bool:  # type: ignore[override]
        return self.by_event_time

    @property
    def has_timers(self) -> bool:
        return self.closes

    def specialize(self, plan: PlanContext) -> Operator:
        specialized = copy(self)
        specialized.closes = self.closes or plan.is_unbounded
        return specialized

    def output_mode(self, input_mode: ChangelogMode) -> ChangelogMode:
        return (
            ChangelogMode.FINAL
            if input_mode is ChangelogMode.APPEND and not self.closes
            else input_mode
        )

    def output_watermark(self, batch: BatchContext) -> int:
        return batch.watermark if self.by_event_time else END_OF_TIME

    def has_emitted_windows(self, batch: BatchContext) -> bool:
        """Return whether the open windows are those that a run on bounded input has emitted."""
        return self.closes and batch.follows_final_rows

    def closing_time(self, batch: BatchContext) -> int:
        """Return the time or calendar position by which a window must end to close now."""
        if batch.is_last:
            return END_OF_TIME
        time = batch.watermark if self.by_event_time else batch.time
        calendar = self.assigner.calendar
        return calendar.position(time) if calendar and time != END_OF_TIME else time

    @abstractmethod
    def peek_entries(self) -> Iterator[Any]:
        """Return a row for each open window, unsorted, for a caller that does not keep them."""


@dataclass
class WindowAggregate(WindowOperator, BaseAggregate):
    assigner: WindowAssigner
    by_event_time: bool
    closes: bool

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        if self.has_emitted_windows(batch):
            self._add_and_close(Rows([], []), END_OF_TIME)
        windows = self._add_and_close(inputs[0], self.closing_time(batch) if self.closes else NEVER)
        if batch.is_last and not self.closes:
            windows = list(self.open_windows())
        if not windows:
            return Rows([])
        windows = sorted_by_key(windows, _key_of)
        windows.sort(key=_end_of)
        order = map(_end_of, windows), map(sort_key, map(_key_of, windows))
        rows, results = self._finish(windows, list(map(_total_of, windows)), *order)
        if self.by_event_time:
            ends = map(_end_of, rows.values)
            if calendar := self.assigner.calendar:
                ends = map(calendar.start, ends)
            rows = rows.with_times([end - 1 for end in ends])
        return rows.with_values(self._as_windows(rows.values, results))

    def entries(self, keys: Collection[Any] | None) -> Iterator[Any]:
        windows = sorted(self.open_windows(keys), key=_start_of)
        return iter(self._as_windows(windows, list(map(self._result_of, windows))))

    def peek_entries(self) -> Iterator[Window[Any, Any]]:
        peek, time_of = self.aggregation.peek, self._datetime_of
        for key, start, end, total in self.open_windows():
            yield Window(key, time_of(start), time_of(end), peek(total))

    @abstractmethod
    def open_windows(self, keys: Collection[Any] | None = None) -> Iterator[WindowTotal]:
        """Return the open windows of these keys, or of all. Their totals must not be changed."""

    @abstractmethod
    def _add_and_close(self, rows: Rows, now: int) -> list[WindowTotal]:
        """Add the rows to the state. Then remove the windows that end by `now`, and return them."""

    def _result_of(self, subject: WindowTotal) -> Any:
        return self.aggregation.result(_total_of(subject))

    @property
    def _datetime_of(self) -> Callable[[int], datetime]:
        return calendar.start_datetime if (calendar := self.assigner.calendar) else _time_of

    def _as_windows(self, windows: list[WindowTotal], results: list[Any]) -> list[Window[Any, Any]]:
        starts, ends = (map(self._datetime_of, map(edge, windows)) for edge in (_start_of, _end_of))
        return named_tuples(Window, map(_key_of, windows), starts, ends, results)
