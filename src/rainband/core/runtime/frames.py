"""Frames, the unit of transport and acking, and what a task asks of its engine."""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple, Protocol

from rainband.core.drpc import CallDispatcher
from rainband.core.errors import ComponentError
from rainband.core.runtime.dead_letters import DeadLetter, Origin
from rainband.core.runtime.metrics import Stopwatch
from rainband.core.streams import Row

ANY_FOREIGN_TASK = 0
"""Stands for the Java and shell bolts that read a stream, among whose tasks Storm chooses."""


class Attempt(IntEnum):
    """What a failure of a frame's tuples leads to."""

    FIRST = 0
    REPLAY = 1
    LAST = 2
    """Its spout tuple is alone and out of retries: a failure is a dead letter."""
    ONLY = 3
    """No spout tracks it, so nothing can replay it: a failure is a dead letter."""


class Lineage(NamedTuple):
    """Where a frame comes from.

    Storm cannot carry an error back to a spout. So the spout marks the last attempt, and the
    bolt that has the error writes the dead letter.
    """

    attempt: Attempt
    origins: tuple[Origin, ...] = ()

    @property
    def is_replay(self) -> bool:
        return self.attempt in (Attempt.REPLAY, Attempt.LAST)

    @property
    def is_final(self) -> bool:
        return self.attempt in (Attempt.LAST, Attempt.ONLY)

    @staticmethod
    def merge(lineages: Sequence["Lineage"]) -> "Lineage":
        """A frame with several anchors can be replayed as long as any of them can."""
        if len(lineages) == 1:
            return lineages[0]
        attempt = min((lineage.attempt for lineage in lineages), default=Attempt.ONLY)
        if attempt is not Attempt.LAST:
            return Lineage(attempt)
        return Lineage(attempt, tuple(each for lineage in lineages for each in lineage.origins))


class Frame(NamedTuple):
    """Tuples from one task to another, in the order emitted, as runs of (stream, rows)."""

    sender: int
    runs: list[tuple[str, list[Row]]]
    lineage: Lineage

    def rows(self) -> list[Row]:
        """In a list of the caller's own."""
        return reduce(iadd, (rows for _, rows in self.runs), [])

    def split(self, parts: int) -> list["Frame"]:
        """Into about so many, with the tuples in the same order."""
        if parts <= 1:
            return [self]
        size = max(sum(len(rows) for _, rows in self.runs) // parts, 1)
        return [
            self._replace(runs=[(stream, rows[start : start + size])])
            for stream, rows in self.runs
            for start in range(0, len(rows), size)
        ]


class Host(Protocol):
    """The engine, as a task sees it. A receipt is the engine's handle on a delivered frame."""

    @property
    def task_ids(self) -> Mapping[str, Sequence[int]]: ...

    @property
    def has_queues(self) -> bool:
        """Whether a frame may wait between being sent and being processed."""

    @property
    def calls(self) -> CallDispatcher: ...

    @property
    def stopwatch(self) -> Stopwatch: ...

    def now(self) -> float:
        """Seconds on a clock that never goes back."""

    def wake(self) -> None:
        """Cut short any pause before the spouts are next polled. Any thread may call this."""

    def is_local(self, task: int) -> bool: ...

    def send_tracked(self, task: int, frame: Frame, root: int) -> int:
        """Send a spout's frame. Return how many trees will later be reported under `root`."""

    def send(self, task: int, frame: Frame, anchors: Collection[Any]) -> None:
        """Send a frame that joins the trees of these receipts."""

    def ack(self, receipt: Any) -> None: ...

    def fail(self, receipt: Any) -> None: ...

    def abandon(self, receipt: Any) -> None:
        """Let go of a frame that was held past its timeout."""

    def dead_letter(self, letter: DeadLetter) -> None:
        """Keep the letter. It must be safe when this returns, because its tuple is then acked."""

    def halt(self, error: ComponentError) -> None:
        """Stop the job, by raising. An engine that cannot reports the error, and returns."""
