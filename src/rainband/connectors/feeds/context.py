"""What one feed is given for one reading: where to put its events, and whom to tell of trouble."""

import asyncio
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from rainband.connectors.brokers import lag_metric
from rainband.connectors.feeds.dedup import RecentIds
from rainband.connectors.feeds.languages import LanguageFilter
from rainband.connectors.posts.post import Deletion, Event

_MAX_BYTES_PER_FEED = 8 << 20
_BATCH_OVERHEAD_BYTES = 1024  # Its position takes room even if it has no events.
_LINGER_SECS = 0.05
"""Between chunks that are not full, since each costs the flow about a millisecond."""
_ACKED_LINGER_SECS = 0.005
_IDLE_SECS = 0.25


class QueuedBatch(NamedTuple):
    feed: str
    packed: bytes
    """A list of events, as MessagePack."""
    length: int
    position: Any
    """The feed's, after these events."""
    on_saved: Callable[[], None] | None
    put_at: float


class FeedQueue:
    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.waiting = Counter[str]()
        """By feed, how many events."""
        self._bytes = Counter[str]()
        self._batches: deque[QueuedBatch] = deque()
        self._changed = threading.Condition()
        self._is_open = True
        self._is_awaited = False
        self._taken_at = 0.0

    @property
    def has_ended(self) -> bool:
        return not (self._is_open or self._batches)

    @property
    def delay_secs(self) -> float:
        """For how long the oldest batch has waited."""
        with self._changed:
            return time.monotonic() - self._batches[0].put_at if self._batches else 0.0

    def is_full(self, feed: str) -> bool:
        """Each feed has room of its own, so that one which is catching up shuts no other out."""
        return self._bytes[feed] >= _MAX_BYTES_PER_FEED

    def put(self, batch: QueuedBatch) -> None:
        with self._changed:
            self._batches.append(batch)
            self._count(batch, 1)
            self._is_awaited |= batch.on_saved is not None
            if len(self._batches) == 1:
                self._changed.notify()

    def end(self, error: BaseException | None) -> None:
        with self._changed:
            self._is_open, self.error = False, error
            self._changed.notify()

    def take(self, length: int) -> list[QueuedBatch]:
        """Up to `length` events, or one batch. If there are none, it waits a while."""
        with self._changed:
            self._changed.wait_for(lambda: self._batches or not self._is_open, _IDLE_SECS)
            if self._batches and self._is_open and self.waiting.total() < length:
                gather_secs = _ACKED_LINGER_SECS if self._is_awaited else _LINGER_SECS
                self._changed.wait(self._taken_at + gather_secs - time.monotonic())
            taken: list[QueuedBatch] = []
            while self._batches and (not taken or self._batches[0].length <= length):
                taken.append(batch := self._batches.popleft())
                self._count(batch, -1)
                length -= batch.length
            if taken:
                self._taken_at, self._is_awaited = time.monotonic(), False
            return taken

    def _count(self, batch: QueuedBatch, sign: int) -> None:
        self.waiting[batch.feed] += sign * batch.length
        self._bytes[batch.feed] += sign * (len(batch.packed) + _BATCH_OVERHEAD_BYTES)


log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_PUT_EVENTS = 1024
CAPACITY_POLL_SECS = 0.05
_MAX_LOGGED_BAD_RECORDS = 20
_QUIET_SECS = 5
"""A service that has sent nothing for so long has nothing more, however old its last event was."""


@dataclass
class FeedStats:
    """What a feed keeps from one reading to the next."""

    gaps: int = 0
    bad_records: int = 0
    repeats: int = 0
    has_connected: bool = False


class FeedContext:
    """A feed's position is its `cursor`, which it alone understands, and its recent ids."""

    def __init__(
        self,
        name: str,
        dedup_window: tuple[int, float],
        position: dict[str, Any] | None,
        queue: FeedQueue,
        stats: FeedStats,
        languages: LanguageFilter,
    ) -> None:
        self.name, self.stats, self.languages, self._queue = name, stats, languages, queue
        self.cursor: Any = position and position["cursor"]
        self.recent_ids = RecentIds(position["recent"] if position else None, *dedup_window)
        self.peers: Sequence[FeedContext] = ()
        """Those of the other feeds of the same kind."""
        self.is_closed = False
        self.delivered = 0
        self.lag_secs: float | None = None
        """How old the latest event was when it came."""
        self.backlog: int | None = None
        """How many more the service has, if it tells."""
        self.down_since: float | None = time.monotonic()
        self.is_outage_reported = False
        self._put_at = time.monotonic()

    # Events.

    @property
    def is_full(self) -> bool:
        return self._queue.is_full(self.name)

    async def wait_for_capacity(self) -> None:
        while self.is_full:
            await asyncio.sleep(CAPACITY_POLL_SECS)

    def wanted(self, events: Iterable[Event]) -> list[Event]:
        """Those that the choice of languages lets pass."""
        if not self.languages:
            return list(events)
        accepts = self.languages.accepts
        return [each for each in events if isinstance(each, Deletion) or accepts([each.language])]

    def fresh(self, items: Sequence[T], keys: Iterable[str], secs: float) -> list[T]:
        """Those that are not repeats. They must be `put` before anything is awaited."""
        fresh = self.recent_ids.admit(items, keys, secs)
        self.stats.repeats += len(items) - len(fresh)
        return fresh

    def put(
        self, items: Sequence[object], cursor: Any, on_saved: Callable[[], None] | None = None
    ) -> None:
        """The cursor is the place after them, as plain data that is not changed afterwards."""
        self.cursor, self._put_at = cursor, time.monotonic()
        self.delivered += len(items)
        position = {"cursor": cursor, "recent": self.recent_ids.saved}
        packed = msgspec.msgpack.encode(items)
        self._queue.put(
            QueuedBatch(self.name, packed, len(items), position, on_saved, self._put_at)
        )

    # Trouble.

    def connected(self) -> None:
        if self.is_outage_reported:
            log.info("%s is back.", self.name)
        self.down_since, self.is_outage_reported, self.stats.has_connected = None, False, True

    def disconnected(self) -> None:
        self.down_since = self.down_since or time.monotonic()

    def skip(self, reason: object) -> None:
        self.stats.bad_records += 1
        if self.stats.bad_records <= _MAX_LOGGED_BAD_RECORDS:
            log.warning("%s: skipped a message: %.200a.", self.name, str(reason))

    def gap(self, what: str) -> None:
        self.stats.gaps += 1
        log.warning("%s has a gap that could not be filled: %s.", self.name, what)

    def lag(self) -> dict[str, Any]:
        secs, waiting, down_since = self.lag_secs, self._queue.waiting[self.name], self.down_since
        records = None if self.backlog is None else self.backlog + waiting
        if secs is not None:
            is_quiet = time.monotonic() - self._put_at > _QUIET_SECS
            if is_quiet and not (records or waiting or down_since):
                secs = 0.0
            delay_secs = self._queue.delay_secs if waiting else 0
            down_secs = time.monotonic() - down_since if down_since else 0
            secs = max(secs, 0.0) + max(delay_secs, down_secs)
        lag = lag_metric(secs, records, self.stats.gaps, is_down=bool(down_since))
        return lag | {"state": "catching up"} if self.is_full and not down_since else lag


def dedup_keys(events: Iterable[Event]) -> list[str]:
    """What tells each from its repeats. An author may return, and withdraw everything again."""
    return [
        (f"\0{each.id}" if each.id else f"\0{each.author} {each.time}")
        if type(each) is Deletion
        else each.id
        for each in events
    ]
