"""Parses times in the many forms that files use, and detects which columns hold them."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from operator import attrgetter, itemgetter
from typing import Any

from dateutil import parser

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_SPREADSHEET_DAYS = range(32_874, 73_051)  # 1990 to 2099
_YEARS = range(1900, 2100)

_NUMBER = re.compile(r"-?\d+([.,]\d+)?(e\+?\d+)?", re.IGNORECASE)
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?e\+\d{2,3}", re.IGNORECASE)
"""A Unix time that a spreadsheet has rounded, so that it is wrong by hours."""
_COMPACT = re.compile(r"(19|20)\d{6}(\d{4}(\d\d)?)?")
_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([/.-]) ?(\d\d?)\2 ?\d\d(\d\d)?(?![\d:])")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d/\d\d?/\d\d|\d[.-]\d\d,? \d\d?:\d\d")
_PART = re.compile(r"\d+|[A-Za-z]{3,}")
_TWITTER = re.compile(r"\w{3} (\w{3}) (\d\d) ([\d:]{8}) ([+-]\d{4}) (\d{4})")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_ZONE_HOURS: dict[str, float] = {
    "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4,
    "BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "IST": 5.5,
    "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "MET": 1, "MEST": 2, "MEZ": 1, "MESZ": 2, "TRT": 3, "PKT": 5, "NPT": 5.75, "ICT": 7, "WIB": 7,
    "WITA": 8, "WIT": 9, "MYT": 8, "PHT": 8, "AWST": 8, "ACST": 9.5, "ACDT": 10.5,
    "HST": -10, "AKST": -9, "AKDT": -8, "ADT": -3, "NST": -3.5, "NDT": -2.5, "BRT": -3, "ART": -3,
    "WET": 0, "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3, "IDT": 3, "UT": 0,
}  # fmt: skip
_LOCALE_REWRITES = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"[·•]|\b(Uhr|klo|kl\.)|(?<=\d)[日일]": " ",
        r"(?<=\d)[年月년월] ?": "/",
        r"(?:上午|午前|오전) ?([\d:]+)": r"\1 AM",
        r"(?:下午|午後|오후) ?([\d:]+)": r"\1 PM",
        r"^([^:]*\d\D+\d+\.?,? +\d\d?)\.(\d\d)\.(\d\d)\b": r"\1:\2:\3",
        r"^([^:]*\d\D+\d+\.?,? +\d\d?)\.(\d\d)\b": r"\1:\2",
        # dateutil reads "GMT+2" the POSIX way, as two hours behind.
        r"(GMT|UTC|(?<=:\d\d )[A-Z]{3,4})(?=[+-]\d)": "",
        r"(?<=[+-]\d{4}) [A-Z]+$| \([\w ]+\)$": "",
    }.items()
]

Getter = Callable[[Mapping[str, Any]], Any]

_OTHER_EVENT = re.compile(
    "user|account|author|profile|join|birth|since|edit|updat|modif|delet|expir"
    "|scrap|crawl|collect|retriev|fetch|export",
    re.IGNORECASE,
)
_CLOCK_NAME = re.compile(
    r"((tweet|post|posted|created|published|local|utc)[\W_]?)?"
    r"(time|hour|uhrzeit|zeit|hora|heure|ora|tijd)([\W_]*(utc|gmt|posted|created)\W?)?",
    re.IGNORECASE,
)
_DAY_NAME = re.compile(r"(?i)((event|log|utc)[\W_]?)?(date|day|datum|fecha)([\W_]*utc\W?)?")
_UNIX_NAME = re.compile(r"(?i:time|date|epoch|unix|utc|zeit|sent|when|_at$|_ts$)|At$")
_UNIX_TIME = re.compile(r"1\d{9}(\d{3}){0,3}(\.\d+)?")
_SERIAL_TIME = re.compile(r"[45]\d{4}[.,]\d{5,}")
"""A spreadsheet's days since 1900, with the time of day."""
_CLOCK = re.compile(r"\s*\d\d?:\d\d")
_MIDNIGHT = re.compile(r"[ T]00:00(:00)?$")


