"""How feeds introduce themselves over HTTP, and what they make of a refusal."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from rainband.connectors.feeds.feed import InterruptedFeedError, RefusedError
from rainband.core.errors import UsageError

_LONGEST_WAIT_SECS = 3600
_PASSING_REFUSALS = (408, 425, 429)


def user_agent() -> str:
    """Wikimedia refuses a library's own, and asks for a way to reach whoever runs the client."""
    contact = os.environ.get("RAINBAND_CONTACT", "").strip()
    if not (contact.isascii() and contact.isprintable()):
        raise UsageError("Set RAINBAND_CONTACT to an email address or a URL, in ASCII.")
    return f"Rainband ({contact or 'stream processing; feed reader'})"


def refusal(name: str, status: int, headers: Mapping[str, str]) -> Exception:
    problem = f"it answered with HTTP status {status}"
    if status == 401:
        return UsageError(f"Cannot read {name}, because {problem}: use one that needs no login.")
    if status < 500 and status not in _PASSING_REFUSALS:
        return RefusedError(problem)
    wait_secs = _seconds_until(headers.get("retry-after", ""))
    return InterruptedFeedError(problem, wait_secs=min(max(wait_secs, 0), _LONGEST_WAIT_SECS))


def _seconds_until(moment: str) -> float:
    with suppress(ValueError, OverflowError):
        if moment.isdecimal():
            return int(moment)
        return parsedate_to_datetime(moment).timestamp() - time.time()
    return 0
