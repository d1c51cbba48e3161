"""Fills batches from a flow's sources, without ever blocking on one.

Bounded sources are read one after another, so the order of records is always the same: tables
first, and otherwise in the order of their declaration. Then the unbounded sources take turns.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from rainband.core.errors import RainbandError, UsageError
from rainband.flow.graph import Step
from rainband.flow.operators.endpoints import Read, SourceTap
from rainband.flow.operators.error_handler import attribute_errors
from rainband.flow.operators.progress import SourceStatus
from rainband.flow.operators.rows import Rows
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.checkpoints import CommitRecord
from rainband.flow.runtime.decoding import joined_numbers
from rainband.flow.runtime.fetchers import (
    ChunkFetcher,
    DirectFetcher,
    ParsingFetcher,
    ThreadFetcher,
    WaitingFetcher,
    WalFetcher,
    chunk_bytes,
    chunk_length,
)
from rainband.flow.runtime.messages import StepInput
from rainband.flow.runtime.schedule import BatchBytes
from rainband.flow.runtime.source_progress import ReadClock, SourceProgress
from rainband.flow.source import Chunk, FrameRequest, RawChunk, Reading, Source
from rainband.flow.times import SECOND
from rainband.state.store import Store

if TYPE_CHECKING:
    from rainband.flow.columns.reading import ReadColumns

_MIN_RECORDED_IDLE_TIME = SECOND


class SourceReader:
    """Reads all the sources of a flow, and tracks their positions."""

    def __init__(
        self,
        plan: FlowPlan,
        store: Store,
        wake: Callable[[], None],
        max_bytes: BatchBytes,
        real_time: Callable[[], float],
        durable_store: Store | None = None,
    ) -> None:
        """`durable_store` is the same store with synced writes, or None if it is temporary."""
        self.positions: dict[str, Any] = {}
        self.idle_time = 0
        """Microseconds for which the one source has been waited for since its last record."""
        self.failure: RainbandError | None = None
        self._store, self._wake, self._max_bytes = store, wake, max_bytes
        sources = [(step, read.source) for step, read in plan.of_type(Read)]
        if durable_store is None and any(source.acknowledges for _, source in sources):
            raise UsageError(
                "This flow acknowledges input to its senders, which needs a durable state: "
                "add --state FOLDER."
            )
        self._durable_store = durable_store or store
        self._time_plan, self._clock = plan.time, ReadClock(real_time)
        self._sources = sorted(sources, key=self._reading_order)
        self._unfinished = deque(self._sources)
        self._taps: dict[int, list[int]] = defaultdict(list)
        for step, tap in plan.of_type(SourceTap):
            self._taps[tap.read].append(step.number)
        # Idle time is the whole flow's, so it is recorded only if there is a single source.
        self._tracks_idle_time = len(sources) == 1 and bool(plan.time.sources)
        self._delayed: dict[str, Chunk] = {}
        """By source, a chunk that was taken, but that must begin a later batch."""
        self._progress: dict[str, SourceProgress] = {}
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
        taken = {name: wal.taken - self._held_chunks(name) for name, wal in self._wals.items()}
        return self._wal_offsets | taken

    @property
    def has_news(self) -> bool:
        """Whether steps wait to hear of a source's progress, so that an empty batch is due."""
        return any(self._progress[name].has_news for name in self._time_plan.sources)

    def metrics(self) -> dict[str, Any]:
        """Return the metrics of each source that has any."""
        by_source = ((step.title.name, source.metrics()) for step, source in self._sources)
        return {name: dict(metrics) for name, metrics in by_source if metrics}

    def rewind(self, epoch: int, commit: CommitRecord) -> None:
        self._close_fetchers()
        self._epoch, self._unfinished = epoch, deque(self._sources)
        self.positions, self._wal_offsets = dict(commit.positions), dict(commit.spooled)
        self.idle_time, self._delayed = commit.silence, {}
        self._progress = {step.title.name: SourceProgress(source) for step, source in self._sources}
        self._has_unawaited_rows = True  # Steps may have restored some.
        for name in self._wals:
            self._rewind_wal(name)

    def poll(self, length: int) -> PollResult:
        """Return up to about `length` records, all from one source."""
        is_caught_up, has_moved = True, False
        for step, source in self._turns():
            name, polled_at = step.title.name, self._clock.now()
            with attribute_errors(step.title):
                fetcher = self._fetcher(step, source, length)
                result = self._fill(step, source, fetcher, length)
            is_drained = result.is_caught_up and not self._held_chunks(name)
            self._progress[name].on_poll(
                polled_at, has_records=bool(result.records), is_drained=is_drained
            )
            is_caught_up &= is_drained and not (
                fetcher.reading.is_stalled or fetcher.reading.is_behind
            )
            has_moved |= result.has_moved
            if fetcher.has_ended and name not in self._delayed:
                self._end(step, source, fetcher.reading.failure)
            elif source.is_endless:
                self._unfinished.remove((step, source))
                self._unfinished.append((step, source))
            if result.step_inputs or result.idle_time:
                return result._replace(is_caught_up=is_caught_up, has_moved=has_moved)
        return PollResult([], 0, is_caught_up, has_moved)

    def take_statuses(
        self, elapsed: int, replayed_idle_time: int, *, has_records: bool
    ) -> tuple[int, dict[str, SourceStatus]]:
        """Return the time of a batch's reading, and the status of the sources that steps follow."""
        read_at = self._clock.now()
        if has_records or self._has_unawaited_rows:
            for table in self._time_plan.tables & self._time_plan.sources:
                self._progress[table].awaited_at = read_at
                self._progress[table].request_completion(read_at)
        self._has_unawaited_rows = False
        return read_at, {
            name: self._progress[name].take_status(elapsed, replayed_idle_time)
            for name in self._time_plan.sources
        }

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
            if not isinstance(fetcher := self._fetchers.popitem()[1], WalFetcher):
                fetcher.close()

    def _reading_order(self, pair: tuple[Step, Source[Any]]) -> tuple[bool, int]:
        return pair[1].is_endless, self._time_plan.rank(pair[0].title.name)

    def _turns(self) -> Iterator[tuple[Step, Source[Any]]]:
        """Yield the sources to poll, until one has records."""
        while self._unfinished and not (first := self._unfinished[0])[1].is_endless:
            yield from self._with_tables(first)
            if self._unfinished and self._unfinished[0] is first:
                return
        for turn in list(self._unfinished):
            yield from self._with_tables(turn) if turn in self._unfinished else ()

    def _with_tables(self, turn: tuple[Step, Source[Any]]) -> Iterator[tuple[Step, Source[Any]]]:
        """Yield a source. If its records then wait, yield their tables, and the source again."""
        yield turn
        if self._held_chunks(name := turn[0].title.name) and name not in self._delayed:
            for table in list(self._unfinished):
                if table[0].title.name in self._time_plan.waits_for[name]:
                    yield from self._with_tables(table) if table in self._unfinished else ()
            yield turn

    def _end(self, step: Step, source: Source[Any], failure: RainbandError | None) -> None:
        self._unfinished.remove((step, source))
        self.failure = self.failure or failure
        self._progress[step.title.name].on_end(has_failed=bool(failure))

    def _held_chunks(self, name: str) -> int:
        fetcher = self._fetchers.get(name)
        return (name in self._delayed) + (
            fetcher.held if isinstance(fetcher, WaitingFetcher) else 0
        )

    def _fetcher(self, step: Step, source: Source[Any], length: int) -> ChunkFetcher:
        name = step.title.name
        if fetcher := self._fetchers.get(name):
            return fetcher
        fetcher = self._wals.get(name) or self._first_fetcher(step, source, length)
        self._progress[name].attach(fetcher.reading)
        if tables := [self._progress[table] for table in self._time_plan.waits_for.get(name, ())]:

            def await_tables() -> int:
                now = self._clock.now()
                for table in tables:
                    table.request_completion(now)
                return now

            fetcher = WaitingFetcher(
                fetcher, await_tables, lambda: min(table.complete_at for table in tables)
            )
        return self._fetchers.setdefault(name, fetcher)

    def _first_fetcher(self, step: Step, source: Source[Any], length: int) -> ChunkFetcher:
        name, open_fetcher = step.title.name, partial(self._open_fetcher, step, source, length)
        # An earlier run on this state may have read from a pipe, and left chunks in the log.
        store = self._durable_store if source.acknowledges else self._store
        wal = WalFetcher(store, name, open_fetcher)
        if source.can_rewind and wal.is_empty:
            return open_fetcher(self.positions.get(name), is_logged=False)
        self._wals[name] = wal
        self._rewind_wal(name)
        return wal

    def _open_fetcher(
        self, step: Step, source: Source[Any], length: int, position: Any, is_logged: bool = True
    ) -> ChunkFetcher:
        name, read = step.title.name, cast("ReadColumns", step.operator)  # If it learns a schema.
        reading = Reading(position, length, is_tapped=bool(self._taps[step.number]))
        # The write-ahead log and an archive save the chunks, so those must stay plain data.
        reading.is_in_process = self._max_bytes.is_in_process and not (
            is_logged or reading.is_tapped
        )
        reading.tracks_splits = name in self._time_plan.sources and not is_logged
        reading.is_table = name in self._time_plan.tables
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
        name, chunks, tapped = step.title.name, list[Chunk](), list[StepInput]()
        before, records, size = self.positions.get(name), 0, 0
        fetcher.reading.length = length
        # A chunk for frames is large already, and one more would only add to the memory in flight.
        max_bytes = (
            self._max_bytes.frames // 2 if fetcher.reading.frames else self._max_bytes.records
        )
        while has_room := records < length and size < max_bytes:
            if not (chunk := self._next_chunk(name, fetcher, is_first=not records)):
                break
            tapped += self._tap_inputs(step, chunk)
            self._progress[name].on_chunk(chunk, is_empty=not chunk_length(chunk))
            if chunk.position is not None:
                self.positions[name] = chunk.position
            if not chunk_length(chunk):
                break
            records, size = records + chunk_length(chunk), size + chunk_bytes(chunk)
            self.idle_time = 0
            chunks.append(chunk)
        step_inputs = [*_as_step_inputs(step, source, chunks), *tapped]
        has_moved = bool(records) or self.positions.get(name) != before
        if delayed := self._delayed.get(name):
            idle_time = 0 if step_inputs else delayed.silence - self.idle_time
            return PollResult(step_inputs, records, False, has_moved, idle_time)
        return PollResult(step_inputs, records, has_room and not fetcher.has_ended, has_moved)

    def _next_chunk(self, name: str, fetcher: ChunkFetcher, *, is_first: bool) -> Chunk | None:
        """Return a chunk, unless idle time must be replayed first, or its splits are others."""
        if not (chunk := self._delayed.pop(name, None) or fetcher.take()):
            return None
        follows_silence = self._tracks_idle_time and chunk.silence > self.idle_time
        if follows_silence or (not is_first and self._progress[name].changes_splits(chunk)):
            self._delayed[name] = chunk
            return None
        return chunk

    def _tap_inputs(self, step: Step, chunk: Chunk) -> list[StepInput]:
        if not (taps := self._taps[step.number]) or chunk.is_history:
            return []
        before = self.positions.get(step.title.name)
        after = before if chunk.position is None else chunk.position
        if not chunk_length(chunk) and after == before:
            return []
        records = chunk.records if chunk_length(chunk) else None
        was_idle = chunk_length(chunk) and self.idle_time >= _MIN_RECORDED_IDLE_TIME
        raw_chunk = RawChunk(
            before, after, records, chunk.originals, self.idle_time if was_idle else 0
        )
        return [StepInput(tap, 0, Rows(raw_chunk)) for tap in taps]


