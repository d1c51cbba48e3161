"""The context through which a feed emits events and reports problems, and the queue behind it."""

import asyncio
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

import msgspec

from rainband.connectors.brokers import lag_metric
from rainband.connectors.feeds.languages import LanguageFilter
from rainband.connectors.feeds.silence import Silence
from rainband.connectors.posts.dedup import RecentIds
from rainband.connectors.posts.deletions import RecentDeletions, deletion_key
from rainband.connectors.posts.post import Deletion, Event

_MAX_BYTES_PER_FEED = 8 << 20
_BATCH_OVERHEAD_BYTES = 1024  # A batch's position takes space even if it has no events.
_LINGER_SECS = 0.05
"""The minimum interval between chunks that are not full: each costs the flow about 1 ms."""
_ACKED_LINGER_SECS = 0.005  # Shorter while a sender waits for its response.
_IDLE_SECS = 0.25

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_PUT_EVENTS = 1024
CAPACITY_POLL_SECS = 0.05
_MAX_LOGGED_BAD_RECORDS = 20
_SILENCE_CHECK_SECS = 1.0
_QUIET_SECS = 5
"""A service that is silent for this long has no backlog, however old its last event was."""


@dataclass
class FeedStats:
    """A feed's counters, which survive from one read to the next."""

    gaps: int = 0
    bad_records: int = 0
    repeats: int = 0
    has_connected: bool = False
    warnings: set[str] = field(default_factory=set)


class QueuedBatch(NamedTuple):
    feed: str
    packed: bytes
    """A list of events, as MessagePack."""
    length: int
    position: Any
    """The feed's position after these events."""
    on_saved: Callable[[], None] | None
    put_at: float


