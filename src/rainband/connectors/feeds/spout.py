"""Adapts a feed source to a spout, for topologies of spouts and bolts."""

import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rainband.core.errors import UsageError
from rainband.core.spout import Spout
from rainband.flow.runtime.checkpoints import StoredValue
from rainband.flow.runtime.fetchers import ThreadFetcher, chunk_length
from rainband.flow.source import Chunk, Reading, Source
from rainband.state import open_store

_CHUNK_EVENTS = 1024
_MAX_PENDING_CHUNKS = 1024
_SAVE_INTERVAL_SECS = 1


@dataclass
class _UnackedChunk:
    unacked: int
    position: Any
    on_saved: Callable[[], None] | None


class FeedSpout(Spout):
    """Emits each event of a feed at least once: `FeedSpout.spec(args=[read_bluesky(), "state"])`.

    An HTTP sender gets its response once its posts are fully acked.

    Args:
        source: Any source of this package.
        state: A dedicated folder or Redis URL, for the position up to which all events are acked.
            Without a state, a restarted spout has no position to resume from.
    """

    outputs = ("event",)
    idle_secs = 0.1

    def __init__(self, source: Source[Any], state: str | None = None) -> None:
        self._source, self._state = source, state
        self._pending: deque[_UnackedChunk] = deque()
        self._completed = 0
        """How many chunks have left `_pending`."""
        self._saved_position: StoredValue | None = None
        self._saved_at = 0.0

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        if len(self.tasks_of(self.component_name)) > 1:
            raise UsageError(f"Each task of {self.component_name} would read all posts: use par=1.")
        with ExitStack() as closers:
            if self._state:
                store = open_store(self._state, f"{self.topology_name}.{self.component_name}")
                closers.callback(store.close)
                store.acquire(storm_conf.get("storm.id") or secrets.token_hex(8))
                self._epoch, self._saved_position = store.next_epoch(), StoredValue(store, "feeds")
            self._position = self._saved_position.value if self._saved_position else None
            reading = Reading(self._position, _CHUNK_EVENTS)
            self._fetcher = ThreadFetcher(self._source, reading, self.wake)
            closers.callback(self._fetcher.close)
            self._closers = closers.pop_all()

    def next_tuple(self) -> None:
        self.metrics.update(self._source.metrics())
        if len(self._pending) < _MAX_PENDING_CHUNKS and (chunk := self._fetcher.take()):
            self._emit_chunk(chunk)
        elif self._fetcher.has_ended and not self._fetcher.reading.failure:
            self.done()
        elif self._fetcher.has_ended and self._fetcher.reading.failure and not self._pending:
            raise self._fetcher.reading.failure
        if time.monotonic() > self._saved_at + _SAVE_INTERVAL_SECS:
            self._save()

    def ack(self, tup_id: tuple[int, int]) -> None:
        self._pending[tup_id[0] - self._completed].unacked -= 1
        self._advance_position()

    def close(self) -> None:
        with self._closers:
            self._save()

    def _emit_chunk(self, chunk: Chunk) -> None:
        events = self._source.decode(chunk.records, self._reject) if chunk_length(chunk) else []
        number = self._completed + len(self._pending)
        if events or not self._pending:
            self._pending.append(_UnackedChunk(len(events), chunk.position, chunk.on_saved))
        else:
            self._pending[-1].position, self._pending[-1].on_saved = chunk.position, chunk.on_saved
        for index, event in enumerate(events):
            self.emit([event], tup_id=(number, index))
        self._advance_position()

    def _reject(self, record: object, reason: str) -> None:
        self.logger.warning("Skipped a record: %s", reason)

    def _advance_position(self) -> None:
        while self._pending and not self._pending[0].unacked:
            chunk = self._pending.popleft()
            self._completed, self._position = self._completed + 1, chunk.position
            if chunk.on_saved:
                chunk.on_saved()

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._saved_position and self._position != self._saved_position.value:
            self._saved_position.set(self._epoch, self._position)
