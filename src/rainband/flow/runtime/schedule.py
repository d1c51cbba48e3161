"""Decides when batches are sent, how large they are, which are checkpoints, and when to restart.

The classes are state machines: they do no I/O, and the time is passed in.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from rainband.core.backoff import Backoff
from rainband.core.errors import RainbandError
from rainband.flow.operators.base import Stateful
from rainband.flow.operators.endpoints import Read
from rainband.flow.operators.models import RunModel
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.checkpoints import CommitRecord
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.runtime.messages import BatchHeader, FlowCall
from rainband.flow.times import SECOND

TICK_SECS = 0.2
"""The interval between empty batches, for a flow that has timers."""
MAX_CALLS = 16
"""The most calls in flight, and the most sent in a row before the input has its turn."""
_INITIAL_BATCH_SIZE, _MAX_SHRINK_FOR_CALLS = 4, 8
_SMALL_BATCH_SIZE = 200
_RECENT_CALL_SECS = 10
_SLOW_CHECKPOINT_PAUSE_FACTOR = 4
_VERY_QUICK_SECS, _QUICK_SECS, _SLOW_SECS = 0.05, 0.25, 1.0
_MESSAGE_SECS = 0.0002
"""An upper estimate of the cost of one message between tasks."""


MAX_RESTARTS = 10
_STABLE_SECS = 600
_BACKOFF = Backoff(initial_secs=0.1, max_secs=5)


SCRUB_SECS = 60
"""How often deleted entries are purged from the store's files."""
_POLL_SECS = 0.04
_BATCH_BYTES, _FRAME_BATCH_BYTES, _CLUSTER_BATCH_BYTES = 4 << 20, 16 << 20, 1 << 20


