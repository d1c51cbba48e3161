"""Tracks a spout's pending tuples. A state machine: no I/O, and the time is passed in.

    emitted ──► in flight ──ack──► settled
                 │  ▲
       fail or   │  │ back-off over
       timeout   ▼  │
                waiting

A failed group of several tuples is replayed as two halves, without using up their retries.
An ack that comes after the timeout still settles a group, and cancels its replay.
"""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from heapq import heapify, heappop, heappush
from itertools import count
from typing import NamedTuple

from rainband.core.backoff import Backoff
from rainband.core.runtime.frames import Attempt
from rainband.core.streams import Row

_BACKOFF = Backoff(initial_secs=0.1, max_secs=30)
LATE_ACK_TIMEOUTS = 20
"""A late ack is accepted until this many timeout periods have passed."""
_TIMEOUTS_BEFORE_SPLITTING = 3


class Emission(NamedTuple):
    id: Hashable
    row: Row
    stream: str
    direct_task: int | None


@dataclass(frozen=True)
class TupleGroup:
    """Tuples that left a spout together, and so settle together."""

    emissions: list[Emission]
    replayed: bool = False
    fails: int = 0
    """How many times the tuple has failed alone."""
    timeouts: int = 0
    overdue_roots: tuple[int, ...] = ()
    """The roots of the group's latest attempts that timed out."""

    def attempt(self, max_fails: int) -> Attempt:
        if len(self.emissions) == 1 and self.fails >= max_fails:
            return Attempt.LAST
        return Attempt.REPLAY if self.replayed else Attempt.FIRST


@dataclass
class _InFlightGroup:
    group: TupleGroup
    trees: int
    emitted_at: float
    sent_at: float
    """When the timeout starts. Without queues, the bolts have already run by then."""


class PendingTupleTracker:
    def __init__(self, timeout_secs: float) -> None:
        self.pending = 0
        """Tuples that are in flight or waiting."""
        self._tuples_in_flight = 0
        self._timeout_secs = timeout_secs
        self._in_flight: OrderedDict[int, _InFlightGroup] = OrderedDict()  # Oldest first.
        self._overdue: OrderedDict[int, _InFlightGroup] = OrderedDict()
        self._waiting: list[tuple[float, int, TupleGroup]] = []
        self._sequence = count()

    def sent(self, root: int, group: TupleGroup, trees: int, emitted_at: float, now: float) -> None:
        self._in_flight[root] = _InFlightGroup(group, trees, emitted_at, now)
        self.pending += len(group.emissions)
        self._tuples_in_flight += len(group.emissions)

    def ack(self, root: int) -> tuple[list[Emission], float] | None:
        """Count one tree as complete. After the last, return the tuples and their emit time."""
        if sent := self._in_flight.get(root) or self._overdue.get(root):
            sent.trees -= 1
            if sent.trees <= 0:
                is_late = self._overdue.pop(root, None)
                emissions = self._cancel_replays(root) if is_late else self._remove(root).emissions
                return emissions, sent.emitted_at
        return None

    def fail(self, root: int, now: float) -> TupleGroup | None:
        """Split a failed group for replay, or return the group if it has only one tuple."""
        self._overdue.pop(root, None)
        # Storm reports its own timeouts as failures, and those are for `expire`.
        if root not in self._in_flight or self._deadline(self._in_flight[root]) <= now:
            return None
        group = self._remove(root)
        if len(group.emissions) == 1:
            return replace(group, fails=group.fails + 1)
        self._wait_in_halves(group, until=now)
        return None

    def expire(self, now: float) -> TupleGroup | None:
        """Remove and return one group that has timed out, or None."""
        too_late = now - LATE_ACK_TIMEOUTS * self._timeout_secs
        while self._overdue and next(iter(self._overdue.values())).sent_at < too_late:
            self._overdue.popitem(last=False)
        root, sent = next(iter(self._in_flight.items()), (0, None))
        if sent is None or self._deadline(sent) > now:
            return None
        self._overdue[root] = replace(sent, group=TupleGroup([]))
        group = self._remove(root)
        roots = (*group.overdue_roots[-LATE_ACK_TIMEOUTS:], root)
        return replace(group, timeouts=group.timeouts + 1, overdue_roots=roots)

    def retry(self, group: TupleGroup, now: float) -> None:
        """Replay a group that failed alone or timed out, after a back-off."""
        until = now + _BACKOFF.delay_secs(group.fails + group.timeouts)
        if group.timeouts >= _TIMEOUTS_BEFORE_SPLITTING and len(group.emissions) > 1:
            self._wait_in_halves(group, until)  # It may be too large ever to finish in time.
        else:
            self._wait(group, until)

    def take_due(self, now: float, limit: int) -> list[TupleGroup]:
        """Remove and return groups to be sent again, until `limit` tuples would be in flight."""
        due, room = [], limit - self._tuples_in_flight
        while room > 0 and self._waiting and self._waiting[0][0] <= now:
            due.append(heappop(self._waiting)[2])
            self.pending -= len(due[-1].emissions)
            room -= len(due[-1].emissions)
        return due

    def next_deadline(self) -> float | None:
        """Return when a group will next time out or be due for replay, or None."""
        times = [self._waiting[0][0]] if self._waiting else []
        if self._in_flight:
            times.append(self._deadline(next(iter(self._in_flight.values()))))
        return min(times, default=None)

    def _deadline(self, sent: _InFlightGroup) -> float:
        return sent.sent_at + self._timeout_secs

    def _remove(self, root: int) -> TupleGroup:
        group = self._in_flight.pop(root).group
        self.pending -= len(group.emissions)
        self._tuples_in_flight -= len(group.emissions)
        return group

    def _cancel_replays(self, root: int) -> list[Emission]:
        """Cancel the replays of an attempt that was acked late, and return their tuples."""
        waiting = [entry[2] for entry in self._waiting if root in entry[2].overdue_roots]
        self._waiting = [entry for entry in self._waiting if root not in entry[2].overdue_roots]
        heapify(self._waiting)
        self.pending -= sum(len(group.emissions) for group in waiting)
        resent = [key for key, sent in self._in_flight.items() if root in sent.group.overdue_roots]
        groups = (*waiting, *map(self._remove, resent))
        return [emission for group in groups for emission in group.emissions]

    def _wait_in_halves(self, group: TupleGroup, until: float) -> None:
        middle = len(group.emissions) // 2
        for half in (group.emissions[:middle], group.emissions[middle:]):
            self._wait(replace(group, emissions=half), until)

    def _wait(self, group: TupleGroup, until: float) -> None:
        heappush(self._waiting, (until, next(self._sequence), replace(group, replayed=True)))
        self.pending += len(group.emissions)
