"""Runs a bolt: feeds it tuples, and settles them."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rainband.core.bolt import BatchingBolt, Bolt
from rainband.core.errors import CallError, ComponentError, RainbandError
from rainband.core.node import Node
from rainband.core.plan import Plan
from rainband.core.runtime.diagnosis import Failure
from rainband.core.runtime.emitter import UNANCHORED, Emitter
from rainband.core.runtime.failures import Failures
from rainband.core.runtime.frames import Frame, Host
from rainband.core.runtime.inbox import Delivery, Inbox, id_of
from rainband.core.runtime.task import Task
from rainband.core.streams import TICK, Tuple


@dataclass(slots=True)
class _OwedAcks:
    """The automatic acks of a frame's tuples, from `first_id` up to the one in hand.

    They are paid together, which is far cheaper than one by one: when the frame is through, and
    before any failure, which must come after them.
    """

    delivery: Delivery
    first_id: int
    in_hand: Tuple = TICK


class BoltTask(Task[Bolt]):
    def __init__(self, plan: Plan, node: Node, task_id: int, host: Host) -> None:
        super().__init__(plan, node, task_id, host)
        bolt = self.component
        bolt._runtime = self
        self._inbox = Inbox(plan, node, host)
        self.emitter = Emitter(self, self._inbox)
        self._failures = Failures(self)
        self._takes_frames = type(bolt).process_frame is not Bolt.process_frame
        self._takes_rows = type(bolt).process_rows is not Bolt.process_rows
        self._settled: list[Delivery] = []
        self._owed: _OwedAcks | None = None
        if type(bolt).emit is Bolt.emit and (shape := self.outbox.bulk_shape()):
            bolt.emit = self.emitter.quick_emit(bolt.emit, *shape)  # type: ignore[method-assign]

    # Called by the engine.

    def start(self) -> None:
        super().start()
        self._conclude()

    def receive(self, frame: Frame, receipt: Any) -> None:
        meter = self.meter
        sender, before = self._switch(meter), meter.busy_secs
        try:
            delivery = self._inbox.open(frame, receipt, self.host.now())
            self.counts.received += len(delivery.ids)
            with self._user_code:
                if self._takes_frames or self._takes_rows:
                    self._process_frame(frame, delivery)
                else:
                    self._process_each(delivery)
            self._conclude()
        finally:
            self._switch(sender)
        if meter.records is None:
            meter.note_latency(meter.busy_secs - before)

    def tick(self) -> None:
        self._work(self.component.process_tick, TICK)

    def release(self) -> None:
        """No more input is expected, so there is no point in waiting for a fuller batch."""
        if isinstance(self.component, BatchingBolt):
            self._work(self.component.process_batches)

    def finish(self) -> None:
        self.release()
        self._work(self.component.finish)

    # Called by the bolt.

    def ack(self, tup: Tuple | int) -> None:
        if self._settle(id_of(tup)):
            self.counts.acked += 1
            self._failures.in_a_row = 0

    def fail(self, tup: Tuple | int) -> None:
        tup_id = id_of(tup)
        if owed := self._owed:
            self._pay(owed, until=owed.in_hand.id)
        if delivery := self._settle(tup_id):
            failure = Failure.declared(sys._getframe(2))  # The caller of `Bolt.fail`.
            self._failures.note(delivery, delivery.tuple_with(tup_id), failure)

    def process_together(self, tups: Sequence[Tuple], process: Callable[[], None]) -> None:
        outer_anchors = self.emitter.default_anchors
        if self.component.auto_anchor:
            self.emitter.anchor_by_default(self._inbox.deliveries_of(tups))
        try:
            process()
        except Exception as error:
            self._raised(tups, error)
        else:
            for tup in tups if self.component.auto_ack else ():
                self.ack(tup)
        self.emitter.anchor_by_default(outer_anchors)

    def replay_of(self, tup: Tuple) -> int | None:
        """A number shared by the tuples of one replayed frame, or None on a first attempt."""
        delivery = self._inbox.find(tup.id)
        return delivery.number if delivery and delivery.lineage.is_replay else None

    def _work(self, method: Callable[..., None], *args: object) -> None:
        earlier = self._switch(self.meter)
        try:
            with self._user_code:
                method(*args)
            self._conclude()
        finally:
            self._switch(earlier)

    def _process_each(self, delivery: Delivery) -> None:
        bolt, owed = self.component, _OwedAcks(delivery, delivery.ids.start)
        process = bolt.process
        acks = bolt.auto_ack and not isinstance(bolt, BatchingBolt)
        self._owed = owed if acks else None
        if bolt.auto_anchor:
            self.emitter.anchor_by_default(frozenset([delivery]))
        for tup in delivery.make_tuples():
            owed.in_hand = tup
            try:
                process(tup)
            except Exception as error:
                if acks:
                    self._pay(owed, until=tup.id)
                    owed.first_id += 1  # None is owed for this tuple.
                self._raised([tup], error)
        if acks:
            self._pay(owed, until=delivery.ids.stop)
        self._owed = None
        self.emitter.anchor_by_default(UNANCHORED)

    def _process_frame(self, frame: Frame, delivery: Delivery) -> None:
        """As `process_together`, but with no work for each tuple."""
        bolt = self.component
        if bolt.auto_anchor:
            self.emitter.anchor_by_default(frozenset([delivery]))
        try:
            if self._takes_rows:
                bolt.process_rows(frame.rows())
            else:
                bolt.process_frame(list(delivery.make_tuples()))
        except Exception as error:
            self._raised(delivery.tuples, error)
        else:
            if bolt.auto_ack:
                self._ack_all(delivery, delivery.ids)
        self.emitter.anchor_by_default(UNANCHORED)

    def _pay(self, owed: _OwedAcks, until: int) -> None:
        self._ack_all(owed.delivery, range(owed.first_id, until))
        owed.first_id = until

    def _ack_all(self, delivery: Delivery, ids: range) -> None:
        if acked := delivery.settle_all(ids):
            self.counts.acked += acked
            self._failures.in_a_row = 0
        if not delivery.unsettled:
            self._settled.append(delivery)

    def _settle(self, tup_id: int) -> Delivery | None:
        """Mark a tuple as settled, and return its delivery, unless it was settled before."""
        delivery = self._inbox.find(tup_id)
        if delivery is None or not delivery.settle(tup_id):
            return None
        if not delivery.unsettled:
            self._settled.append(delivery)
        return delivery

    def _raised(self, tups: Sequence[Tuple], error: Exception) -> None:
        if isinstance(error, RainbandError) and not isinstance(error, CallError):
            raise error
        failure = Failure.raised(error)
        if self.component.exit_on_exception:
            raise ComponentError(failure.describe(self.label, tups)) from error
        self._failures.report_once(failure, tups)
        self.meter.note_error(failure.summary)
        for tup in tups:
            delivery = self._inbox.find(tup.id)
            if delivery is None or not (self.component.auto_fail or delivery.lineage.is_final):
                continue
            if self._settle(tup.id):
                self._failures.note(delivery, tup, failure)

    def _conclude(self) -> None:
        """Send the output, then settle the input: a settled frame can anchor nothing."""
        self.emitter.send_all()
        settled, self._settled = self._settled, []
        for delivery in settled:
            if not delivery.left_to_time_out and self._inbox.close(delivery):
                (self.host.fail if delivery.failed else self.host.ack)(delivery.receipt)
        for delivery in self._inbox.overdue(self.host.now()):
            self._inbox.close(delivery)
            self.host.abandon(delivery.receipt)
