"""The watermarks and the timing that row and column joins share."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from copy import copy
from dataclasses import asdict, dataclass, replace
from itertools import compress, repeat
from operator import lt
from typing import Any, NamedTuple, Self

from rainband.flow.operators.base import BatchContext, KeyedState, PlanContext, Stateful
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.watermarks import (
    WatermarkGenerator,
    WatermarkLimits,
    WatermarkOperator,
    divert_late,
)
from rainband.flow.times import NEVER

LEFT, RIGHT = 0, 1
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
