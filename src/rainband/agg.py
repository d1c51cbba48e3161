"""The aggregate functions for `agg()`, on a keyed stream or on windows.

Each takes a column's name or a Polars expression, and skips nulls. With no values, a count is 0
and any other result is null.
"""

import polars as pl

from rainband.core.errors import TopologyError
from rainband.flow.columns import aggregations
from rainband.flow.columns.aggregations import Aggregation
from rainband.flow.columns.expressions import as_expression

__all__ = [
    "Aggregation",
    "approx_count_distinct",
    "count",
    "count_distinct",
    "first",
    "last",
    "max",
    "mean",
    "min",
    "quantile",
    "std",
    "sum",
]


def count(value: str | pl.Expr | None = None) -> Aggregation:
    """Count the rows, or the values that are not null."""
    if value is None:
        return aggregations.CountRows(pl.lit(None))
    return aggregations.Count(as_expression(value))


def sum(value: str | pl.Expr) -> Aggregation:
    """Add up numbers or durations. Integers and decimals are exact, and true counts as 1."""
    return aggregations.Sum(as_expression(value))


def min(value: str | pl.Expr) -> Aggregation:
    return aggregations.Min(as_expression(value))


def max(value: str | pl.Expr) -> Aggregation:
    return aggregations.Max(as_expression(value))


def mean(value: str | pl.Expr) -> Aggregation:
    """Return the mean as a float. A duration counts as its seconds."""
    return aggregations.Mean(as_expression(value))


def std(value: str | pl.Expr) -> Aggregation:
    """Return the sample standard deviation, which is null for fewer than two values."""
    return aggregations.Std(as_expression(value))


def first(value: str | pl.Expr) -> Aggregation:
    """Return the value with the earliest event time. For equal times or none, the first to come."""
    return aggregations.First(as_expression(value))


def last(value: str | pl.Expr) -> Aggregation:
    """Return the value with the latest event time. For equal times or none, the last to come."""
    return aggregations.Last(as_expression(value))


def count_distinct(value: str | pl.Expr) -> Aggregation:
    """Count the different values exactly. The state holds each of them."""
    return aggregations.CountDistinct(as_expression(value))


def approx_count_distinct(value: str | pl.Expr) -> Aggregation:
    """Count the different values in 16 KiB: exactly up to 256, then with 0.8% standard error."""
    return aggregations.ApproxCountDistinct(as_expression(value))


def quantile(value: str | pl.Expr, quantile: float) -> Aggregation:
    """Return a number within 1% of the value that this share of the others are below.

    That is the value with the index `floor(quantile * (count - 1))` in order. NaN is skipped.
    """
    if not (isinstance(quantile, int | float) and 0 <= quantile <= 1):
        raise TopologyError(f"A quantile cannot be {quantile!r}: use 0 to 1, such as 0.95.")
    return aggregations.Quantile(as_expression(value), quantile)
