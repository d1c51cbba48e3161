"""The aggregate functions of `rainband.agg`. Each has a partial form, as columns that merge."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

ORDER = "rainband.order"
"""The column that ranks rows by their time, and then by their arrival."""

QUANTILE_ERROR = 0.01
_BUCKET_RATIO = (1 + QUANTILE_ERROR) / (1 - QUANTILE_ERROR)


@dataclass(frozen=True, eq=False)
class Aggregation(ABC):
    """An aggregate of the values of one expression. Nulls are skipped.

    `partial` and `merge` are evaluated for each group, and both return `width` columns.
    """

    value: pl.Expr
    width: ClassVar[int] = 1
    needs_numbers: ClassVar[bool] = False
    needs_order: ClassVar[bool] = False
    is_costly: ClassVar[bool] = False
    """Whether `partial` is slow for each row, even a null one, and its one part may be null."""

    @property
    def kind(self) -> str:
        """Identifies the partial form. A state that has another is refused."""
        return type(self).__name__

    @abstractmethod
    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]: ...

    @abstractmethod
    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]: ...

    def finish(self, parts: Sequence[pl.Expr], dtype: pl.DataType) -> pl.Expr:
        """Return the result from merged parts, row by row. `dtype` is that of the first part."""
        return parts[0]


class Count(Aggregation):
    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        return [value.count().cast(pl.Int64)]

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        return [parts[0].sum()]


class CountRows(Count):
    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        return [pl.len().cast(pl.Int64)]


class Sum(Aggregation):
    """Integers are added in 128 bits, because Polars would let 64 bits overflow silently."""

    needs_numbers = True

    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        if dtype.is_float():
            value = value.cast(pl.Float64)
        elif isinstance(dtype, pl.Decimal):
            value = value.cast(pl.Decimal(38, dtype.scale))
        elif dtype != pl.Duration:
            value = value.cast(pl.Int128)
        return self.merge([value])

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        return [pl.when(parts[0].count() > 0).then(parts[0].sum())]

    def finish(self, parts: Sequence[pl.Expr], dtype: pl.DataType) -> pl.Expr:
        return parts[0].cast(pl.Int64) if dtype == pl.Int128 else parts[0]


class Min(Aggregation):
    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        return self.merge([value])

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        return [parts[0].min()]


class Max(Min):
    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        return [parts[0].max()]


class Mean(Aggregation):
    width, needs_numbers = 2, True

    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        return [_as_float(value, dtype).sum(), value.count().cast(pl.Int64)]

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        return [part.sum() for part in parts]

    def finish(self, parts: Sequence[pl.Expr], dtype: pl.DataType) -> pl.Expr:
        total, count = parts
        return pl.when(count > 0).then(total / count)


class Std(Aggregation):
    """Keeps the count, the mean and the squared deviations, which keeps its precision."""

    width, needs_numbers = 3, True

    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        number, count = _as_float(value, dtype), value.count().cast(pl.Int64)
        return [count, number.mean(), number.var(ddof=0) * count]

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        count, mean, squares = parts
        overall = pl.when(count.sum() > 0).then((count * mean).sum() / count.sum())
        return [count.sum(), overall, (squares + count * (mean - overall) ** 2).sum()]

    def finish(self, parts: Sequence[pl.Expr], dtype: pl.DataType) -> pl.Expr:
        count, _, squares = parts
        return pl.when(count > 1).then((squares / (count - 1)).sqrt())


class First(Aggregation):
    width, needs_order = 2, True

    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        return self.merge([value, pl.when(value.is_not_null()).then(pl.col(ORDER))])

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        value, order = parts
        return [value.min_by(order), order.min()]


class Last(First):
    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        value, order = parts
        return [value.max_by(order), order.max()]


class CountDistinct(Aggregation):
    is_costly = True

    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        return [value.drop_nulls().unique()]

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        return [_items(parts[0]).unique()]

    def finish(self, parts: Sequence[pl.Expr], dtype: pl.DataType) -> pl.Expr:
        return parts[0].list.len().cast(pl.Int64)


class ApproxCountDistinct(Aggregation):
    """Keeps a HyperLogLog sketch. Python hashes the values, as Polars' hash changes by version."""

    is_costly = True

    def __init__(self, value: pl.Expr) -> None:
        super().__init__(value)
        # Not at the top, since NumPy is slow to import. Loading it now has it sent to Storm.
        import rainband.flow.columns.sketch  # noqa: F401

    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        from rainband.flow.columns import sketch

        def sketch_of(values: pl.Series) -> bytes:
            return sketch.as_bytes(sketch.sketch_of(values.to_list()))

        distinct = _as_bytes(value, dtype).drop_nulls().unique()
        return [distinct.map_batches(sketch_of, pl.Binary, returns_scalar=True)]

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        from rainband.flow.columns import sketch

        sketches = parts[0].fill_null(b"")
        return [sketches.map_batches(sketch.union_of_encoded, pl.Binary, returns_scalar=True)]

    def finish(self, parts: Sequence[pl.Expr], dtype: pl.DataType) -> pl.Expr:
        from rainband.flow.columns import sketch

        def estimates(sketches: pl.Series) -> pl.Series:
            counts = [sketch.estimate(sketch.from_bytes(content)) for content in sketches]
            return pl.Series(counts, dtype=pl.Int64)

        return parts[0].map_batches(estimates, pl.Int64, is_elementwise=True)


