"""Tells a registry's outage from a bad record, and waits until the outage is over."""

import logging
import traceback
from collections.abc import Callable
from typing import TypeVar

from rainband.core.backoff import Backoff
from rainband.core.waiting import RetryTimer

log = logging.getLogger(__name__)
T = TypeVar("T")
R = TypeVar("R")

_BACKOFF = Backoff(initial_secs=0.5, max_secs=0.5)
_TEMPORARY_STATUSES = (401, 403, 408, 429)


def is_outage(error: Exception) -> bool:
    """Return whether confluent-kafka's registry client got no verdict on a schema.

    A refused login and a proxy's error page count as outages, since no record is at fault.
    """
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if not any(
        frame.f_code.co_name == "send_request"
        and frame.f_globals["__name__"].startswith("confluent_kafka.")
        for frame in frames
    ):
        return False
    status, code = getattr(error, "http_status_code", 0), getattr(error, "error_code", None)
    is_from_registry = isinstance(code, int) and code >= 0
    return not (is_from_registry and 400 <= status < 500 and status not in _TEMPORARY_STATUSES)


def waiting_out_outages(
    function: Callable[[T], R], describe: Callable[[Exception], str] | None = None
) -> Callable[[T], R]:
    """Wrap a function that may use a registry client, such as a user's own deserializer."""

    def call(argument: T) -> R:
        timer = None  # Made only in an outage, since this runs for each record.
        while True:
            try:
                return function(argument)
            except Exception as error:
                if not is_outage(error):
                    raise
                unnamed = f"Cannot use the Schema Registry ({error})."
                problem = describe(error) if describe else unnamed
            if timer is None:
                timer = RetryTimer(_BACKOFF)
                log.warning("%s Waiting for it.", problem)
            timer.wait(problem)

    return call
