"""A spout's account of its unsettled tuples. A state machine: no I/O, and time is passed in.

    emitted ──► in flight ──ack──► settled
                 │  ▲
       fail or   │  │ back-off over
       timeout   ▼  │
                waiting

A failed shipment of several tuples waits as two halves, and at no cost to their retries.
"""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from rainband.core.runtime.frames import Attempt
from rainband.core.streams import Row

FIRST_BACK_OFF_SECS = 0.1
MAX_BACK_OFF_SECS = 30.0


class Emission(NamedTuple):
    id: Hashable
    row: Row
    stream: str
    direct_task: int | None


@dataclass(frozen=True)
class Shipment:
    """Tuples that left a spout together, and so settle together."""

    emissions: list[Emission]
    replayed: bool = False
    fails: int = 0
    """Failures of a lone tuple."""
    timeouts: int = 0

    def attempt(self, max_fails: int) -> Attempt:
        if len(self.emissions) == 1 and self.fails >= max_fails:
            return Attempt.LAST
        return Attempt.REPLAY if self.replayed else Attempt.FIRST


@dataclass
class _Flight:
    shipment: Shipment
    frames_out: int
    deadline: float


class Ledger:
    def __init__(self, timeout_secs: float) -> None:
        self.pending = 0
        """Tuples that are in flight or waiting."""
        self._timeout_secs = timeout_secs
        self._flights: OrderedDict[int, _Flight] = OrderedDict()  # Deadlines ascend.
        self._waiting: list[tuple[float, int, Shipment]] = []
        self._arrivals = count()

    def sent(self, root: int, shipment: Shipment, frames: int, now: float) -> None:
        self._flights[root] = _Flight(shipment, frames, now + self._timeout_secs)
        self.pending += len(shipment.emissions)

    def ack(self, root: int) -> Shipment | None:
        """Count one frame's tree as complete. Return the shipment if that was its last."""
        if flight := self._flights.get(root):
            flight.frames_out -= 1
            if flight.frames_out <= 0:
                return self._land(root)
        return None

    def fail(self, root: int, now: float) -> Shipment | None:
        """Split a failed shipment for replay, or return it if its tuple failed alone."""
        if root not in self._flights:
            return None
        shipment = self._land(root)
        emissions = shipment.emissions
        if len(emissions) == 1:
            return replace(shipment, fails=shipment.fails + 1)
        middle = len(emissions) // 2
        for half in (emissions[:middle], emissions[middle:]):
            self._wait(replace(shipment, emissions=half), until=now)
        return None

    def expire(self, now: float) -> list[Shipment]:
        """Give up on the shipments whose time has run out, and return them."""
        overdue = []
        for root, flight in self._flights.items():
            if flight.deadline > now:
                break
            overdue.append(root)
        return [replace(each, timeouts=each.timeouts + 1) for each in map(self._land, overdue)]

    def retry(self, shipment: Shipment, now: float) -> None:
        """Replay a shipment that failed alone or timed out, after a back-off."""
        doublings = min(shipment.fails + shipment.timeouts - 1, 16)
        self._wait(shipment, now + min(FIRST_BACK_OFF_SECS * 2**doublings, MAX_BACK_OFF_SECS))

    def take_due(self, now: float) -> list[Shipment]:
        """Remove and return the shipments that should be sent again."""
        due = []
        while self._waiting and self._waiting[0][0] <= now:
            due.append(heappop(self._waiting)[2])
            self.pending -= len(due[-1].emissions)
        return due

    def next_deadline(self) -> float | None:
        """When `expire` or `take_due` will next have something to return."""
        times = [self._waiting[0][0]] if self._waiting else []
        if self._flights:
            times.append(next(iter(self._flights.values())).deadline)
        return min(times, default=None)

    def _land(self, root: int) -> Shipment:
        shipment = self._flights.pop(root).shipment
        self.pending -= len(shipment.emissions)
        return shipment

    def _wait(self, shipment: Shipment, until: float) -> None:
        heappush(self._waiting, (until, next(self._arrivals), replace(shipment, replayed=True)))
        self.pending += len(shipment.emissions)
