"""Assigns timestamps to records, generates watermarks, and selects the late records."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from operator import lt, sub
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from rainband.flow.operators.base import (
    BatchContext,
    KeyedState,
    Operator,
    PlanContext,
    Stateful,
    Stateless,
    UsedColumns,
)
from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import MergeStreams
from rainband.flow.operators.windows import WindowAssigner
from rainband.flow.times import NEVER, SECOND, as_datetime

if TYPE_CHECKING:
    import polars as pl

MIN_IDLE_TIME = SECOND
_CLOCK_SKEW = 5 * SECOND
_MIN_OUTLIER_GAP, _OUTLIER_GAP_STRIDES = 600 * SECOND, 3
_FIRST_CONFIRMATIONS, _CONFIRMATIONS, _FUTURE_CONFIRMATIONS = 2, 3, 100
_MIN_BULK_TIMES, _MIN_SERIES_TIMES = 64, 2048
"""From so many timestamps it pays to take them together, and to use Polars for that."""

DEFAULT_LATENESS = 10 * SECOND


class WatermarkLimits(NamedTuple):
    """What constrains a watermark, in microseconds."""

    lateness: int
    outlier_gap: int
    """A timestamp further ahead than this is an outlier."""
    ceiling: int
    """The watermark advances no further than this."""

    @classmethod
    def of(cls, lateness: int, stride: int, ceiling: int) -> WatermarkLimits:
        return cls(lateness, max(_OUTLIER_GAP_STRIDES * stride, _MIN_OUTLIER_GAP), ceiling)


@dataclass
class WatermarkGenerator:
    """Tracks event time. A state machine: it does no I/O, and the real time is passed in.

    An outlier is a timestamp far beyond the earlier ones, or in the real future. It advances the
    watermark only when the following timestamps confirm it by being outliers too, so one wrong
    timestamp cannot make all the others late. Equal timestamps count as one confirmation, since
    they may descend from one record.

    The field names are part of the state's format.
    """

    latest: int = NEVER
    """The latest timestamp that has been accepted."""
    watermark: int = NEVER
    quiet: int = 0
    """The idle time since the last record."""
    leaps: tuple[int, ...] = ()
    """The outliers that await confirmation."""

    def observe(self, time: int, now: int, limits: WatermarkLimits) -> int:
        """Take a record's timestamp, and return the watermark from before that record."""
        if self.latest == NEVER and self.leaps and time < self.leaps[0] - limits.outlier_gap:
            self.watermark = NEVER  # It rested on the first timestamp alone, which was wrong.
        previous, self.quiet = self.watermark, 0
        if not self._is_outlier(time, now, limits):
            self.latest, self.leaps = max(self.latest, time), ()
        elif time not in self.leaps:
            self.leaps += (time,)
            if len(self.leaps) >= self._confirmations_needed(now):
                self._accept_outliers(now, limits)
        self._advance(self.latest, limits)
        return previous

    def observe_all(self, times: Any, now: int, limits: WatermarkLimits) -> Any:
        """Like `observe`, for a list or a Polars series. Return None if no time is behind."""
        if isinstance(times, list):
            if self._accept_if_on_time(times, now, limits):
                return None
            watermarks = self._observe_list(times, now, limits)
            return watermarks if any(map(lt, times, watermarks)) else None
        if len(times) < _MIN_SERIES_TIMES:
            watermarks = self.observe_all(times.to_list(), now, limits)
            return watermarks and type(times)(watermarks)
        series = self._observe_series(times, now, limits)
        return series if (times < series).any() else None

    def on_idle(
        self, idle_time: int, now: int, limits: WatermarkLimits, origin: int = NEVER
    ) -> None:
        """Advance at the pace of real time, from the latest timestamp or else from `origin`."""
        self.quiet += idle_time
        latest = min(self.leaps, default=origin) if self.latest == NEVER else self.latest
        if self.quiet >= MIN_IDLE_TIME and latest != NEVER and not self._is_future(latest, now):
            self._advance(latest + self.quiet, limits)

    def _accept_if_on_time(self, times: list[int], now: int, limits: WatermarkLimits) -> bool:
        """Take all the timestamps, unless one may be an outlier or behind the watermark."""
        if len(times) < _MIN_BULK_TIMES:
            return False
        latest, longest_step, lateness = self.latest, 0, limits.lateness
        earliest = latest - lateness
        for time in times:
            if time > latest:
                if time - latest > longest_step:
                    longest_step = time - latest
                latest, earliest = time, time - lateness
            elif time < earliest:
                return False
        return min(times) >= self.watermark and self._accept_all(latest, longest_step, now, limits)

    def _observe_list(self, times: list[int], now: int, limits: WatermarkLimits) -> list[int]:
        if len(times) >= _MIN_BULK_TIMES:
            latest = list(accumulate(times, max, initial=self.latest))
            floor, lateness, ceiling = self.watermark, limits.lateness, limits.ceiling
            if self._accept_all(latest[-1], max(map(sub, times, latest)), now, limits):
                # Most records leave the watermark where it was.
                by_latest = {t: max(floor, min(t - lateness, ceiling)) for t in set(latest)}
                return [floor, *map(by_latest.__getitem__, latest[1:-1])]
        return [self.observe(time, now, limits) for time in times]

    def _observe_series(self, times: pl.Series, now: int, limits: WatermarkLimits) -> pl.Series:
        if len(times) < _MIN_SERIES_TIMES:
            return type(times)(self._observe_list(times.to_list(), now, limits))
        latest = times.cum_max().clip(lower_bound=self.latest)
        floor, longest_step = self.watermark, (times - latest.shift(fill_value=self.latest)).max()
        if self._accept_all(latest[-1], cast(int, longest_step), now, limits):
            after = (latest - limits.lateness).clip(floor, max(floor, limits.ceiling))
            return after.shift(fill_value=floor)
        half = len(times) // 2
        first = self._observe_series(times[:half], now, limits)
        return first.append(self._observe_series(times[half:], now, limits))

    def _accept_all(
        self, latest: int, longest_step: int, now: int, limits: WatermarkLimits
    ) -> bool:
        """Take many timestamps at once, unless one of them may be an outlier."""
        if longest_step > limits.outlier_gap or self._is_future(latest, now):
            return False
        self.latest, self.leaps, self.quiet = latest, (), 0
        self._advance(latest, limits)
        return True

    def _advance(self, time: int, limits: WatermarkLimits) -> None:
        self.watermark = max(self.watermark, min(time - limits.lateness, limits.ceiling))

    def _confirmations_needed(self, now: int) -> int:
        if self._is_future(min(self.leaps), now):
            return _FUTURE_CONFIRMATIONS
        return _FIRST_CONFIRMATIONS if self.latest == NEVER else _CONFIRMATIONS

    def _accept_outliers(self, now: int, limits: WatermarkLimits) -> None:
        self.latest = min(self.leaps)
        for time in sorted(self.leaps):
            if not self._is_outlier(time, now, limits):
                self.latest = time
        self.leaps = tuple(time for time in self.leaps[1 - _CONFIRMATIONS :] if time > self.latest)

    def _is_outlier(self, time: int, now: int, limits: WatermarkLimits) -> bool:
        expected = max(self.latest, self.watermark + limits.lateness)
        return time > expected + limits.outlier_gap or self._is_future(time, now)

    def _is_future(self, time: int, now: int) -> bool:
        """Return whether the time is in the real future, unless the stream is already there."""
        return time > now + _CLOCK_SKEW >= self.latest