class FeedQueue:
    """Buffers the events of all feeds. Feeds put batches, and one other thread takes them."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.waiting = Counter[str]()
        """The number of queued events, by feed."""
        self._bytes = Counter[str]()
        self._batches: deque[QueuedBatch] = deque()
        self._changed = threading.Condition()
        self._is_open = True
        self._has_waiting_sender = False
        self._taken_at = 0.0

    @property
    def has_ended(self) -> bool:
        return not (self._is_open or self._batches)

    @property
    def delay_secs(self) -> float:
        """How long the oldest batch has been queued."""
        with self._changed:
            return time.monotonic() - self._batches[0].put_at if self._batches else 0.0

    def is_full(self, feed: str) -> bool:
        """Each feed has its own limit, so that one that is catching up starves no other."""
        return self._bytes[feed] >= _MAX_BYTES_PER_FEED

    def put(self, batch: QueuedBatch) -> None:
        with self._changed:
            self._batches.append(batch)
            self._count(batch, 1)
            self._has_waiting_sender |= batch.on_saved is not None
            if len(self._batches) == 1:
                self._changed.notify()

    def end(self, error: BaseException | None) -> None:
        with self._changed:
            self._is_open, self.error = False, error
            self._changed.notify()

    def take(self, length: int) -> list[QueuedBatch]:
        """Return up to `length` events, but at least one batch. Wait briefly if there are none."""
        with self._changed:
            self._changed.wait_for(lambda: self._batches or not self._is_open, _IDLE_SECS)
            if self._batches and self._is_open and self.waiting.total() < length:
                linger_secs = _ACKED_LINGER_SECS if self._has_waiting_sender else _LINGER_SECS
                self._changed.wait(self._taken_at + linger_secs - time.monotonic())
            taken: list[QueuedBatch] = []
            while self._batches and (not taken or self._batches[0].length <= length):
                taken.append(batch := self._batches.popleft())
                self._count(batch, -1)
                length -= batch.length
            if taken:
                self._taken_at, self._has_waiting_sender = time.monotonic(), False
            return taken

    def _count(self, batch: QueuedBatch, sign: int) -> None:
        self.waiting[batch.feed] += sign * batch.length
        self._bytes[batch.feed] += sign * (len(batch.packed) + _BATCH_OVERHEAD_BYTES)


class FeedContext:
    """One feed's state during one read.

    The feed's position is its `cursor`, which only the feed interprets, its recent ids, and the
    authors that it has deleted.
    """

    def __init__(
        self,
        name: str,
        dedup_window: tuple[int, float],
        max_silence_secs: float,
        position: dict[str, Any] | None,
        queue: FeedQueue,
        stats: FeedStats,
        languages: LanguageFilter,
    ) -> None:
        self.name, self.stats, self.languages, self._queue = name, stats, languages, queue
        self.cursor: Any = position and position["cursor"]
        self.recent_ids = RecentIds(position["recent"] if position else None, *dedup_window)
        authors = position.get("deleted", ()) if position else ()
        self._deletions = RecentDeletions(authors, self.recent_ids)
        self.peers: Sequence[FeedContext] = ()
        """The contexts of the other feeds of the same class."""
        self.is_closed = False
        self.delivered = 0
        self.lag_secs: float | None = None
        """The age of the latest event when it arrived."""
        self.backlog: int | None = None
        """How many unread events the service has, if it reports that."""
        self.down_since: float | None = time.monotonic()
        self.is_outage_reported = False
        self._put_at = time.monotonic()
        self._silence = Silence(max_silence_secs, is_resumed=self.cursor is not None)

    # Events.

    @property
    def is_full(self) -> bool:
        return self._queue.is_full(self.name)

    async def wait_for_capacity(self) -> None:
        while self.is_full:
            await asyncio.sleep(CAPACITY_POLL_SECS)

    def filter_languages(self, events: Iterable[Event]) -> list[Event]:
        """Return the events that pass the language filter."""
        if not self.languages:
            return list(events)
        accepts = self.languages.accepts
        return [
            event for event in events if isinstance(event, Deletion) or accepts([event.language])
        ]

    def filter_deleted(self, events: Sequence[Event]) -> list[Event]:
        """Drop the posts that arrive after their deletion, and count them as duplicates.

        The events must have times. `deduplicate` and `put` the rest before awaiting anything.
        """
        kept = self._deletions.filter(events)
        self.stats.repeats += len(events) - len(kept)
        return kept

    def deduplicate(self, items: Sequence[T], keys: Iterable[str], secs: float) -> list[T]:
        """Return the items that are not duplicates. `put` them before awaiting anything."""
        unique = self.recent_ids.add_new(items, keys, secs)
        self.stats.repeats += len(items) - len(unique)
        return unique

    def put(
        self, items: Sequence[object], cursor: Any, on_saved: Callable[[], None] | None = None
    ) -> None:
        """Queue the items. `cursor` follows them, and is plain data that is never mutated."""
        self.cursor, self._put_at = cursor, time.monotonic()
        self.delivered += len(items)
        if any(type(item) is not Deletion for item in items):
            if self._silence.is_reported:
                log.info("%s brings posts now.", self.name)
            self._silence.end()
        position = {"cursor": cursor, "recent": self.recent_ids.saved}
        if self._deletions.saved:
            position["deleted"] = self._deletions.saved
        packed = msgspec.msgpack.encode(items)
        self._queue.put(
            QueuedBatch(self.name, packed, len(items), position, on_saved, self._put_at)
        )

    # Connection state and metrics.

    def connected(self) -> None:
        if self.is_outage_reported:
            log.info("%s is back.", self.name)
        self.down_since, self.is_outage_reported, self.stats.has_connected = None, False, True

    def disconnected(self) -> None:
        self.down_since = self.down_since or time.monotonic()

    async def watch_for_silence(self) -> None:
        """Warn whenever the feed brings no posts for too long. Runs until it is cancelled."""
        silence = self._silence
        while True:
            await asyncio.sleep(_SILENCE_CHECK_SECS)
            if not (self.down_since or self.is_full):
                silence.secs += _SILENCE_CHECK_SECS
            if silence.is_too_long and not silence.is_reported:
                silence.is_reported = True
                log.warning(
                    "%s is connected, but has brought no posts%s for %s.",
                    self.name,
                    " in the chosen languages" if self.languages else "",
                    timedelta(seconds=round(silence.secs)),
                )

    def warn_once(self, message: str) -> None:
        """Log a warning, unless this run has already logged it for this feed."""
        if message not in self.stats.warnings:
            self.stats.warnings.add(message)
            log.warning("%s", message)

    def skip(self, reason: object) -> None:
        """Count and log a bad message."""
        self.stats.bad_records += 1
        if self.stats.bad_records <= _MAX_LOGGED_BAD_RECORDS:
            log.warning("%s: skipped a message: %.200a.", self.name, str(reason))

    def report_gap(self, description: str) -> None:
        """Count and log a loss of events that cannot be recovered."""
        self.stats.gaps += 1
        log.warning("%s has a gap that could not be filled: %s.", self.name, description)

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
        if self.is_full and not down_since:
            lag["state"] = "catching up"
        elif lag["state"] == "live" and not self._silence.has_recent_post:
            lag["state"] = "no posts"
        return lag


def describe_span(begin: datetime, end: datetime) -> str:
    """Describe a gap between two times in UTC."""
    return f"{begin:%Y-%m-%d %H:%M:%S} to {end:%Y-%m-%d %H:%M:%S} UTC"


def dedup_keys(events: Iterable[Event]) -> list[str]:
    """Return each event's deduplication key.

    An account deletion's key includes its time, since the author may return and delete again.
    """
    return [
        deletion_key(event.id or f"{event.author} {event.time}")
        if type(event) is Deletion
        else event.id
        for event in events
    ]
