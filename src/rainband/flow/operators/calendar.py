"""The days and months of a time zone, which differ in length.

Each such period has a position, and positions are evenly spaced. So windows of whole periods are
ordinary windows over positions. A day's position is its midnight as if the zone were UTC, and a
month's position is the number of months since January 1970.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from rainband.core.errors import TopologyError
from rainband.flow.times import (
    DAY,
    MAX_DATETIME,
    MIN_DATETIME,
    SECOND,
    Duration,
    as_datetime,
    duration_micros,
    timestamp_micros,
)

_MONTHS = re.compile(r"(\d+) ?mo")
_MAX_MONTHS = 1200
_CYCLE_MONTHS, _CYCLE = 4800, 146_097 * DAY
"""The calendar repeats every 400 years."""


@dataclass(frozen=True)
class Calendar:
    """A period begins when the zone's clocks first reach its date. Times are in microseconds."""

    zone: str
    in_months: bool

    def position(self, time: int) -> int:
        """Return the position of the period that contains this time."""
        if self.in_months:
            position, step = time * _CYCLE_MONTHS // _CYCLE + 1, 1
        else:
            position, step = time - time % DAY + DAY, DAY
        while self.start(position) > time:  # The estimate is never too early.
            position -= step
        return position

    def positions(self, times: list[int]) -> list[int]:
        if (earliest := self.position(min(times))) == self.position(max(times)):
            return [earliest] * len(times)
        starts, positions = self.periods({time // DAY for time in times})
        return [positions[bisect_right(starts, time) - 1] for time in times]

    def periods(self, utc_days: Iterable[int]) -> tuple[list[int], list[int]]:
        """Return the starts and positions, in order, of the periods that overlap these days."""
        positions = sorted({at for day in utc_days for at in _positions_in(self, day)})
        return list(map(self.start, positions)), positions

    def start(self, position: int) -> int:
        return _start(self, position)

    def start_datetime(self, position: int) -> datetime:
        return _start_datetime(self, position)

    def nominal_length(self, length: int) -> int:
        """Return about how much time a difference of positions is."""
        return length * _CYCLE // _CYCLE_MONTHS if self.in_months else length


def calendar_and_lengths(
    size: Duration, every: Duration, zone: str | tzinfo | None
) -> tuple[Calendar | None, int, int]:
    """Check a window's arguments. The lengths are in positions if there is a calendar."""
    size_months, every_months = _months(size), _months(every)
    if size_months and every_months:
        return Calendar(_zone_name(UTC if zone is None else zone), True), size_months, every_months
    if size_months or every_months:
        raise TopologyError(
            f"A window of {size!r} cannot slide by {every!r}, as months differ in length: "
            'give both in months, as in ("3mo", "1mo"), or both in days, as in ("30d", "1d").'
        )
    lengths = duration_micros(size, "A window's size"), duration_micros(every, "every")
    if zone is None:
        return None, *lengths
    for given, length in zip((size, every), lengths, strict=True):
        if length % DAY:
            raise TopologyError(
                f"With zone=, a window's lengths are whole days, weeks or months, not {given!r}: "
                'give one such as "1d", "1w" or "1mo", or leave out zone=.'
            )
    return Calendar(_zone_name(zone), False), *lengths


def _months(length: Duration) -> int | None:
    if not isinstance(length, str) or not (match := _MONTHS.fullmatch(length)):
        return None
    if not 1 <= int(match[1]) <= _MAX_MONTHS:
        raise TopologyError(f"A window cannot be {length!r}: give 1 to {_MAX_MONTHS:,} months.")
    return int(match[1])


def _zone_name(zone: str | tzinfo) -> str:
    """Return the IANA name, which is all that a Polars column or a saved state can keep."""
    name = str(zone)
    if isinstance(zone, timezone):
        hours = zone.utcoffset(None) / timedelta(hours=1)
        name = f"Etc/GMT{-hours:+g}" if hours else "UTC"  # These names have the opposite sign.
    if name != "UTC" and name not in _zone_names():
        raise TopologyError(
            f'The time zone {zone!r} is unknown: give an IANA name such as "Europe/Berlin".'
        )
    return name


@cache
def _zone_names() -> set[str]:
    return available_timezones() - {"localtime", "Factory"}  # Neither names a place.


@lru_cache(maxsize=1 << 14)
def _positions_in(calendar: Calendar, utc_day: int) -> range:
    first, last = calendar.position(utc_day * DAY), calendar.position((utc_day + 1) * DAY - 1)
    return range(first, last + 1, 1 if calendar.in_months else DAY)


@lru_cache(maxsize=1 << 14)
def _start(calendar: Calendar, position: int) -> int:
    midnight = position
    if calendar.in_months:
        cycles, months = divmod(position, _CYCLE_MONTHS)
        midnight = cycles * _CYCLE + timestamp_micros(date(1970 + months // 12, months % 12 + 1, 1))
    zone = ZoneInfo(calendar.zone)
    local = as_datetime(midnight).replace(tzinfo=zone)
    before, after = (midnight - _offset(local.replace(fold=fold)) for fold in (0, 1))
    if before <= after:
        return before
    # The clocks skipped midnight, so the day began when they changed.
    times = range(after, before + 1, SECOND)
    return times[
        bisect_left(times, midnight, key=lambda t: t + _offset(as_datetime(t).astimezone(zone)))
    ]


@lru_cache(maxsize=1024)
def _start_datetime(calendar: Calendar, position: int) -> datetime:
    # In any zone, a datetime must be within the years 1 to 9999.
    start = as_datetime(min(max(calendar.start(position), MIN_DATETIME + DAY), MAX_DATETIME - DAY))
    return start if calendar.zone == "UTC" else start.astimezone(ZoneInfo(calendar.zone))


def _offset(local: datetime) -> int:
    return (local.utcoffset() or timedelta()) // timedelta(microseconds=1)
