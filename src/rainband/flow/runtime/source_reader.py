"""Fills batches from a flow's sources.

Finite sources are read one after another, as they were declared, so their order is always the
same. Then the endless ones take turns.
"""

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
from rainband.flow.source import Chunk, Passage, Reading, Source
from rainband.state import plain
from rainband.state.store import Store, StoreError

_READ_AHEAD_BYTES = 4 << 20
_DEFAULT_RECORD_BYTES = 200
_IDLE_SECS = 0.001


def chunk_length(chunk: Chunk) -> int:
    return len(chunk.records) if chunk.length is None else chunk.length


def chunk_bytes(chunk: Chunk) -> int:
    return (
        chunk_length(chunk) * _DEFAULT_RECORD_BYTES
        if chunk.size_bytes is None
        else chunk.size_bytes
    )


class ChunkFetcher(ABC):
    reading: Reading
    has_ended = False

    @abstractmethod
    def take(self) -> Chunk | None:
        """The next chunk, unless there is none yet."""

    @abstractmethod
    def close(self) -> None: ...


class DirectFetcher(ChunkFetcher):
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
    """It reads about one batch ahead."""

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
        """Return whether more is wanted."""
        with self._changed:
            length = chunk_length(chunk)
            if not length and self._chunks and _is_skippable(self._chunks[-1]):
                self._bytes -= chunk_bytes(self._chunks.pop())  # While paused, they would pile up.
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
    """Lets a source that cannot rewind be read again. Its chunks are numbered from 1."""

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
        """To just after the chunk with the number `taken`."""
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
        """The entries that are needless once so many chunks are committed."""
        names = []
        while self._saved and number_in(self._saved[0]) <= taken:
            names.append(self._saved.popleft())
        return names

    def close(self) -> None:
        if self._live:
            self._live.close()
        # What was read ahead is gone from the source. The job may be ending for want of a store.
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


def _is_skippable(chunk: Chunk) -> bool:
    return not (chunk_length(chunk) or chunk.originals or chunk.is_history)


def _close(chunks: Iterator[Chunk]) -> None:
    if close := getattr(chunks, "close", None):
        close()


class PollResult(NamedTuple):
    step_inputs: list[StepInput]
    records: int
    is_caught_up: bool
    """Whether the sources have nothing more, for no fault of theirs."""
    has_moved: bool
    """Whether any position changed, as it can with no records."""
    idle_time: int = 0
    """Instead of records, a silence in a source's history, in microseconds."""


class SourceReader:
    def __init__(
        self,
        plan: FlowPlan,
        store: Store,
        wake: Callable[[], None],
        max_bytes: int,
        durable_store: Store | None = None,
    ) -> None:
        """`durable_store` is the same store if it outlives the run, but waits for the disk."""
        self.positions: dict[str, Any] = {}
        self.silence = 0
        self.failure: RainbandError | None = None
        self._store, self._wake, self._max_bytes = store, wake, max_bytes
        sources = [(step, read.source) for step, read in plan.of_type(Read)]
        if durable_store is None and any(source.acknowledges for _, source in sources):
            raise UsageError(
                "This flow tells its senders that their input is safe, which a temporary state "
                "cannot make true: add --state FOLDER."
            )
        self._durable_store = durable_store or store
        self._sources = sorted(sources, key=lambda each: each[1].is_endless)
        self._unfinished = deque(self._sources)
        self._taps: dict[int, list[int]] = defaultdict(list)
        for step, tap in plan.of_type(SourceTap):
            self._taps[tap.read].append(step.number)
        # A silence is the whole flow's, so it has no place in the history of one among several.
        self._tracks_idle_time = len(sources) == 1 and any(plan.of_type(WindowWatermarks))
        self._held: Chunk | None = None
        """One that waits for the silence before it to pass."""
        self._fetchers: dict[str, ChunkFetcher] = {}
        self._wals: dict[str, WalFetcher] = {}
        self._wal_offsets: dict[str, int] = {}
        self._epoch = 0

    @property
    def has_ended(self) -> bool:
        return not self._unfinished

    @property
    def spooled(self) -> dict[str, int]:
        """By source, how many chunks have been taken from its spool."""
        return self._wal_offsets | {name: wal.taken for name, wal in self._wals.items()}

    def metrics(self) -> dict[str, Any]:
        """By source, for those that have any."""
        found = ((step.title.name, source.metrics()) for step, source in self._sources)
        return {name: dict(metrics) for name, metrics in found if metrics}

    def rewind(self, epoch: int, commit: CommitRecord) -> None:
        self._close_fetchers()
        self._epoch, self._unfinished = epoch, deque(self._sources)
        self.positions, self._wal_offsets = dict(commit.positions), dict(commit.spooled)
        self.silence, self._held = commit.silence, None
        for name in self._wals:
            self._rewind_wal(name)

    def take(self, length: int) -> PollResult:
        """Up to about `length` records, from one source."""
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
        """That of a batch which had no records."""
        if self._tracks_idle_time:
            self.silence += idle_time

    def release(self, commit: CommitRecord) -> list[str]:
        """The spooled entries that this commit makes needless."""
        wals = self._wals.items()
        return [each for name, wal in wals for each in wal.release(commit.spooled.get(name, 0))]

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

        # An earlier run on this state may have read from a pipe, and left chunks in the spool.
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
            tapped += self._for_taps(step, chunk)
            if chunk.position is not None:
                self.positions[name] = chunk.position
            if not chunk_length(chunk):
                break
            records, size, self.silence = (
                records + chunk_length(chunk),
                size + chunk_bytes(chunk),
                0,
            )
            if not (is_plain and isinstance(chunk.records, list)):
                contents.append(chunk.records)
            elif contents and isinstance(contents[-1], list):
                contents[-1] += chunk.records
            else:
                contents.append(list(chunk.records))
        step_inputs = [StepInput(step.number, 0, Rows(each)) for each in contents] + tapped
        has_moved = bool(records) or self.positions.get(name) != before
        if self._held:
            idle_time = 0 if step_inputs else self._held.silence - self.silence
            return PollResult(step_inputs, records, False, has_moved, idle_time)
        return PollResult(step_inputs, records, has_room and not fetcher.has_ended, has_moved)

    def _next_chunk(self, fetcher: ChunkFetcher) -> Chunk | None:
        chunk, self._held = self._held or fetcher.take(), None
        if chunk and self._tracks_idle_time and chunk.silence > self.silence:
            chunk, self._held = None, chunk
        return chunk

    def _for_taps(self, step: Step, chunk: Chunk) -> list[StepInput]:
        if not (taps := self._taps[step.number]) or chunk.is_history:
            return []
        before = self.positions.get(step.title.name)
        after = before if chunk.position is None else chunk.position
        if not chunk_length(chunk) and after == before:
            return []
        records = chunk.records if chunk_length(chunk) else None
        silence = self.silence if chunk_length(chunk) and self.silence >= MIN_IDLE_TIME else 0
        passage = Passage(before, after, records, chunk.originals, silence)
        return [StepInput(tap, 0, Rows(passage)) for tap in taps]
