"""Base classes for bolts that process each block exactly once and in order, despite replays."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

from rainband import Bolt, RainbandError, Spout, Tuple


class BlockAttempt(NamedTuple):
    """Identifies one attempt at a block, in every tuple of that attempt."""

    block: int
    attempt: int
    settled: int
    """Every stage has finished with the blocks before this one."""


@contextmanager
def metered(task: Spout | Bolt) -> Iterator[None]:
    """Add the thread's CPU time to the metric `cpu_secs`, which other load hardly affects."""
    began = time.thread_time()
    yield
    task.report_metric("cpu_secs", task.metrics.get("cpu_secs", 0) + time.thread_time() - began)


class Stage(Bolt):
    """Waits for a block's tuple from every upstream task, and then emits one tuple.

    A replayed block gets the cached result, which thus reaches whichever stage missed it. Only a
    restarted spout resends a block that has settled, and the result is then None.
    """

    outputs = ["ticket", "whole"]
    auto_ack = False
    exit_on_exception = True  # A half-processed block cannot be retried.

    def work(self, *args: Any, **inputs: Any) -> Any:
        """Handle the next block. Each input is named after the component that sent it."""
        raise NotImplementedError

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._senders = sum(
            len(self.tasks_of(source)) for source in context["source->stream->fields"]
        )
        self._buffered: dict[BlockAttempt, dict[int, Tuple]] = defaultdict(dict)
        self._results: dict[int, Any] = {}
        self._next_block = 0

    def process(self, tup: Tuple) -> None:
        ticket: BlockAttempt = tup.values.ticket
        is_too_late = tup.values[1] is None and ticket.block >= self._next_block
        if is_too_late or ticket.settled > self._next_block:
            raise RainbandError(
                f"A task of {self.component_name!r} restarted, and the posts in its state can "
                "no longer be replayed: run the topology again."
            )
        self._buffered[ticket][tup.task] = tup
        for waiting in sorted(self._buffered):
            if waiting.block <= self._next_block and len(self._buffered[waiting]) == self._senders:
                self._emit_result(waiting, list(self._buffered.pop(waiting).values()))
        self._forget_before(ticket.settled)

    def _emit_result(self, ticket: BlockAttempt, tups: list[Tuple]) -> None:
        if ticket.block == self._next_block:
            with metered(self):
                self._results[ticket.block] = self.work(**_inputs_in(tups))
            self._next_block += 1
        if self.outputs:
            self.emit([ticket, self._results.get(ticket.block)], anchors=tups)
        for tup in tups:
            self.ack(tup)

    def _forget_before(self, block: int) -> None:
        self._results = {n: result for n, result in self._results.items() if n >= block}
        for ticket in [waiting for waiting in self._buffered if waiting.block < block]:
            for tup in self._buffered.pop(ticket).values():
                self.ack(tup)


class SplitStage(Stage):
    """Each task gets every block, and does a part of it. The next stage gets a list of parts."""

    outputs = ["ticket", "part"]

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        tasks = self.tasks_of(self.component_name)
        self.part, self.parts = tasks.index(self.task_id), len(tasks)

    def share_of(self, count: int) -> range:
        """Return this task's contiguous share of `range(count)`."""
        return range(count * self.part // self.parts, count * (self.part + 1) // self.parts)


def _inputs_in(tups: list[Tuple]) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for tup in sorted(tups, key=attrgetter("task")):
        if hasattr(tup.values, "part"):
            inputs.setdefault(tup.component, []).append(tup.values.part)
        else:
            inputs[tup.component] = tup.values.whole
    return inputs
