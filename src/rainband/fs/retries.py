"""Waits out the outages of a remote file system.

Only an error about one file is an `OSError`, so an outage is never mistaken for a missing file.
"""

import logging
import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from rainband.core.backoff import Backoff
from rainband.core.errors import ClusterError, UsageError
from rainband.core.waiting import RetryTimer

T = TypeVar("T")

log = logging.getLogger(__name__)

# On HDFS, a dead writer's lease lasts for a minute, and then has to be recovered.
_RETRY_SECS = 180
_BACKOFF = Backoff(initial_secs=0.05, max_secs=2)
_SECS_BEFORE_WARNING = 1.5


class TransientError(Exception):
    """A retry may succeed."""

    may_have_had_effect = True
    """Whether the request may have been carried out, wholly or in part."""


class RetryPolicy(NamedTuple):
    service: str
    """The name to show in messages."""
    variable: str
    """The environment variable that sets the retry time."""

    def call(self, url: str, attempt: Callable[[bool], T]) -> T:
        """Call `attempt` until it raises no `TransientError`, or the retry time runs out.

        The argument of `attempt` says whether an earlier attempt may have had an effect.
        """
        timer, is_retry = RetryTimer(_BACKOFF), False
        warn_at = time.monotonic() + _SECS_BEFORE_WARNING
        while True:
            try:
                return attempt(is_retry)
            except TransientError as error:
                cause, is_retry = str(error), is_retry or error.may_have_had_effect
            if time.monotonic() >= warn_at:  # By time, since one attempt may take minutes.
                log.warning("Waiting for %s to serve %s: %s.", self.service, url, cause)
                warn_at = math.inf
            problem = f"{self.service} did not serve {url}"
            if not timer.wait(f"{problem}: {cause}.", secs := self._secs()):
                raise ClusterError(f"{problem} within {secs} s: {cause}.")

    def _secs(self) -> int:
        if not (text := os.environ.get(self.variable) or str(_RETRY_SECS)).isdecimal():
            raise UsageError(f"Set {self.variable} to a whole number of seconds.")
        return int(text)
