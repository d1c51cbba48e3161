"""How long an HTTP server asks to be left alone."""

import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

_MAX_WAIT_SECS = 3600


def parse_retry_after(retry_after_header: str) -> float:
    """The header has a number of seconds or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after_header)
        secs = mktime_tz(date) - time.time() if date else float(retry_after_header)
        return min(secs, _MAX_WAIT_SECS) if secs > 0 else 0
    return 0
