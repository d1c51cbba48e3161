"""Timers for keys, and the expiry of keyed state."""

from collections.abc import Iterable
from heapq import heappop, heappush
from typing import Any

from rainband.flow.operators.base import KeyedState


class Timers:
    """A queue of keys by due time. It is not saved: an operator sets it again from its state."""

    def __init__(self) -> None:
        self._keys_by_time: dict[int, list[Any]] = {}
        self._times: list[int] = []

    def set(self, key: Any, time: int) -> None:
        if time not in self._keys_by_time:
            self._keys_by_time[time] = []
            heappush(self._times, time)
        self._keys_by_time[time].append(key)

    def take_due(self, now: int) -> list[Any]:
        due = []
        while self._times and self._times[0] <= now:
            due += self._keys_by_time.pop(heappop(self._times))
        return list(dict.fromkeys(due))


class StateTtl:
    """Finds the keys that have not been renewed for `ttl` microseconds."""

    def __init__(self, renewals: KeyedState, ttl: int) -> None:
        self._renewals, self._ttl, self._timers = renewals, ttl, Timers()
        for key, time in renewals.values.items():
            self._timers.set(key, time + ttl)

    def renew(self, keys: Iterable[Any], now: int) -> None:
        for key in keys:
            if key not in self._renewals.values:  # A key has one timer, however busy it is.
                self._timers.set(key, now + self._ttl)
            self._renewals.put(key, now)

    def take_expired(self, now: int) -> list[Any]:
        expired = []
        for key in self._timers.take_due(now):
            if (due := self._renewals.values[key] + self._ttl) > now:
                self._timers.set(key, due)
            else:
                self._renewals.pop(key)
                expired.append(key)
        return expired
