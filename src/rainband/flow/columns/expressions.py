"""Checks that expressions work row by row, and evaluates them so that a bad row fails alone."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, product

import polars as pl

from rainband.core.errors import TopologyError
from rainband.core.runtime.failure import Failure
from rainband.flow.columns.rows import ColumnRows
from rainband.flow.columns.widening import frame_of
from rainband.flow.operators.error_handler import ErrorHandler, StepError

POLARS_ERRORS = (Exception, pl.exceptions.PanicException)
COMMON_TYPES: tuple[pl.DataType, ...] = (
    pl.String(),
    pl.Int64(),
    pl.Boolean(),
    pl.Datetime("us", "UTC"),
    pl.Datetime("us"),
    pl.List(pl.String),
    pl.List(pl.Int64),
    pl.Duration("us"),
    pl.Binary(),
)
"""What a column may turn out to be, if it has had only nulls."""
_MAX_GUESSES = 1000
_MAX_LISTED_COLUMNS = 50
_HEIGHT = pl.repeat(None, pl.len()).alias("rainband.height")
"""Makes a result as long as its input, even if all the other expressions are constants."""


class Expressions:
    """Expressions whose value for a row depends on that row alone."""

    def __init__(
        self, unnamed: Iterable[object], named: Mapping[str, object] | None = None
    ) -> None:
        self.exprs = [as_expression(item) for given in unnamed for item in _flattened(given)]
        self.exprs += [as_expression(given).alias(name) for name, given in (named or {}).items()]
        # Polars cannot judge some, such as selectors, until it knows the columns.
        self._unchecked = [expr for expr in self.exprs if not _check_row_wise(expr)]
        self._names = None if self._unchecked else self.names
        self._copied = list(map(_copied_column, self.exprs))
        self._computed = [expr for expr in self.exprs if _copied_column(expr) is None]

    def __repr__(self) -> str:
        """For fingerprints, so it has only what every version of Polars gives alike."""
        return repr([(_output_name(expr), sorted(expr.meta.root_names())) for expr in self.exprs])

    @property
    def names(self) -> list[str] | None:
        """The names of the results, or None if they depend on the input's columns."""
        names = list(map(_output_name, self.exprs))
        return None if None in names else list(map(str, names))

    def input_columns(self, others: frozenset[str] | None) -> frozenset[str] | None:
        """Return the columns that the expressions read, with `others`. None stands for all."""
        if others is None or any(expr.meta.has_multiple_outputs() for expr in self.exprs):
            return None
        return others.union(*(expr.meta.root_names() for expr in self.exprs))

    def evaluate(self, rows: ColumnRows, errors: ErrorHandler) -> tuple[ColumnRows, pl.DataFrame]:
        """Return the rows on which the expressions succeed, and their results.

        Raise `StepError` if they would fail on any row of these column types. If no row fails, the
        caller must report the success.
        """
        try:
            results = self._select(rows.values)
        except POLARS_ERRORS:
            return self._evaluate_with_care(rows, errors)
        self._check_the_rest(rows.values)
        return rows, results

    def _select(self, df: pl.DataFrame) -> pl.DataFrame:
        if self._names:  # Most results are only columns, which need no query.
            computed = iter(df.select(self._computed) if self._computed else ())
            columns = (
                next(computed) if copied is None else df.get_column(copied).alias(name)
                for copied, name in zip(self._copied, self._names, strict=True)
            )
            return frame_of(
                [c if len(c) == len(df) else c.new_from_index(0, len(df)) for c in columns]
            )
        # `_HEIGHT` is a last resort, because it makes Polars copy the results into one chunk.
        if len(results := df.select(self.exprs)) == len(df):
            return results
        return df.select(*self.exprs, _HEIGHT).drop(_HEIGHT.meta.output_name())

    def _check_the_rest(self, df: pl.DataFrame) -> None:
        for expr in self._unchecked:
            # Polars moves a limit before a step only if that step works row by row.
            if df.head(2).lazy().with_columns(expr).head(1).explain().startswith("SLICE"):
                raise StepError(_not_row_wise(expr))
        self._unchecked = []

    def _evaluate_with_care(
        self, rows: ColumnRows, errors: ErrorHandler
    ) -> tuple[ColumnRows, pl.DataFrame]:
        guesses = self._types_for_nulls(rows.values.clear())
        typed = rows.values.cast(guesses)  # type: ignore[arg-type]
        self._check_the_rest(typed)
        pieces, failed = [self._select(typed.clear())], []
        for position, outcome in self._bisect(typed, 0):
            if isinstance(outcome, pl.DataFrame):
                pieces.append(outcome)
                errors.succeeded()
            else:
                failed.append(position)
                (record,) = rows.at([position]).as_records().values
                errors.failed(record, Failure(type(outcome)(_cause(outcome)), ()))
        results = pl.concat(pieces, rechunk=True)
        return rows.without(failed), untyped_nulls(results) if guesses else results

    def _bisect(
        self, df: pl.DataFrame, start: int
    ) -> Iterator[tuple[int, pl.DataFrame | BaseException]]:
        """Yield the results of each run of good rows, and the error of each bad row, in order."""
        try:
            results = self._select(df)
        except POLARS_ERRORS as error:
            if half := len(df) // 2:
                yield from self._bisect(df[:half], start)
                yield from self._bisect(df[half:], start + half)
            else:
                yield start, error
        else:
            yield start, results

    def _types_for_nulls(self, empty: pl.DataFrame) -> dict[str, pl.DataType]:
        """Return types that suit the expressions, for the columns that have had only nulls."""
        guesses: dict[str, pl.DataType] = {}
        for expr in self.exprs:
            if missing := [name for name in expr.meta.root_names() if name not in empty.columns]:
                raise StepError(no_such_column(missing[0], empty.columns))
            guesses |= _guess_types(expr, empty.cast(guesses))  # type: ignore[arg-type]
        try:
            self._select(empty.cast(guesses))  # type: ignore[arg-type]
        except POLARS_ERRORS as error:
            raise StepError(f"{_cause(error)}.") from None
        return guesses


