"""The spout of a flow: it emits the batches, commits the checkpoints, and recovers."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from rainband.core.blueprint import INPUT_ENDED, PROGRESS
from rainband.core.errors import RainbandError
from rainband.core.runtime.meter import Counts
from rainband.core.settings import PANELS_OUTLIVE_INPUT
from rainband.core.spout import Order, Spout
from rainband.flow.operators.base import Nature
from rainband.flow.operators.models import RunModel
from rainband.flow.runtime import pacing
from rainband.flow.runtime.intake import Intake
from rainband.flow.runtime.journal import Commit, Journal
from rainband.flow.runtime.manifest import adopt_state
from rainband.flow.runtime.messages import PARTS, Batch, Delivery, Load, Part, encode
from rainband.flow.runtime.outlets import Outlets
from rainband.flow.runtime.requests import Requests
from rainband.flow.runtime.retries import Retries
from rainband.flow.runtime.schedule import Schedule
from rainband.flow.runtime.surroundings import Surroundings
from rainband.flow.runtime.timesheet import READING, SAVING, Timesheet

log = logging.getLogger(__name__)


class Coordinator(Spout):
    """A tuple's id is (attempt, batch).

    The ack of any one means that the whole batch is done, since later tasks wait for all its parts.
    """

    outputs = (PARTS,)

    def __init__(self, around: Surroundings) -> None:
        self._around, self._layout = around, around.layout
        self._length, self._rules = pacing.batch_length(around), pacing.rules(around)
        self.idle_secs = pacing.idle_secs(around.layout)
        self._timesheet = Timesheet()
        self._closers = ExitStack()
        self._is_paused = self._is_at_rest = self._is_broken = self._is_leaving = False
        self._is_stopping = False
        self._is_in_transit = around.is_rescaled
        """Whether other workers would go on from here, if it were closed now."""
        self._turn = 0
        self._retries = Retries(around.settings.timeout_secs)
        self._scrubbed_at = -math.inf

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        around = self._around
        self._readers = self.tasks_of(self._layout.first.name)
        self._meter = meter = self._runtime.meter
        self._counts = meter.records = meter.records or Counts()
        self._requests = Requests(self._layout, self._runtime.calls)
        self._store = store = around.open_store()
        with ExitStack() as closers, ExitStack() as on_failure:
            closers.callback(store.close)
            store.acquire(around.run)
            attempt = store.next_attempt()
            state = adopt_state(store, attempt, around)
            self._journal = Journal(store)
            self._outlets = outlets = Outlets(around, store, state, self._runtime.dead_letter)
            if self._is_in_transit:
                on_failure.callback(outlets.hand_over)
            outlets.open(attempt, closers)
            # A loss of power would take what is in a pipe anyway, so the spool need not wait.
            spool = closers.enter_context(closing(around.open_store(waits_for_disk=False)))
            most_bytes, lasting = pacing.batch_bytes(around), store if around.is_lasting else None
            self._intake = Intake(self._layout, spool, self.wake, most_bytes, lasting)
            closers.callback(self._intake.close)
            self._begin(attempt)
            self._publish()
            closers.callback(lambda: outlets.note_letters_as_reported(self._schedule.attempt))
            on_failure.pop_all()
            self._closers = closers.pop_all()

    def close(self) -> None:
        with self._closers:
            if self._is_in_transit:
                self._outlets.hand_over()
            elif self._is_at_rest and not self._layout.is_endless:
                self._stop_short()

    def activate(self) -> None:
        self._is_paused = self._is_at_rest = False
        self._is_in_transit = self._meter.has_handed_over
        self._schedule.resume(self._runtime.now())

    def deactivate(self) -> None:
        self._is_paused = True
        with self._breaking_on_error():
            self._save_if_paused()

    def next_tuple(self) -> None:
        now, schedule = self._runtime.now(), self._schedule
        patience = self._retries.patience_secs
        self._note_sources()
        with self._breaking_on_error():
            self._collect_letters()
            if self._around.loses_frames and schedule.silence(now) > patience:
                self._length.timed_out()
                self._roll_back(f"No batch was finished for {patience:g} s")
            elif self._is_leaving:
                self._save_if_paused()
            elif now >= self._retries.resume_at:
                self._send_next(now)

    def _stand_by(self, order: Order) -> None:
        self._note_sources()
        self._is_stopping = order is Order.STOP
        if order is Order.HAND_OVER:
            self._is_leaving |= not self._meter.has_input_ended
        elif order is Order.STOP and self._is_in_transit and not self._is_leaving:
            self._is_in_transit, self._is_paused = False, True  # It was never activated.
        with self._breaking_on_error():
            self._collect_letters()
            if self._runtime.now() >= self._retries.resume_at:
                self._save_if_paused()
                if order is Order.PAUSE and not self._is_leaving:
                    self._send_request(is_still=True)

    def ack(self, tup_id: tuple[int, int]) -> None:
        attempt, number = tup_id
        if attempt == self._schedule.attempt:
            with self._breaking_on_error():
                schedule, now = self._schedule, self._runtime.now()
                if (latency := schedule.latency(number, now)) is not None:
                    self._meter.note_latency(latency)
                in_flight, checkpoint = schedule.records_in_flight, schedule.acked(number, now)
                self._counts.acked += in_flight - schedule.records_in_flight
                if checkpoint:
                    self._commit(checkpoint)
                self._save_if_paused()

    def fail(self, tup_id: tuple[int, int]) -> None:
        if tup_id[0] == self._schedule.attempt:
            with self._breaking_on_error():
                self._roll_back("A task has lost its part in the work")

    # Batches.

    def _send_next(self, now: float) -> None:
        schedule, intake = self._schedule, self._intake
        is_calls_turn = self._requests.has_turn or not schedule.has_room
        if (is_calls_turn and self._send_request()) or not schedule.has_room:
            return
        self._requests.end_turn()
        if not intake.has_ended:
            with self._timesheet.timing(READING):
                haul = intake.take(schedule.next_length(now))
            deliveries, records, is_caught_up, has_moved, quiet = haul
            schedule.has_changes |= has_moved
            self._records += records
            if deliveries or quiet or (not intake.has_ended and schedule.wants_empty_batch(now)):
                self._send(deliveries, records=records, is_caught_up=is_caught_up, quiet=quiet)
                return
        if intake.has_ended and not schedule.has_ended and not schedule.checkpoint:
            self._send(is_last=not intake.failure, is_pause=bool(intake.failure))
        elif not is_calls_turn:
            self._send_request()

    def _send_request(self, *, is_still: bool = False) -> bool:
        # Once all is read, a call waits for the end, so that it sees the final tables.
        is_ending = self._intake.has_ended and not (self._schedule.has_ended or is_still)
        if is_ending or not (self._schedule.has_room_for_call and (taken := self._requests.take())):
            return False
        request, delivery = taken
        self._send([delivery], request=request, is_still=is_still)
        return True

    def _save_if_paused(self) -> None:
        schedule = self._schedule
        if schedule.has_ended or schedule.checkpoint or self._is_broken:
            return
        if self._is_leaving:
            if not self._meter.has_handed_over:
                self._send(is_handover=True)
        elif self._is_paused and not self._is_at_rest:
            self._send(is_pause=True)
        elif self._is_stopping:  # Not left to `close`, which comes after the job's report.
            self._outlets.stop_sending()
            self._collect_letters()

    def _send(self, deliveries: Sequence[Delivery] = (), records: int = 0, **facts: Any) -> None:
        times = self._runtime.now(), self._around.real_time()
        batch = self._schedule.begin(*times, records=records, **facts)
        if not records:
            self._intake.note_quiet(batch.quiet)
        if batch.is_checkpoint:
            intake, is_complete = self._intake, self._schedule.is_complete
            progress = dict(intake.positions), intake.spooled, self._records, intake.silence
            self._pending = Commit(batch.number, batch.time, is_complete, *progress)
            self._pending_since = times[0]
        self._counts.emitted += records
        self._turn = (self._turn + bool(records)) % len(self._readers)
        for turn, reader in enumerate(self._readers):
            load = Load(deliveries, records=records) if turn == self._turn else Load(())
            content = encode(load) if self._around.is_on_cluster else load
            part = Part(batch, self.task_id, 0, 1, content)
            self.emit([part], tup_id=(batch.attempt, batch.number), direct_task=reader)

    # Checkpoints.

    def _commit(self, checkpoint: Batch) -> None:
        if self._journal.take_doubt(checkpoint.attempt, checkpoint.number):
            self._schedule.has_changes = True
            return
        spooled = self._intake.release(self._pending)
        if self._pending.records > self._journal.last.records:
            self._retries.note_progress()
        with self._timesheet.timing(SAVING):
            self._journal.commit(checkpoint.attempt, self._pending, spooled)
        self.report_metric(PROGRESS, self._pending.records)
        secs = self._runtime.now() - self._pending_since
        self._meter.note_checkpoint(checkpoint.number, secs, self._pending.records)
        self._publish()
        self._note_sources()
        self.metrics.update(self._timesheet.metrics())
        now = self._runtime.now()
        is_overdue = now - self._scrubbed_at >= pacing.SCRUB_SECS
        if checkpoint.is_pause or checkpoint.is_last or is_overdue:
            self._store.scrub()
            self._scrubbed_at = now
        if checkpoint.is_handover:
            self._is_in_transit = self._meter.has_handed_over = True
            self._runtime.abandon()
            self.done()
        elif checkpoint.is_pause:
            failure = self._intake.failure
            self._is_at_rest = bool(self._is_paused or failure) and not self._schedule.has_changes
            if failure and self._is_at_rest:
                raise failure
        elif checkpoint.is_last and not self._layout.outlives_input:
            self._runtime.abandon()  # Acks that were lost do not matter any more.
            self.done()
        elif checkpoint.is_last:
            self.report_metric(INPUT_ENDED, True)
            if not self.storm_conf.get(PANELS_OUTLIVE_INPUT):  # Whoever set that knows it stays.
                log.info("The input has ended. The flow answers calls until it is stopped.")

    def _stop_short(self) -> None:
        is_lasting = self._around.is_lasting
        if not self._intake.failure:
            has_totals = any(step.gives is Nature.FINAL for step in self._layout.steps)
            log.info(
                "Stopped before the end of the input%s. %s",
                ", and so before any totals" * has_totals,
                "Run it again to go on." if is_lasting else "With --state, a run can be resumed.",
            )
        if not is_lasting:
            self._outlets.abandon()

    def _note_sources(self) -> None:
        self.metrics.update(metrics := self._intake.metrics())
        lags = (each.get("lag", {}) for each in metrics.values())
        self._meter.lag = {name: dict(lag) for each in lags for name, lag in each.items()}
        self._meter.has_input_ended = self._schedule.has_ended or bool(self._intake.failure)

    def _publish(self) -> None:
        try:
            self._outlets.publish(self._schedule.attempt, self._journal.last.batch, self._timesheet)
        finally:
            self._runtime.counts.dead_letters = self._outlets.dead_letters

    def _collect_letters(self) -> None:
        self._outlets.collect_letters()
        self._runtime.counts.dead_letters = self._outlets.dead_letters

    # Attempts.

    def _begin(self, attempt: int) -> None:
        first = self._journal.recover(attempt)
        last, self._began_at = self._journal.last, self._runtime.now()
        self._intake.rewind(attempt, last)
        self._records = last.records
        self.report_metric(PROGRESS, last.records)
        self._schedule = Schedule(self._rules, self._length, attempt, first, last, self._began_at)
        # With a first batch at once, models are made and restored while the sources get ready.
        self._schedule.has_changes = any(self._layout.of_type(RunModel))
        self.report_metric("attempt", attempt)

    def _roll_back(self, cause: str) -> None:
        if not self._around.can_recover:
            raise RainbandError(f"{cause}, and without --state there is no checkpoint.")
        now = self._runtime.now()
        self._retries.note_failure(cause, now, now - self._began_at - self._schedule.silence(now))
        log.warning("%s", message := f"{cause}, so the flow returns to its last checkpoint.")
        self._meter.note_error(message)
        self._counts.failed += self._records - self._journal.last.records
        self._runtime.abandon()
        self._requests.put_back(self._schedule.unanswered)
        self._begin(self._store.next_attempt())
        self._publish()  # A lagging sink goes on in the new attempt.

    @contextmanager
    def _breaking_on_error(self) -> Iterator[None]:
        """On Storm, a spout that raised is replaced only once it has no tuple pending."""
        try:
            yield
        except BaseException:
            self._is_broken = True
            self._runtime.abandon()
            raise
