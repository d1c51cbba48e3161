"""When batches leave, how large they are, and which are checkpoints.

State machines: no I/O, and time is passed in.
"""

import math
from typing import NamedTuple

from rainband.flow.runtime.journal import Commit
from rainband.flow.runtime.messages import Batch, Request
from rainband.flow.times import SECOND

TICK_SECS = 0.2
"""Between empty batches, for a flow that has timers."""
MOST_CALLS = 16
"""In flight, and also in a row before the input has its turn."""
_FIRST_LENGTH, _MOST_SHORTENING = 4, 8
_CALLED_SECS = 10
_REST_PER_SLOW_CHECKPOINT = 4
_VERY_QUICK_SECS, _QUICK_SECS, _SLOW_SECS = 0.05, 0.25, 1.0


class BatchLength:
    """Quick steps get long batches, which are cheaper. Slow ones get short, to stay prompt."""

    def __init__(self, shortest: int, longest: int) -> None:
        self._shortest, self._longest = shortest, longest
        self.records = self._bounded(_FIRST_LENGTH)
        self._brisk = self.records

    @property
    def while_called(self) -> int:
        """A call waits behind every batch in flight, so together they should take about 1 s."""
        return min(max(self._brisk, self.records // _MOST_SHORTENING), self.records)

    def took(self, records: int, secs: float, share: float) -> None:
        """Only a `share` of the time was its own. It spent the rest in queues."""
        self.records = self._fitted(self.records, records, secs * share)
        self._brisk = self._fitted(self._brisk, records, secs * max(share, 1 / 2))

    def timed_out(self) -> None:
        self.records = self._bounded(self.records // 4)

    def _fitted(self, length: int, records: int, secs: float) -> int:
        if secs < _QUICK_SECS:
            length = max(length, records * (8 if secs < _VERY_QUICK_SECS else 2))
        elif secs > _SLOW_SECS and records:
            length = min(length, int(records * _QUICK_SECS * 2 / secs))
        return self._bounded(length)

    def _bounded(self, records: int) -> int:
        return min(max(records, self._shortest), self._longest)


class Rules(NamedTuple):
    most_in_flight: int
    checkpoint_secs: float
    is_timed: bool
    idle_checkpoint_secs: float
    """After so long there is a checkpoint even if nothing has changed."""
    saves_whole_models: bool = False
    """A large one is slow to save, so slow checkpoints are then spaced out."""


class _Flight(NamedTuple):
    sent_at: float
    records: int
    share: float
    """Of the time until its ack, the part that is its own and not spent in a queue."""
    request: Request | None


class Schedule:
    """For one attempt. One checkpoint is under way at a time."""

    def __init__(
        self,
        rules: Rules,
        length: BatchLength,
        attempt: int,
        first: int,
        committed: Commit,
        now: float,
    ) -> None:
        self.attempt = attempt
        self.has_ended = False
        self.has_changes = False
        """Whether a checkpoint would save anything."""
        self.checkpoint: Batch | None = None
        """The one under way."""
        self._rules, self._length = rules, length
        self._first = first
        self._latest = Batch(attempt, first, first - 1, committed.time)
        self._has_news = not committed.is_complete
        self._flights: dict[int, _Flight] = {}
        self._sent_at = self._progress_at = now
        self._checkpoint_at = self._called_at = self._rested_at = -math.inf

    @property
    def has_room(self) -> bool:
        return self._queued < self._rules.most_in_flight

    @property
    def has_room_for_call(self) -> bool:
        return len(self._flights) - self._queued < MOST_CALLS

    @property
    def records_in_flight(self) -> int:
        return sum(flight.records for flight in self._flights.values())

    @property
    def is_complete(self) -> bool:
        """Whether the results of all that was read are out."""
        return not self._has_news

    @property
    def unanswered(self) -> list[Request]:
        return [flight.request for flight in self._flights.values() if flight.request]

    def next_length(self, now: float) -> int:
        is_called = now - self._called_at < _CALLED_SECS
        return self._length.while_called if is_called else self._length.records

    def latency(self, number: int, now: float) -> float | None:
        """That of a batch which has records, at its first ack."""
        flight = self._flights.get(number)
        return now - flight.sent_at if flight and flight.records else None

    def silence(self, now: float) -> float:
        """For how long batches have been in flight with no ack."""
        return now - self._progress_at if self._flights else 0

    def wants_empty_batch(self, now: float) -> bool:
        is_tick_due = self._rules.is_timed and now - self._sent_at >= TICK_SECS
        return not self.has_ended and (is_tick_due or self._is_checkpoint_due(now))

    def resume(self, now: float) -> None:
        """A pause is not quiet input."""
        self._sent_at = now

    def begin(
        self,
        now: float,
        real_time: float,
        *,
        records: int = 0,
        is_caught_up: bool = False,
        quiet: int = 0,
        is_pause: bool = False,
        is_last: bool = False,
        is_handover: bool = False,
        request: Request | None = None,
        is_still: bool = False,
    ) -> Batch:
        """A batch that `is_still` is a call to a paused flow: no time passes, nothing changes."""
        is_tick = self._rules.is_timed and not (self.has_ended or is_still)
        self.has_changes |= bool(records) or is_tick
        is_due = self._is_checkpoint_due(now) and not request
        self._has_news |= bool(records)
        time = max(self._latest.time, round(real_time * SECOND))
        self._latest = batch = Batch(
            self.attempt,
            self._first,
            self._latest.number + 1,
            time=self._latest.time if is_still and self._latest.time else time,
            quiet=round((now - self._sent_at) * SECOND) if is_caught_up else quiet,
            is_checkpoint=is_pause or is_last or is_handover or is_due,
            is_last=is_last,
            is_repeat=is_last and not self._has_news,
            is_pause=is_pause,
            is_handover=is_handover,
            request=request,
        )
        if batch.is_checkpoint:
            self.checkpoint, self._checkpoint_at, self.has_changes = batch, now, False
        if is_last:
            self.has_ended, self._has_news = True, False
        if not self._flights:
            self._progress_at = now
        self._flights[batch.number] = _Flight(now, records, 1 / (self._queued + 1), request)
        if request:
            self._called_at = now
        else:  # Frequent calls must not keep the input from seeming quiet.
            self._sent_at = now
        return batch

    def acked(self, number: int, now: float) -> Batch | None:
        """Return the checkpoint if it can now be committed."""
        if flight := self._flights.get(number):
            self._length.took(flight.records, now - flight.sent_at, flight.share)
            if self.checkpoint and self.checkpoint.number == number:
                self._rest_after(now - self._progress_at, now)
            self._progress_at = now
            # Tasks take batches in order, so those before it are done too.
            self._flights = {later: each for later, each in self._flights.items() if later > number}
        if self.checkpoint is None or self.checkpoint.number > number:
            return None
        checkpoint, self.checkpoint = self.checkpoint, None
        return checkpoint

    @property
    def _queued(self) -> int:
        """Calls are small, and take no room from the input."""
        return sum(not flight.request for flight in self._flights.values())

    def _rest_after(self, secs: float, now: float) -> None:
        if self._rules.saves_whole_models and secs > _SLOW_SECS:
            self._rested_at = now + secs * _REST_PER_SLOW_CHECKPOINT

    def _is_checkpoint_due(self, now: float) -> bool:
        rules, waited = self._rules, now - self._checkpoint_at
        is_overdue = waited > rules.idle_checkpoint_secs and not self.has_ended
        is_time = waited >= rules.checkpoint_secs and (self.has_changes or is_overdue)
        return is_time and self.checkpoint is None and now >= self._rested_at
