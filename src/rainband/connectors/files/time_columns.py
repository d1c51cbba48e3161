"""Finds when each record was made, in columns that nobody has named."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from rainband.connectors.files.times import is_plainly_a_date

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


def time_getter(usual: Sequence[str], others: Sequence[str]) -> Getter:
    """`usual` are the columns with a time's usual names, best first. `others` have no role."""
    others = [name for name in others if not _OTHER_EVENT.search(name)]
    clock = next((name for name in (*usual, *others) if _CLOCK_NAME.fullmatch(name.strip())), None)
    dates = [name for name in usual if name != clock]
    get_date = itemgetter(dates[0]) if dates else _sole_date(others)
    if clock is None:
        return get_date
    get_whole = itemgetter(usual[0]) if usual else get_date

    def get(record: Mapping[str, Any]) -> Any:
        if _CLOCK.match(str(record[clock])):
            return on_day(get_date(record), record[clock])
        return get_whole(record) or (get_date(record) if dates else None)

    return get


def dated_columns(record: Mapping[str, Any]) -> list[str]:
    """Those that may say when the record was made."""
    names = (name for name in record if not _OTHER_EVENT.search(name))
    return [name for name in names if _is_date(name, str(record[name]))]


def day_column(time_column: str, names: Iterable[str]) -> str | None:
    """The one that would have the date, if the other has only the time of day."""
    return next((name for name in names if name != time_column and _DAY_NAME.fullmatch(name)), None)


def on_day(day: object, time: Any) -> Any:
    """The whole time, where `time` may be only the time of day."""
    if not _CLOCK.match(str(time)):
        return time
    date = _MIDNIGHT.sub("", str(day or ""))
    return date if ":" in date or _UNIX_TIME.fullmatch(date) else f"{date} {time}".strip()


def _sole_date(names: Sequence[str]) -> Getter:
    """The first record that has any date decides. If it has several, there is no telling."""
    undecided, dated = list(names), list[str]()

    def get(record: Mapping[str, Any]) -> Any:
        if undecided:
            dated[:] = (name for name in undecided if _is_date(name, str(record[name])))
            undecided[:] = [] if dated else [n for n in undecided if record[n] in (None, "")]
        return record[dated[0]] if len(dated) == 1 else None

    return get


def _is_date(name: str, text: str) -> bool:
    """Without a telling name, a Unix time may as well be an id."""
    is_unix = _UNIX_NAME.search(name) and _UNIX_TIME.fullmatch(text)
    return bool(is_unix or _SERIAL_TIME.fullmatch(text)) or is_plainly_a_date(text)