class BatchSchedule:
    """Tracks the batches of one epoch. At most one checkpoint is in progress at a time."""

    def __init__(
        self,
        options: ScheduleOptions,
        sizers: Mapping[str, BatchSizer],
        epoch: int,
        first: int,
        committed: CommitRecord,
        now: float,
    ) -> None:
        self.epoch = epoch
        self.has_ended = False
        self.has_changes = False
        """Whether a checkpoint would save anything."""
        self.checkpoint: BatchHeader | None = None
        """The checkpoint in progress."""
        self._options, self._sizers = options, sizers
        self._first = first
        self._latest = BatchHeader(epoch, first, first - 1, committed.time)
        self._has_new_input = not committed.is_complete
        self._in_flight: dict[int, _InFlightBatch] = {}
        self._max_queued = _max_in_flight(tasks=1)
        self._sent_at = self._progress_at = now
        self._checkpoint_at = self._called_at = self._next_checkpoint_at = -math.inf

    @property
    def has_room(self) -> bool:
        """Whether another batch may be sent. This limit is the flow's backpressure."""
        return self._queued < min(self._max_queued, self._options.max_in_flight)

    @property
    def has_room_for_call(self) -> bool:
        return len(self._in_flight) - self._queued < MAX_CALLS

    @property
    def is_complete(self) -> bool:
        """Whether the final results of all the input so far have been emitted."""
        return not self._has_new_input

    @property
    def unanswered(self) -> list[FlowCall]:
        return [batch.request for batch in self._in_flight.values() if batch.request]

    def next_batch_size(self, source: str, now: float) -> int:
        sizer, is_called = self._sizers[source], now - self._called_at < _RECENT_CALL_SECS
        return sizer.records_during_calls if is_called else sizer.records

    def stalled_secs(self, now: float) -> float:
        """Return how long batches have been in flight with no ack."""
        return now - self._progress_at if self._in_flight else 0

    def elapsed(self, now: float) -> int:
        """Return the microseconds for which the flow has run since its last batch of input."""
        return round((now - self._sent_at) * SECOND)

    def wants_empty_batch(self, now: float) -> bool:
        is_tick_due = self._options.has_timers and now - self._sent_at >= TICK_SECS
        return not self.has_ended and (is_tick_due or self._is_checkpoint_due(now))

    def hasten_checkpoint(self) -> None:
        """Make the next batch a checkpoint, or the first after the one in progress."""
        self._checkpoint_at = -math.inf

    def resume(self, now: float) -> None:
        """Restart the idle clock, because a pause does not count as idle input."""
        self._sent_at = now

    def begin(
        self,
        now: float,
        real_time: float,
        *,
        source: str | None = None,
        records: int = 0,
        is_caught_up: bool = False,
        idle_time: int = 0,
        is_pause: bool = False,
        is_last: bool = False,
        is_handover: bool = False,
        request: FlowCall | None = None,
        is_frozen: bool = False,
    ) -> BatchHeader:
        """Register the next batch, and return its header.

        `is_frozen` marks a call to a paused flow: time does not advance, and nothing changes.
        """
        is_tick = self._options.has_timers and not (self.has_ended or is_frozen)
        self.has_changes |= bool(records) or is_tick
        is_due = self._is_checkpoint_due(now) and not request
        self._has_new_input |= bool(records)
        time = max(self._latest.time, round(real_time * SECOND))
        self._latest = batch = BatchHeader(
            self.epoch,
            self._first,
            self._latest.number + 1,
            time=self._latest.time if is_frozen and self._latest.time else time,
            idle_time=self.elapsed(now) if is_caught_up else idle_time,
            is_checkpoint=is_pause or is_last or is_handover or is_due,
            is_last=is_last,
            is_repeat=is_last and not self._has_new_input,
            is_pause=is_pause,
            is_handover=is_handover,
            request=request,
        )
        if batch.is_checkpoint:
            self.checkpoint, self._checkpoint_at, self.has_changes = batch, now, False
        if is_last:
            self.has_ended, self._has_new_input = True, False
        if not self._in_flight:
            self._progress_at = now
        sizer = self._sizers[source] if source else None
        self._in_flight[batch.number] = _InFlightBatch(
            now, records, sizer, sizer.records if sizer else 0, 1 / (self._queued + 1), request
        )
        if request:
            self._called_at = now
        else:  # Frequent calls must not keep the input from counting as idle.
            self._sent_at = now
        return batch

    def acked(self, number: int, now: float) -> BatchHeader | None:
        """Return the checkpoint if it can now be committed."""
        if in_flight := self._in_flight.get(number):
            self._adapt(in_flight, now)
            if self.checkpoint and self.checkpoint.number == number:
                self._pause_after_slow_checkpoint(now - self._progress_at, now)
            self._progress_at = now
            # Tasks take batches in order, so those before it are done too.
            self._in_flight = {
                later: batch for later, batch in self._in_flight.items() if later > number
            }
        if self.checkpoint is None or self.checkpoint.number > number:
            return None
        checkpoint, self.checkpoint = self.checkpoint, None
        return checkpoint

    @property
    def _queued(self) -> int:
        """The number of batches in flight. Calls are small, so they are not counted."""
        return sum(not batch.request for batch in self._in_flight.values())

    def _adapt(self, acked: _InFlightBatch, now: float) -> None:
        """Send few batches at a time while their size grows, since small ones are wasteful."""
        if sizer := acked.sizer:
            sizer.record_latency(acked.records, now - acked.sent_at, acked.share)
        self._max_queued += not sizer or acked.size >= sizer.records

    def _pause_after_slow_checkpoint(self, secs: float, now: float) -> None:
        if self._options.saves_whole_models and secs > _SLOW_SECS:
            self._next_checkpoint_at = now + secs * _SLOW_CHECKPOINT_PAUSE_FACTOR

    def _is_checkpoint_due(self, now: float) -> bool:
        options, waited = self._options, now - self._checkpoint_at
        is_overdue = waited > options.idle_checkpoint_secs and not self.has_ended
        is_time = waited >= options.checkpoint_secs and (self.has_changes or is_overdue)
        return is_time and self.checkpoint is None and now >= self._next_checkpoint_at


class ScheduleOptions(NamedTuple):
    max_in_flight: int
    checkpoint_secs: float
    has_timers: bool
    idle_checkpoint_secs: float
    """The interval after which a checkpoint is taken even if nothing has changed."""
    saves_whole_models: bool = False
    """If true, slow checkpoints are spaced out, because a large model is slow to save."""


class _InFlightBatch(NamedTuple):
    sent_at: float
    records: int
    sizer: BatchSizer | None
    """That of the source of its records, if it has any."""
    size: int
    """How many records it was allowed."""
    share: float
    """The estimated fraction of the time until its ack that is spent in processing, not queued."""
    request: FlowCall | None


