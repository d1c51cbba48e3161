"""A spout's account of its unsettled tuples. A state machine: no I/O, and time is passed in.

    emitted ──► in flight ──ack──► settled
                 │  ▲
       fail or   │  │ back-off over
       timeout   ▼  │
                waiting

A failed shipment of several tuples waits as two halves, and at no cost to their retries.
An ack that comes after the timeout still settles a shipment, and calls off its replay.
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
"""An ack counts until this many timeouts have passed."""
TIMEOUTS_BEFORE_SPLITTING = 3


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
    """Failures of a lone tuple."""
    timeouts: int = 0
    overdue_roots: tuple[int, ...] = ()
    """Its latest attempts that timed out."""

    def attempt(self, max_fails: int) -> Attempt:
        if len(self.emissions) == 1 and self.fails >= max_fails:
            return Attempt.LAST
        return Attempt.REPLAY if self.replayed else Attempt.FIRST


@dataclass
class _InFlightGroup:
    shipment: TupleGroup
    trees: int
    sent_at: float


class PendingTupleTracker:
    def __init__(self, timeout_secs: float) -> None:
        self.pending = 0
        """Tuples that are in flight or waiting."""
        self._in_flight = 0
        self._timeout_secs = timeout_secs
        self._flights: OrderedDict[int, _InFlightGroup] = OrderedDict()  # Oldest first.
        self._overdue: OrderedDict[int, _InFlightGroup] = OrderedDict()
        self._waiting: list[tuple[float, int, TupleGroup]] = []
        self._arrivals = count()

    def sent(self, root: int, shipment: TupleGroup, trees: int, now: float) -> None:
        self._flights[root] = _InFlightGroup(shipment, trees, now)
        self.pending += len(shipment.emissions)
        self._in_flight += len(shipment.emissions)

    def ack(self, root: int) -> tuple[list[Emission], float] | None:
        """Count one tree as complete. After the last, return the tuples and when they left."""
        if flight := self._flights.get(root) or self._overdue.get(root):
            flight.trees -= 1
            if flight.trees <= 0:
                is_late = self._overdue.pop(root, None)
                return self._recall(root) if is_late else self._land(root).emissions, flight.sent_at
        return None

    def fail(self, root: int, now: float) -> TupleGroup | None:
        """Split a failed shipment for replay, or return it if its tuple failed alone."""
        self._overdue.pop(root, None)
        # Storm reports its own timeouts as failures, and those are for `expire`.
        if root not in self._flights or self._deadline(self._flights[root]) <= now:
            return None
        shipment = self._land(root)
        if len(shipment.emissions) == 1:
            return replace(shipment, fails=shipment.fails + 1)
        self._wait_in_halves(shipment, until=now)
        return None

    def expire(self, now: float) -> TupleGroup | None:
        """Give up on one shipment whose time has run out, if there is one, and return it."""
        too_late = now - LATE_ACK_TIMEOUTS * self._timeout_secs
        while self._overdue and next(iter(self._overdue.values())).sent_at < too_late:
            self._overdue.popitem(last=False)
        root, flight = next(iter(self._flights.items()), (0, None))
        if flight is None or self._deadline(flight) > now:
            return None
        self._overdue[root] = replace(flight, shipment=TupleGroup([]))
        shipment = self._land(root)
        roots = (*shipment.overdue_roots[-LATE_ACK_TIMEOUTS:], root)
        return replace(shipment, timeouts=shipment.timeouts + 1, overdue_roots=roots)

    def retry(self, shipment: TupleGroup, now: float) -> None:
        """Replay a shipment that failed alone or timed out, after a back-off."""
        until = now + _BACKOFF.delay_secs(shipment.fails + shipment.timeouts)
        if shipment.timeouts >= TIMEOUTS_BEFORE_SPLITTING and len(shipment.emissions) > 1:
            self._wait_in_halves(shipment, until)  # It may be too large ever to finish in time.
        else:
            self._wait(shipment, until)

    def take_due(self, now: float, limit: int) -> list[TupleGroup]:
        """Remove and return shipments to be sent again, until `limit` tuples would be in flight."""
        due, room = [], limit - self._in_flight
        while room > 0 and self._waiting and self._waiting[0][0] <= now:
            due.append(heappop(self._waiting)[2])
            self.pending -= len(due[-1].emissions)
            room -= len(due[-1].emissions)
        return due

    def next_deadline(self) -> float | None:
        """When a shipment will next time out or fall due."""
        times = [self._waiting[0][0]] if self._waiting else []
        if self._flights:
            times.append(self._deadline(next(iter(self._flights.values()))))
        return min(times, default=None)

    def _deadline(self, flight: _InFlightGroup) -> float:
        return flight.sent_at + self._timeout_secs

    def _land(self, root: int) -> TupleGroup:
        shipment = self._flights.pop(root).shipment
        self.pending -= len(shipment.emissions)
        self._in_flight -= len(shipment.emissions)
        return shipment

    def _recall(self, root: int) -> list[Emission]:
        """Call off the replays of an attempt that turned out to succeed."""
        waiting = [each[2] for each in self._waiting if root in each[2].overdue_roots]
        self._waiting = [each for each in self._waiting if root not in each[2].overdue_roots]
        heapify(self._waiting)
        self.pending -= sum(len(shipment.emissions) for shipment in waiting)
        flying = [key for key, each in self._flights.items() if root in each.shipment.overdue_roots]
        return [
            each for shipment in (*waiting, *map(self._land, flying)) for each in shipment.emissions
        ]

    def _wait_in_halves(self, shipment: TupleGroup, until: float) -> None:
        middle = len(shipment.emissions) // 2
        for half in (shipment.emissions[:middle], shipment.emissions[middle:]):
            self._wait(replace(shipment, emissions=half), until)

    def _wait(self, shipment: TupleGroup, until: float) -> None:
        heappush(self._waiting, (until, next(self._arrivals), replace(shipment, replayed=True)))
        self.pending += len(shipment.emissions)
