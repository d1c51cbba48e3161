"""Bolts that work on each block of posts once and in order, however its tuples arrive."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

from rainband import Bolt, RainbandError, Spout, Tuple


class Ticket(NamedTuple):
    """Follows one attempt at a block through the topology."""

    block: int
    attempt: int
    settled: int
    """Every stage has finished with the blocks before this one."""


@contextmanager
def metered(task: Spout | Bolt) -> Iterator[None]:
    """Add to the metric `cpu_secs`, which other work on the machine hardly changes."""
    began = time.thread_time()
    yield
    task.report_metric("cpu_secs", task.metrics.get("cpu_secs", 0) + time.thread_time() - began)


class Stage(Bolt):
    """Waits for a block's tuple from every task that feeds it, and then emits one of its own.

    A replay gets the same answer again, so it reaches whichever stage missed the block. Once a
    block has settled, only a spout that restarts sends it again, and the answer is None.
    """

    outputs = ["ticket", "whole"]
    auto_ack = False
    exit_on_exception = True  # A block that is half done cannot be done again.

    def work(self, *args: Any, **inputs: Any) -> Any:
        """Handle the next block. Each input is named after the component that sent it."""
        raise NotImplementedError

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._senders = sum(len(self.tasks_of(each)) for each in context["source->stream->fields"])
        self._held: dict[Ticket, dict[int, Tuple]] = defaultdict(dict)
        self._answers: dict[int, Any] = {}
        self._next_block = 0

    def process(self, tup: Tuple) -> None:
        ticket: Ticket = tup.values.ticket
        is_too_late = tup.values[1] is None and ticket.block >= self._next_block
        if is_too_late or ticket.settled > self._next_block:
            raise RainbandError(
                f"A task of {self.component_name!r} restarted, and the posts that it knew are "
                "past replaying: run the topology again."
            )
        self._held[ticket][tup.task] = tup
        for each in sorted(self._held):
            if each.block <= self._next_block and len(self._held[each]) == self._senders:
                self._answer(each, list(self._held.pop(each).values()))
        self._forget_before(ticket.settled)

    def _answer(self, ticket: Ticket, tups: list[Tuple]) -> None:
        if ticket.block == self._next_block:
            with metered(self):
                self._answers[ticket.block] = self.work(**_inputs_in(tups))
            self._next_block += 1
        if self.outputs:
            self.emit([ticket, self._answers.get(ticket.block)], anchors=tups)
        for tup in tups:
            self.ack(tup)

    def _forget_before(self, block: int) -> None:
        self._answers = {each: answer for each, answer in self._answers.items() if each >= block}
        for ticket in [each for each in self._held if each.block < block]:
            for tup in self._held.pop(ticket).values():
                self.ack(tup)


class SplitStage(Stage):
    """Each task gets every block, and does a part of it. The next stage gets a list of parts."""

    outputs = ["ticket", "part"]

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(storm_conf, context)
        tasks = self.tasks_of(self.component_name)
        self.part, self.parts = tasks.index(self.task_id), len(tasks)

    def share_of(self, count: int) -> range:
        """This task's run of so many things."""
        return range(count * self.part // self.parts, count * (self.part + 1) // self.parts)


def _inputs_in(tups: list[Tuple]) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for tup in sorted(tups, key=attrgetter("task")):
        if hasattr(tup.values, "part"):
            inputs.setdefault(tup.component, []).append(tup.values.part)
        else:
            inputs[tup.component] = tup.values.whole
    return inputs
