"""Times and durations, as whole microseconds, so that windows have exact edges."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import repeat
from numbers import Real
from operator import sub
from typing import Any

from rainband.core.durations import parse_duration_secs
from rainband.core.errors import TopologyError

Duration = float | timedelta | str
"""Seconds, or text such as "500ms", "10s", "5m", "1h30m", "2d" or "1w"."""
Time = float | datetime | date | str
"""Seconds since 1970, also as text, or ISO 8601 text. Without a zone, a time is in UTC."""

SECOND = 1_000_000
DAY = 86400 * SECOND
NEVER, END_OF_TIME = -(2**62), 2**62
"""Before every time, and after every time."""
DEFAULT_LATENESS = 10 * SECOND

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONG_NUMBER = re.compile(r"\d{9,}(\.\d*)?")
_SAMPLED_TEXTS = 32
MAX_TIMESTAMP_SECS = 10**10
"""In the year 2286."""
_MAX_DURATION = 100 * 366 * 86400 * SECOND
MIN_DATETIME = (datetime.min.replace(tzinfo=UTC) - _UNIX_EPOCH) // _MICROSECOND
MAX_DATETIME = (datetime.max.replace(tzinfo=UTC) - _UNIX_EPOCH) // _MICROSECOND


def duration_micros(duration: Duration, what: str, *, may_be_zero: bool = False) -> int:
    secs: object = duration
    if isinstance(duration, timedelta):
        secs = duration.total_seconds()
    elif isinstance(duration, str):
        secs = parse_duration_secs(duration)
    length = round(secs * SECOND) if isinstance(secs, int | float) and math.isfinite(secs) else -1
    if not (0 if may_be_zero else 1) <= length <= _MAX_DURATION:
        raise TopologyError(
            f"{what} cannot be {duration!r}: give a length of time such as 10s, 5m, 1h or 2d."
        )
    return length


def timestamp_micros(time: Time) -> int:
    if isinstance(time, str):
        # The ISO 8601 parser would read some long numbers as dates.
        time = float(time) if _LONG_NUMBER.fullmatch(time) else datetime.fromisoformat(time)
    if isinstance(time, datetime):
        return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _UNIX_EPOCH) // _MICROSECOND
    if isinstance(time, date):
        return timestamp_micros(time.isoformat())
    if not isinstance(time, int | float | Real):
        raise TypeError(f"a time is a datetime, ISO 8601 text or seconds since 1970, not {time!r}")
    if not abs(time) < MAX_TIMESTAMP_SECS:
        raise ValueError(f"{time} is too large for seconds since 1970: is it in milliseconds?")
    return round(time * SECOND)


def timestamps_micros(times: list[Any]) -> list[int]:
    """Like `timestamp_micros`, for many times. Fast if all are of one usual kind."""
    kinds = set(map(type, times))
    if kinds == {str}:
        sample = times[:_SAMPLED_TEXTS]
        if 2 * len(set(sample)) > len(sample):
            return _from_texts(times)
        distinct = list(set(times))  # The records of a busy stream share their times.
        by_text = dict(zip(distinct, _from_texts(distinct), strict=True))
        return list(map(by_text.__getitem__, times))
    if kinds == {datetime}:
        with suppress(TypeError):  # Only some have a zone.
            return _from_datetimes(times)
    elif kinds <= {int, float} and max(map(abs, times), default=0) < MAX_TIMESTAMP_SECS:
        if kinds == {int}:
            return [time * SECOND for time in times]
        return [round(time * SECOND) for time in times]
    return list(map(timestamp_micros, times))


def as_datetime(micros: int) -> datetime:
    if not MIN_DATETIME <= micros <= MAX_DATETIME:
        micros = MIN_DATETIME if micros < 0 else MAX_DATETIME
    return _UNIX_EPOCH + timedelta(0, 0, micros)


def _from_texts(texts: list[str]) -> list[int]:
    with suppress(TypeError, ValueError):  # Some are numbers, or only some have a zone.
        times = list(map(datetime.fromisoformat, texts))
        if times[0].tzinfo or not any(map(_LONG_NUMBER.fullmatch, texts)):
            return _from_datetimes(times)
    return list(map(timestamp_micros, texts))


def _from_datetimes(times: list[datetime]) -> list[int]:
    epoch = _UNIX_EPOCH if times[0].tzinfo else _UNIX_EPOCH.replace(tzinfo=None)
    return [
        (since.days * 86400 + since.seconds) * SECOND + since.microseconds
        for since in map(sub, times, repeat(epoch))
    ]
