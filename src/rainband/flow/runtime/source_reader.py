"""Fills batches from a flow's sources, without ever blocking on one.

Bounded sources are read one after another, in the order of their declaration, so the order of
records is always the same. Then the unbounded sources take turns.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from rainband.core.errors import RainbandError, UsageError
from rainband.flow.graph import Step
from rainband.flow.operators.endpoints import Read, SourceTap
from rainband.flow.operators.error_handler import attribute_errors
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.watermarks import MIN_IDLE_TIME, WindowWatermarks
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.checkpoints import CommitRecord, number_in, numbered, read_all
from rainband.flow.runtime.messages import StepInput
from rainband.flow.source import Chunk, RawChunk, Reading, Source
from rainband.state import plain
from rainband.state.store import Store, StoreError

_READ_AHEAD_BYTES = 4 << 20
_DEFAULT_RECORD_BYTES = 200
_IDLE_SECS = 0.001


class SourceReader:
    """Reads all the sources of a flow, and tracks their positions."""

    def __init__(
        self,
        plan: FlowPlan,
        store: Store,
        wake: Callable[[], None],
        max_bytes: int,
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

        def open_fetcher(position: Any) -> ChunkFetcher:
            reading = Reading(position, length, is_tapped=bool(self._taps[step.number]))
            if source.may_block:
                return ThreadFetcher(source, reading, self._wake)
            return DirectFetcher(source, reading)

        # An earlier run on this state may have read from a pipe, and left chunks in the log.
        store = self._durable_store if source.acknowledges else self._store
        wal = WalFetcher(store, name, open_fetcher)
        if source.can_rewind and wal.is_empty:
            return self._fetchers.setdefault(name, open_fetcher(self.positions.get(name)))
        self._wals[name] = wal
        self._rewind_wal(name)
        return wal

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
        while has_room := records < length and size < self._max_bytes:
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


class ChunkFetcher(ABC):
    """Takes chunks from one source without blocking."""

    reading: Reading
    has_ended = False

    @abstractmethod
    def take(self) -> Chunk | None:
        """Return the next chunk, or None if there is none yet."""

    @abstractmethod
    def close(self) -> None: ...


class DirectFetcher(ChunkFetcher):
    """Reads a source that never blocks, on the caller's thread."""

    def __init__(self, source: Source[Any], reading: Reading) -> None:
        self.reading = reading
        self._chunks = iter(source.read(reading))

    def take(self) -> Chunk | None:
        chunk = next(self._chunks, None)
        self.has_ended = chunk is None
        return chunk

    def close(self) -> None:
        _close(self._chunks)


class ThreadFetcher(ChunkFetcher):
    """Reads a source that may block, on a thread of its own, about one batch ahead."""

    def __init__(self, source: Source[Any], reading: Reading, wake: Callable[[], None]) -> None:
        self.reading, self._wake = reading, wake
        self._chunks: deque[Chunk] = deque()
        self._records = self._bytes = 0
        self._is_reading = True
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        # A daemon, because nothing can interrupt a read from a pipe.
        threading.Thread(target=self._read, args=[source], daemon=True).start()

    @property
    def has_chunks(self) -> bool:
        return bool(self._chunks)

    def take(self) -> Chunk | None:
        with self._changed:
            if self._chunks:
                chunk = self._chunks.popleft()
                self._records -= chunk_length(chunk)
                self._bytes -= chunk_bytes(chunk)
                self._changed.notify()
                return chunk
            if self._error:
                raise self._error
            self.has_ended = not self._is_reading
            return None

    def close(self) -> None:
        with self._changed:
            self._is_reading = False
            self._changed.notify()

    def _read(self, source: Source[Any]) -> None:
        try:
            chunks = iter(source.read(self.reading))
            for chunk in chunks:
                if not self._enqueue(chunk):
                    _close(chunks)
                    return
        except BaseException as error:
            self._error = error
        finally:
            self.close()
            self._wake()

    def _enqueue(self, chunk: Chunk) -> bool:
        """Queue the chunk and wait for room. Return False if the fetcher was closed."""
        with self._changed:
            length = chunk_length(chunk)
            if not length and self._chunks and _is_skippable(self._chunks[-1]):
                self._bytes -= chunk_bytes(self._chunks.pop())  # Empty chunks would pile up.
            self._chunks.append(chunk)
            self._records += length
            self._bytes += chunk_bytes(chunk)
            if length:
                self._wake()
            else:
                self._changed.wait(_IDLE_SECS)  # In case the source does not wait by itself.
            self._changed.wait_for(self._has_room)
            return self._is_reading

    def _has_room(self) -> bool:
        is_full = self._records >= self.reading.length or self._bytes >= _READ_AHEAD_BYTES
        return not (is_full and self._is_reading)


