"""`Bolt` and its batching subclasses: the components that process tuples."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from rainband.core.component import Component
from rainband.core.drpc import CallDispatcher, as_call_text
from rainband.core.streams import TICK, Tuple

if TYPE_CHECKING:
    from rainband.core.runtime.metrics import Meter


class BoltEmitter(Protocol):
    def emit(
        self,
        values: Sequence[Any],
        stream: str | None,
        anchors: Iterable[Tuple | int] | None,
        direct_task: int | None,
    ) -> Sequence[int]: ...


class BoltRuntime(Protocol):
    """The interface between a bolt and the task that runs it, like Storm's `OutputCollector`."""

    calls: CallDispatcher
    meter: "Meter"

    @property
    def emitter(self) -> BoltEmitter: ...

    def ack(self, tup: Tuple | int) -> None: ...
    def fail(self, tup: Tuple | int) -> None: ...
    def process_together(self, tups: Sequence[Tuple], process: Callable[[], None]) -> None: ...
    def replay_of(self, tup: Tuple) -> int | None: ...


class Bolt(Component):
    """A processing step. Override `process`, or `process_frame` or `process_rows` for batches.

    An exception from one of these three fails its tuples, which are then replayed. An exception
    from any other method stops the job.
    """

    auto_anchor: ClassVar[bool] = True
    """Anchor emitted tuples to the current input, so that a later failure replays that input."""
    auto_ack: ClassVar[bool] = True
    """Ack an input when processing it returns."""
    auto_fail: ClassVar[bool] = True
    """Fail an input when processing it raises. Otherwise it is left to time out."""
    exit_on_exception: ClassVar[bool] = False
    """Stop the job when processing raises, instead of retrying."""

    _runtime: BoltRuntime

    def process(self, tup: Tuple) -> None:
        """Handle one tuple. After a failure or timeout the same tuple may come again."""
        raise NotImplementedError

    def process_frame(self, tups: list[Tuple]) -> None:
        """Handle a frame: the tuples that arrived together. They all succeed or all fail."""
        for tup in tups:
            self.process(tup)

    def process_rows(self, rows: list[tuple[Any, ...]]) -> None:
        """Like `process_frame`, but faster: receives only the values, as plain tuples."""
        raise NotImplementedError

    def process_tick(self, tup: Tuple) -> None:
        """Called every `topology.tick.tuple.freq.secs`, if that is set."""

    def finish(self) -> None:
        """Called once the job has drained and the bolts upstream have finished. It may emit."""

    def emit(
        self,
        tup: Sequence[Any],
        stream: str | None = None,
        anchors: Iterable[Tuple | int] | None = None,
        direct_task: int | None = None,
        need_task_ids: bool = False,
    ) -> list[int] | None:
        """Emit a tuple, with a value for each of the stream's fields.

        Do not change the values afterwards. `anchors` are the inputs to replay if this tuple
        fails; `[]` means none.
        """
        tasks = self._runtime.emitter.emit(tup, stream, anchors, direct_task)
        return list(tasks) if need_task_ids else None

    def ack(self, tup: Tuple | int) -> None:
        """Mark an input as processed. Only the first `ack` or `fail` of a tuple counts."""
        self._runtime.ack(tup)

    def fail(self, tup: Tuple | int) -> None:
        """Mark an input as failed, so that it is replayed without waiting for the timeout."""
        self._runtime.fail(tup)

    def reply(self, request: str, result: object) -> None:
        """Answer a call of a `Function`. A result that is not text is sent as JSON."""
        self._runtime.calls.answer(request, as_call_text(result))

    @staticmethod
    def is_tick(tup: Tuple) -> bool:
        return tup.component == TICK.component and tup.stream == TICK.stream


class BatchingBolt(Bolt):
    """A bolt that gathers tuples between ticks and handles them in groups.

    Ticks come every second unless `topology.tick.tuple.freq.secs` says otherwise. The automatic
    anchoring, acking and failing apply to a whole batch.
    """

    ticks_between_batches: ClassVar[int] = 1

    _ticks_waited = 0

    def group_key(self, tup: Tuple) -> Hashable:
        """Return the key of the tuple's batch. By default all tuples share one batch."""
        return None

    def process_batch(self, key: Any, tups: list[Tuple]) -> None:
        raise NotImplementedError

    def process(self, tup: Tuple) -> None:
        # Each replayed frame gets its own batch, or a bad tuple would keep failing the others.
        group = (self.group_key(tup), self._runtime.replay_of(tup))
        self._batches.setdefault(group, []).append(tup)

    def process_tick(self, tup: Tuple) -> None:
        self._ticks_waited += 1
        if self._ticks_waited >= self.ticks_between_batches:
            self.process_batches()

    def process_batches(self) -> None:
        """Process all the buffered batches now."""
        batches, self._batches = self._batches, {}
        self._ticks_waited = 0
        for (key, _), tups in batches.items():
            self._runtime.process_together(tups, partial(self.process_batch, key, tups))

    @cached_property
    def _batches(self) -> dict[tuple[Hashable, int | None], list[Tuple]]:
        return {}


class TicklessBatchingBolt(BatchingBolt):
    """A `BatchingBolt` whose period is set in seconds, on the class."""

    secs_between_batches: ClassVar[float] = 2
