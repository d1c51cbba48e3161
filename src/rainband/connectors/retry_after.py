"""Parses the HTTP Retry-After header."""

import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

_MAX_WAIT_SECS = 3600


def parse_retry_after(retry_after_header: str) -> float:
    """Return the seconds to wait, or 0 if the header is invalid. It holds seconds or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after_header)
        secs = mktime_tz(date) - time.time() if date else float(retry_after_header)
        return min(secs, _MAX_WAIT_SECS) if secs > 0 else 0
    return 0
