"""Window assigners, and the aggregates over windows. Times are in microseconds."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import repeat
from operator import itemgetter, not_
from typing import TYPE_CHECKING, Any, TypeVar

from rainband.flow.operators.aggregates import COUNT, Aggregation, BaseAggregate
from rainband.flow.operators.base import (
    BatchContext,
    ChangelogMode,
    KeyedState,
    Operator,
    PlanContext,
    ShuffleBuffer,
    Stateful,
    Stateless,
)
from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.timers import Timers
from rainband.flow.results import Window
from rainband.flow.times import DAY, END_OF_TIME, NEVER, SECOND, as_datetime

if TYPE_CHECKING:
    import polars as pl

Times = TypeVar("Times", int, "pl.Expr")

_WEEK, _FIRST_MONDAY = 7 * DAY, 4 * DAY


WindowTotal = tuple[Any, int, int, Any]
"""A window's key, start, end and total."""


@dataclass(frozen=True)
class SlidingAssigner:
    """Windows begin at multiples of `every` since 1970, or on Mondays if that is whole weeks.

    They are tumbling windows if `every` equals `size`.
    """

    size: int
    every: int

    @property
    def stride(self) -> int:
        return self.every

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

    def _last_start(self, time: Times) -> Times:
        return time - (time - (0 if self.every % _WEEK else _FIRST_MONDAY)) % self.every


@dataclass(frozen=True)
class SessionAssigner:
    gap: int

    @property
    def stride(self) -> int:
        return self.gap

    def last_end(self, time: int) -> int:
        return time + self.gap

    def is_late(self, time: int, watermark: int) -> bool:
        """Return whether the record might belong to a session that has closed."""
        return time < watermark


WindowAssigner = SlidingAssigner | SessionAssigner


@dataclass
class AssignWindows(Stateless):
    """Keys each record by (key, start), once for each of its windows that is open."""

    assigner: SlidingAssigner
    aggregation: Aggregation

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if self.assigner.size > self.assigner.every and self.aggregation is not COUNT:
            # Otherwise a bad record would be a failure, and a dead letter, for each window.
            rows = _on_time(rows, self.assigner)
            rows, _ = _single_record_totals(rows, self.aggregation, self.error_handler)
        starts = list(
            map(self.assigner.open_starts, rows.times or (), rows.watermarks or repeat(NEVER))
        )
        copies = replace(rows, times=None).expand(
            [
                [record] * len(record_starts)
                for record, record_starts in zip(rows.values, starts, strict=True)
            ]
        )
        copies.keys = [
            (key, start)
            for key, record_starts in zip(rows.keys or (), starts, strict=True)
            for start in record_starts
        ]
        return copies


@dataclass
class BeginSessions(Stateless):
    """Turns each record that is on time into a session of its own: (time, total)."""

    assigner: SessionAssigner
    aggregation: Aggregation

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        rows = _on_time(rows, self.assigner)
        rows, totals = _single_record_totals(rows, self.aggregation, self.error_handler)
        return rows.with_values(list(zip(rows.times or (), totals, strict=True)))


def _on_time(rows: Rows, assigner: WindowAssigner) -> Rows:
    if rows.watermarks is None:
        return rows
    return rows.where(list(map(not_, map(assigner.is_late, rows.times, rows.watermarks))))


def _single_record_totals(
    rows: Rows, aggregation: Aggregation, error_handler: ErrorHandler
) -> tuple[Rows, list[Any]]:
    """Return the rows that can be added to an empty total, and those totals."""
    start, add = aggregation.start, aggregation.add
    return error_handler.apply(lambda record: add(start(), record), rows)


class WindowOperator(Stateful):
    """The trigger of row and column windows, which are emitted when the watermark passes them.

    Unless the operator `closes` windows, it emits them at the end of the input, and keeps them.
    """

    assigner: WindowAssigner
    by_event_time: bool
    closes: bool
    accepts_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        lengths = {name: length / SECOND for name, length in asdict(self.assigner).items()}
        return super().settings | lengths | {"event time": self.by_event_time}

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

    def closing_time(self, batch: BatchContext) -> int:
        """Return the time by which a window must end to close in this batch."""
        if batch.is_last:
            return END_OF_TIME
        return batch.watermark if self.by_event_time else batch.time

    @abstractmethod
    def peek_entries(self) -> Iterator[Any]:
        """Return a row for each open window, unsorted, for a caller that does not keep them."""