@dataclass
class WatermarkOperator(Stateful):
    """Follows all timestamps in order, so lateness does not depend on batches or parallelism.

    Every task gets the timestamps. The records of a batch go to only one, which emits them.
    """

    lateness: int | None
    is_replicated = accepts_dataframes = only_routes = keeps_times = True
    accepts_updates = False

    @property
    def has_timers(self) -> bool:
        return True

    def specialize(self, plan: PlanContext) -> Operator:
        if self.lateness is None:
            return replace(self, lateness=DEFAULT_LATENESS) if plan.is_unbounded else MergeStreams()
        return self

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return used

    def partition(self, rows: Rows, tasks: int) -> list[Rows]:
        return [rows, *[rows.only_times()] * (tasks - 1)]


@dataclass
class WindowWatermarks(WatermarkOperator):
    assigner: WindowAssigner

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._generator = WatermarkGenerator(**self.state.values.get(None, {}))

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        (rows,), generator = inputs, self._generator
        limits = WatermarkLimits.of(self.lateness or 0, self.assigner.stride, batch.watermark_hold)
        if len(rows):
            rows = replace(rows, watermarks=generator.observe_all(rows.times, batch.time, limits))
        else:
            generator.on_idle(batch.idle_time, batch.time, limits)
        if batch.is_last and generator.latest != NEVER:  # A later run must not reopen windows.
            generator.watermark = max(generator.watermark, self.assigner.last_end(generator.latest))
        self.watermark = generator.watermark
        self.state.put(None, asdict(generator))
        return Rows([]) if rows.keys is None else rows


@dataclass
class SelectLate(Stateless):
    """Emits the late records, or makes them dead letters if no step reads them."""

    assigner: WindowAssigner
    has_consumers: bool = True
    accepts_dataframes = only_routes = True

    def specialize(self, plan: PlanContext) -> Operator:
        return replace(self, has_consumers=bool(plan.consumers))

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return used

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if not (behind := rows.behind_watermark()):
            return Rows([])
        rows = rows.at(behind)
        late = rows.where(list(map(self.assigner.is_late, rows.times, rows.watermarks)))
        if not self.has_consumers:
            divert_late(late, late.watermarks, self.error_handler)
        return late


def divert_late(rows: Rows, watermarks: Iterable[int], error_handler: ErrorHandler) -> None:
    for record, time, watermark in zip(
        rows.as_records().values, rows.times, watermarks, strict=True
    ):
        reason = f"it is late: its time is {as_datetime(time)}, and the watermark is at"
        error_handler.divert(record, f"{reason} {as_datetime(watermark)}")
