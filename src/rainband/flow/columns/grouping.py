"""What tables and windows of columns share: partial totals by group, their merging, and results."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import polars as pl

from rainband.core.terminal import shortened
from rainband.flow.columns.aggregations import ORDER, Aggregation
from rainband.flow.columns.expressions import Expressions
from rainband.flow.columns.rows import ColumnRows, keys_as_list
from rainband.flow.columns.schemas import SchemaLearner, concat
from rainband.flow.columns.state import KEY, by_key_hash, key_columns, keys_of, with_own_buffers
from rainband.flow.columns.stateless import ExpressionOperator, without_refused
from rainband.flow.operators.base import BatchContext, ShuffleBuffer, Stateful, UsedColumns
from rainband.flow.operators.error_handler import ErrorHandler, StepError
from rainband.flow.operators.rows import Rows

NO_KEY = "rainband.all"
"""The constant key of `key_by()` with no columns. Results leave it out."""
_MIN_STREAMING_ROWS = 20_000
"""Polars' streaming engine is faster for more rows than this, and slower to start."""
_MIN_SKIPPED_ROWS = 10_000
_ROWS_PER_BATCH, _ARRIVALS = 2**30, 2**72


class Aggregations:
    """The aggregates of one step, by name. A part of their partial form is `rainband.NAME.N`."""

    def __init__(self, by_name: Mapping[str, Aggregation]) -> None:
        self.by_name = dict(by_name)

    def __repr__(self) -> str:
        return repr(self.kinds)

    @property
    def kinds(self) -> dict[str, str]:
        return {name: aggregation.kind for name, aggregation in sorted(self.by_name.items())}

    @property
    def needs_order(self) -> bool:
        return any(aggregation.needs_order for aggregation in self.by_name.values())

    def part_names(self, name: str) -> list[str]:
        return [f"rainband.{name}.{n}" for n in range(self.by_name[name].width)]

    def partials(self, df: pl.DataFrame, by: Sequence[pl.Expr], *more: pl.Expr) -> pl.DataFrame:
        """Group rows by their keys and `by`. They have each aggregate's value under its name."""
        schema, parts, sparse = df.schema, list(more), []
        many = max(len(df) // 2, _MIN_SKIPPED_ROWS)
        for name, aggregation in self.by_name.items():
            exprs = aggregation.partial(pl.col(name), schema[name])
            named = list(map(pl.Expr.alias, exprs, self.part_names(name)))
            # A conditional distinct count has mostly nulls, and is several times as fast apart.
            if aggregation.is_costly and df[name].null_count() > many:
                sparse.append(df.drop_nulls(name).group_by(*key_columns(df), *by).agg(named))
            else:
                parts += named
        totals = _grouped(df, by, parts)
        for part in sparse:
            totals = totals.join(part, part.columns[:-1], "left", nulls_equal=True)
        names = [part for name in self.by_name for part in self.part_names(name)]
        return totals.select(pl.exclude(names), *names) if sparse else totals

    def merged(
        self, df: pl.DataFrame, by: Sequence[pl.Expr | str] = (), *more: pl.Expr
    ) -> pl.DataFrame:
        """Merge the partial totals that have the same keys and `by`."""
        parts = list(more)
        for name, aggregation in self.by_name.items():
            names = self.part_names(name)
            parts += map(pl.Expr.alias, aggregation.merge(list(map(pl.col, names))), names)
        return concat([_grouped(part, by, parts) for part in by_key_hash([df])])

    def results(self, schema: pl.Schema) -> list[pl.Expr]:
        """Return the expressions that make each aggregate's result from merged totals."""
        return [
            aggregation.finish(list(map(pl.col, names)), schema[names[0]]).alias(name)
            for name, aggregation in self.by_name.items()
            for names in [self.part_names(name)]
        ]


@dataclass
class SelectAggregateValues(ExpressionOperator):
    """Evaluates what each aggregate takes, and makes columns of keys that a function gave."""

    aggregations: Aggregations
    learns_schema = True

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return self.expressions.input_columns(frozenset())

    def _use(self, rows: ColumnRows, results: pl.DataFrame) -> Rows:
        for name, dtype in results.schema.items():
            aggregation = self.aggregations.by_name[name]
            if not aggregation.needs_numbers or dtype.is_numeric():
                continue
            if dtype not in (pl.Null, pl.Boolean, pl.Duration):
                columns = ", ".join(map(repr, aggregation.value.meta.root_names()))
                raise StepError(
                    f"the aggregate {name!r} needs numbers, but its values from {columns} are "
                    f"{dtype}{_example_of_text(results[name])}: cast them, or declare the "
                    "column's type with schema= on the source."
                )
        if isinstance(rows.keys, list):
            keys, refused = self.learner.conform(list(map(_key_as_record, rows.keys)))
            kept = without_refused(rows, refused, self.error_handler)
            results = rows.with_values(results).without(refused).values
            rows = replace(kept, keys=keys)
        return rows.with_values(results) if rows.keys.width else Rows([])


def _example_of_text(values: pl.Series) -> str:
    """Point to a value that is no number, since one such cell makes a whole column text."""
    if values.dtype != pl.String:
        return ""
    texts = values.filter(values.cast(pl.Float64, strict=False).is_null()).drop_nulls()
    return f", such as {shortened(texts[0], 40)!r}" if len(texts) else ""


@dataclass
class GroupOperator(Stateful):
    """Keeps partial totals by group. Senders make them, unless the order of rows matters."""

    aggregations: Aggregations
    key_names: list[str] | None
    """None if a function makes the keys."""
    accepts_dataframes = needs_columns = gives_columns = True
    accepts_updates = False
    _has_shown_columns = False
    _emitted_schema = None
    """The types of the totals that `_emitted` turns into results."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"aggregates": self.aggregations.kinds, "keys": self.key_names}

    @property
    def needs_order(self) -> bool:
        return self.aggregations.needs_order

    @property
    def is_commutative(self) -> bool:
        return not self.aggregations.needs_order

    @property
    def _held(self) -> Aggregations:
        """The aggregates in the form that the state has."""
        return self.aggregations

    def shuffle_buffer(self, error_handler: ErrorHandler) -> ShuffleBuffer:
        return ShuffleBuffer() if self.needs_order else _Combiner(self)

    @abstractmethod
    def partials(self, df: pl.DataFrame, rows: ColumnRows) -> pl.DataFrame:
        """Return the partial totals of `df`, which has the keys and values of the rows."""

    def _arrived(self, rows: Rows, batch: BatchContext) -> pl.DataFrame | None:
        """Return the batch's partial totals, or None if nothing came."""
        if not isinstance(rows, ColumnRows):
            return None
        if not self.needs_order:
            return rows.values
        order = pl.int_range(pl.len(), dtype=pl.Int128) + _wide(batch.number * _ROWS_PER_BATCH)
        if rows.times is not None:
            order += pl.lit(rows.times).cast(pl.Int128) * _wide(_ARRIVALS)
        df = _keys_and_values(rows).with_columns(order.alias(ORDER))
        return with_own_buffers(self.partials(df, rows))

    def _emit(self, totals: pl.DataFrame, *bounds: pl.Expr) -> ColumnRows:
        """Return the results of merged totals, in order of the last of `bounds` and then keys."""
        self._has_shown_columns = True
        keys = [name.removeprefix(KEY) for name in key_columns(totals) if name != KEY + NO_KEY]
        if (schema := totals.schema) != self._emitted_schema:
            named = (pl.col(KEY + name).alias(name) for name in keys)
            self._emitted = Expressions([*named, *bounds, *self._held.results(schema)])
            self._emitted_schema = schema
        _, df = self._emitted.evaluate(ColumnRows(totals), self.error_handler)
        if 0 < len(df) == len(totals):
            self.error_handler.succeeded()
        order = [*(expr.meta.output_name() for expr in bounds[-1:]), *keys]
        return ColumnRows.sorted_results(self.number, df, order)

    def _peek(self, totals: pl.DataFrame, *bounds: pl.Expr) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yield the key of each merged total, and its `bounds` and results by name."""
        keys = keys_of(totals)
        results = totals.select(*bounds, *self._held.results(totals.schema))
        listed = [None] * len(keys) if keys.columns == [KEY + NO_KEY] else keys_as_list(keys)
        return zip(listed, results.iter_rows(named=True), strict=True)

    def _flat_rows(self, totals: pl.DataFrame, *bounds: pl.Expr) -> Iterator["KeyedRow"]:
        names = [name.removeprefix(KEY) for name in key_columns(totals) if name != KEY + NO_KEY]
        for key, results in self._peek(totals, *bounds):
            row = KeyedRow(zip(names, key if len(names) > 1 else [key], strict=False), **results)
            row.key = key
            yield row


class KeyedRow(dict[str, Any]):
    """A flat row that also knows its key, by which a panel follows it."""

    __slots__ = ("key",)
    key: Any


class _Combiner(ShuffleBuffer):
    """Makes partial totals before the shuffle."""

    def __init__(self, operator: GroupOperator) -> None:
        super().__init__()
        self._operator = operator

    def take(self, *, is_checkpoint: bool) -> Rows:
        pieces, self._pieces = cast(list[ColumnRows], self._pieces), []
        if not pieces:
            return Rows([])
        df = concat([self._operator.partials(_keys_and_values(rows), rows) for rows in pieces])
        df = with_own_buffers(df)
        return ColumnRows(df, keys_of(df))


def keys_as_frame(keys: Collection[Any], held: pl.DataFrame) -> pl.DataFrame:
    """Return those of the Python keys that could be among the keys of `held`, as its columns."""
    schema = keys_of(held).schema
    typed = {name: dtype for name, dtype in schema.items() if dtype != pl.Null}
    parts = (key if isinstance(key, tuple) else (key,) for key in keys)
    records = [dict(zip(schema, key, strict=True)) for key in parts if len(key) == len(schema)]
    found, _ = SchemaLearner(typed).conform(records)
    return concat([pl.DataFrame(schema=schema), found])


def with_keys(df: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    """Return the rows that have these keys."""
    if keys_of(df).dtypes != keys.dtypes:
        both = concat([keys, df])
        keys, df = both[: len(keys)].select(keys.columns), both[len(keys) :]
    return df.join(keys, keys.columns, "semi", nulls_equal=True)


def _keys_and_values(rows: ColumnRows) -> pl.DataFrame:
    return rows.values.hstack([column.alias(KEY + column.name) for column in rows.keys])


def _key_as_record(key: Any) -> dict[str, Any]:
    if isinstance(key, tuple):
        return {f"key_{number}": part for number, part in enumerate(key, 1)}
    return {"key": key}


def _grouped(df: pl.DataFrame, by: Sequence[pl.Expr | str], parts: list[pl.Expr]) -> pl.DataFrame:
    groups = df.lazy().group_by(*key_columns(df), *by).agg(parts)
    return groups.collect(engine="streaming" if len(df) > _MIN_STREAMING_ROWS else "in-memory")


def _wide(number: int) -> pl.Expr:
    return pl.lit(number, pl.Int128)
