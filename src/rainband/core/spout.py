"""`Spout` and its subclasses: the components that bring tuples into a topology."""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from rainband.core.component import Component
from rainband.core.drpc import CallDispatcher
from rainband.core.settings import FRAME_SIZE

if TYPE_CHECKING:
    from rainband.core.runtime.dead_letters import DeadLetter
    from rainband.core.runtime.metrics import Counts, Meter


class StandbyReason(Enum):
    """Why the embedded engine has stopped calling `next_tuple`."""

    PAUSE = auto()
    STOP = auto()
    HAND_OVER = auto()
    """The job is being rescaled, and new workers will resume from here."""


class SpoutRuntime(Protocol):
    """The interface between a spout and the task that runs it."""

    calls: CallDispatcher
    counts: "Counts"
    meter: "Meter"

    def emit(
        self, values: Sequence[Any], tup_id: Hashable, stream: str | None, direct_task: int | None
    ) -> Sequence[int]: ...
    def replay(self) -> None: ...
    def reject(self, record: object, reason: str) -> None: ...
    def done(self) -> None: ...
    def wake(self) -> None: ...
    def abandon(self) -> None: ...
    def now(self) -> float: ...
    def dead_letter(self, dead_letter: "DeadLetter", /) -> None: ...


class Spout(Component):
    """A source of tuples. An exception from any of its methods stops the job."""

    max_fails: ClassVar[int] = 3
    """How many times a tuple that fails alone is retried before it becomes a dead letter."""
    idle_secs: float = 0.01
    """The longest pause between calls of an idle `next_tuple`, on the embedded engine."""
    functions: ClassVar[Sequence[str]] = ()
    """The functions whose calls this spout serves. A `Function` serves the one with its name."""

    _runtime: SpoutRuntime

    def next_tuple(self) -> None:
        """Emit what is ready, if anything, and return. Blocking here stalls the topology."""
        raise NotImplementedError

    def emit(
        self,
        tup: Sequence[Any],
        tup_id: Hashable = None,
        stream: str | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        """Emit a tuple, with a value for each of the stream's fields.

        With a `tup_id`, the tuple is delivered at least once and ends in `ack` or `fail`.
        Without one it is sent once, and a failure goes straight to the dead letters.
        """
        tasks = self._runtime.emit(tup, tup_id, stream, direct_task)
        return list(tasks) if need_task_ids else None

    def reject(self, record: object, reason: str) -> None:
        """Send input that cannot become a tuple to the dead letters."""
        self._runtime.reject(record, reason)

    def done(self) -> None:
        """Signal that there is no more input. `next_tuple` is not called again."""
        self._runtime.done()

    def wake(self) -> None:
        """Have `next_tuple` called without the usual pause. Any thread may call this."""
        self._runtime.wake()

    def ack(self, tup_id: Any) -> None:
        """Called when the tuple is fully processed, or is safe in the dead letters."""

    def fail(self, tup_id: Any) -> None:
        """Called when the tuple timed out or failed alone. By default it is replayed.

        An override decides for itself. To replay the tuple, call `super().fail` or emit the same
        id again. To drop the tuple, do neither.
        """
        self._runtime.replay()

    def activate(self) -> None:
        """Called before the first `next_tuple`, and when a paused job resumes."""

    def deactivate(self) -> None:
        """Called when the job is paused or asked to stop. Acks and failures still arrive."""

    def _stand_by(self, reason: StandbyReason, /) -> None:
        """Called instead of `next_tuple` while no input is wanted. A flow's coordinator uses it."""


class ReliableSpout(Spout):
    """A spout that requires an id for every tuple, so that every tuple can be replayed."""

    def emit(
        self,
        tup: Sequence[Any],
        tup_id: Hashable = None,
        stream: str | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        if tup_id is None:
            raise ValueError("a ReliableSpout needs an id for each tuple: emit(values, tup_id=...)")
        return super().emit(tup, tup_id, stream, direct_task, need_task_ids)


class Function(Spout):
    """A DRPC spout: emits a tuple for each call to the function that has the spout's name.

    Some bolt downstream must call `reply` with the tuple's `request` before the tuple's tree is
    complete. Calls are never replayed: an error or a timeout goes to the caller.
    """

    outputs = ("args", "request")
    config = {FRAME_SIZE: 1}  # noqa: RUF012
    max_fails = 0

    def next_tuple(self) -> None:
        if call := self._runtime.calls.take(self.component_name):
            self.emit(call, tup_id=call.request)

    def ack(self, tup_id: Any) -> None:
        self._runtime.calls.refuse(tup_id, "the bolts finished without calling reply()")

    def fail(self, tup_id: Any) -> None:
        self._runtime.calls.refuse(tup_id, "it timed out in the topology, or a bolt failed it")
