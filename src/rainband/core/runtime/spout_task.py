"""Runs a spout: fills frames from it, and replays what fails."""

import logging
from collections import OrderedDict, deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from rainband.core.plan import Node, TopologyPlan
from rainband.core.runtime.backpressure import QueuedSpoutThrottle, SpoutThrottle
from rainband.core.runtime.dead_letters import DeadLetter, Origin
from rainband.core.runtime.frames import Attempt, Host, Lineage
from rainband.core.runtime.outbox import SAFE_KEY_TYPES, Emit
from rainband.core.runtime.pending import Emission, PendingTupleTracker, TupleGroup
from rainband.core.runtime.task import Task
from rainband.core.spout import ReliableSpout, Spout, StandbyReason
from rainband.core.streams import DEFAULT_STREAM, Row

log = logging.getLogger(__name__)

_new = tuple.__new__  # A named tuple's own constructor is in Python, and slow.


class SpoutTask(Task[Spout]):
    def __init__(self, plan: TopologyPlan, node: Node, task_id: int, host: Host) -> None:
        super().__init__(plan, node, task_id, host)
        self.component._runtime = self
        self.active = False
        self.exhausted = False
        self.tracker = PendingTupleTracker(self.settings.timeout_secs)
        self._roots = count()
        self._pace = (QueuedSpoutThrottle if host.has_queues else SpoutThrottle)(self.settings)
        # A Java or shell bolt cannot write a dead letter, so the spout must.
        foreign_bolts = (
            each for each in plan.nodes.values() if each.is_foreign and not each.is_spout
        )
        self._has_foreign_bolts = any(foreign_bolts) and not node.is_function
        self._filling: list[Emission] = []  # Empty while the outbox holds untracked tuples.
        self._outcomes: deque[tuple[int, bool]] = deque()
        # The tuple whose `fail` is running, and what the spout wants sent in its place.
        self._failing: Emission | None = None
        self._replacement: Emission | None = None
        # Failed tuples that the spout kept, so that retries still count if it emits them later.
        self._kept: OrderedDict[Hashable, TupleGroup] = OrderedDict()
        self._unrouted: list[Row] = []  # For the default stream, after all that is in the outbox.
        spout, shape = self.component, self.outbox.bulk_shape()
        if shape and type(spout).emit in (Spout.emit, ReliableSpout.emit):
            spout.emit = self._quick_emit(spout.emit, *shape)  # type: ignore[method-assign]

    # Called by the engine.

    def set_active(self, active: bool) -> None:
        if active != self.active:
            self.active = active
            with self._user_code:
                self.component.activate() if active else self.component.deactivate()

    def report(self, root: int, succeeded: bool) -> None:
        """Note the outcome of a frame's tree. The spout hears of it in the next `poll`."""
        self._outcomes.append((root, succeeded))

    def poll(self, order: StandbyReason | None = None) -> bool:
        """Settle, replay, and ask for new tuples. Return whether anything happened."""
        busy, emitted = bool(self._outcomes), self.counts.emitted
        earlier, before = self._switch(self.meter), self.meter.busy_secs
        try:
            with self._user_code:
                self._settle()
                for shipment in self.tracker.take_due(self.host.now(), self._pace.limit):
                    self._resend(shipment)
                if order:
                    self.component._stand_by(order)
                elif self.active:
                    self._fill()
                self._flush()
        finally:
            self._switch(earlier)
        if not (busy := busy or self.counts.emitted > emitted):
            self.meter.busy_secs = before  # Looking for work is not work.
        return busy

    # Called by the spout.

    def emit(
        self, values: Sequence[Any], tup_id: Hashable, stream: str | None, direct_task: int | None
    ) -> Sequence[int]:
        row = self.outbox.check(values, stream, direct_task)
        emission = _new(Emission, (tup_id, row, stream or DEFAULT_STREAM, direct_task))
        if self._failing and tup_id == self._failing.id:
            self._replacement = emission
            return ()
        if self._kept and tup_id in self._kept:
            retried = replace(self._kept.pop(tup_id), emissions=[emission])
            self.tracker.retry(retried, self.host.now())
            return ()
        self._route()
        tracked = tup_id is not None
        if self.outbox.size and tracked != bool(self._filling):
            self._flush()
        tasks = self.outbox.add(row, emission.stream, direct_task)
        self.counts.emitted += 1
        if tracked:
            self._filling.append(emission)
        if self.outbox.size >= self._pace.frame_size:
            self._flush()
        return tasks

    def replay(self) -> None:
        self._replacement = self._replacement or self._failing

    def reject(self, record: object, reason: str) -> None:
        name, values = self.node.name, {"record": record}
        self.dead_letter(DeadLetter(name, name, DEFAULT_STREAM, values, reason, "", ()))

    def done(self) -> None:
        self.exhausted = True

    def wake(self) -> None:
        self.host.wake()

    def abandon(self) -> None:
        """Forget every unsettled tuple. The spout hears no more of them."""
        self.tracker = PendingTupleTracker(self.settings.timeout_secs)

    def now(self) -> float:
        return self.host.now()

    def _quick_emit(self, usual_emit: Emit, width: int, key: int | None) -> Emit:
        """`Spout.emit`, but it leaves the usual kind of tuple to be routed later, in bulk."""
        outbox, unrouted, kept, pace = self.outbox, self._unrouted, self._kept, self._pace

        def emit(
            tup: Sequence[Any],
            tup_id: Hashable = None,
            stream: str | None = None,
            direct_task: int | None = None,
            need_task_ids: bool = False,
        ) -> list[int] | None:
            filling = self._filling
            if (
                (stream is None and direct_task is None and not need_task_ids)
                # It joins a frame of its own kind, tracked or not, and is no replay.
                and (outbox.size and (tup_id is None) == (not filling))
                and not (self._failing or kept)
            ):
                match tup:
                    case [*_] if len(tup) == width and (
                        key is None or type(tup[key]) in SAFE_KEY_TYPES
                    ):
                        unrouted.append(row := tuple(tup))
                        if filling:
                            filling.append(_new(Emission, (tup_id, row, DEFAULT_STREAM, None)))
                        self.counts.emitted += 1
                        if outbox.size + len(unrouted) >= pace.frame_size:
                            self._flush()
                        return None
            return usual_emit(tup, tup_id, stream, direct_task, need_task_ids)

        return emit

    def _route(self) -> None:
        if self._unrouted:
            self.outbox.add_all(self._unrouted.copy())
            self._unrouted.clear()

    def _fill(self) -> None:
        now, next_tuple, counts = self.host.now, self.component.next_tuple, self.counts
        room = self._pace.room(self.tracker.pending, now())
        deadline, limit = now() + self._pace.fill_secs, counts.emitted + room - len(self._filling)
        while not self.exhausted and (before := counts.emitted) < limit:
            next_tuple()
            if counts.emitted == before or now() >= deadline:
                break

    def _flush(self) -> None:
        self._route()
        if not self.outbox.size:
            return
        size, tracked, began = self.outbox.size, bool(self._filling), self.host.now()
        if tracked:
            shipment, self._filling = TupleGroup(self._filling), []
            self._ship(shipment)
        else:
            for task, frame in self.outbox.take(Lineage(Attempt.ONLY)).items():
                self.host.send(task, frame, ())
        self._pace.sent(size, self.host.now() - began, tracked)

    def _resend(self, shipment: TupleGroup) -> None:
        self._flush()
        for _, row, stream, direct_task in shipment.emissions:
            self.outbox.add(row, stream, direct_task)
        self.counts.emitted += len(shipment.emissions)
        self._ship(shipment)

    def _ship(self, shipment: TupleGroup) -> None:
        attempt = shipment.attempt(self.component.max_fails)
        origins = tuple(map(self._origin, shipment.emissions)) if attempt is Attempt.LAST else ()
        frames = self.outbox.take(Lineage(attempt, origins))
        root = next(self._roots)
        trees = sum(self.host.send_tracked(task, frame, root) for task, frame in frames.items())
        self.tracker.sent(root, shipment, trees, self.host.now())
        if not trees:
            self.report(root, succeeded=True)

    def _origin(self, emission: Emission) -> Origin:
        values = dict(zip(self.node.streams[emission.stream].fields, emission.row, strict=True))
        return Origin(self.node.name, emission.stream, emission.id, values)

    def _settle(self) -> None:
        while self._outcomes:
            root, succeeded = self._outcomes.popleft()
            now = self.host.now()
            if succeeded and (settled := self.tracker.ack(root)):
                emissions, sent_at = settled
                self._pace.acked(len(emissions), now - sent_at, now)
                if self.meter.records is None:
                    self.meter.record_latency(now - sent_at)
                self._acknowledge(emissions)
            elif not succeeded and (shipment := self.tracker.fail(root, now)):
                self.counts.failed += 1
                if self._has_foreign_bolts and shipment.fails > self.component.max_fails:
                    self._give_up(shipment.emissions[0])
                else:
                    self._hand_back(shipment)
        while shipment := self.tracker.expire(self.host.now()):
            if not self.counts.timed_out:
                log.warning(
                    "%s had tuples time out, and will replay them: a bolt took over %g s, or has "
                    "auto_ack = False and did not call ack().",
                    self.label,
                    self.settings.timeout_secs,
                )
            self.counts.timed_out += len(shipment.emissions)
            self.meter.record_error(f"Tuples were not acked in {self.settings.timeout_secs:g} s.")
            self._pace.timed_out(self.host.now())
            self._hand_back(shipment)

    def _acknowledge(self, emissions: list[Emission]) -> None:
        self.counts.acked += len(emissions)
        for emission in emissions:
            self.component.ack(emission.id)

    def _give_up(self, emission: Emission) -> None:
        origin, name = self._origin(emission), self.node.name
        error = "a bolt failed it without giving a reason"
        self.dead_letter(DeadLetter(name, name, origin.stream, origin.values, error, "", (origin,)))
        self._acknowledge([emission])

    def _hand_back(self, shipment: TupleGroup) -> None:
        """Tell the spout that these tuples failed, and replay those that it wants replayed."""
        wanted: list[Emission] = []
        for emission in shipment.emissions:
            self._failing, self._replacement = emission, None
            try:
                self.component.fail(emission.id)
            except BaseException:
                self.tracker.retry(shipment, self.host.now())  # On Storm, the task goes on.
                raise
            finally:
                self._failing = None
            if self._replacement:
                wanted.append(self._replacement)
            elif shipment.fails:
                self._kept[emission.id] = shipment
                if len(self._kept) > self.settings.max_pending:
                    self._kept.popitem(last=False)
        if wanted:
            self.tracker.retry(replace(shipment, emissions=wanted), self.host.now())
