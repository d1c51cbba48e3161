"""Turns columns as they were saved into impressions.

An impression has text for `cookie`, `campaign` and `product`, a boolean `click`, and, if it is
needed, `time` in UTC.
"""

from datetime import datetime
from functools import partial

import polars as pl

from rainband.apps.campaigns.columns import DAY, Columns
from rainband.connectors.files.time_columns import on_day
from rainband.connectors.files.times import TimeReader
from rainband.flow.source import Reject

_TRUE = ("true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "vrai", "verdadero", "vero", "waar")
_FALSE = ("false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "faux", "falso", "onwaar", "")
CLICKS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)

_TIME = pl.Datetime("us", "UTC")


def as_impressions(
    saved: pl.DataFrame, columns: Columns, where: str, reject: Reject
) -> pl.DataFrame:
    """`saved` has a column for each role, with no spaces around its text."""
    texts = (_as_text(saved[role]) for role in ("cookie", "campaign", "product"))
    frame = pl.DataFrame([*texts, _as_clicks(saved["click"])])
    faults = {
        "it has no campaign": frame["campaign"] == "",
        "its click is neither true nor false": frame["click"].is_null(),
    }
    if "time" in saved.columns:
        reader = TimeReader(partial(columns.is_day_first, where))
        frame = frame.with_columns(_as_times(_with_days(saved), reader))
        advice = f"if another column has that, name it with {columns.option_for('time')}"
        faults[f"its time is no date: {advice}"] = frame["time"].is_null()
    if not any(flags.any() for flags in faults.values()):
        return frame
    is_bad = pl.DataFrame(faults).select(pl.any_horizontal(pl.all())).to_series()
    for row in is_bad.arg_true():
        reason = next(reason for reason, flags in faults.items() if flags[row])
        reject(saved.row(row, named=True), f"{where}: {reason}")
    return frame.filter(~is_bad)


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String and not column.has_nulls():
        return column
    text = column.cast(pl.String).fill_null("")
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def _as_clicks(column: pl.Series) -> pl.Series:
    text = _as_text(column)
    clicks = text == "true"
    if (clicks | (text == "false")).all():
        return clicks
    spellings = text.unique()
    meanings = [CLICKS.get(spelling.casefold()) for spelling in spellings]
    return text.replace_strict(spellings, meanings, return_dtype=pl.Boolean)


def _with_days(saved: pl.DataFrame) -> pl.Series:
    times = saved["time"]
    if DAY in saved.columns and (text := _as_text(times)).str.contains(r"^\d\d?:").any():
        return pl.Series("time", list(map(on_day, saved[DAY], text)), pl.String)
    return times


def _as_times(column: pl.Series, reader: TimeReader) -> pl.Series:
    if column.dtype in (pl.Datetime, pl.Date):
        return column.cast(_TIME)
    text = _as_text(column)
    times = text.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False)
    if not (others := text.filter(times.is_null()).unique(maintain_order=True)).len():
        return times
    read: list[datetime | None] = list(map(reader.read, others))
    return times.fill_null(text.replace_strict(others, pl.Series(read, dtype=_TIME), default=None))