class BatchSizer:
    """Adapts the batch size. Fast steps get large, cheap batches, and slow steps small ones.

    Each source has its own, since its records pass through other steps than another source's.
    """

    def __init__(self, min_size: int, max_size: int, fixed_secs: float = 0) -> None:
        """`fixed_secs` is what even an empty batch may take, which a smaller one would not save."""
        self._min_size, self._max_size, self._fixed_secs = min_size, max_size, fixed_secs
        self.records = self._clamped(_INITIAL_BATCH_SIZE)
        self._low_latency_records = self.records

    @property
    def records_during_calls(self) -> int:
        """A call waits behind every batch in flight, so together they should take about 1 s."""
        return min(
            max(self._low_latency_records, self.records // _MAX_SHRINK_FOR_CALLS), self.records
        )

    def record_latency(self, records: int, secs: float, share: float) -> None:
        """Adapt to a batch that took `secs`: that `share` in processing, and the rest in queues."""
        self.records = self._adjusted(self.records, records, secs * share)
        self._low_latency_records = self._adjusted(
            self._low_latency_records, records, secs * max(share, 1 / 2)
        )

    def timed_out(self) -> None:
        self.records = self._clamped(self.records // 4)

    def _adjusted(self, size: int, records: int, secs: float) -> int:
        secs -= self._fixed_secs
        if secs < _QUICK_SECS:
            size = max(size, records * (8 if secs < _VERY_QUICK_SECS else 2))
        elif secs <= _SLOW_SECS and records < _SMALL_BATCH_SIZE:  # Its cost may be mostly fixed.
            size = max(size, math.ceil(records * _SLOW_SECS / secs))
        elif secs > _SLOW_SECS and records:
            size = min(size, int(records * _QUICK_SECS * 2 / secs))
        return self._clamped(size)

    def _clamped(self, records: int) -> int:
        return min(max(records, self._min_size), self._max_size)


class RestartStrategy:
    """Decides how long to wait before a new epoch, and when to give up."""

    def __init__(self, timeout_secs: float) -> None:
        self.resume_at = 0.0
        self._timeout_secs, self._restarts = timeout_secs, 0

    @property
    def batch_timeout_secs(self) -> float:
        """How long a batch may stay unacked. Each restart without progress doubles this."""
        return self._timeout_secs * float(2**self._restarts)

    def record_progress(self) -> None:
        self._restarts = 0

    def record_failure(self, cause: str, now: float, worked_secs: float) -> None:
        """Schedule the restart, or raise `RainbandError` after too many without progress."""
        self._restarts = 1 if worked_secs > _STABLE_SECS else self._restarts + 1
        if self._restarts > MAX_RESTARTS:
            raise RainbandError(
                f"{cause}. Stopped, after {MAX_RESTARTS} attempts with no checkpoint."
            )
        self.resume_at = now + _BACKOFF.delay_secs(self._restarts)


def make_batch_sizer(context: RuntimeContext) -> BatchSizer:
    min_size = max(step.operator.min_batch_size for step in context.plan.steps)
    max_size = max(step.operator.max_batch_size for step in context.plan.steps)
    max_size = context.settings.batch_size or max(max_size, min_size)
    stages = context.plan.stages
    messages = sum(stage.tasks * sender.tasks for stage in stages for sender in stage.senders)
    return BatchSizer(min_size, max_size, messages * _MESSAGE_SECS)


class BatchBytes(NamedTuple):
    """The size at which a batch is full, by what its chunks are decoded to."""

    records: int
    frames: int
    is_in_process: bool
    """Whether a batch reaches the first stage as it is, without being pickled."""


def max_batch_bytes(context: RuntimeContext) -> BatchBytes:
    if context.is_on_cluster:
        return BatchBytes(_CLUSTER_BATCH_BYTES, _CLUSTER_BATCH_BYTES, is_in_process=False)
    return BatchBytes(_BATCH_BYTES, _FRAME_BATCH_BYTES, context.plan.first.tasks == 1)


def _max_in_flight(tasks: int) -> int:
    return 4 * tasks + 1


def schedule_options(context: RuntimeContext) -> ScheduleOptions:
    plan = context.plan
    return ScheduleOptions(
        max_in_flight=_max_in_flight(plan.first.tasks),
        checkpoint_secs=context.settings.checkpoint_secs,
        has_timers=any(operator.has_timers for _, operator in plan.of_type(Stateful)),  # type: ignore[type-abstract]
        # Data that a model has erased leaves the store only at a checkpoint.
        idle_checkpoint_secs=SCRUB_SECS if any(plan.of_type(RunModel)) else math.inf,
        saves_whole_models=plan.needs_pickle,
    )


def poll_interval_secs(plan: FlowPlan) -> float:
    """Return the coordinator's idle sleep. Calls and threaded sources wake it early."""
    sources = (read.source for _, read in plan.of_type(Read))
    is_polled = any(source.is_endless and not source.may_block for source in sources)
    return _POLL_SECS if is_polled else TICK_SECS / 2
