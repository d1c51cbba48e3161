"""Aggregates over windows."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from operator import itemgetter
from typing import Any

from rainband.flow.operators.aggregates import COUNTING, Aggregating, Aggregation
from rainband.flow.operators.base import (
    Collector,
    KeyedState,
    Moment,
    Nature,
    Operator,
    Setting,
    Stateless,
)
from rainband.flow.operators.guard import Guard
from rainband.flow.operators.rows import Rows, rank
from rainband.flow.operators.shapes import Sessions, Shape, Sliding
from rainband.flow.operators.timers import Timers
from rainband.flow.results import Window
from rainband.flow.times import END_OF_TIME, SECOND, as_datetime

Held = tuple[Any, int, int, Any]
"""A window's key, start, end and total."""


@dataclass
class AssignWindows(Stateless):
    """Keys each record by (key, start), once for each of its windows that is open."""

    shape: Sliding
    aggregation: Aggregation

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        if self.shape.size > self.shape.every and self.aggregation is not COUNTING:
            # Otherwise a bad record would be a failure, and a dead letter, for each window.
            rows = rows.where([not self.shape.is_late(*each[:2]) for each in rows.values])
            rows, _ = _totals_alone(rows, self.aggregation, self.guard)
        starts = [self.shape.open_starts(time, watermark) for time, watermark, _ in rows.values]
        copies = rows.expand(
            [[each[2]] * len(own) for each, own in zip(rows.values, starts, strict=True)]
        )
        copies.keys = [
            (key, start) for key, own in zip(rows.keys or (), starts, strict=True) for start in own
        ]
        return copies


@dataclass
class BeginSessions(Stateless):
    """Makes each record that is on time a session of its own: (time, total)."""

    shape: Sessions
    aggregation: Aggregation

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        rows = rows.where([not self.shape.is_late(*each[:2]) for each in rows.values])
        rows, totals = _totals_alone(rows, self.aggregation, self.guard)
        return rows.with_values(
            [(each[0], total) for each, total in zip(rows.values, totals, strict=True)]
        )


def _totals_alone(rows: Rows, aggregation: Aggregation, guard: Guard) -> tuple[Rows, list[Any]]:
    """The stamped rows that can be added to an empty total, and those totals."""
    start, add = aggregation.start, aggregation.add
    numbered = Rows([each[2] for each in rows.values], list(range(len(rows))))
    good, totals = guard.apply(lambda record: add(start(), record), numbered)
    return rows if len(good) == len(rows) else rows.at(good.keys or ()), totals


@dataclass
class Windowing(Aggregating):
    """Unless they close, windows stay open to the end of the input, and are a final table."""

    shape: Shape
    by_event_time: bool
    closes: bool

    @property
    def settings(self) -> dict[str, Any]:
        lengths = {name: length / SECOND for name, length in asdict(self.shape).items()}
        return super().settings | lengths | {"event time": self.by_event_time}

    @property
    def is_timed(self) -> bool:
        return self.closes

    def fit(self, setting: Setting) -> Operator:
        return replace(self, closes=self.closes or setting.is_endless)

    def nature(self, of_input: Nature) -> Nature:
        return Nature.FINAL if of_input is Nature.ROWS and not self.closes else of_input

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._timers = Timers()
        for key in self.state.values:
            self._set_timer(key)

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        self._take(inputs[0])
        if self.closes:
            now = moment.watermark if self.by_event_time else moment.time
            now = END_OF_TIME if moment.is_last else now
            complete = [
                each for key in self._timers.take_due(now) for each in self._close(key, now)
            ]
        else:
            complete = list(self.held()) if moment.is_last else []
        return self._announce((((each[2], rank(each[0])), each) for each in complete), self._row)

    def entries(self, keys: Collection[Any] | None) -> Iterator[Any]:
        held = (each for each in self.held() if keys is None or each[0] in keys)
        return map(self._row, sorted(held, key=itemgetter(1)))

    def glance(self) -> Iterator[Window[Any, Any]]:
        """As `entries`, without the order and the copies."""
        time_of, glimpse = cache(as_datetime), self.aggregation.glimpse
        for key, start, end, total in self.held():
            yield Window(key, time_of(start), time_of(end), glimpse(total))

    def _row(self, window: Held) -> Window[Any, Any]:
        key, start, end, total = window
        return Window(key, as_datetime(start), as_datetime(end), self.aggregation.result(total))

    @abstractmethod
    def _take(self, rows: Rows) -> None: ...

    @abstractmethod
    def _set_timer(self, key: Any) -> None: ...

    @abstractmethod
    def _close(self, key: Any, now: int) -> Iterable[Held]: ...

    @abstractmethod
    def held(self) -> Iterator[Held]: ...


class SlidingWindows(Windowing):
    """The state has a total for each (key, start)."""

    shape: Sliding

    def _take(self, rows: Rows) -> None:
        fresh = set(rows.keys or ()).difference(self.state.values)
        for key in fresh.intersection(self._absorb(rows)):
            self._set_timer(key)

    def _set_timer(self, key: Any) -> None:
        self._timers.set(key, key[1] + self.shape.size)

    def _close(self, key: Any, now: int) -> Iterable[Held]:
        return [(key[0], key[1], key[1] + self.shape.size, self.state.pop(key))]

    def held(self) -> Iterator[Held]:
        size = self.shape.size
        return (
            (key, start, start + size, total) for (key, start), total in self.state.values.items()
        )


class SessionWindows(Windowing):
    """The state has each key's sessions in order, as (start, end, total)."""

    shape: Sessions

    @property
    def minds_order(self) -> bool:
        return True

    def collector(self, guard: Guard) -> Collector:
        return Collector()

    def _take(self, rows: Rows) -> None:
        merge = self.aggregation.merge
        assert merge is not None
        for key, (time, total) in zip(rows.keys or (), rows.values, strict=True):
            sessions = self.state.values.setdefault(key, [])
            start, end = time, time + self.shape.gap
            first = bisect_right(sessions, start, key=itemgetter(1))
            last = bisect_left(sessions, end, key=itemgetter(0))
            match sessions[first:last]:
                case [(before, after, earlier)]:
                    start, end, total = min(start, before), max(end, after), merge(earlier, total)
                case [(start, _, earlier), (_, end, later)]:
                    total = merge(merge(earlier, total), later)
            sessions[first:last] = [(start, end, total)]
            if last == 0:  # It is the new earliest. One that only grows keeps its timer.
                self._set_timer(key)
        self.state.touch(rows.keys or ())

    def _set_timer(self, key: Any) -> None:
        self._timers.set(key, self.state.values[key][0][1])

    def _close(self, key: Any, now: int) -> Iterable[Held]:
        sessions = self.state.values.get(key, [])
        over = sessions[: bisect_right(sessions, now, key=itemgetter(1))]
        if over:
            del sessions[: len(over)]
            self.state.touch([key])
        if sessions:
            self._set_timer(key)
        elif over:
            self.state.pop(key)
        return [(key, *session) for session in over]

    def held(self) -> Iterator[Held]:
        return ((key, *each) for key, sessions in self.state.values.items() for each in sessions)
