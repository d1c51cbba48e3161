"""Timers for keys, and the expiry of keyed state."""

from bisect import bisect_left
from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import count, filterfalse
from operator import itemgetter, neg
from typing import Any

from rainband.flow.operators.base import KeyedState
from rainband.flow.operators.keyed_state import put_all
from rainband.flow.operators.rows import Rows


class Timers:
    """A queue of keys by due time. It is not saved: an operator sets it again from its state.

    The timers of each batch are sorted into a run, and only the runs are in a heap. So a timer is
    no more than two places in lists.
    """

    def __init__(self) -> None:
        self._keys: list[Any] = []
        self._times: list[int] = []
        self._runs: list[tuple[int, int, list[Any], list[int]]] = []
        """Each run's next time, its number, and its keys and times with the latest first."""
        self._numbers = count()

    def set(self, key: Any, time: int) -> None:
        self._keys.append(key)
        self._times.append(time)

    def set_all(self, keys: list[Any], times: list[int]) -> None:
        self._keys += keys
        self._times += times

    def take_due(self, now: int) -> list[Any]:
        """Return each key that is due once, in order of time."""
        return list(dict.fromkeys(self.take_due_with_times(now)[0]))

    def take_due_with_times(self, now: int) -> tuple[list[Any], list[int]]:
        """Return the keys and the times of the timers that are due, in order of time."""
        if self._keys:
            keys, times = _by_time(self._keys, self._times)
            heappush(self._runs, (times[0], next(self._numbers), keys[::-1], times[::-1]))
            self._keys, self._times = [], []
        due = []
        while self._runs and self._runs[0][0] <= now:
            due.append(heappop(self._runs))
        due_keys, due_times = list[Any](), list[int]()
        for _, number, keys, times in sorted(due, key=itemgetter(1)):
            kept = bisect_left(times, -now, key=neg)
            due_keys += reversed(keys[kept:])
            due_times += reversed(times[kept:])
            del keys[kept:], times[kept:]
            if kept:
                heappush(self._runs, (times[-1], number, keys, times))
        return _by_time(due_keys, due_times) if len(due) > 1 else (due_keys, due_times)


def _by_time(keys: list[Any], times: list[int]) -> tuple[list[Any], list[int]]:
    order = sorted(range(len(times)), key=times.__getitem__)
    return list(map(keys.__getitem__, order)), list(map(times.__getitem__, order))


class StateTtl:
    """Finds the keys that have not been renewed for `ttl` microseconds."""

    def __init__(self, renewals: KeyedState, ttl: int) -> None:
        self._renewals, self._ttl, self._timers = renewals, ttl, Timers()
        for key, time in renewals.values.items():
            self._timers.set(key, time + ttl)

    def renew(self, keys: Iterable[Any], now: int) -> None:
        renewals = dict.fromkeys(keys, now)
        # A key has one timer, however busy it is.
        fresh = list(filterfalse(self._renewals.values.__contains__, renewals))
        self._timers.set_all(fresh, [now + self._ttl] * len(fresh))
        put_all(self._renewals, renewals)

    def renew_each(self, rows: Rows, *, only_expired: bool) -> list[bool]:
        """Renew the keys at their records' times. Return whether each record found its key expired.

        A key also expires when the watermark passes, so a late record is judged by its watermark.
        """
        if not rows:
            return []
        renewals, ttl, flags = self._renewals, self._ttl, []
        seen_at = map(max, rows.times, rows.watermarks) if rows.watermarks else rows.times
        for key, time in zip(rows.keys, seen_at, strict=True):
            if (last := renewals.values.get(key)) is None:
                self._timers.set(key, time + ttl)
            flags.append(is_expired := last is None or time >= last + ttl)
            if is_expired or (not only_expired and time > last):
                renewals.put(key, time)
        return flags

    def take_expired(self, now: int) -> list[Any]:
        expired = []
        for key in self._timers.take_due(now):
            if (due := self._renewals.values[key] + self._ttl) > now:
                self._timers.set(key, due)
            else:
                self._renewals.pop(key)
                expired.append(key)
        return expired
