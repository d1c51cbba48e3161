"""Fills batches from a flow's sources, without ever blocking on one.

Bounded sources are read one after another, in the order of their declaration, so the order of
records is always the same. Then the unbounded sources take turns.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from rainband.core.errors import RainbandError, UsageError
from rainband.flow.graph import Step
from rainband.flow.operators.endpoints import Read, SourceTap
from rainband.flow.operators.error_handler import attribute_errors
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.watermarks import MIN_IDLE_TIME, WindowWatermarks
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.checkpoints import CommitRecord
from rainband.flow.runtime.fetchers import (
    ChunkFetcher,
    DirectFetcher,
    ParsingFetcher,
    ThreadFetcher,
    WalFetcher,
    chunk_bytes,
    chunk_length,
)
from rainband.flow.runtime.messages import StepInput
from rainband.flow.runtime.schedule import BatchBytes
from rainband.flow.source import Chunk, FrameRequest, RawChunk, Reading, Source
from rainband.state.store import Store

if TYPE_CHECKING:
    from rainband.flow.columns.reading import ReadColumns


class SourceReader:
    """Reads all the sources of a flow, and tracks their positions."""

    def __init__(
        self,
        plan: FlowPlan,
        store: Store,
        wake: Callable[[], None],
        max_bytes: BatchBytes,
        durable_store: Store | None = None,
    ) -> None:
        """`durable_store` is the same store with synced writes, or None if it is temporary."""
        self.positions: dict[str, Any] = {}
        self.idle_time = 0
        """Microseconds for which the watermark has advanced since the last record."""
        self.failure: RainbandError | None = None
        self._store, self._wake, self._max_bytes = store, wake, max_bytes
        sources = [(step, read.source) for step, read in plan.of_type(Read)]
        if durable_store is None and any(source.acknowledges for _, source in sources):
            raise UsageError(
                "This flow acknowledges input to its senders, which needs a durable state: "
                "add --state FOLDER."
            )
        self._durable_store = durable_store or store
        self._sources = sorted(sources, key=lambda pair: pair[1].is_endless)
        self._unfinished = deque(self._sources)
        self._taps: dict[int, list[int]] = defaultdict(list)
        for step, tap in plan.of_type(SourceTap):
            self._taps[tap.read].append(step.number)
        # Idle time is the whole flow's, so it is recorded only if there is a single source.
        self._tracks_idle_time = len(sources) == 1 and any(plan.of_type(WindowWatermarks))
        self._delayed: Chunk | None = None
        """A chunk of history that waits until the idle time before it has been replayed."""
        self._fetchers: dict[str, ChunkFetcher] = {}
        self._wals: dict[str, WalFetcher] = {}
        self._wal_offsets: dict[str, int] = {}
        self._epoch = 0

    @property
    def has_ended(self) -> bool:
        return not self._unfinished

    @property
    def wal_offsets(self) -> dict[str, int]:
        """By source, how many chunks have been taken from its write-ahead log."""
        return self._wal_offsets | {name: wal.taken for name, wal in self._wals.items()}

    def metrics(self) -> dict[str, Any]:
        """Return the metrics of each source that has any."""
        by_source = ((step.title.name, source.metrics()) for step, source in self._sources)
        return {name: dict(metrics) for name, metrics in by_source if metrics}

    def rewind(self, epoch: int, commit: CommitRecord) -> None:
        self._close_fetchers()
        self._epoch, self._unfinished = epoch, deque(self._sources)
        self.positions, self._wal_offsets = dict(commit.positions), dict(commit.spooled)
        self.idle_time, self._delayed = commit.silence, None
        for name in self._wals:
            self._rewind_wal(name)

    def poll(self, length: int) -> PollResult:
        """Return up to about `length` records, all from one source."""
        is_caught_up, has_moved = True, False
        for _ in range(len(self._unfinished)):
            step, source = self._unfinished[0]
            with attribute_errors(step.title):
                fetcher = self._fetcher(step, source, length)
                result = self._fill(step, source, fetcher, length)
            is_caught_up &= result.is_caught_up and not (
                fetcher.reading.is_stalled or fetcher.reading.is_behind
            )
            has_moved |= result.has_moved
            if fetcher.has_ended:
                self.failure = self.failure or fetcher.reading.failure
                self._unfinished.popleft()
            elif source.is_endless:
                self._unfinished.rotate(-1)
            if (
                result.step_inputs
                or result.idle_time
                or not (fetcher.has_ended or source.is_endless)
            ):
                return result._replace(is_caught_up=is_caught_up, has_moved=has_moved)
        return PollResult([], 0, is_caught_up, has_moved)

    def add_idle_time(self, idle_time: int) -> None:
        """Count the idle time of a batch that had no records."""
        if self._tracks_idle_time:
            self.idle_time += idle_time

    def release(self, commit: CommitRecord) -> list[str]:
        """Return the write-ahead log entries that this commit can delete."""
        wals = self._wals.items()
        return [entry for name, wal in wals for entry in wal.release(commit.spooled.get(name, 0))]

    def close(self) -> None:
        self._close_fetchers()
        for wal in self._wals.values():
            wal.close()

    def _close_fetchers(self) -> None:
        while self._fetchers:
            self._fetchers.popitem()[1].close()

    def _fetcher(self, step: Step, source: Source[Any], length: int) -> ChunkFetcher:
        name = step.title.name
        if fetcher := self._fetchers.get(name) or self._wals.get(name):
            return fetcher

        open_fetcher = partial(self._open_fetcher, step, source, length)
        # An earlier run on this state may have read from a pipe, and left chunks in the log.
        store = self._durable_store if source.acknowledges else self._store
        wal = WalFetcher(store, name, open_fetcher)
        if source.can_rewind and wal.is_empty:
            fetcher = open_fetcher(self.positions.get(name), is_logged=False)
            return self._fetchers.setdefault(name, fetcher)
        self._wals[name] = wal
        self._rewind_wal(name)
        return wal

    def _open_fetcher(
        self, step: Step, source: Source[Any], length: int, position: Any, is_logged: bool = True
    ) -> ChunkFetcher:
        read = cast("ReadColumns", step.operator)  # Unless it learns no schema.
        reading = Reading(position, length, is_tapped=bool(self._taps[step.number]))
        # The write-ahead log and an archive save the chunks, so those must stay plain data.
        reading.is_in_process = self._max_bytes.is_in_process and not (
            is_logged or reading.is_tapped
        )
        if read.learns_schema:
            columns = None if is_logged or reading.is_tapped else read.projection
            reading.frames = FrameRequest(columns, self._max_bytes.frames)
        fetcher = (
            ThreadFetcher(source, reading, self._wake)
            if source.may_block
            else DirectFetcher(source, reading)
        )
        if reading.frames and reading.is_in_process:
            return ParsingFetcher(fetcher, read.parse_ahead)
        return fetcher

    def _rewind_wal(self, name: str) -> None:
        self._wals[name].rewind(
            self._epoch, self._wal_offsets.get(name, 0), self.positions.get(name)
        )

    def _fill(
        self, step: Step, source: Source[Any], fetcher: ChunkFetcher, length: int
    ) -> PollResult:
        name, contents, tapped = step.title.name, list[Any](), list[StepInput]()
        before, records, size = self.positions.get(name), 0, 0
        is_plain = type(source).decode is Source.decode
        fetcher.reading.length = length
        # A chunk for frames is large already, and one more would only add to the memory in flight.
        max_bytes = (
            self._max_bytes.frames // 2 if fetcher.reading.frames else self._max_bytes.records
        )
        while has_room := records < length and size < max_bytes:
            if not (chunk := self._next_chunk(fetcher)):
                break
            tapped += self._tap_inputs(step, chunk)
            if chunk.position is not None:
                self.positions[name] = chunk.position
            if not chunk_length(chunk):
                break
            records, size = records + chunk_length(chunk), size + chunk_bytes(chunk)
            self.idle_time = 0
            if not (is_plain and isinstance(chunk.records, list)):
                contents.append(chunk.records)
            elif contents and isinstance(contents[-1], list):
                contents[-1] += chunk.records
            else:
                contents.append(list(chunk.records))
        if fetcher.reading.frames and len(contents) > 1:
            contents = [cast("ReadColumns", step.operator).combine(contents)]
        step_inputs = [StepInput(step.number, 0, Rows(content)) for content in contents] + tapped
        has_moved = bool(records) or self.positions.get(name) != before
        if self._delayed:
            idle_time = 0 if step_inputs else self._delayed.silence - self.idle_time
            return PollResult(step_inputs, records, False, has_moved, idle_time)
        return PollResult(step_inputs, records, has_room and not fetcher.has_ended, has_moved)

    def _next_chunk(self, fetcher: ChunkFetcher) -> Chunk | None:
        chunk, self._delayed = self._delayed or fetcher.take(), None
        if chunk and self._tracks_idle_time and chunk.silence > self.idle_time:
            chunk, self._delayed = None, chunk
        return chunk

    def _tap_inputs(self, step: Step, chunk: Chunk) -> list[StepInput]:
        if not (taps := self._taps[step.number]) or chunk.is_history:
            return []
        before = self.positions.get(step.title.name)
        after = before if chunk.position is None else chunk.position
        if not chunk_length(chunk) and after == before:
            return []
        records = chunk.records if chunk_length(chunk) else None
        was_idle = chunk_length(chunk) and self.idle_time >= MIN_IDLE_TIME
        raw_chunk = RawChunk(
            before, after, records, chunk.originals, self.idle_time if was_idle else 0
        )
        return [StepInput(tap, 0, Rows(raw_chunk)) for tap in taps]


class PollResult(NamedTuple):
    step_inputs: list[StepInput]
    records: int
    is_caught_up: bool
    """Whether the sources have nothing more to give, and are neither stalled nor behind."""
    has_moved: bool
    """Whether any position changed, which can happen with no records."""
    idle_time: int = 0
    """Instead of records, an idle period replayed from a source's history, in microseconds."""
