"""Anchors what a bolt emits, and sends it on in frames."""

from collections.abc import Iterable, Sequence
from typing import Any

from rainband.core.bolt import Bolt
from rainband.core.runtime.frames import Lineage
from rainband.core.runtime.inbox import Delivery, Inbox
from rainband.core.runtime.outbox import SURE_KEYS, Emit
from rainband.core.runtime.task import Task
from rainband.core.streams import DEFAULT_STREAM, Row, Tuple

Anchors = frozenset[Delivery]
UNANCHORED: Anchors = frozenset()


class Emitter:
    def __init__(self, task: Task[Bolt], inbox: Inbox) -> None:
        self.default_anchors = UNANCHORED
        self._task, self._inbox, self._outbox = task, inbox, task.outbox
        self._frame_size = task.settings.frame_size
        self._outbox_anchors = UNANCHORED
        self._unrouted: list[Row] = []
        """Rows for the default stream, with the default anchors."""

    def emit(
        self,
        values: Sequence[Any],
        stream: str | None,
        anchors: Iterable[Tuple | int] | None,
        direct_task: int | None,
    ) -> Sequence[int]:
        if isinstance(anchors, Tuple):
            raise TypeError("anchors takes a list of tuples, as in anchors=[tup]")
        row = self._outbox.check(values, stream, direct_task)
        self._route()
        self._anchor_to(
            self.default_anchors if anchors is None else self._inbox.deliveries_of(anchors)
        )
        tasks = self._outbox.add(row, stream or DEFAULT_STREAM, direct_task)
        if self._outbox.size >= self._frame_size:
            self._flush()
        return tasks

    def quick_emit(self, usual_emit: Emit, width: int, key: int | None) -> Emit:
        """`Bolt.emit`, but it leaves the usual kind of tuple to be routed later, in bulk."""
        rows, frame_size = self._unrouted, self._frame_size

        def emit(
            tup: Sequence[Any],
            stream: str | None = None,
            anchors: Iterable[Tuple | int] | None = None,
            direct_task: int | None = None,
            need_task_ids: bool = False,
        ) -> list[int] | None:
            if stream is None and anchors is None and direct_task is None and not need_task_ids:
                match tup:
                    case [*_] if len(tup) == width and (key is None or type(tup[key]) in SURE_KEYS):
                        rows.append(tuple(tup))
                        if len(rows) >= frame_size:
                            self._route()
                        return None
            return usual_emit(tup, stream, anchors, direct_task, need_task_ids)

        return emit

    def anchor_by_default(self, anchors: Anchors) -> None:
        self._route()
        self.default_anchors = anchors

    def send_all(self) -> None:
        self._route()
        self._flush()
        self._outbox_anchors = UNANCHORED

    def _route(self) -> None:
        if self._unrouted:
            rows = self._unrouted.copy()
            self._unrouted.clear()
            self._anchor_to(self.default_anchors)
            if self._outbox.size + len(rows) > self._frame_size:
                self._flush()
            self._outbox.add_all(rows)
            if self._outbox.size >= self._frame_size:
                self._flush()

    def _anchor_to(self, anchors: Anchors) -> None:
        # A frame has one set of anchors, so that its failure replays no unrelated input.
        if anchors != self._outbox_anchors:
            self._flush()
            self._outbox_anchors = anchors

    def _flush(self) -> None:
        if not self._outbox.size:
            return
        self._task.counts.emitted += self._outbox.size
        receipts = [delivery.receipt for delivery in self._outbox_anchors]
        lineage = Lineage.merge([delivery.lineage for delivery in self._outbox_anchors])
        for task, frame in self._outbox.take(lineage).items():
            self._task.host.send(task, frame, receipts)
