"""Waits out the outage of a database or an object store."""

import logging
from collections.abc import Callable
from typing import TypeVar

from rainband.core.backoff import Backoff
from rainband.core.errors import RainbandError, UsageError
from rainband.core.waiting import RetryTimer

log = logging.getLogger(__name__)
T = TypeVar("T")

PATIENCE_SECS = 600.0
_BACKOFF = Backoff(initial_secs=0.05, max_secs=1)


class UnavailableError(RainbandError):
    """A request failed for a reason that may pass."""


class Outage:
    """Logs the start and end of an outage, and stops the job after `patience_secs`."""

    def __init__(self, patience_secs: float) -> None:
        self._patience_secs, self._timer = patience_secs, RetryTimer(_BACKOFF)

    def wait(self, error: UnavailableError) -> None:
        """Pause before the next try. Raise if the outage has lasted too long, or the job stops."""
        if not self._timer.failures:
            log.warning("%s Trying again for up to %g s.", error, self._patience_secs)
        if not self._timer.wait(error, self._patience_secs):
            raise RainbandError(
                f"{error} Stopped after trying for {self._patience_secs:g} s: run again once it "
                "is back, or raise patience_secs."
            ) from None

    def end(self) -> None:
        if self._timer.failures:
            log.info("The outage is over.")
        self._timer.failures = 0


def with_retries(request: Callable[[], T], patience_secs: float) -> T:
    """Make an idempotent request, and again for as long as it raises `UnavailableError`."""
    outage = Outage(patience_secs)
    while True:
        try:
            answer = request()
        except UnavailableError as error:
            outage.wait(error)
        else:
            outage.end()
            return answer


def checked_patience(secs: float) -> float:
    if not (isinstance(secs, int | float) and secs >= 0):
        raise UsageError(f"patience_secs must be a number of 0 or more, not {secs!r}.")
    return secs
