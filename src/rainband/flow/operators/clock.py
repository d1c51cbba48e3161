"""Gives each record its time, and decides which come too late.

After `Stamp`, a value is (time, watermark, record), with the watermark as the record found it.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from rainband.flow.operators.base import KeyedState, Moment, Operator, Setting, Stateful, Stateless
from rainband.flow.operators.event_time import EventTime, Margins
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.shapes import Shape
from rainband.flow.operators.stateless import Merge
from rainband.flow.times import NEVER, SECOND, Time, as_datetime, instant_of

DEFAULT_LATENESS = 10 * SECOND


@dataclass
class Stamp(Stateless):
    time_of: Callable[[Any], Time] | None

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        if time_of := self.time_of:
            rows, times = self.guard.apply(lambda record: instant_of(time_of(record)), rows)
        else:
            times = [moment.time] * len(rows)
        return rows.with_values(
            [(time, NEVER, record) for time, record in zip(times, rows.values, strict=True)]
        )


@dataclass
class Timekeeper(Stateful):
    """One task sees all the times in their order, so lateness does not depend on the tasks."""

    lateness: int | None
    is_single = True
    takes_updates = False

    @property
    def is_timed(self) -> bool:
        return True

    def fit(self, setting: Setting) -> Operator:
        if self.lateness is None:
            return replace(self, lateness=DEFAULT_LATENESS) if setting.is_endless else Merge()
        return self


@dataclass
class Clock(Timekeeper):
    shape: Shape

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._time = EventTime(**self.state.values.get(None, {}))

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        (rows,), clock = inputs, self._time
        margins = Margins.of(self.lateness or 0, self.shape.stride, moment.oldest_held)
        stamped = [
            (time, clock.see(time, moment.time, margins), record) for time, _, record in rows.values
        ]
        if not rows:
            clock.wait(moment.quiet, moment.time, margins)
        if moment.is_last and clock.latest != NEVER:  # A later run must not open them again.
            clock.watermark = max(clock.watermark, self.shape.last_end(clock.latest))
        self.watermark = clock.watermark
        self.state.put(None, asdict(clock))
        return rows.with_values(stamped)


@dataclass
class Late(Stateless):
    shape: Shape
    is_read: bool = True

    def fit(self, setting: Setting) -> Operator:
        return replace(self, is_read=bool(setting.readers))

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        is_late = self.shape.is_late
        rows = rows.where([is_late(time, watermark) for time, watermark, _ in rows.values])
        for time, watermark, record in () if self.is_read else rows.values:
            reason = f"it is late: its time is {as_datetime(time)}, and windows have closed up to"
            self.guard.set_aside(record, f"{reason} {as_datetime(watermark)}")
        return rows.with_values([record for _, _, record in rows.values])
