"""How feeds introduce themselves over HTTP, and what they make of a refusal."""

import os
from collections.abc import Mapping

from rainband.connectors.feeds.feed import InterruptedFeedError, RefusedError
from rainband.connectors.retry_after import secs_to_wait
from rainband.core.errors import UsageError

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
    return InterruptedFeedError(problem, wait_secs=secs_to_wait(headers.get("retry-after", "")))
