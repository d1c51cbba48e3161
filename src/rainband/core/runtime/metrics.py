"""What a task measures of itself for the dashboard: by frame or batch, and never by tuple."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rainband.core.runtime.dead_letters import as_plain
from rainband.core.terminal import shortened

MAX_RECENT_ERRORS, MAX_RECENT_CHECKPOINTS = 10, 60
_MESSAGE_CHARACTERS, _RECORD_CHARACTERS = 1000, 1000


@dataclass
class Counts:
    """Tuples, not frames. A replayed tuple counts each time."""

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
        """Cut to size, and fit to be sent as JSON."""
        text = _encodable(json.dumps(as_plain(record), ensure_ascii=False))
        short = shortened(text, _RECORD_CHARACTERS)
        message = shortened(_encodable(message), _MESSAGE_CHARACTERS)
        return cls(time.time(), message, json.loads(text) if short == text else short)


class CheckpointEvent(NamedTuple):
    time: float
    batch: int
    secs: float
    records: int


@dataclass
class Meter:
    """Its collections are replaced, never changed, so any thread may take a copy."""

    born: float = field(default_factory=time.time)
    """It tells a task from the one that it replaces."""
    age_secs: float = 0
    """Only a copy has it."""
    busy_secs: float = 0
    timed: int = 0
    """How many latencies `timed_secs` is the sum of."""
    timed_secs: float = 0
    errors: tuple[ErrorEvent, ...] = ()
    dead_letters: tuple[ErrorEvent, ...] = ()
    # Only for flows, which also take their own latencies.
    records: Counts | None = None
    checkpoints: tuple[CheckpointEvent, ...] = ()
    saved: tuple[tuple[int, int], ...] = ()
    """For each of the latest checkpoints, its batch and the bytes that this task wrote."""
    lag: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    has_input_ended: bool = False
    has_handed_over: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Meter":
        """Undoes `asdict`, but leaves lists in place of tuples."""
        return cls(**{**fields, "records": fields["records"] and Counts(**fields["records"])})

    def record_latency(self, secs: float) -> None:
        self.timed += 1
        self.timed_secs += secs

    def record_error(self, message: str) -> None:
        """Replays repeat an error many times, so only its latest time is kept."""
        error = ErrorEvent.now(message)
        others = (each for each in self.errors if each.message != error.message)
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
    """Charges one thread's time to one task at a time, though a send may be a nested call."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._running, self._since = now, Meter(), now()

    def switch(self, meter: Meter) -> Meter:
        """Return the meter that was running, to switch back to."""
        earlier, since, self._since = self._running, self._since, self._now()
        self._running = meter
        earlier.busy_secs += self._since - since
        return earlier

    def read(self, meter: Meter) -> Meter:
        """A copy that includes the work in hand. Any thread may ask."""
        busy_secs = meter.busy_secs + (self._now() - self._since) * (self._running is meter)
        records = meter.records and replace(meter.records)
        age_secs = time.time() - meter.born
        return replace(meter, age_secs=age_secs, busy_secs=busy_secs, records=records)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
