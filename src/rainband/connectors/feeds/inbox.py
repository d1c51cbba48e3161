"""Where the events of all feeds wait for the flow. Feeds put, and one other thread takes."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

_FEED_BYTES = 8 << 20
_BATCH_OVERHEAD_BYTES = 1024  # Its position takes room even if it has no events.
_GATHER_SECS = 0.05
"""Between chunks that are not full, since each costs the flow about a millisecond."""
_HURRIED_GATHER_SECS = 0.005
_IDLE_SECS = 0.25


class Batch(NamedTuple):
    feed: str
    packed: bytes
    """A list of events, as MessagePack."""
    length: int
    position: Any
    """The feed's, after these events."""
    on_saved: Callable[[], None] | None
    put_at: float


class Inbox:
    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.waiting = Counter[str]()
        """By feed, how many events."""
        self._bytes = Counter[str]()
        self._batches: deque[Batch] = deque()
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
        return self._bytes[feed] >= _FEED_BYTES

    def put(self, batch: Batch) -> None:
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

    def take(self, length: int) -> list[Batch]:
        """Up to `length` events, or one batch. If there are none, it waits a while."""
        with self._changed:
            self._changed.wait_for(lambda: self._batches or not self._is_open, _IDLE_SECS)
            if self._batches and self._is_open and self.waiting.total() < length:
                gather_secs = _HURRIED_GATHER_SECS if self._is_awaited else _GATHER_SECS
                self._changed.wait(self._taken_at + gather_secs - time.monotonic())
            taken: list[Batch] = []
            while self._batches and (not taken or self._batches[0].length <= length):
                taken.append(batch := self._batches.popleft())
                self._count(batch, -1)
                length -= batch.length
            if taken:
                self._taken_at, self._is_awaited = time.monotonic(), False
            return taken

    def _count(self, batch: Batch, sign: int) -> None:
        self.waiting[batch.feed] += sign * batch.length
        self._bytes[batch.feed] += sign * (len(batch.packed) + _BATCH_OVERHEAD_BYTES)
