"""What a flow asks of the place that its results go to."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from rainband.flow.source import Passage, Source
from rainband.fs import Location

T_contra = TypeVar("T_contra", contravariant=True)


class Parcel(NamedTuple):
    """Some rows that a checkpoint has made final."""

    rows: list[Any]
    """As `prepare` returned them, in order. There is at least one."""
    first: int
    """How many rows this sink had before these, over all runs on this state."""


class Writing(NamedTuple):
    """What a sink is told when it is opened."""

    id: str
    """Letters, digits and "-". The same in every run on this state, and different on any other.

    With a row's number, it makes an id that is the same whenever the row is offered again.
    """
    position: Any = None
    """What `open`, `write` or `finish` last returned that was recorded, or None at first."""
    is_lasting: bool = False
    """Whether the state outlives this run, so that a later run may go on."""
    is_endless: bool = False
    """Whether `finish` may never come."""
    replaces: bool = False
    """Whether the rows before each `finish` are a whole table, which outdates the one before."""


class Lag(NamedTuple):
    """How far a sink may fall behind the flow, which then never waits for it.

    Its rows wait in the store. A thread of its own gives them to `write` in order and one at a
    time, and removes each when that returns. So it is at least once. It has no positions, and
    neither `finish` nor `abandon` is called. A row that is given up on becomes a dead letter as
    `prepare` returned it, so `prepare` should also accept that.
    """

    most_rows: int = 100_000
    most_bytes: int = 100 << 20
    """Beyond either, the oldest rows become dead letters."""
    patience_secs: float = 40
    """A finite job waits at its end until no row has left for so long, or for 5 minutes in all."""


class TryAgain(Exception):  # noqa: N818
    """From the `write` of a sink that may lag: it wants the same row again after a pause."""

    def __init__(self, secs: float) -> None:
        self.secs = secs


class GiveUp(Exception):  # noqa: N818
    """From the `write` of a sink that may lag: the row is a dead letter, with this as its error."""


class Sink(ABC, Generic[T_contra]):
    """All tasks share the preparing of rows, and one task writes them.

    After a crash, the sink is opened again, and the last call of `write` or `finish` may be
    repeated, with the same arguments, whether or not it had any effect. A sink that makes the
    repeat harmless is exactly once. A process that hung may also make that call much later.

    Making a sink must not open anything, because every worker makes it again.
    """

    kind: str = "own"
    """What its positions mean. A state that has those of another kind is refused."""
    is_immediate: bool = False
    """Whether rows come at once, not after a checkpoint. They may then repeat after a failure."""
    is_keyed: bool = False
    """Whether a row replaces an earlier one with its key. Aggregates then give it updates."""
    can_replace: bool = False
    """Whether it heeds `Writing.replaces`. If not, it gets a table again only after new input."""
    is_local: bool = False
    """Whether it belongs on the user's machine. From Storm, its rows come through the store."""
    stays_in_process: bool = False
    """Whether its rows must reach this very process, so that the job cannot be rescaled."""
    lag: Lag | None = None
    """Given, it may fall behind the flow. Not for a sink that is immediate or local."""

    def prepare(self, row: T_contra) -> Any:
        """Return the row as plain data for `write`. If this raises, the row is a dead letter."""
        return row

    def tapping(self, source: Source[Any]) -> "Sink[Passage] | None":
        """Asked if its stream comes straight from a source. A sink that is returned replaces it.

        That one is given the source's chunks and positions. If its `prepare` raises, the job stops.
        """
        return None

    def open(self, writing: Writing) -> Any:
        """Get ready, and return a position: plain data that is recorded before the next call."""
        return writing.position

    @abstractmethod
    def write(self, parcel: Parcel) -> Any:
        """Return a position once the rows are safe.

        An exception stops the job, and the parcel stays in the store for the next run.
        """

    def finish(self, position: Any) -> Any:
        """The input has ended, and all its rows are written. A later run may bring more."""
        return position

    def abandon(self, position: Any) -> None:
        """The job was stopped before the end of its input, and no later run can go on."""

    def hand_over(self) -> None:
        """The job is being rescaled, so `close` must leave unfinished work for the new workers."""

    def close(self) -> None:
        """Called at the end of a run, even one that failed."""

    def local_files(self) -> Sequence[Location]:
        """The files that it writes, here or on HDFS."""
        return ()

    def check_for_cluster(self) -> None:
        """Raise `UsageError` if it cannot work on another machine."""
