"""Backpressure for spouts: adapts the frame size and the limit on pending tuples.

These are state machines: they do no I/O, and the time is passed in.
"""

from collections import deque

from rainband.core.settings import RuntimeSettings

INITIAL_FRAME_SIZE = 16
SLOW_FRAME_SECS = 0.5
INITIAL_LIMIT = 1024
FRAMES_PER_LIMIT = 16


class SpoutThrottle:
    """The throttle for an engine without queues, where sending a frame also processes it."""

    fill_secs = 0.005
    """The longest time spent filling one frame from a busy spout."""

    def __init__(self, settings: RuntimeSettings) -> None:
        self.limit = settings.max_pending
        """The maximum number of pending tuples."""
        self.frame_size = min(INITIAL_FRAME_SIZE, settings.frame_size)
        self._settings = settings

    def sent(self, tuples: int, secs: float, tracked: bool) -> None:
        """Give slow bolts small frames, which keeps ticks, timeouts and Ctrl-C prompt."""
        if secs > SLOW_FRAME_SECS:
            self.frame_size = max(self.frame_size // 2, 1)
        elif tuples >= self.frame_size and secs < SLOW_FRAME_SECS / 2:
            self.frame_size = min(self.frame_size * 2, self._settings.frame_size)

    def acked(self, tuples: int, secs: float, now: float) -> None:
        pass

    def timed_out(self, now: float) -> None:
        pass

    def capacity_left(self, pending: int, now: float) -> int:
        """Return how many more tuples may be emitted now."""
        return min(self.limit - pending, self.frame_size)


class QueuedSpoutThrottle(SpoutThrottle):
    """The throttle for an engine with queues, where tuples can time out behind a slow bolt.

    As in TCP congestion control, the limit grows while acks are prompt, and falls on a timeout.
    """

    fill_secs = 0.05

    def __init__(self, settings: RuntimeSettings) -> None:
        super().__init__(settings)
        self._recent_acks: deque[tuple[float, int]] = deque()
        self._no_acks_since: float | None = None
        self._has_timed_out = False
        self._set_limit(INITIAL_LIMIT)

    def sent(self, tuples: int, secs: float, tracked: bool) -> None:
        if not tracked:  # No acks will come to set the size.
            super().sent(tuples, secs, tracked)

    def acked(self, tuples: int, secs: float, now: float) -> None:
        self._recent_acks.append((now, tuples))
        self._forget_old_acks(now)
        self._no_acks_since = now
        share_of_timeout = secs / self._settings.timeout_secs
        if share_of_timeout < 1 / 2:
            self._set_limit(self.limit + (tuples if share_of_timeout < 1 / 8 else -(-tuples // 2)))

    def timed_out(self, now: float) -> None:
        self._has_timed_out = True
        self._forget_old_acks(now)
        # With no acks at all, a worker is probably down, and that says nothing about its speed.
        if capacity := sum(tuples for _, tuples in self._recent_acks):
            self._set_limit(min(self.limit, capacity // 2))

    def capacity_left(self, pending: int, now: float) -> int:
        if (capacity_left := super().capacity_left(pending, now)) > 0:
            return capacity_left
        # A bolt may be waiting for more tuples before it acks any, so try giving it more.
        if self._no_acks_since is None:
            self._no_acks_since = now
        elif (
            now - self._no_acks_since > self._settings.timeout_secs / 10 and not self._has_timed_out
        ):
            self._no_acks_since = now
            self._set_limit(2 * self.limit)
        return 0

    def _forget_old_acks(self, now: float) -> None:
        while self._recent_acks and self._recent_acks[0][0] < now - self._settings.timeout_secs:
            self._recent_acks.popleft()

    def _set_limit(self, limit: int) -> None:
        self.limit = max(min(limit, self._settings.max_pending), 1)
        self.frame_size = max(min(self.limit // FRAMES_PER_LIMIT, self._settings.frame_size), 1)
