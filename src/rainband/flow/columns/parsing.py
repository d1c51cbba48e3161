"""Parses text as a column's type: one value at a time, or the usual forms of a column at once."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from rainband.flow.columns.widening import nulls

NANOSECONDS_IN = {"ms": 10**6, "us": 10**3, "ns": 1}
BOOLEANS = {
    "true": True,
    "True": True,
    "TRUE": True,
    "false": False,
    "False": False,
    "FALSE": False,
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_INTEGER = r"[+-]?[0-9]{1,39}"
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
_FLOAT = rf"{_NUMBER}|[+-]?(?:inf|Infinity)|NaN|nan"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_SUBMICROSECONDS = re.compile(r"[.,][0-9]{6}([0-9]+)")
_USUAL_TIME = re.compile(rf"{_DATE}([T ])[0-9:]{{8}}(?:\.([0-9]+))?(Z|[+-][0-9:]{{5}})?")
_MAX_UNUSUAL_SHARE = 0.05
_FRACTION_DIGITS = {"ms": 3, "us": 6, "ns": 9}


class Nanoseconds(int):
    """An instant since 1970. Python's `datetime` stops at microseconds."""


def parse(text: str, dtype: pl.DataType) -> Any:
    """Return the value that the text spells in this type, or else the text itself."""
    with suppress(ValueError, KeyError, OverflowError):
        match dtype:
            case pl.Datetime():
                return _parse_instant(text, dtype.time_zone)
            case pl.Date():
                return date.fromisoformat(text)
            case pl.Time():
                return time.fromisoformat(text)
            case pl.Boolean():
                return BOOLEANS[text]
            case _ if dtype.is_float() and re.fullmatch(_FLOAT, text):
                return int(text) if re.fullmatch(_INTEGER, text) else float(text)
            case _ if dtype.is_numeric() and re.fullmatch(_NUMBER, text):
                return Decimal(text)
    return text


def parse_column(texts: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Parse a whole column as `parse` would. Text in an unusual form gives null."""
    parsed = nulls(texts.name, dtype, len(texts))
    shape = re.sub("[0-9]", "0", str(texts.first(ignore_nulls=True))[:40])
    for parser in _guarded_parsers(shape if dtype.is_temporal() else "", dtype):
        parsed = texts.to_frame().select(parser).to_series()
        if parsed.null_count() - texts.null_count() <= len(texts) * _MAX_UNUSUAL_SHARE:
            break
    return parsed


def nanoseconds_since_epoch(moment: datetime, zone: str | None) -> int:
    """Count from 1970. A time without a zone is in the column's `zone`, or else in UTC."""
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)
    return nanoseconds_in(moment - _EPOCH)


def nanoseconds_in(duration: timedelta) -> int:
    return ((duration.days * 86_400 + duration.seconds) * 10**6 + duration.microseconds) * 1000


def _parse_instant(text: str, zone: str | None) -> Nanoseconds:
    extra = found[1].rstrip("0") if (found := _SUBMICROSECONDS.search(text)) else ""
    if len(extra) > 3:
        raise ValueError(text)
    whole = nanoseconds_since_epoch(datetime.fromisoformat(text), zone)
    return Nanoseconds(whole + int(extra.ljust(3, "0")))


@lru_cache
def _guarded_parsers(first: str, dtype: pl.DataType) -> list[pl.Expr]:
    return [
        pl.when(pl.first().str.contains(f"^(?:{pattern})$")).then(value)
        for pattern, value in _column_parsers(first, dtype)
    ]


def _column_parsers(first: str, dtype: pl.DataType) -> Iterator[tuple[str, pl.Expr]]:
    """Yield patterns on which Polars agrees with `parse`, each with its parser, fastest first."""
    text = pl.first()
    match dtype:
        case pl.Datetime() if shape := _USUAL_TIME.fullmatch(first):
            separator, digits, zone = shape[1], len(shape[2] or ""), shape[3]
            most = _FRACTION_DIGITS[dtype.time_unit]
            # Polars parses a fixed width seven times as fast.
            if digits in (0, 3, 6, 9) and digits <= most:
                fixed = (rf"\.[0-9]{{{digits}}}", f".%{digits}f") if digits else ("", "")
                yield _instant_parser(dtype, separator, *fixed, zone)
            any_width = rf"(?:\.[0-9]{{1,{most}}}0{{0,{9 - most}}})?", "%.f"
            yield _instant_parser(dtype, separator, *any_width, zone)
        case pl.Date():
            yield "[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}", text.str.to_date("%F", strict=False)
        case pl.Decimal():
            fraction = rf"(?:\.[0-9]{{1,{dtype.scale}}})?" if dtype.scale else ""
            yield rf"-?[0-9]{{1,38}}{fraction}", text.cast(dtype, strict=False)
        case pl.Boolean():
            yield "|".join(BOOLEANS), text.str.len_bytes() == len("true")
        case pl.Float64():
            yield r"-?[0-9]{1,15}\.[0-9]+|-?[1-9][0-9]{0,14}|0", text.cast(dtype, strict=False)
        case _ if dtype.is_integer():
            yield "-?[0-9]{1,38}", text.cast(dtype, strict=False)


def _instant_parser(
    dtype: pl.Datetime, separator: str, fraction: str, fraction_layout: str, zone: str | None
) -> tuple[str, pl.Expr]:
    # Polars also takes leap seconds, and overflows on years that nanoseconds cannot hold.
    pattern = "(?:1[7-9]|2[01])[0-9]{2}-[0-9]{2}-[0-9]{2}" + separator
    pattern += "[0-9]{2}:[0-9]{2}:[0-5][0-9]" + fraction
    layout = f"%Y-%m-%d{separator}%H:%M:%S{fraction_layout}"
    if zone is None or zone == "Z":
        pattern, layout = pattern + (zone or ""), layout + (zone or "")
    else:
        pattern, layout = pattern + "[+-][01][0-9]:[0-5][0-9]", layout + "%:z"
    value = pl.first().str.to_datetime(layout, time_unit=dtype.time_unit, strict=False, cache=False)
    if zone is None and dtype.time_zone:
        return pattern, value.dt.replace_time_zone(
            dtype.time_zone, ambiguous="null", non_existent="null"
        )
    return pattern, value.to_physical().cast(dtype)