class WalFetcher(ChunkFetcher):
    """Makes a source that cannot rewind replayable, with a write-ahead log in the store.

    The log's chunks are numbered from 1.
    """

    def __init__(self, store: Store, step: str, open_live: Callable[[Any], ChunkFetcher]) -> None:
        self._store, self._prefix, self._open_live = store, f"spool/{step}/", open_live
        self._live: ChunkFetcher | None = None
        self._epoch = self.taken = self._latest = 0
        self._saved: deque[str] = deque()
        self._to_replay: deque[str] = deque()

    @property
    def is_empty(self) -> bool:
        return not self._store.names(self._prefix)

    def rewind(self, epoch: int, taken: int, position: Any) -> None:
        """Go back to just after the chunk with the number `taken`."""
        self._epoch, self.taken, self._latest, self.has_ended = epoch, taken, taken, False
        self._saved = deque(self._store.names(self._prefix))
        self._to_replay = deque(name for name in self._saved if number_in(name) > taken)
        if self._to_replay:
            self._latest = number_in(self._to_replay[-1])
            position = self._load(self._to_replay[-1]).position
        self._live = self._live or self._open_live(position)
        self.reading = self._live.reading

    def take(self) -> Chunk | None:
        chunk = self._load(self._to_replay.popleft()) if self._to_replay else self._save_next()
        self.taken += chunk is not None
        return chunk

    def release(self, taken: int) -> list[str]:
        """Return the entries that can be deleted once `taken` chunks are committed."""
        names = []
        while self._saved and number_in(self._saved[0]) <= taken:
            names.append(self._saved.popleft())
        return names

    def close(self) -> None:
        if self._live:
            self._live.close()
        # Chunks that were read ahead cannot be read again, so they are logged now. That may fail,
        # since a broken store may be why the job is ending.
        with suppress(StoreError):
            while isinstance(self._live, ThreadFetcher) and self._live.has_chunks:
                self._save_next()

    def _load(self, name: str) -> Chunk:
        (content,) = read_all(self._store, [name])
        return Chunk(*plain.load(content))

    def _save_next(self) -> Chunk | None:
        assert self._live
        chunk, self.has_ended = self._live.take(), self._live.has_ended
        if chunk is None:
            return None
        if chunk_length(chunk):
            self._latest += 1
            name = numbered(self._prefix, self._latest)
            content = chunk.records, chunk.position, chunk.length, chunk.size_bytes
            self._store.write(self._epoch, {name: plain.dump(content)})
            self._saved.append(name)
        if chunk.on_saved:
            chunk.on_saved()
        return chunk if chunk_length(chunk) else None


def chunk_length(chunk: Chunk) -> int:
    return len(chunk.records) if chunk.length is None else chunk.length


def chunk_bytes(chunk: Chunk) -> int:
    return (
        chunk_length(chunk) * _DEFAULT_RECORD_BYTES
        if chunk.size_bytes is None
        else chunk.size_bytes
    )


def _is_skippable(chunk: Chunk) -> bool:
    return not (chunk_length(chunk) or chunk.originals or chunk.is_history)


def _close(chunks: Iterator[Chunk]) -> None:
    if close := getattr(chunks, "close", None):
        close()
