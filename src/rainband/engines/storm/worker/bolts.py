"""Runs a bolt: reads ahead from Storm, and keeps its ticks."""

import math
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from rainband.core.plan import Plan
from rainband.core.runtime.bolt_task import BoltTask
from rainband.core.runtime.frames import Attempt
from rainband.engines.storm.worker.host import END_OF_INPUT, frame_in
from rainband.engines.storm.worker.multilang import Pipe
from rainband.engines.storm.worker.runner import Runner

MAX_BACKLOG_BYTES = 16 << 20
"""Beyond this the bolt stops reading, and Storm's queues fill and hold the spouts back."""
_MESSAGE_OVERHEAD_BYTES = 1000


class BoltRunner(Runner[BoltTask]):
    task_class = BoltTask

    def __init__(self, pipe: Pipe, plan: Plan, greeting: Mapping[str, Any]) -> None:
        super().__init__(pipe, plan, greeting)
        sources = {each.source for each in plan.subscriptions if each.bolt == self.host.node.name}
        self._senders = {task for name in sources for task in self.host.task_ids[name]}
        self._finished_senders: set[int] = set()
        self._backlog: deque[tuple[dict[str, Any], int, float]] = deque()
        self._backlog_bytes = 0
        self._has_tried_to_finish = False
        # Storm's ticks come only in whole seconds, and queue behind the data.
        self._tick_secs = self.host.node.settings.tick_secs or math.inf
        self._tick_at = time.monotonic() + self._tick_secs

    def _step(self) -> None:
        self._keep_up()
        self.pipe.flush()
        self._read()
        if task := self.task:
            with self._guard():
                if (now := time.monotonic()) >= self._tick_at:
                    self._tick_at += (
                        (now - self._tick_at) // self._tick_secs + 1
                    ) * self._tick_secs
                    task.tick()
                if self._backlog:
                    self._process_next(task)

    def _read(self) -> None:
        wake_at = min(self._next_upkeep, self._tick_at if self.task else math.inf)
        wait = 0 if self._backlog and self.task else min(max(wake_at - time.monotonic(), 0), 60)
        if self._backlog_bytes >= MAX_BACKLOG_BYTES:
            time.sleep(wait)
        while self._backlog_bytes < MAX_BACKLOG_BYTES and (messages := self.pipe.receive(wait)):
            wait = 0
            for message, size in messages:
                if message["stream"] == "__heartbeat":
                    self.pipe.send({"command": "sync"})
                elif message["comp"] not in self.plan.nodes:
                    self.pipe.send({"command": "ack", "id": message["id"]})
                else:
                    self._backlog.append(
                        (message, size + _MESSAGE_OVERHEAD_BYTES, time.monotonic())
                    )
                    self._backlog_bytes += size + _MESSAGE_OVERHEAD_BYTES

    def _process_next(self, task: BoltTask) -> None:
        message, size, arrived_at = self._backlog.popleft()
        self._backlog_bytes -= size
        receipt, sender = message["id"], message["task"]
        self.host.unsettled.add(receipt)
        is_from_python = not self.plan.nodes[message["comp"]].is_foreign
        if is_from_python and message["tuple"] == [END_OF_INPUT]:
            self.host.ack(receipt)
            self._finished_senders.add(sender)
            if self._finished_senders == self._senders and not self._has_tried_to_finish:
                # If this raises, a fresh instance must not go on to finish with nothing in hand.
                self._has_tried_to_finish = True
                task.finish()
                self.finished = True
            return
        if sender in self._finished_senders:  # It has restarted.
            self._finished_senders.remove(sender)
            self.finished = self._has_tried_to_finish = False
        frame = frame_in(message, self.plan)
        is_stale = time.monotonic() - arrived_at > self.host.node.settings.timeout_secs
        if is_stale and is_from_python and frame.lineage.attempt is not Attempt.ONLY:
            self.host.abandon(receipt)  # Its replay is on the way, so spare a bolt that is behind.
        else:
            task.receive(frame, receipt)

    def _recover(self) -> None:
        self._discard_task()
        for receipt in list(self.host.unsettled):
            self.host.fail(receipt)