class TimeReader:
    """Parses the times of one file. A time with no zone is taken to be in UTC.

    Args:
        is_day_first: Called at most once, with the first ambiguous date, such as 03/04/2024.
    """

    def __init__(self, is_day_first: Callable[[str], bool]) -> None:
        self.unusable = 0
        """How many times were present but unparsable or implausible."""
        self.last_unusable: object = None
        self._is_day_first = is_day_first
        self._day_first: bool | None = None
        # Small numbers are seconds, unless the first one looks like a date or a year.
        self._numbers_are_days: bool | None = None
        self._numbers_are_years: bool | None = None

    def read(self, value: object) -> datetime | None:
        """Return the time in UTC, or None if it is missing or unusable."""
        if value is None or value == "":
            return None
        try:
            time = self._from_text(value) if isinstance(value, str) else self._from_value(value)
            if time.tzinfo is not UTC:
                time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
            if time.year in _YEARS and time != _EPOCH:
                return time
        except (ValueError, ArithmeticError):
            pass
        self.unusable, self.last_unusable = self.unusable + 1, value
        return None

    def _from_value(self, value: object) -> datetime:
        if isinstance(value, datetime):
            return value
        if isinstance(value, date):
            return datetime(value.year, value.month, value.day, tzinfo=UTC)
        if self._numbers_are_days is None and _COMPACT.fullmatch(str(value)):
            return self._from_text(str(value))
        return self._from_number(float(str(value)))

    def _from_number(self, number: float) -> datetime:
        self._numbers_are_years = False
        if self._numbers_are_days is None and number > 0:
            self._numbers_are_days = int(number) in _SPREADSHEET_DAYS
        if self._numbers_are_days and int(number) in _SPREADSHEET_DAYS:
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400, 3))
        if number <= 0:
            raise ValueError
        # Seconds, milliseconds, microseconds or nanoseconds: only one gives a likely year.
        per_second = next((unit for unit in (1, 1e3, 1e6) if number < 1e11 * unit), 1e9)
        return _EPOCH + timedelta(microseconds=number * (1e6 / per_second))

    def _from_text(self, text: str) -> datetime:
        if (text[4:5] == "-" and text[13:14] != ".") or len(text) == len("20240304"):
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
        if _ROUNDED.fullmatch(text := text.strip()):
            raise ValueError
        if _NUMBER.fullmatch(text):
            if len(text) == len("2024") and self._numbers_are_years is not False:
                self._numbers_are_years = int(float(text)) in _YEARS
            if self._numbers_are_years:
                return datetime(int(text), 1, 1, tzinfo=UTC)
            if len(text) > len("20240304") and _COMPACT.fullmatch(text):
                return datetime.fromisoformat(f"{text[:8]}T{text[8:]}")
            return self._from_number(float(text.replace(",", ".")))
        if twitter := _TWITTER.fullmatch(text):
            name, day, clock, zone, year = twitter.groups()
            month = _MONTHS.index(name.title()) // 3 + 1
            return datetime.fromisoformat(f"{year}-{month:02}-{day}T{clock}{zone}")
        text = _normalize(text[:100])
        return _parse_free_form(text, self._day_comes_first(text))

    def _day_comes_first(self, text: str) -> bool:
        if not (numbers := _NUMERIC_DATE.search(text)) or int(numbers[1]) == int(numbers[3]):
            return False
        if (inferred := infer_day_first(text)) is not None:
            return inferred
        if self._day_first is None:
            self._day_first = self._is_day_first(text)
        return self._day_first


def are_usable(times: Sequence[datetime]) -> bool:
    """Return whether a `TimeReader` would return all these times unchanged."""
    in_utc = set(map(attrgetter("tzinfo"), times)) == {UTC}
    return in_utc and min(times) > _EPOCH and max(times).year in _YEARS


def is_clearly_a_date(text: str) -> bool:
    """Return whether the text has a day, a month and a year, unlike a count, version or word."""
    is_likely = len(text) < 60 and _YEAR.search(text) and len(_PART.findall(text)) >= 3
    return bool(is_likely and TimeReader(lambda _: True).read(text))


