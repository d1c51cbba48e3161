"""Gives the rows of a frame the timestamps that a column or an expression holds."""

from typing import Any, cast

import polars as pl

from rainband.flow.columns.parsing import parse_column
from rainband.flow.columns.rows import ColumnRows
from rainband.flow.columns.stateless import ExpressionOperator, without_refused
from rainband.flow.columns.widening import TEXT_TYPES
from rainband.flow.operators.error_handler import StepError
from rainband.flow.operators.rows import Rows
from rainband.flow.times import DAY, MAX_TIMESTAMP_SECS, SECOND, timestamp_micros

_MICROS_PER_UNIT = {"ms": 1000, "us": 1}
_MAX_MICROS = 253_402_300_800 * SECOND
"""The year 10000, where Python's datetimes end."""


class AssignColumnTimestamps(ExpressionOperator):
    """Polars converts the usual values, and the rule for single records decides the others."""

    _judges_rows = assigns_times = True

    def _use(self, rows: ColumnRows, results: pl.DataFrame) -> Rows:
        column = results.to_series()
        times, refused = _usual_times(column), {}
        if times.has_nulls():
            positions, converted = times.is_null().arg_true(), []
            for position, value in zip(
                positions, _as_values(column.gather(positions)), strict=True
            ):
                try:
                    converted.append(timestamp_micros(value))
                except (TypeError, ValueError) as error:
                    converted.append(0)
                    refused[position] = f"{type(error).__name__}: {error}"
            times = times.scatter(positions, converted)
        return cast(Rows, without_refused(rows.with_times(times), refused, self.error_handler))


def as_datetimes(micros: pl.Expr) -> pl.Expr:
    return micros.cast(pl.Datetime("us", "UTC"))


def _usual_times(column: pl.Series) -> pl.Series:
    """Return microseconds since 1970, or null for a value that needs a closer look."""
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime):
        ticks = column.cast(pl.Int64)
        if dtype.time_unit == "ns":
            return ticks // 1000
        scale = _MICROS_PER_UNIT[dtype.time_unit]
        return _within(ticks, _MAX_MICROS // scale) * scale
    if dtype == pl.Date:
        return _within(column.to_physical().cast(pl.Int64), _MAX_MICROS // DAY) * DAY
    if dtype.is_numeric() or dtype == pl.Null:
        secs = _within(column.cast(pl.Float64), MAX_TIMESTAMP_SECS)
        return (
            secs.cast(pl.Int64) * SECOND if dtype.is_integer() else (secs * SECOND).round()
        ).cast(pl.Int64, strict=False)
    if dtype not in TEXT_TYPES:
        raise StepError(
            f"the time {column.name!r} is {dtype}: "
            "use a datetime, ISO 8601 text or seconds since 1970."
        )
    times = parse_column(column.cast(pl.String), pl.Datetime("ns", "UTC"))
    return times.to_physical() // 1000


def _within(numbers: pl.Series, limit: int) -> pl.Series:
    """Replace the numbers whose magnitude is `limit` or more by null."""
    low, high = cast(float | None, numbers.min()), cast(float | None, numbers.max())
    if low is None or high is None or -limit < low <= high < limit:
        return numbers
    return numbers.set(~numbers.is_between(-limit, limit, closed="none"), None)


def _as_values(column: pl.Series) -> list[Any]:
    """Return Python values. A time beyond the range of Python's types is given as a number."""
    return list((column.to_physical() if column.dtype.is_temporal() else column).to_list())