@dataclass(frozen=True, eq=False)
class Quantile(Aggregation):
    """Counts the values in buckets whose widths grow by a fixed ratio, as DDSketch does."""

    quantile: float
    width, needs_numbers = 2, True

    def partial(self, value: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
        number = _as_float(value, dtype)
        exponent = (number.abs().log() / math.log(_BUCKET_RATIO)).ceil()
        middle = number.sign() * _BUCKET_RATIO**exponent * (1 - QUANTILE_ERROR)
        buckets = middle.drop_nulls().drop_nans()
        return [buckets.unique(maintain_order=True), buckets.unique_counts().cast(pl.Int64)]

    def merge(self, parts: Sequence[pl.Expr]) -> list[pl.Expr]:
        buckets, counts = map(_items, parts)
        is_last = buckets.sort().is_last_distinct()
        totals = counts.sort_by(buckets).cum_sum().filter(is_last)
        return [buckets.sort().filter(is_last), totals - totals.shift(fill_value=0)]

    def finish(self, parts: Sequence[pl.Expr], dtype: pl.DataType) -> pl.Expr:
        buckets, counts = parts
        rank = ((pl.element().sum() - 1) * self.quantile).floor()
        below = counts.list.eval(pl.element().cum_sum() <= rank).list.sum()
        return buckets.list.get(below, null_on_oob=True)


def _items(lists: pl.Expr) -> pl.Expr:
    return lists.explode(empty_as_null=False, keep_nulls=False)


def _as_float(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.Duration:
        return value.dt.total_seconds(fractional=True)
    return value.cast(pl.Float64)


def _as_bytes(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return bytes that are equal for equal values, also after their type has widened."""
    if dtype == pl.Binary:
        return value
    if dtype == pl.Datetime:
        value = value.dt.epoch("us").cast(pl.Int128) * 1000 + value.dt.nanosecond() % 1000
    elif dtype.is_float():
        value = pl.when(value == 0).then(0.0).otherwise(value)  # Minus zero is zero too.
    elif dtype.is_temporal():
        value = value.to_physical()
    elif dtype.is_nested():
        value = pl.when(value.is_not_null()).then(pl.struct(value).struct.json_encode())
    text = value.cast(pl.String)
    return (text.str.strip_suffix(".0") if dtype.is_float() else text).cast(pl.Binary)