def ends_in_zone_name(text: str) -> bool:
    """Return whether the text ends in a zone abbreviation, such as CET, that `TimeReader` knows."""
    return text.rpartition(" ")[2] in _ZONE_HOURS


def infer_day_first(text: str) -> bool | None:
    """Return whether the day comes before the month in this date, or None if it is ambiguous."""
    if numbers := _NUMERIC_DATE.search(text):
        first, second = int(numbers[1]), int(numbers[3])
        if max(first, second) > 12 or numbers[2] == ".":
            return second <= 12
    return None


def time_getter(usual: Sequence[str], others: Sequence[str]) -> Getter:
    """Return a function that gets a record's time, joining date and time columns if necessary.

    Args:
        usual: The columns that have a usual name for a time, best first.
        others: The columns that have no other role.
    """
    others = [name for name in others if not _OTHER_EVENT.search(name)]
    clock = next((name for name in (*usual, *others) if _CLOCK_NAME.fullmatch(name.strip())), None)
    dates = [name for name in usual if name != clock]
    get_date = itemgetter(dates[0]) if dates else _only_date_getter(others)
    if clock is None:
        return get_date
    get_whole = itemgetter(usual[0]) if usual else get_date

    def get(record: Mapping[str, Any]) -> Any:
        if _CLOCK.match(str(record[clock])):
            return combine_day_and_time(get_date(record), record[clock])
        return get_whole(record) or (get_date(record) if dates else None)

    return get


def date_columns(record: Mapping[str, Any]) -> list[str]:
    """Return the columns whose values may be the record's creation time."""
    names = (name for name in record if not _OTHER_EVENT.search(name))
    return [name for name in names if _is_date(name, str(record[name]))]


def day_column(time_column: str, names: Iterable[str]) -> str | None:
    """Return the column that holds the date if `time_column` has only the time of day, or None."""
    return next((name for name in names if name != time_column and _DAY_NAME.fullmatch(name)), None)


def combine_day_and_time(day: object, time: Any) -> Any:
    """Prefix `time` with the date if it is only a time of day. Otherwise return it unchanged."""
    if not _CLOCK.match(str(time)):
        return time
    date = _MIDNIGHT.sub("", str(day or ""))
    return date if ":" in date or _UNIX_TIME.fullmatch(date) else f"{date} {time}".strip()


@lru_cache(maxsize=1024)
def _normalize(text: str) -> str:
    for pattern, plain in _LOCALE_REWRITES:
        text = pattern.sub(plain, text)
    return text


@lru_cache(maxsize=1024)
def _parse_free_form(text: str, day_first: bool) -> datetime:
    no_date = datetime(1, 1, 1)  # noqa: DTZ001
    return parser.parse(text, default=no_date, dayfirst=day_first, tzinfos=_offset_secs)


def _offset_secs(zone: str | None, offset: int | None) -> int:
    if offset is None and zone and zone not in _ZONE_HOURS:
        raise ValueError
    return int(_ZONE_HOURS.get(zone or "", 0) * 3600) if offset is None else offset


def _only_date_getter(names: Sequence[str]) -> Getter:
    """Return a getter for the only column of dates, which the first record with a date decides.

    If that record has several dates, the getter returns None.
    """
    undecided, dated = list(names), list[str]()

    def get(record: Mapping[str, Any]) -> Any:
        if undecided:
            dated[:] = (name for name in undecided if _is_date(name, str(record[name])))
            undecided[:] = [] if dated else [n for n in undecided if record[n] in (None, "")]
        return record[dated[0]] if len(dated) == 1 else None

    return get


def _is_date(name: str, text: str) -> bool:
    """Return whether a value is a date. A Unix time needs a suitable name: it could be an id."""
    is_unix = _UNIX_NAME.search(name) and _UNIX_TIME.fullmatch(text)
    return bool(is_unix or _SERIAL_TIME.fullmatch(text)) or is_clearly_a_date(text)
