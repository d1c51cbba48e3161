"""Feeds in a topology of spouts and bolts."""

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
from rainband.flow.runtime.source_reader import ThreadFetcher, chunk_length
from rainband.flow.source import Chunk, Reading, Source
from rainband.state import open_store

_CHUNK_EVENTS = 1024
_MAX_PENDING_CHUNKS = 1024
_SAVE_INTERVAL_SECS = 1


@dataclass
class _PendingChunk:
    unacked: int
    position: Any
    on_saved: Callable[[], None] | None


class FeedSpout(Spout):
    """Emits each event of a feed at least once: `FeedSpout.spec(args=[read_bluesky(), "state"])`.

    A sender over HTTP is answered once its posts are fully processed.

    Args:
        source: Any source of this package.
        state: A folder or Redis URL of its own, where it keeps the place up to which all is acked.
            Without one, a spout that is restarted begins afresh.
    """

    outputs = ("event",)
    idle_secs = 0.1

    def __init__(self, source: Source[Any], state: str | None = None) -> None:
        self._source, self._state = source, state
        self._pending: deque[_PendingChunk] = deque()
        self._settled = 0
        """How many chunks have left `_pending`."""
        self._register: StoredValue | None = None
        self._saved_at = 0.0

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        if len(self.tasks_of(self.component_name)) > 1:
            raise UsageError(f"Each task of {self.component_name} would read all posts: use par=1.")
        with ExitStack() as closers:
            if self._state:
                store = open_store(self._state, f"{self.topology_name}.{self.component_name}")
                closers.callback(store.close)
                store.acquire(storm_conf.get("storm.id") or secrets.token_hex(8))
                self._attempt, self._register = store.next_epoch(), StoredValue(store, "feeds")
            self._position = self._register.value if self._register else None
            reading = Reading(self._position, _CHUNK_EVENTS)
            self._feed = ThreadFetcher(self._source, reading, self.wake)
            closers.callback(self._feed.close)
            self._closers = closers.pop_all()

    def next_tuple(self) -> None:
        self.metrics.update(self._source.metrics())
        if len(self._pending) < _MAX_PENDING_CHUNKS and (chunk := self._feed.take()):
            self._emit_chunk(chunk)
        elif self._feed.has_ended and not self._feed.reading.failure:
            self.done()
        elif self._feed.has_ended and self._feed.reading.failure and not self._pending:
            raise self._feed.reading.failure
        if time.monotonic() > self._saved_at + _SAVE_INTERVAL_SECS:
            self._save()

    def ack(self, tup_id: tuple[int, int]) -> None:
        self._pending[tup_id[0] - self._settled].unacked -= 1
        self._settle()

    def close(self) -> None:
        with self._closers:
            self._save()

    def _emit_chunk(self, chunk: Chunk) -> None:
        events = self._source.decode(chunk.records, self._reject) if chunk_length(chunk) else []
        number = self._settled + len(self._pending)
        if events or not self._pending:
            self._pending.append(_PendingChunk(len(events), chunk.position, chunk.on_saved))
        else:
            self._pending[-1].position, self._pending[-1].on_saved = chunk.position, chunk.on_saved
        for place, event in enumerate(events):
            self.emit([event], tup_id=(number, place))
        self._settle()

    def _reject(self, record: object, reason: str) -> None:
        self.logger.warning("Skipped a record: %s", reason)

    def _settle(self) -> None:
        while self._pending and not self._pending[0].unacked:
            settled = self._pending.popleft()
            self._settled, self._position = self._settled + 1, settled.position
            if settled.on_saved:
                settled.on_saved()

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._register and self._position != self._register.value:
            self._register.set(self._attempt, self._position)
