"""Waits on the real clock: between retries during an outage, and for a condition."""

import math
import time
from collections.abc import Callable

from rainband.core.backoff import Backoff
from rainband.core.stopping import give_up_if_stopping


class RetryTimer:
    """Counts the failures in a row of one request, and pauses between its attempts."""

    def __init__(self, backoff: Backoff) -> None:
        self.failures = 0
        self._backoff, self._began_at = backoff, 0.0

    def wait(self, problem: object, max_secs: float = math.inf) -> bool:
        """Pause after a failure. Return False instead if the first was `max_secs` ago or more.

        Raises:
            StoppedInOutage: The job is stopping. `problem` is the message.
        """
        if not self.failures:
            self._began_at = time.monotonic()
        give_up_if_stopping(problem, self._began_at)
        if time.monotonic() >= self._began_at + max_secs:
            return False
        self.failures += 1
        time.sleep(self._backoff.delay_secs(self.failures))
        return True


def wait_until(condition: Callable[[], bool], secs: float, poll_secs: float) -> bool:
    """Return whether the condition came true within `secs`. With 0 it is not checked."""
    deadline = time.monotonic() + secs
    while time.monotonic() < deadline:
        if condition():
            return True
        time.sleep(poll_secs)
    return False
