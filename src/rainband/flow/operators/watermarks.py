"""Assigns timestamps to records, generates watermarks, and selects the late records.

After `AssignTimestamps`, a value is (time, watermark, record), where the watermark is the one in
force when the record arrived.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from rainband.flow.operators.base import (
    BatchContext,
    KeyedState,
    Operator,
    PlanContext,
    Stateful,
    Stateless,
)
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import MergeStreams
from rainband.flow.operators.windows import WindowAssigner
from rainband.flow.times import NEVER, SECOND, Time, as_datetime, timestamp_micros

MIN_IDLE_TIME = SECOND
_CLOCK_SKEW = 5 * SECOND
_MIN_OUTLIER_GAP, _OUTLIER_GAP_STRIDES = 600 * SECOND, 3
_FIRST_CONFIRMATIONS, _CONFIRMATIONS, _FUTURE_CONFIRMATIONS = 2, 3, 100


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

    def on_idle(
        self, idle_time: int, now: int, limits: WatermarkLimits, origin: int = NEVER
    ) -> None:
        """Advance at the pace of real time, from the latest timestamp or else from `origin`."""
        self.quiet += idle_time
        latest = min(self.leaps, default=origin) if self.latest == NEVER else self.latest
        if self.quiet >= MIN_IDLE_TIME and latest != NEVER and not self._is_future(latest, now):
            self._advance(latest + self.quiet, limits)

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
class AssignTimestamps(Stateless):
    time_of: Callable[[Any], Time] | None

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if time_of := self.time_of:
            rows, times = self.error_handler.apply(
                lambda record: timestamp_micros(time_of(record)), rows
            )
        else:
            times = [batch.time] * len(rows)
        return rows.with_values(
            [(time, NEVER, record) for time, record in zip(times, rows.values, strict=True)]
        )


@dataclass
class WatermarkOperator(Stateful):
    """Sees all timestamps in order in one task, so lateness does not depend on parallelism."""

    lateness: int | None
    is_single = True
    accepts_updates = False

    @property
    def has_timers(self) -> bool:
        return True

    def specialize(self, plan: PlanContext) -> Operator:
        if self.lateness is None:
            return replace(self, lateness=DEFAULT_LATENESS) if plan.is_unbounded else MergeStreams()
        return self


@dataclass
class WindowWatermarks(WatermarkOperator):
    assigner: WindowAssigner

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._generator = WatermarkGenerator(**self.state.values.get(None, {}))

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        (rows,), generator = inputs, self._generator
        limits = WatermarkLimits.of(self.lateness or 0, self.assigner.stride, batch.watermark_hold)
        stamped = [
            (time, generator.observe(time, batch.time, limits), record)
            for time, _, record in rows.values
        ]
        if not rows:
            generator.on_idle(batch.idle_time, batch.time, limits)
        if batch.is_last and generator.latest != NEVER:  # A later run must not reopen windows.
            generator.watermark = max(generator.watermark, self.assigner.last_end(generator.latest))
        self.watermark = generator.watermark
        self.state.put(None, asdict(generator))
        return rows.with_values(stamped)


@dataclass
class SelectLate(Stateless):
    """Emits the late records, or makes them dead letters if no step reads them."""

    assigner: WindowAssigner
    has_consumers: bool = True

    def specialize(self, plan: PlanContext) -> Operator:
        return replace(self, has_consumers=bool(plan.consumers))

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        is_late = self.assigner.is_late
        rows = rows.where([is_late(time, watermark) for time, watermark, _ in rows.values])
        for time, watermark, record in () if self.has_consumers else rows.values:
            reason = f"it is late: its time is {as_datetime(time)}, and the watermark is at"
            self.error_handler.divert(record, f"{reason} {as_datetime(watermark)}")
        return rows.with_values([record for _, _, record in rows.values])
