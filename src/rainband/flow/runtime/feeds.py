"""Takes chunks from one source, without ever waiting for it."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rainband.flow.runtime.journal import number_in, numbered, read_all
from rainband.flow.source import Chunk, Reading, Source
from rainband.state import plain
from rainband.state.store import Store, StoreError

_READ_AHEAD_BYTES = 4 << 20
_USUAL_RECORD_BYTES = 200
_IDLE_SECS = 0.001


def length_of(chunk: Chunk) -> int:
    return len(chunk.records) if chunk.length is None else chunk.length


def bytes_of(chunk: Chunk) -> int:
    return length_of(chunk) * _USUAL_RECORD_BYTES if chunk.size_bytes is None else chunk.size_bytes


class Feed(ABC):
    reading: Reading
    has_ended = False

    @abstractmethod
    def take(self) -> Chunk | None:
        """The next chunk, unless there is none yet."""

    @abstractmethod
    def close(self) -> None: ...


class DirectFeed(Feed):
    def __init__(self, source: Source[Any], reading: Reading) -> None:
        self.reading = reading
        self._chunks = iter(source.read(reading))

    def take(self) -> Chunk | None:
        chunk = next(self._chunks, None)
        self.has_ended = chunk is None
        return chunk

    def close(self) -> None:
        _close(self._chunks)


class ThreadFeed(Feed):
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
                self._records -= length_of(chunk)
                self._bytes -= bytes_of(chunk)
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
                if not self._hand_over(chunk):
                    _close(chunks)
                    return
        except BaseException as error:
            self._error = error
        finally:
            self.close()
            self._wake()

    def _hand_over(self, chunk: Chunk) -> bool:
        """Return whether more is wanted."""
        with self._changed:
            length = length_of(chunk)
            if not length and self._chunks and _can_be_passed_over(self._chunks[-1]):
                self._bytes -= bytes_of(self._chunks.pop())  # While paused, they would pile up.
            self._chunks.append(chunk)
            self._records += length
            self._bytes += bytes_of(chunk)
            if length:
                self._wake()
            else:
                self._changed.wait(_IDLE_SECS)  # In case the source does not wait by itself.
            self._changed.wait_for(self._has_room)
            return self._is_reading

    def _has_room(self) -> bool:
        is_full = self._records >= self.reading.length or self._bytes >= _READ_AHEAD_BYTES
        return not (is_full and self._is_reading)


class SpooledFeed(Feed):
    """Lets a source that cannot rewind be read again. Its chunks are numbered from 1."""

    def __init__(self, store: Store, step: str, open_live: Callable[[Any], Feed]) -> None:
        self._store, self._prefix, self._open_live = store, f"spool/{step}/", open_live
        self._live: Feed | None = None
        self._attempt = self.taken = self._latest = 0
        self._saved: deque[str] = deque()
        self._to_replay: deque[str] = deque()

    @property
    def is_empty(self) -> bool:
        return not self._store.names(self._prefix)

    def rewind(self, attempt: int, taken: int, position: Any) -> None:
        """To just after the chunk with the number `taken`."""
        self._attempt, self.taken, self._latest, self.has_ended = attempt, taken, taken, False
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
            while isinstance(self._live, ThreadFeed) and self._live.has_chunks:
                self._save_next()

    def _load(self, name: str) -> Chunk:
        (content,) = read_all(self._store, [name])
        return Chunk(*plain.load(content))

    def _save_next(self) -> Chunk | None:
        assert self._live
        chunk, self.has_ended = self._live.take(), self._live.has_ended
        if chunk is None:
            return None
        if length_of(chunk):
            self._latest += 1
            name = numbered(self._prefix, self._latest)
            content = chunk.records, chunk.position, chunk.length, chunk.size_bytes
            self._store.write(self._attempt, {name: plain.dump(content)})
            self._saved.append(name)
        if chunk.on_saved:
            chunk.on_saved()
        return chunk if length_of(chunk) else None


def _can_be_passed_over(chunk: Chunk) -> bool:
    return not (length_of(chunk) or chunk.originals or chunk.is_history)


def _close(chunks: Iterator[Chunk]) -> None:
    if close := getattr(chunks, "close", None):
        close()
