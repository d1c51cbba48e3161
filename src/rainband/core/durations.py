"""The notation for durations that the API and the command line share, such as "1h30m"."""

import re

_UNIT_SECS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhdw]) ?")
_DURATION = re.compile(f"({_AMOUNT.pattern})+|0")


def parse_duration_secs(text: str) -> float | None:
    """Return the duration in seconds, or None if the text is not a duration."""
    if not _DURATION.fullmatch(text):
        return None
    return sum(float(number) * _UNIT_SECS[unit] for number, unit in _AMOUNT.findall(text))
