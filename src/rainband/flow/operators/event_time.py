"""How far event time has come. A state machine: no I/O, and the real time is passed in.

A *leap* is a time far beyond those before it, or in the real future. It counts only when the times
that follow leap too, so that one wrong time does not make all the others late. Equal times are one
witness, since they may descend from one record.
"""

from dataclasses import dataclass
from typing import NamedTuple

from rainband.flow.times import NEVER, SECOND

SHORTEST_QUIET = SECOND
_CLOCK_SKEW = 5 * SECOND
_SHORTEST_LEAP, _STRIDES_IN_A_LEAP = 600 * SECOND, 3
_FIRST_WITNESSES, _WITNESSES, _WITNESSES_OF_THE_FUTURE = 2, 3, 100


class Margins(NamedTuple):
    lateness: int
    leap: int
    ceiling: int
    """The watermark goes no further."""

    @classmethod
    def of(cls, lateness: int, stride: int, ceiling: int) -> "Margins":
        return cls(lateness, max(_STRIDES_IN_A_LEAP * stride, _SHORTEST_LEAP), ceiling)


@dataclass
class EventTime:
    latest: int = NEVER
    """The latest time that is believed."""
    watermark: int = NEVER
    quiet: int = 0
    leaps: tuple[int, ...] = ()

    def see(self, time: int, now: int, margins: Margins) -> int:
        """Return the watermark that the record is judged by."""
        if self.latest == NEVER and self.leaps and time < self.leaps[0] - margins.leap:
            self.watermark = NEVER  # Only the first time spoke for it, and that was a stray.
        found, self.quiet = self.watermark, 0
        if not self._is_leap(time, now, margins):
            self.latest, self.leaps = max(self.latest, time), ()
        elif time not in self.leaps:
            self.leaps += (time,)
            if len(self.leaps) >= self._witnesses_needed(now):
                self._believe_leaps(now, margins)
        self._advance(self.latest, margins)
        return found

    def wait(self, length: int, now: int, margins: Margins, origin: int = NEVER) -> None:
        """With no records, event time goes on at the pace of real time, at first from `origin`."""
        self.quiet += length
        latest = min(self.leaps, default=origin) if self.latest == NEVER else self.latest
        if self.quiet >= SHORTEST_QUIET and latest != NEVER and not self._is_future(latest, now):
            self._advance(latest + self.quiet, margins)

    def _advance(self, time: int, margins: Margins) -> None:
        self.watermark = max(self.watermark, min(time - margins.lateness, margins.ceiling))

    def _witnesses_needed(self, now: int) -> int:
        if self._is_future(min(self.leaps), now):
            return _WITNESSES_OF_THE_FUTURE
        return _FIRST_WITNESSES if self.latest == NEVER else _WITNESSES

    def _believe_leaps(self, now: int, margins: Margins) -> None:
        self.latest = min(self.leaps)
        for time in sorted(self.leaps):
            if not self._is_leap(time, now, margins):
                self.latest = time
        self.leaps = tuple(time for time in self.leaps[1 - _WITNESSES :] if time > self.latest)

    def _is_leap(self, time: int, now: int, margins: Margins) -> bool:
        expected = max(self.latest, self.watermark + margins.lateness)
        return time > expected + margins.leap or self._is_future(time, now)

    def _is_future(self, time: int, now: int) -> bool:
        """A stream that is believed to be in the future, as a simulation is, has no such limit."""
        return time > now + _CLOCK_SKEW >= self.latest
