"""Exponential back-off, for everything that retries."""

from typing import NamedTuple

_MAX_DOUBLINGS = 32
"""Keeps the power of two within the range of a float during a long outage."""


class Backoff(NamedTuple):
    initial_secs: float
    max_secs: float

    def delay_secs(self, failures: int) -> float:
        """Return the time to wait after this many failures in a row, counting from 1."""
        return min(self.initial_secs * 2.0 ** min(failures - 1, _MAX_DOUBLINGS), self.max_secs)
