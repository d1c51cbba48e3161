"""The operators that generate watermarks, and that select the late records."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from rainband.core.topology import EVENT_TIME_METRIC
from rainband.flow.operators.base import (
    BatchContext,
    KeyedState,
    Operator,
    PlanContext,
    Stateful,
    Stateless,
    Turns,
    UsedColumns,
)
from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.windows import WindowAssigner
from rainband.flow.times import DEFAULT_LATENESS, END_OF_TIME, NEVER, SECOND, as_datetime

_MIN_OUTLIER_GAP, _DEFAULT_OUTLIER_GAP, _OUTLIER_GAP_STRIDES = 600 * SECOND, 3600 * SECOND, 3


@dataclass
class Watermarks(Stateful):
    """Follows all timestamps in order, so lateness does not depend on batches or parallelism.

    Every task gets the timestamps. The records of a batch go to only one, which emits them.
    """

    lateness: int | None
    """Once planned, None means that the watermark stands still until the input ends."""
    turns = Turns.EMITTING
    accepts_dataframes = only_routes = keeps_times = keeps_positions = True
    follows_event_time = True
    accepts_updates = False
    _part = "values"
    _logs_holds = True

    def __post_init__(self) -> None:
        # NumPy is slow to import, and goes to Storm only with a flow that has loaded it.
        import_module("rainband.flow.operators.watermark_status")

    @property
    def has_timers(self) -> bool:
        return self.lateness is not None

    def specialize(self, plan: PlanContext) -> Operator:
        if self.lateness is None and plan.is_unbounded:
            return replace(self, lateness=DEFAULT_LATENESS)
        return self

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return used

    def partition(self, rows: Rows, tasks: int) -> list[Rows]:
        return [rows, *[rows.only_times()] * (tasks - 1)]

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        from rainband.flow.operators.event_clock import EventClock
        from rainband.flow.operators.watermark_status import WatermarkStatus

        self.state = restore(self._part)
        self._clock = EventClock(self.time_inputs, self.lateness, self._outlier_gap)
        self._clock.restore(self.state.values)
        self._status = WatermarkStatus(self._clock, self.step_title)
        for key in self.state.values.keys() - {None}:  # Those of a join in format 1.
            self.state.pop(key)

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        (rows,) = self._follow(inputs, batch)
        return Rows([]) if rows.keys is None else rows

    def output_watermark(self, batch: BatchContext) -> int:
        # Its sources have ended, but the flow goes on, so no last batch will come.
        is_drained = self._clock.is_finished and batch.is_unbounded
        return END_OF_TIME if is_drained else self._clock.tracker.watermark

    def prepare_checkpoint(self) -> None:
        self.state.put(None, self._clock.save())

    def metrics(self) -> Mapping[str, Any]:
        if not (self.has_timers and self.task == 0):
            return {}
        return {EVENT_TIME_METRIC: self._status.metrics()}

    @property
    def _outlier_gap(self) -> int:
        return _DEFAULT_OUTLIER_GAP

    def _follow(self, inputs: list[Rows], batch: BatchContext) -> list[Rows]:
        inputs = self._clock.process(inputs, batch)
        if self._logs_holds and self.task == 0 and batch.is_unbounded:
            self._status.log_if_held(batch.time)
        return inputs

    def _close_through(self, end_of: Callable[[int], int]) -> None:
        """Make late whatever a later run brings for results that have been emitted."""
        if (tracker := self._clock.tracker).latest != NEVER:
            tracker.watermark = max(tracker.watermark, end_of(tracker.latest))


class TableWatermarks(Watermarks):
    """For the table side of a join. It may well stand still, since rows need not wait for it.

    After a late row, its watermark proves nothing, as in a snapshot that is in the order of keys.
    """

    _logs_holds = False

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._is_unordered: bool = self.state.values.get(None, {}).get("unordered", False)

    def output_watermark(self, batch: BatchContext) -> int:
        watermark = super().output_watermark(batch)
        return NEVER if self._is_unordered and watermark != END_OF_TIME else watermark

    def prepare_checkpoint(self) -> None:
        self.state.put(None, self._clock.save() | {"unordered": self._is_unordered})

    def _follow(self, inputs: list[Rows], batch: BatchContext) -> list[Rows]:
        (rows,) = inputs = super()._follow(inputs, batch)
        # The rows of steps have no end to wait for instead.
        if not (self._is_unordered or self.time_inputs[0].steps):
            self._is_unordered = bool(rows.behind_watermark())
        return inputs


class OrderWatermarks(Watermarks):
    """For a step that sorts records by time, and emits all of them when its input ends."""

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        rows = super().process(inputs, batch)
        if batch.is_last or self._clock.is_finished:
            self._close_through(lambda latest: latest)
        return rows


@dataclass
class WindowWatermarks(Watermarks):
    assigner: WindowAssigner
    _emitted_watermark = NEVER

    @property
    def has_state(self) -> bool:  # type: ignore[override]
        """Windows that stay open save only their latest time, for a later run that goes live."""
        return self.has_timers

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        if self.has_timers and batch.follows_final_rows:
            self._close_through(self.assigner.last_end)
        rows = super().process(inputs, batch)
        if self.has_timers and (batch.is_last or self._clock.is_finished):
            self._close_through(self.assigner.last_end)
        return rows

    def output_watermark(self, batch: BatchContext) -> int:
        if not batch.defers_windows or self._emitted_watermark == NEVER:
            self._emitted_watermark = super().output_watermark(batch)
        return self._emitted_watermark

    @property
    def _outlier_gap(self) -> int:
        return outlier_gap_for(self.assigner.stride)


def outlier_gap_for(stride: int) -> int:
    return max(_OUTLIER_GAP_STRIDES * stride, _MIN_OUTLIER_GAP)


@dataclass
class SelectLate(Stateless):
    """Emits the late records, or makes them dead letters if no step reads them."""

    assigner: WindowAssigner
    has_consumers: bool = True
    accepts_dataframes = only_routes = keeps_times = True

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
            divert_late(late, self.error_handler)
        return late


def without_late(rows: Rows, error_handler: ErrorHandler) -> Rows:
    """Make dead letters of the records that are behind the watermark, and return the others."""
    if not (positions := rows.behind_watermark()):
        return rows
    divert_late(rows.at(positions), error_handler)
    return rows.without(positions)


def divert_late(rows: Rows, error_handler: ErrorHandler) -> None:
    for record, time, watermark in zip(
        rows.as_records().values, rows.times, rows.watermarks, strict=True
    ):
        reason = f"it is late: its time is {as_datetime(time)}, and the watermark is at"
        error_handler.divert(record, f"{reason} {as_datetime(watermark)}")