def _as_step_inputs(step: Step, source: Source[Any], chunks: list[Chunk]) -> Iterator[StepInput]:
    """Join what chunks can be joined, since each input has a cost in every step."""
    is_plain = type(source).decode is Source.decode
    is_of_partitions = any(not isinstance(chunk.split_numbers, int) for chunk in chunks)
    if (is_plain or is_of_partitions) and all(isinstance(each.records, list) for each in chunks):
        if chunks:
            numbers = joined_numbers([(len(each.records), each.split_numbers) for each in chunks])
            records = list(chain.from_iterable(chunk.records for chunk in chunks))
            yield StepInput(step.number, 0, Rows(records), numbers)
        return
    for numbers, group in groupby(chunks, lambda chunk: chunk.split_numbers):
        contents = [chunk.records for chunk in group]
        if step.operator.learns_schema and len(contents) > 1 and isinstance(numbers, int):
            contents = [cast("ReadColumns", step.operator).combine(contents)]
        yield from (StepInput(step.number, 0, Rows(content), numbers) for content in contents)


class PollResult(NamedTuple):
    step_inputs: list[StepInput]
    records: int
    is_caught_up: bool
    """Whether the sources have nothing more to give, and are neither stalled nor behind."""
    has_moved: bool
    """Whether any position changed, which can happen with no records."""
    idle_time: int = 0
    """Instead of records, an idle period replayed from a source's history, in microseconds."""
