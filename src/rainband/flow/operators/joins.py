"""Joins of two streams, across batches.

After `Side`, a value is (time, side, record).
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from typing import Any

from rainband.flow.operators.base import KeyedState, Moment, Operator, Setting, Stateful
from rainband.flow.operators.clock import Stamp, Timekeeper
from rainband.flow.operators.event_time import EventTime, Margins
from rainband.flow.operators.rows import Rows, rank
from rainband.flow.operators.timers import Timers
from rainband.flow.results import Pair
from rainband.flow.times import NEVER, as_datetime
from rainband.state import plain

LEFT, RIGHT = 0, 1
_TIME, _RECORD, _HAS_ROW = range(3)
_time_of = itemgetter(_TIME)
_FIRST_TIME = "first"
"""That of either side. One that stays silent goes on from it."""


@dataclass
class Side(Stamp):
    side: int

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        rows = super().apply(rows, moment)
        return rows.with_values([(time, self.side, record) for time, _, record in rows.values])


@dataclass
class JoinClock(Timekeeper):
    """Event time has come as far as the slower side, so either may be read far ahead."""

    within: int

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        self.state = restore("clock")
        self._clocks = [EventTime(**self.state.values.get(side, {})) for side in (LEFT, RIGHT)]

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        rows, (left, right) = Rows.gather(inputs), self._clocks
        margins, are_on_time = Margins.of(self.lateness or 0, self.within, moment.oldest_held), []
        for time, side, record in rows.values:
            found = min(left.watermark, right.watermark)
            self._clocks[side].see(time, moment.time, margins)
            are_on_time.append(time >= found)
            if time < found:
                reason = f"it is late: its time is {as_datetime(time)}, and the join has come to"
                self.guard.set_aside(record, f"{reason} {as_datetime(found)}")
        if rows and _FIRST_TIME not in self.state.values:
            self.state.put(_FIRST_TIME, rows.values[0][_TIME])
        for side, clock in enumerate(self._clocks):
            if not inputs[side] and _FIRST_TIME in self.state.values:
                clock.wait(moment.quiet, moment.time, margins, self.state.values[_FIRST_TIME])
            self.state.put(side, asdict(clock))
        self.watermark = min(left.watermark, right.watermark)
        return rows.where(are_on_time)


@dataclass
class Join(Stateful):
    """A key's state is (lefts, rights): lists of [time, record, has_row], in order of time."""

    keeps_unmatched: bool
    within: int | None
    by_event_time: bool
    has_lateness: bool
    takes_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"left join": self.keeps_unmatched, "event time": self.by_event_time}

    @property
    def is_timed(self) -> bool:
        """Whether records are dropped when they can have no more matches."""
        return self.within is not None and (self.has_lateness or not self.by_event_time)

    def fit(self, setting: Setting) -> Operator:
        return replace(self, has_lateness=self.has_lateness or setting.is_endless)

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._timers, self._reach = Timers(), self.within or -2 * NEVER
        self._swept_to = NEVER
        for key in self.state.values:
            self._set_timer(key)

    def view(self, key: Any) -> Any:
        held = self.state.values.get(key)
        return held and plain.copy(Pair(*([each[_RECORD] for each in side] for side in held)))

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        rows = Rows.gather(inputs)
        arrivals = zip(rows.keys or (), rows.values, strict=True)
        pairs = rows.expand([self._match(key, *value) for key, value in arrivals])
        self.state.touch(rows.keys or ())
        now = moment.watermark if self.by_event_time else moment.time
        alone = [each for key in self._timers.take_due(now) for each in self._expire(key, now)]
        if self.by_event_time:
            self.oldest_held, self._swept_to = self._swept_to, max(now - self._reach, NEVER)
        if moment.is_last:
            for key, (lefts, _) in self.state.values.items():
                alone += self._answer_alone(key, lefts)
        return Rows.gather([pairs, Rows.announced(self.number, alone)])

    def _match(self, key: Any, time: int, side: int, record: Any) -> list[Pair[Any, Any]]:
        held = self.state.values.setdefault(key, ([], []))
        own, others = held[side], held[1 - side]
        first = bisect_left(others, time - self._reach, key=_time_of)
        partners = others[first : bisect_right(others, time + self._reach, key=_time_of)]
        is_oldest = all(time < each[0][_TIME] for each in held if each)
        insort(own, [time, record, bool(partners)], key=_time_of)
        if is_oldest:
            self._set_timer(key)
        if side == LEFT:
            return [Pair(record, right[_RECORD]) for right in partners]
        for left in partners:
            left[_HAS_ROW] = True
        return [Pair(left[_RECORD], record) for left in partners]

    def _expire(self, key: Any, now: int) -> list[tuple[Any, Any]]:
        lefts, rights = held = self.state.values.get(key, ([], []))
        old_lefts, old_rights = (
            bisect_left(side, now - self._reach, key=_time_of) for side in held
        )
        alone = list(self._answer_alone(key, lefts[:old_lefts]))
        del lefts[:old_lefts], rights[:old_rights]
        if lefts or rights:
            self.state.touch([key])
            self._set_timer(key)
        else:
            self.state.pop(key)
        return alone

    def _answer_alone(self, key: Any, lefts: list[list[Any]]) -> Iterator[tuple[Any, Any]]:
        """Yield, with their ranks, the rows of those that have had none."""
        for number, left in enumerate(lefts if self.keeps_unmatched else ()):
            if not left[_HAS_ROW]:
                left[_HAS_ROW] = True
                self.state.touch([key])
                yield (left[_TIME], rank(key), number), Pair(left[_RECORD], None)

    def _set_timer(self, key: Any) -> None:
        if self.is_timed:
            oldest = min(side[0][_TIME] for side in self.state.values[key] if side)
            self._timers.set(key, oldest + self._reach + 1)
