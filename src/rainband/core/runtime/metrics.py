"""A task's metrics for the dashboard, measured per frame or batch and never per tuple."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rainband.core.runtime.dead_letters import as_plain
from rainband.core.terminal import shortened

MAX_RECENT_ERRORS, MAX_RECENT_CHECKPOINTS = 10, 60
_MAX_MESSAGE_CHARS, _MAX_RECORD_CHARS = 1000, 1000


@dataclass
class Counts:
    """Counts of tuples, not frames. A replayed tuple counts each time."""

    received: int = 0
    emitted: int = 0
    acked: int = 0
    failed: int = 0
    timed_out: int = 0
    dead_letters: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: n + getattr(other, name) for name, n in vars(self).items()})


class ErrorEvent(NamedTuple):
    time: float
    message: str
    record: Any = None

    @classmethod
    def now(cls, message: str, record: object = None) -> "ErrorEvent":
        """Return an event with the current time, truncated and safe to send as JSON."""
        text = _encodable(json.dumps(as_plain(record), ensure_ascii=False))
        short = shortened(text, _MAX_RECORD_CHARS)
        message = shortened(_encodable(message), _MAX_MESSAGE_CHARS)
        return cls(time.time(), message, json.loads(text) if short == text else short)


class CheckpointEvent(NamedTuple):
    time: float
    batch: int
    secs: float
    records: int


@dataclass
class Meter:
    """One task's timings and recent events. Storm workers send these fields as JSON.

    The collections are replaced, never mutated, so any thread may take a copy.
    """

    born: float = field(default_factory=time.time)
    """The task's start time, which distinguishes a restarted task from its predecessor."""
    age_secs: float = 0
    """Set only in the copy that `Stopwatch.read` returns."""
    busy_secs: float = 0
    timed: int = 0
    """The number of latency samples. `timed_secs` is their sum."""
    timed_secs: float = 0
    errors: tuple[ErrorEvent, ...] = ()
    dead_letters: tuple[ErrorEvent, ...] = ()
    # Only for flows, which also record their own latencies.
    records: Counts | None = None
    checkpoints: tuple[CheckpointEvent, ...] = ()
    saved: tuple[tuple[int, int], ...] = ()
    """For each of the latest checkpoints, its batch and the bytes that this task wrote."""
    lag: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    has_input_ended: bool = False
    has_handed_over: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Meter":
        """Reverse `asdict`, but leave lists in place of tuples."""
        return cls(**{**fields, "records": fields["records"] and Counts(**fields["records"])})

    def record_latency(self, secs: float) -> None:
        self.timed += 1
        self.timed_secs += secs

    def record_error(self, message: str) -> None:
        """Record an error. Replays repeat errors, so only a message's latest time is retained."""
        error = ErrorEvent.now(message)
        others = (event for event in self.errors if event.message != error.message)
        self.errors = (*others, error)[-MAX_RECENT_ERRORS:]

    def record_dead_letter(self, message: str, record: object) -> None:
        self.dead_letters = (*self.dead_letters, ErrorEvent.now(message, record))[
            -MAX_RECENT_ERRORS:
        ]

    def record_checkpoint(self, batch: int, secs: float, records: int) -> None:
        checkpoint = CheckpointEvent(time.time(), batch, secs, records)
        self.checkpoints = (*self.checkpoints, checkpoint)[-MAX_RECENT_CHECKPOINTS:]

    def record_saved_bytes(self, batch: int, size_bytes: int) -> None:
        self.saved = (*self.saved, (batch, size_bytes))[-MAX_RECENT_CHECKPOINTS:]


class Stopwatch:
    """Attributes a thread's time to one task at a time, even when a send is a nested call."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._running, self._since = now, Meter(), now()

    def switch(self, meter: Meter) -> Meter:
        """Start timing `meter`. Return the meter that was running, to switch back to."""
        previous, since, self._since = self._running, self._since, self._now()
        self._running = meter
        previous.busy_secs += self._since - since
        return previous

    def read(self, meter: Meter) -> Meter:
        """Return a copy of `meter` that includes the work in progress. Any thread may call this."""
        busy_secs = meter.busy_secs + (self._now() - self._since) * (self._running is meter)
        records = meter.records and replace(meter.records)
        age_secs = time.time() - meter.born
        return replace(meter, age_secs=age_secs, busy_secs=busy_secs, records=records)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
