"""The spout of a flow: emits batches, commits checkpoints, and recovers from failures."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from rainband.core.errors import RainbandError, UsageError
from rainband.core.settings import PANELS_OUTLIVE_INPUT
from rainband.core.spout import Spout, StandbyReason
from rainband.core.topology import INPUT_ENDED_METRIC, PROGRESS_METRIC
from rainband.flow.operators.base import ChangelogMode
from rainband.flow.operators.models import RunModel
from rainband.flow.runtime.balancer import BatchBalancer
from rainband.flow.runtime.call_queue import CallQueue
from rainband.flow.runtime.checkpoints import CheckpointLog, CommitRecord
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.runtime.manifest import adopt_state
from rainband.flow.runtime.messages import (
    PARTS,
    BatchHeader,
    PayloadSplitter,
    StepInput,
    TaskPayload,
)
from rainband.flow.runtime.metrics import SAVING, SourceCounter, StepMetrics
from rainband.flow.runtime.schedule import (
    SCRUB_SECS,
    BatchSchedule,
    BatchSizer,
    RestartStrategy,
    make_batch_sizer,
    max_batch_bytes,
    poll_interval_secs,
    schedule_options,
)
from rainband.flow.runtime.sinks import SinkGroup
from rainband.flow.runtime.source_reader import SourceReader

log = logging.getLogger(__name__)


class FlowCoordinator(Spout):
    """Emits each batch to one task of the first stage, and each checkpoint to all of them.

    A tuple's id is (epoch, batch). The ack of any of a batch's tuples means that it is done,
    because downstream tasks wait for all its parts.
    """

    outputs = (PARTS,)

    def __init__(self, context: RuntimeContext) -> None:
        self._context, self._plan = context, context.plan
        self._sizers: dict[str, BatchSizer] = defaultdict(partial(make_batch_sizer, context))
        self._options = schedule_options(context)
        self.idle_secs = poll_interval_secs(context.plan)
        self._source_counter = SourceCounter()
        self._closers = ExitStack()
        self._is_paused = self._has_saved_pause = self._has_failed = self._is_handing_over = False
        self._is_stopping = False
        self._has_successor = context.is_rescaled
        """Whether other workers would resume from here if the coordinator were closed now."""
        self._restarts = RestartStrategy(context.settings.timeout_secs)
        self._scrubbed_at = -math.inf
        self._assigns_from = 0 if context.can_recover else math.inf
        """It reads the records that were rolled back itself, in case a task could not."""

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._first_stage_tasks = self.tasks_of(self._plan.first.name)
        self._splitter = PayloadSplitter(
            self.task_id,
            storm_conf,
            len(context["task->component"]),
            is_on_cluster=self._context.is_on_cluster,
        )
        self._meter = self._runtime.meter
        self._step_metrics = metrics = StepMetrics(self._meter, self._plan)
        self._call_queue = CallQueue(self._plan, self._runtime.calls)
        self._store = store = self._context.open_store()
        with ExitStack() as closers, ExitStack() as on_failure:
            closers.callback(store.close)
            store.acquire(self._context.run)
            epoch = store.next_epoch()
            state_id = adopt_state(store, epoch, self._context)
            self._checkpoints = CheckpointLog(store)
            sinks = SinkGroup(self._context, store, state_id, self._runtime.dead_letter, metrics)
            self._sinks = sinks
            if self._has_successor:
                on_failure.callback(sinks.hand_over)
            sinks.open(epoch, closers)
            # A power cut would lose a pipe's contents anyway, so the write-ahead log is not synced.
            wal = closers.enter_context(closing(self._context.open_store(waits_for_disk=False)))
            durable_store = store if self._context.is_durable else None
            max_bytes = max_batch_bytes(self._context)
            self._source_reader = SourceReader(
                self._plan,
                metrics,
                wal,
                self.wake,
                max_bytes,
                self._context.real_time,
                durable_store,
            )
            closers.callback(self._source_reader.close)
            if self._context.is_durable:
                self._source_reader.open_offset_committers(self._context.name)
            self._begin_epoch(epoch)
            self._publish()
            closers.callback(lambda: sinks.mark_dead_letters_reported(self._schedule.epoch))
            on_failure.pop_all()
            self._closers = closers.pop_all()

    def close(self) -> None:
        with self._closers:
            if self._has_successor:
                self._sinks.hand_over()
            elif self._has_saved_pause and not self._plan.is_unbounded:
                self._stop_before_end()

    def activate(self) -> None:
        self._is_paused = self._has_saved_pause = False
        self._has_successor = self._meter.has_handed_over
        self._schedule.resume(self._runtime.now())

    def deactivate(self) -> None:
        self._is_paused = True
        with self._abandoning_on_error():
            self._checkpoint_if_paused()

    def next_tuple(self) -> None:
        now, schedule = self._runtime.now(), self._schedule
        timeout_secs = self._restarts.batch_timeout_secs
        self._update_source_metrics()
        with self._abandoning_on_error():
            self._collect_dead_letters()
            if self._sinks.has_overdue_rows:
                self._publish()
            if self._context.loses_frames and schedule.stalled_secs(now) > timeout_secs:
                for sizer in self._sizers.values():
                    sizer.timed_out()
                self._roll_back(f"No batch was finished for {timeout_secs:g} s")
            elif self._is_handing_over:
                self._checkpoint_if_paused()
            elif now >= self._restarts.resume_at:
                self._send_next(now)

    def _stand_by(self, reason: StandbyReason) -> None:
        self._update_source_metrics()
        self._is_stopping = reason is StandbyReason.STOP
        if reason is StandbyReason.HAND_OVER:
            self._is_handing_over |= not self._meter.has_input_ended
        elif reason is StandbyReason.STOP and self._has_successor and not self._is_handing_over:
            self._has_successor, self._is_paused = False, True  # It was never activated.
        with self._abandoning_on_error():
            self._collect_dead_letters()
            if self._runtime.now() >= self._restarts.resume_at:
                self._checkpoint_if_paused()
                if reason is StandbyReason.PAUSE and not self._is_handing_over:
                    self._send_call(is_frozen=True)

    def ack(self, tup_id: tuple[int, int]) -> None:
        epoch, number = tup_id
        if epoch == self._schedule.epoch:
            with self._abandoning_on_error():
                self._source_counter.acked(number)
                if checkpoint := self._schedule.acked(number, self._runtime.now()):
                    self._commit(checkpoint)
                self._checkpoint_if_paused()

    def fail(self, tup_id: tuple[int, int]) -> None:
        if tup_id[0] == self._schedule.epoch:
            with self._abandoning_on_error():
                self._roll_back("A task has failed or restarted")

    # Batches.

    def _send_next(self, now: float) -> None:
        schedule, reader = self._schedule, self._source_reader
        is_calls_turn = self._call_queue.has_turn or not schedule.has_room
        if (is_calls_turn and self._send_call()) or not schedule.has_room:
            return
        self._call_queue.end_turn()
        if not reader.has_ended:
            may_assign = self._records >= self._assigns_from
            result = reader.poll(partial(schedule.next_batch_size, now=now), may_assign=may_assign)
            step_inputs, records, is_caught_up, has_moved, idle_time = result
            if records and schedule.is_complete and (step := self._plan.step_adding_a_table):
                raise UsageError(
                    f"{step.title} has an aggregate's final rows from an earlier run, and would "
                    "get them again with the new input: use a new state, or lookup()."
                )
            schedule.has_changes |= has_moved
            self._records += records
            is_due = not reader.has_ended and (reader.has_news or schedule.wants_empty_batch(now))
            if step_inputs or idle_time or is_due:
                self._send(
                    step_inputs, records=records, is_caught_up=is_caught_up, idle_time=idle_time
                )
                return
        if reader.has_ended and not schedule.has_ended and not schedule.checkpoint:
            self._send(is_last=not reader.failure, is_pause=bool(reader.failure))
        elif not is_calls_turn:
            self._send_call()

    def _send_call(self, *, is_frozen: bool = False) -> bool:
        """Send a waiting call as a batch of its own. Return whether one was sent."""
        # Once all input is read, a call waits for the last batch, so that it sees the final tables.
        is_ending = self._source_reader.has_ended and not (self._schedule.has_ended or is_frozen)
        if is_ending or not (
            self._schedule.has_room_for_call and (taken := self._call_queue.take())
        ):
            return False
        request, step_input = taken
        self._send([step_input], request=request, is_frozen=is_frozen)
        return True

    def _checkpoint_if_paused(self) -> None:
        """Begin the checkpoint that a pause or a handover needs, unless it has been taken."""
        schedule = self._schedule
        if schedule.has_ended or schedule.checkpoint or self._has_failed:
            return
        if self._is_handing_over:
            if not self._meter.has_handed_over:
                self._send(is_handover=True)
        elif self._is_paused and not self._has_saved_pause:
            self._send(is_pause=True)
        elif self._is_stopping:  # `close` would be too late for the job's report.
            self._sinks.stop_sending()
            self._collect_dead_letters()

    def _send(
        self,
        step_inputs: Sequence[StepInput] = (),
        *,
        records: int = 0,
        is_caught_up: bool = False,
        idle_time: int = 0,
        **kind: Any,
    ) -> None:
        """Send one batch. `kind` marks a call or a checkpoint: see `BatchSchedule.begin`."""
        times = self._runtime.now(), self._context.real_time()
        elapsed = self._schedule.elapsed(times[0])
        follows_final_rows = self._schedule.is_complete and not self._sinks.rewrites_windows
        source = self._plan.steps[step_inputs[0].step].title.name if records else None
        batch = self._schedule.begin(
            *times,
            source=source,
            records=records,
            is_caught_up=is_caught_up,
            idle_time=idle_time,
            **kind,
        )
        if not batch.request:
            read_at, sources = self._source_reader.take_statuses(
                elapsed, idle_time, has_records=bool(records)
            )
            batch = batch._replace(
                follows_final_rows=follows_final_rows, read_at=read_at, sources=sources
            )
        if not records:
            self._source_reader.add_idle_time(batch.idle_time)
        if batch.is_checkpoint:
            self._pending_commit = CommitRecord(
                batch=batch.number,
                time=batch.time,
                is_complete=self._schedule.is_complete,
                positions=self._source_reader.positions,
                spooled=self._source_reader.wal_offsets,
                records=self._records,
                silence=self._source_reader.idle_time,
            )
            self._pending_since = times[0]
        if source:
            self._source_counter.sent(batch.number, self._step_metrics[source], records)
        batch = self._balancer.assign(batch, step_inputs, records, is_caught_up=is_caught_up)
        if self._balancer.awaits_checkpoint:
            self._schedule.hasten_checkpoint()
        for index in batch.receiving_tasks(self._plan.first):
            payload = TaskPayload(step_inputs if index == batch.task else ())
            task = self._first_stage_tasks[index]
            for part in self._splitter.split(batch, payload):
                self.emit([part], tup_id=(batch.epoch, batch.number), direct_task=task)

    # Checkpoints.

    def _commit(self, checkpoint: BatchHeader) -> None:
        if self._checkpoints.take_decline(checkpoint.epoch, checkpoint.number):
            self._schedule.has_changes = True
            return
        released = self._source_reader.release(self._pending_commit)
        if self._pending_commit.records > self._checkpoints.last.records:
            self._restarts.record_progress()
        with self._step_metrics[SAVING].busy:
            self._checkpoints.commit(checkpoint.epoch, self._pending_commit, released)
        self._balancer.on_commit()
        self._source_counter.committed(checkpoint.number)
        self.report_metric(PROGRESS_METRIC, self._pending_commit.records)
        secs = self._runtime.now() - self._pending_since
        self._meter.record_checkpoint(checkpoint.number, secs, self._pending_commit.records)
        if checkpoint.is_pause:
            self._sinks.expire_buffers()
        self._publish()
        self._update_source_metrics()
        self.metrics.update(self._step_metrics.secs_by_step())
        now = self._runtime.now()
        is_overdue = now - self._scrubbed_at >= SCRUB_SECS
        if checkpoint.is_pause or checkpoint.is_last or is_overdue:
            self._store.scrub()
            self._scrubbed_at = now
        if checkpoint.is_handover:
            self._has_successor = self._meter.has_handed_over = True
            self._runtime.abandon()
            self.done()
        elif checkpoint.is_pause:
            failure = self._source_reader.failure
            self._has_saved_pause = (
                bool(self._is_paused or failure) and not self._schedule.has_changes
            )
            if failure and self._has_saved_pause:
                raise failure
        elif checkpoint.is_last and not self._plan.outlives_input:
            self._runtime.abandon()  # Acks that were lost do not matter any more.
            self.done()
        elif checkpoint.is_last:
            self.report_metric(INPUT_ENDED_METRIC, True)
            # A caller that set this option already expects the flow to keep running.
            if not self.storm_conf.get(PANELS_OUTLIVE_INPUT):
                log.info("The input has ended. The flow answers calls until it is stopped.")

    def _stop_before_end(self) -> None:
        is_durable = self._context.is_durable
        if not self._source_reader.failure:
            has_totals = any(step.output_mode is ChangelogMode.FINAL for step in self._plan.steps)
            log.info(
                "Stopped before the end of the input%s. %s",
                ", and so before any totals" * has_totals,
                "Run it again to go on." if is_durable else "With --state, a run can be resumed.",
            )
        if not is_durable:
            self._sinks.abandon()

    def _update_source_metrics(self) -> None:
        self.metrics.update(metrics := self._source_reader.metrics())
        lags = (source_metrics.get("lag", {}) for source_metrics in metrics.values())
        self._meter.lag = {
            name: dict(lag) for source_lag in lags for name, lag in source_lag.items()
        }
        self._meter.has_input_ended = self._schedule.has_ended or bool(self._source_reader.failure)

    def _publish(self) -> None:
        self._source_reader.commit_offsets(self._checkpoints.last)
        try:
            self._sinks.publish(self._schedule.epoch, self._checkpoints.last.batch)
        finally:
            self._runtime.counts.dead_letters = self._sinks.dead_letters

    def _collect_dead_letters(self) -> None:
        self._sinks.collect_dead_letters()
        self._runtime.counts.dead_letters = self._sinks.dead_letters

    # Epochs.

    def _begin_epoch(self, epoch: int) -> None:
        first = self._checkpoints.recover(epoch)
        last, self._began_at = self._checkpoints.last, self._runtime.now()
        self._source_reader.rewind(epoch, last)
        self._records, self._balancer = last.records, BatchBalancer(self._plan, first)
        self.report_metric(PROGRESS_METRIC, last.records)
        self._schedule = BatchSchedule(
            self._options, self._sizers, epoch, first, last, self._began_at
        )
        # Forces an immediate first batch, so that models are restored while the sources start.
        self._schedule.has_changes = any(self._plan.of_type(RunModel))
        self.report_metric("attempt", epoch)

    def _roll_back(self, cause: str) -> None:
        if not self._context.can_recover:
            raise RainbandError(f"{cause}, and without --state there is no checkpoint.")
        now = self._runtime.now()
        self._restarts.record_failure(
            cause, now, now - self._began_at - self._schedule.stalled_secs(now)
        )
        log.warning("%s", message := f"{cause}, so the flow returns to its last checkpoint.")
        self._meter.record_error(message)
        self._source_counter.rolled_back()
        self._assigns_from = max(self._assigns_from, self._records)
        self._runtime.abandon()
        self._call_queue.put_back(self._schedule.unanswered)
        self._begin_epoch(self._store.next_epoch())
        self._publish()  # Tells the async sink writers the new epoch.

    @contextmanager
    def _abandoning_on_error(self) -> Iterator[None]:
        """Drop pending tuples on an error: Storm replaces a failed spout only once it has none."""
        try:
            yield
        except BaseException:
            self._has_failed = True
            self._runtime.abandon()
            raise
