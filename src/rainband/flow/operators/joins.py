"""Joins of two streams, across batches."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import asdict, dataclass, replace
from itertools import compress, repeat
from operator import itemgetter, lt
from typing import Any, NamedTuple, Self

from rainband.flow.operators.base import BatchContext, KeyedState, PlanContext, Stateful
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.timers import Timers
from rainband.flow.operators.watermarks import (
    WatermarkGenerator,
    WatermarkLimits,
    WatermarkOperator,
    divert_late,
)
from rainband.flow.results import Pair
from rainband.flow.times import NEVER
from rainband.state import plain

LEFT, RIGHT = 0, 1
_TIME, _RECORD, _WAS_EMITTED = range(3)
_time_of = itemgetter(_TIME)
_FIRST_TIME = "first"
"""The state's key for the first timestamp of either side. An idle side advances from there."""


class JoinInputs(NamedTuple):
    """The rows of both sides, as the one record that `JoinWatermarks` emits for a batch."""

    left: Rows
    right: Rows

    def __record_count__(self) -> int:
        return len(self.left) + len(self.right)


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
        limits = WatermarkLimits.of(self.lateness or 0, self.within, batch.watermark_hold)
        before = [replace(generator) for generator in self._generators]
        sides = [
            replace(rows, watermarks=generator.observe_all(rows.times, batch.time, limits))
            if len(rows)
            else rows
            for rows, generator in zip(inputs, self._generators, strict=True)
        ]
        if _FIRST_TIME not in self.state.values and any(map(len, inputs)):
            firsts = (rows.only_times().at([0]) for rows in inputs if len(rows))
            self.state.put(_FIRST_TIME, Rows.gather(firsts).times[0])
        for side, generator in enumerate(self._generators):
            if not len(inputs[side]) and _FIRST_TIME in self.state.values:
                generator.on_idle(
                    batch.idle_time, batch.time, limits, self.state.values[_FIRST_TIME]
                )
            self.state.put(side, asdict(generator))
        self.watermark = min(generator.watermark for generator in self._generators)
        if not any(rows and rows.keys is not None for rows in inputs):
            return Rows([])
        left, right = (
            self._on_time(sides[side], sides[1 - side], before[1 - side], batch.time, limits)
            for side in (LEFT, RIGHT)
        )
        return Rows([JoinInputs(left, right)])

    def _on_time(
        self,
        rows: Rows,
        other: Rows,
        generator: WatermarkGenerator,
        now: int,
        limits: WatermarkLimits,
    ) -> Rows:
        """Divert the records that are behind both watermarks. `generator` is the other side's."""
        if not (positions := rows.behind_watermark()):
            return rows
        behind = rows.at(positions)
        other_watermarks = (
            [generator.observe(t, now, limits) for t in other.times] if len(other) else []
        )
        other_watermarks.append(generator.watermark)
        other_order = other.sequence_tuples()
        earlier_counts = [bisect_left(other_order, place) for place in behind.sequence_tuples()]
        watermarks = [
            min(own, other_watermarks[earlier])
            for own, earlier in zip(behind.watermarks, earlier_counts or repeat(0), strict=False)
        ]
        are_late = list(map(lt, behind.times, watermarks))
        divert_late(behind.where(are_late), compress(watermarks, are_late), self.error_handler)
        return rows.without(compress(positions, are_late))


class JoinOperator(Stateful):
    """The timing of row and column joins. Its input is the two sides, or else `JoinInputs`."""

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

    @property
    def _max_distance(self) -> int:
        return self.within or -2 * NEVER

    def specialize(self, plan: PlanContext) -> Self:
        join = copy(self)
        join.has_lateness = self.has_lateness or plan.is_unbounded
        return join

    def partition(self, rows: Rows, tasks: int) -> list[Rows]:
        if rows.keys is not None:
            return rows.partition(tasks)
        shares = (side.partition(tasks) for side in rows.values[0])
        return [Rows([JoinInputs(*sides)]) for sides in zip(*shares, strict=True)]

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        self._expired_to = NEVER

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        if len(inputs) == 1:
            inputs = list(inputs[0].values[0]) if inputs[0] else [Rows([], []), Rows([], [])]
        now = batch.watermark if self.by_event_time else batch.time
        if self.by_event_time:
            self.watermark_hold = self._expired_to
            self._expired_to = max(now - self._max_distance, NEVER)
        return self._join(inputs[LEFT], inputs[RIGHT], now, is_last=batch.is_last)

    @abstractmethod
    def _join(self, left: Rows, right: Rows, now: int, *, is_last: bool) -> Rows:
        """Return the new pairs, and then the left rows that can no longer be matched."""


@dataclass
class Join(JoinOperator):
    """A key's state is (lefts, rights): lists of [time, record, was emitted], in order of time."""

    keeps_unmatched: bool
    within: int | None
    by_event_time: bool
    has_lateness: bool

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self.state, self._timers = restore("values"), Timers()
        for key in self.state.values:
            self._set_timer(key)

    def view(self, key: Any) -> Any:
        buffers = self.state.values.get(key)
        return buffers and plain.copy(
            Pair(*([entry[_RECORD] for entry in side] for side in buffers))
        )

    def _join(self, left: Rows, right: Rows, now: int, *, is_last: bool) -> Rows:
        sides = left.as_records(), right.as_records()
        rows = Rows.gather(
            side.with_values(list(zip(repeat(number), side.values)))
            for number, side in enumerate(sides)
        )
        arrivals = zip(rows.keys or (), rows.times or (), rows.values, strict=True)
        pairs = replace(rows, times=None).expand(
            [self._match(key, time, *value) for key, time, value in arrivals]
        )
        self.state.touch(rows.keys or ())
        unmatched = [row for key in self._timers.take_due(now) for row in self._expire(key, now)]
        if is_last:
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
