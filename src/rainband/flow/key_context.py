"""What the functions of `KeyedStream.process` are given: one key's state and timers."""

from datetime import datetime
from functools import lru_cache, partial
from typing import Any, Generic, Literal, TypeVar

from rainband.flow.times import Duration, Time, as_datetime, duration_micros, timestamp_micros

K = TypeVar("K")

TimerClock = Literal["event", "processing"]
KeyTimers = dict[str, tuple[bool, int]]
"""By name: whether a timer goes by event time, and when it is due."""
_length_of = lru_cache(maxsize=64)(partial(duration_micros, what="A timer", may_be_zero=True))


class KeyContext(Generic[K]):
    """One key, during one call for a record or a timer. Do not keep it after the call."""

    __slots__ = ("_has_event_time", "_is_timer", "_real_time", "_time", "_timers", "key", "state")

    key: K
    state: Any
    """Plain data, and None at first. Set it, or change it in place."""
    _timers: KeyTimers
    _time: int
    _real_time: int
    _has_event_time: bool
    _is_timer: bool

    @property
    def time(self) -> datetime:
        """The time of the record or timer: event time if the stream has it, in UTC."""
        return as_datetime(self._time)

    def set_timer(
        self,
        after: Duration | None = None,
        *,
        at: Time | None = None,
        name: str = "",
        clock: TimerClock | None = None,
    ) -> None:
        """Have `on_timer` called for this key. A timer replaces the key's timer of the same name.

        Args:
            after: How long after this record or timer, or by the processing clock, after now.
            at: The time itself, in place of `after`.
            clock: The default is "event" if the stream has event time.
        """
        if clock not in (None, "processing") and not (clock == "event" and self._has_event_time):
            raise ValueError(f'clock={clock!r} needs to be "processing", or "event" with time=')
        by_event_time = self._has_event_time and clock != "processing"
        now = self._time if by_event_time else self._real_time
        if at is None and after is not None:
            due = now + _length_of(after)
        elif after is None and at is not None:
            due = max(timestamp_micros(at), now)
        else:
            raise ValueError("set_timer() needs either a duration or at=")
        if by_event_time and self._is_timer and due <= now:
            raise ValueError("a timer that a timer sets must be later, or they would never end")
        self._timers[str(name)] = by_event_time, due

    def cancel_timer(self, name: str = "") -> None:
        self._timers.pop(name, None)

    def clear(self) -> None:
        """Delete the key's state and all its timers."""
        self.state = None
        self._timers.clear()
