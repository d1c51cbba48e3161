"""Frames, the batches in which tuples are sent and acked, and `Host`, the engine's interface."""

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
    """Which delivery attempt a frame is, which decides what a failure of its tuples leads to."""

    FIRST = 0
    REPLAY = 1
    LAST = 2
    """The spout tuple was sent alone and has no retries left: a failure is a dead letter."""
    ONLY = 3
    """No spout tracks the frame, so it cannot be replayed: a failure is a dead letter."""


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
        """Combine several anchors' lineages. The frame can be replayed if any anchor can."""
        if len(lineages) == 1:
            return lineages[0]
        attempt = min((lineage.attempt for lineage in lineages), default=Attempt.ONLY)
        if attempt is not Attempt.LAST:
            return Lineage(attempt)
        return Lineage(attempt, tuple(origin for lineage in lineages for origin in lineage.origins))


class Frame(NamedTuple):
    """A batch of tuples from one task to another, in emit order, as runs of (stream, rows)."""

    sender: int
    runs: list[tuple[str, list[Row]]]
    lineage: Lineage

    def rows(self) -> list[Row]:
        """Return all the rows, in a new list."""
        return reduce(iadd, (rows for _, rows in self.runs), [])

    def split(self, parts: int) -> list["Frame"]:
        """Split into about `parts` frames, keeping the order of the tuples."""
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
        """Return the time in seconds on a monotonic clock."""

    def wake(self) -> None:
        """Cut short any pause before the spouts are next polled. Any thread may call this."""

    def is_local(self, task: int) -> bool: ...

    def send_tracked(self, task: int, frame: Frame, root: int) -> int:
        """Send a spout's frame. Return how many trees will later be reported under `root`."""

    def send(self, task: int, frame: Frame, anchors: Collection[Any]) -> None:
        """Send a frame that joins the tuple trees of the receipts in `anchors`."""

    def ack(self, receipt: Any) -> None: ...

    def fail(self, receipt: Any) -> None: ...

    def abandon(self, receipt: Any) -> None:
        """Release a frame that was held past its timeout, without acking or failing it."""

    def dead_letter(self, dead_letter: DeadLetter, /) -> None:
        """Store a dead letter durably before returning, because its tuple is acked next."""

    def halt(self, error: ComponentError) -> None:
        """Stop the job by raising. An engine that cannot stop reports the error and returns."""
