"""The stateless column operators: making columns of records, filter, select and key_by."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import polars as pl

from rainband.flow.columns.expressions import Expressions
from rainband.flow.columns.rows import ColumnRows
from rainband.flow.operators.base import BatchContext, Stateless, UsedColumns
from rainband.flow.operators.error_handler import ErrorHandler, StepError
from rainband.flow.operators.rows import Rows


@dataclass
class ToColumns(Stateless):
    """Makes a frame of records. A record that does not fit the learnt types is a dead letter."""

    declared: Mapping[str, pl.DataType]
    """The columns that the sources have declared, which merged records may lack at first."""
    accepts_dataframes = needs_columns = gives_columns = keeps_times = learns_schema = True
    needs_whole_batches = True

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return used

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        df, refused = self.learner.conform(rows.values)
        if not self.learner.schema.keys() >= self.declared.keys():
            self.learner.adopt(self.declared)
            df, _ = self.learner.conform(df)
        rows = without_refused(rows, refused, self.error_handler)
        if refused and not len(df):  # Its columns may not be known yet.
            return Rows([])
        return ColumnRows(df).with_context_of(rows)


@dataclass
class ExpressionOperator(Stateless):
    """Evaluates expressions, and leaves out the rows on which they fail."""

    expressions: Expressions
    accepts_dataframes = needs_columns = gives_columns = keeps_times = True
    _judges_rows = False
    """Whether `_use` may still refuse any row, and so reports the successes."""

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return self.expressions.input_columns(used)

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        good, results = self.expressions.evaluate(cast(ColumnRows, rows), self.error_handler)
        if 0 < len(good) == len(rows) and not self._judges_rows:
            self.error_handler.succeeded()
        return self._use(good, results)

    def _use(self, rows: ColumnRows, results: pl.DataFrame) -> Rows:
        return rows.with_values(results)


@dataclass
class _Projection(ExpressionOperator):
    step_name: str | None = None

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if (name := self.step_name) and name in rows.values:
            raise StepError(
                f"name={name!r} names the step, but is also a column. To make a column called "
                f'"name", write name=pl.col({name!r}). Otherwise give the step another name.'
            )
        return super().apply(rows, batch)


class Select(_Projection):
    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return self.expressions.input_columns(frozenset())


class WithColumns(_Projection):
    def _use(self, rows: ColumnRows, results: pl.DataFrame) -> Rows:
        return rows.with_values(rows.values.with_columns(results.get_columns()))


class CheckColumns(ExpressionOperator):
    def _use(self, rows: ColumnRows, results: pl.DataFrame) -> Rows:
        return rows


class FilterColumns(ExpressionOperator):
    """Keeps the rows for which the one expression is true."""

    def _use(self, rows: ColumnRows, results: pl.DataFrame) -> Rows:
        if results.dtypes not in ([pl.Boolean()], [pl.Null()]):
            types = " and ".join(map(str, results.dtypes))
            raise StepError(
                f'a condition must be true or false, not {types}: compare, as in pl.col("n") > 0.'
            )
        return rows.where(results.to_series().cast(pl.Boolean))


class KeyByColumns(ExpressionOperator):
    def _use(self, rows: ColumnRows, results: pl.DataFrame) -> Rows:
        rows = replace(rows, keys=results)
        for name, dtype in results.schema.items():
            if dtype.is_nested() or dtype in (pl.Time, pl.Duration, pl.Object):
                raise StepError(f"the column {name!r} is {dtype}, which cannot be a key: cast it.")
            if dtype.is_float() and (nans := rows.keys[name].is_nan().arg_true()).len():
                refused = dict.fromkeys(nans, "cannot group by NaN, which equals nothing")
                rows = without_refused(rows, refused, self.error_handler)
        return rows


def without_refused(rows: Any, refused: dict[int, str], errors: ErrorHandler) -> Any:
    """Make dead letters of the rows at these positions, with these reasons. Return the others."""
    if not refused:
        if len(rows):
            errors.succeeded()
        return rows
    previous = -1
    records = rows.at(list(refused)).as_records().values
    for (position, reason), record in zip(refused.items(), records, strict=True):
        if position > previous + 1:
            errors.succeeded()
        errors.reject(record, reason)
        previous = position
    if previous < len(rows) - 1:
        errors.succeeded()
    return rows.without(refused)
