"""Joins of two streams, across batches.

After `TagSide`, a value is (time, side, record).
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from typing import Any

from rainband.flow.operators.base import BatchContext, KeyedState, Operator, PlanContext, Stateful
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.timers import Timers
from rainband.flow.operators.watermarks import (
    AssignTimestamps,
    WatermarkGenerator,
    WatermarkLimits,
    WatermarkOperator,
)
from rainband.flow.results import Pair
from rainband.flow.times import NEVER, as_datetime
from rainband.state import plain

LEFT, RIGHT = 0, 1
_TIME, _RECORD, _WAS_EMITTED = range(3)
_time_of = itemgetter(_TIME)
_FIRST_TIME = "first"
"""The state's key for the first timestamp of either side. An idle side advances from there."""


@dataclass
class TagSide(AssignTimestamps):
    side: int

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        rows = super().apply(rows, batch)
        return rows.with_values([(time, self.side, record) for time, _, record in rows.values])


@dataclass
class JoinWatermarks(WatermarkOperator):
    """The join's watermark is that of the slower side, so either side may be read far ahead."""

    within: int

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        self.state = restore("clock")
        self._generators = [
            WatermarkGenerator(**self.state.values.get(side, {})) for side in (LEFT, RIGHT)
        ]

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        rows, (left, right) = Rows.gather(inputs), self._generators
        limits = WatermarkLimits.of(self.lateness or 0, self.within, batch.watermark_hold)
        are_on_time = []
        for time, side, record in rows.values:
            watermark = min(left.watermark, right.watermark)
            self._generators[side].observe(time, batch.time, limits)
            are_on_time.append(time >= watermark)
            if time < watermark:
                reason = f"it is late: its time is {as_datetime(time)}, and the watermark is at"
                self.error_handler.divert(record, f"{reason} {as_datetime(watermark)}")
        if rows and _FIRST_TIME not in self.state.values:
            self.state.put(_FIRST_TIME, rows.values[0][_TIME])
        for side, generator in enumerate(self._generators):
            if not inputs[side] and _FIRST_TIME in self.state.values:
                generator.on_idle(
                    batch.idle_time, batch.time, limits, self.state.values[_FIRST_TIME]
                )
            self.state.put(side, asdict(generator))
        self.watermark = min(left.watermark, right.watermark)
        return rows.where(are_on_time)


@dataclass
class Join(Stateful):
    """A key's state is (lefts, rights): lists of [time, record, was emitted], in order of time."""

    keeps_unmatched: bool
    within: int | None
    by_event_time: bool
    has_lateness: bool
    accepts_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"left join": self.keeps_unmatched, "event time": self.by_event_time}

    @property
    def has_timers(self) -> bool:
        """Whether records are dropped when they can have no more matches."""
        return self.within is not None and (self.has_lateness or not self.by_event_time)

    def specialize(self, plan: PlanContext) -> Operator:
        return replace(self, has_lateness=self.has_lateness or plan.is_unbounded)

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._timers, self._max_distance = Timers(), self.within or -2 * NEVER
        self._expired_to = NEVER
        for key in self.state.values:
            self._set_timer(key)

    def view(self, key: Any) -> Any:
        buffers = self.state.values.get(key)
        return buffers and plain.copy(
            Pair(*([entry[_RECORD] for entry in side] for side in buffers))
        )

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        rows = Rows.gather(inputs)
        arrivals = zip(rows.keys or (), rows.values, strict=True)
        pairs = rows.expand([self._match(key, *value) for key, value in arrivals])
        self.state.touch(rows.keys or ())
        now = batch.watermark if self.by_event_time else batch.time
        unmatched = [row for key in self._timers.take_due(now) for row in self._expire(key, now)]
        if self.by_event_time:
            self.watermark_hold = self._expired_to
            self._expired_to = max(now - self._max_distance, NEVER)
        if batch.is_last:
            for key, (lefts, _) in self.state.values.items():
                unmatched += self._emit_unmatched(key, lefts)
        return Rows.gather([pairs, Rows.generated(self.number, unmatched)])

    def _match(self, key: Any, time: int, side: int, record: Any) -> list[Pair[Any, Any]]:
        buffers = self.state.values.setdefault(key, ([], []))
        own_side, other_side = buffers[side], buffers[1 - side]
        first = bisect_left(other_side, time - self._max_distance, key=_time_of)
        partners = other_side[
            first : bisect_right(other_side, time + self._max_distance, key=_time_of)
        ]
        is_oldest = all(time < buffer[0][_TIME] for buffer in buffers if buffer)
        insort(own_side, [time, record, bool(partners)], key=_time_of)
        if is_oldest:
            self._set_timer(key)
        if side == LEFT:
            return [Pair(record, right[_RECORD]) for right in partners]
        for left in partners:
            left[_WAS_EMITTED] = True
        return [Pair(left[_RECORD], record) for left in partners]

    def _expire(self, key: Any, now: int) -> list[tuple[Any, Any]]:
        lefts, rights = buffers = self.state.values.get(key, ([], []))
        old_lefts, old_rights = (
            bisect_left(side, now - self._max_distance, key=_time_of) for side in buffers
        )
        unmatched = list(self._emit_unmatched(key, lefts[:old_lefts]))
        del lefts[:old_lefts], rights[:old_rights]
        if lefts or rights:
            self.state.touch([key])
            self._set_timer(key)
        else:
            self.state.pop(key)
        return unmatched

    def _emit_unmatched(self, key: Any, lefts: list[list[Any]]) -> Iterator[tuple[Any, Any]]:
        """Yield (sort key, row) for each left record that has not been emitted, in a left join."""
        for number, left in enumerate(lefts if self.keeps_unmatched else ()):
            if not left[_WAS_EMITTED]:
                left[_WAS_EMITTED] = True
                self.state.touch([key])
                yield (left[_TIME], sort_key(key), number), Pair(left[_RECORD], None)

    def _set_timer(self, key: Any) -> None:
        if self.has_timers:
            oldest = min(side[0][_TIME] for side in self.state.values[key] if side)
            self._timers.set(key, oldest + self._max_distance + 1)