@dataclass
class WindowAggregate(WindowOperator, BaseAggregate):
    assigner: WindowAssigner
    by_event_time: bool
    closes: bool

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._timers = Timers()
        for key in self.state.values:
            self._set_timer(key)

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        self._add(inputs[0])
        if self.closes:
            now = self.closing_time(batch)
            complete = [
                window for key in self._timers.take_due(now) for window in self._close(key, now)
            ]
        else:
            complete = list(self.open_windows()) if batch.is_last else []
        return self._emit(
            (((window[2], sort_key(window[0])), window) for window in complete), self._row
        )

    def entries(self, keys: Collection[Any] | None) -> Iterator[Any]:
        selected = (window for window in self.open_windows() if keys is None or window[0] in keys)
        return map(self._row, sorted(selected, key=itemgetter(1)))

    def peek_entries(self) -> Iterator[Window[Any, Any]]:
        time_of, peek = cache(as_datetime), self.aggregation.peek
        for key, start, end, total in self.open_windows():
            yield Window(key, time_of(start), time_of(end), peek(total))

    def _row(self, window: WindowTotal) -> Window[Any, Any]:
        key, start, end, total = window
        return Window(key, as_datetime(start), as_datetime(end), self.aggregation.result(total))

    @abstractmethod
    def _add(self, rows: Rows) -> None: ...

    @abstractmethod
    def _set_timer(self, key: Any) -> None: ...

    @abstractmethod
    def _close(self, key: Any, now: int) -> Iterable[WindowTotal]: ...

    @abstractmethod
    def open_windows(self) -> Iterator[WindowTotal]: ...


class SlidingWindows(WindowAggregate):
    """The state has a total for each (key, start)."""

    assigner: SlidingAssigner

    def _add(self, rows: Rows) -> None:
        fresh = set(rows.keys or ()).difference(self.state.values)
        for key in fresh.intersection(self._absorb(rows)):
            self._set_timer(key)

    def _set_timer(self, key: Any) -> None:
        self._timers.set(key, key[1] + self.assigner.size)

    def _close(self, key: Any, now: int) -> Iterable[WindowTotal]:
        return [(key[0], key[1], key[1] + self.assigner.size, self.state.pop(key))]

    def open_windows(self) -> Iterator[WindowTotal]:
        size = self.assigner.size
        return (
            (key, start, start + size, total) for (key, start), total in self.state.values.items()
        )


class SessionWindows(WindowAggregate):
    """The state has each key's sessions in order, as (start, end, total)."""

    assigner: SessionAssigner

    @property
    def needs_order(self) -> bool:
        return True

    def shuffle_buffer(self, error_handler: ErrorHandler) -> ShuffleBuffer:
        return ShuffleBuffer()

    def _add(self, rows: Rows) -> None:
        merge = self.aggregation.merge
        assert merge is not None
        for key, (time, total) in zip(rows.keys or (), rows.values, strict=True):
            sessions = self.state.values.setdefault(key, [])
            start, end = time, time + self.assigner.gap
            first = bisect_right(sessions, start, key=itemgetter(1))
            last = bisect_left(sessions, end, key=itemgetter(0))
            match sessions[first:last]:
                case [(before, after, earlier)]:
                    start, end, total = min(start, before), max(end, after), merge(earlier, total)
                case [(start, _, earlier), (_, end, later)]:
                    total = merge(merge(earlier, total), later)
            sessions[first:last] = [(start, end, total)]
            if last == 0:  # A new earliest session. One that only grows keeps its timer.
                self._set_timer(key)
        self.state.touch(rows.keys or ())

    def _set_timer(self, key: Any) -> None:
        self._timers.set(key, self.state.values[key][0][1])

    def _close(self, key: Any, now: int) -> Iterable[WindowTotal]:
        sessions = self.state.values.get(key, [])
        ended = sessions[: bisect_right(sessions, now, key=itemgetter(1))]
        if ended:
            del sessions[: len(ended)]
            self.state.touch([key])
        if sessions:
            self._set_timer(key)
        elif ended:
            self.state.pop(key)
        return [(key, *session) for session in ended]

    def open_windows(self) -> Iterator[WindowTotal]:
        return (
            (key, *session) for key, sessions in self.state.values.items() for session in sessions
        )