def as_expression(given: object) -> pl.Expr:
    """As in Polars, text names a column, and any other value is a constant."""
    if isinstance(given, pl.Expr):
        return given
    if isinstance(given, str):
        return pl.col(given)
    if not callable(given):
        with suppress(TypeError):
            return pl.lit(given)
    raise TopologyError(
        f'Expected a column\'s name or a Polars expression such as pl.col("price"), not {given!r}.'
    )


def untyped_nulls(df: pl.DataFrame) -> pl.DataFrame:
    """Take the type from each column that has only nulls, since it may come from a guess."""
    return df.with_columns(
        pl.lit(None).alias(column.name) for column in df if column.null_count() == len(df)
    )


def no_such_column(name: str, columns: list[str]) -> str:
    listed = ", ".join(map(repr, columns[:_MAX_LISTED_COLUMNS]))
    more = len(columns) - _MAX_LISTED_COLUMNS
    return (
        f"there is no column {name!r}. The columns are {listed}{f' and {more} more' * (more > 0)}. "
        "If only later records have it, declare it with schema= on the source."
    )


def _guess_types(expr: pl.Expr, empty: pl.DataFrame) -> dict[str, pl.DataType]:
    used = dict.fromkeys(expr.meta.root_names() or empty.columns)
    untyped = [name for name in used if empty.schema[name] == pl.Null]
    fields = re.findall(r"field_by_name\((.*?)\)\(\)", str(expr))
    structs = [pl.Struct(dict.fromkeys(fields, dtype)) for dtype in COMMON_TYPES if fields]
    causes = []
    choices = product([pl.Null(), *COMMON_TYPES, *structs], repeat=len(untyped))
    alike = ([dtype] * len(untyped) for dtype in (pl.Null(), *COMMON_TYPES))
    for dtypes in [*alike, *islice(choices, _MAX_GUESSES)]:
        guess = dict(zip(untyped, dtypes, strict=True))
        try:
            empty.cast(guess).select(expr)  # type: ignore[arg-type]
        except POLARS_ERRORS as error:
            causes.append(_cause(error))
        else:
            return {name: dtype for name, dtype in guess.items() if dtype != pl.Null}
    types = ", ".join(f"{name!r} is {empty.schema[name]}" for name in used)
    raise StepError(
        f"{expr} fails: {causes[0]}. Of its columns, {types}. "
        "Cast a column, or declare its type with schema= on the source."
    )


def _check_row_wise(expr: pl.Expr) -> bool:
    """Raise `TopologyError` if the expression looks across rows. Return False if unsure."""
    meta = expr.meta
    try:
        is_row_wise = meta.is_row_separable() and (meta.is_length_preserving() or meta.is_scalar())
    except pl.exceptions.PolarsError:
        return False
    if not is_row_wise:
        message = _not_row_wise(expr)
        raise TopologyError(message[0].upper() + message[1:])
    return True


def _not_row_wise(expr: pl.Expr) -> str:
    if "strptime" in str(expr):
        remedy = 'give the format of times, as in str.to_datetime("%Y-%m-%d %H:%M")'
    elif "python_udf" in str(expr):
        remedy = "use map_elements(), or map_batches() with is_elementwise=True"
    else:
        remedy = "use key_by(...).agg(...), a window, or stateful_map()"
    return f"the expression {expr} looks across rows, so it would depend on the batch: {remedy}."


def _flattened(given: object) -> Iterable[object]:
    return given if isinstance(given, list | tuple | Iterator) else [given]


def _output_name(expr: pl.Expr) -> str | None:
    if expr.meta.has_multiple_outputs():
        return None
    return expr.meta.output_name(raise_if_undetermined=False)


def _copied_column(expr: pl.Expr) -> str | None:
    """Return the name of the column that the expression gives unchanged, if there is one."""
    bare = expr.meta.undo_aliases()
    return bare.meta.output_name() if bare.meta.is_column() else None


def _cause(error: BaseException) -> str:
    """Return the first paragraph of a message. Polars adds its plan and hints after that."""
    if isinstance(error, pl.exceptions.StructFieldNotFoundError):
        return f"there is no field {str(error).partition(chr(10))[0]!r}"
    return str(error).partition("\n\n")[0].rstrip(".")
