"""How fast a spout may go. State machines: no I/O, and time is passed in."""

from collections import deque

from rainband.core.settings import RuntimeSettings

FIRST_FRAME_SIZE = 16
SLOW_FRAME_SECS = 0.5
FIRST_LIMIT = 1024
FRAMES_PER_LIMIT = 16


class SpoutThrottle:
    """For an engine where sending a frame is processing it, so that nothing queues."""

    fill_secs = 0.005
    """How long a frame may keep filling from a spout that has more."""

    def __init__(self, settings: RuntimeSettings) -> None:
        self.limit = settings.max_pending
        """The most tuples that may be unsettled."""
        self.frame_size = min(FIRST_FRAME_SIZE, settings.frame_size)
        self._settings = settings

    def sent(self, tuples: int, secs: float, tracked: bool) -> None:
        """Slow bolts get small frames, which keeps ticks, timeouts and Ctrl-C prompt."""
        if secs > SLOW_FRAME_SECS:
            self.frame_size = max(self.frame_size // 2, 1)
        elif tuples >= self.frame_size and secs < SLOW_FRAME_SECS / 2:
            self.frame_size = min(self.frame_size * 2, self._settings.frame_size)

    def acked(self, tuples: int, secs: float, now: float) -> None:
        pass

    def timed_out(self, now: float) -> None:
        pass

    def room(self, pending: int, now: float) -> int:
        """How many more tuples may be emitted now."""
        return min(self.limit - pending, self.frame_size)


class QueuedSpoutThrottle(SpoutThrottle):
    """For an engine with queues, in which tuples would time out faster than slow bolts take them.

    Much as in TCP, the limit grows while acks are prompt, and falls when tuples time out.
    """

    fill_secs = 0.05

    def __init__(self, settings: RuntimeSettings) -> None:
        super().__init__(settings)
        self._recent_acks: deque[tuple[float, int]] = deque()
        self._quiet_since: float | None = None
        self._has_timed_out = False
        self._set_limit(FIRST_LIMIT)

    def sent(self, tuples: int, secs: float, tracked: bool) -> None:
        if not tracked:  # No acks will come to set the size.
            super().sent(tuples, secs, tracked)

    def acked(self, tuples: int, secs: float, now: float) -> None:
        self._recent_acks.append((now, tuples))
        self._forget_old_acks(now)
        self._quiet_since = now
        share_of_timeout = secs / self._settings.timeout_secs
        if share_of_timeout < 1 / 2:
            self._set_limit(self.limit + (tuples if share_of_timeout < 1 / 8 else -(-tuples // 2)))

    def timed_out(self, now: float) -> None:
        self._has_timed_out = True
        self._forget_old_acks(now)
        # With no acks at all, a worker is probably down, and that says nothing about its speed.
        if capacity := sum(tuples for _, tuples in self._recent_acks):
            self._set_limit(min(self.limit, capacity // 2))

    def room(self, pending: int, now: float) -> int:
        if (room := super().room(pending, now)) > 0:
            return room
        # A bolt may be waiting for more tuples before it acks any, so try giving it more.
        if self._quiet_since is None:
            self._quiet_since = now
        elif now - self._quiet_since > self._settings.timeout_secs / 10 and not self._has_timed_out:
            self._quiet_since = now
            self._set_limit(2 * self.limit)
        return 0

    def _forget_old_acks(self, now: float) -> None:
        while self._recent_acks and self._recent_acks[0][0] < now - self._settings.timeout_secs:
            self._recent_acks.popleft()

    def _set_limit(self, limit: int) -> None:
        self.limit = max(min(limit, self._settings.max_pending), 1)
        self.frame_size = max(min(self.limit // FRAMES_PER_LIMIT, self._settings.frame_size), 1)
