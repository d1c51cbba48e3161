"""Adds column steps to a flow's graph, for the methods of its streams."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from rainband.core.errors import TopologyError
from rainband.flow.columns.aggregations import Aggregation
from rainband.flow.columns.asof_join import JoinAsOf
from rainband.flow.columns.expressions import POLARS_ERRORS, Expressions, as_expression
from rainband.flow.columns.grouping import NO_KEY, Aggregations, SelectAggregateValues
from rainband.flow.columns.joins import JoinColumns
from rainband.flow.columns.schemas import declared_schema
from rainband.flow.columns.stateless import (
    CheckColumns,
    ExpressionOperator,
    FilterColumns,
    KeyByColumns,
    Select,
    ToColumns,
    WithColumns,
)
from rainband.flow.columns.tables import AggregateColumns
from rainband.flow.columns.timestamps import AssignColumnTimestamps
from rainband.flow.columns.windows import SessionColumnWindows, SlidingColumnWindows
from rainband.flow.graph import Graph, StepTitle
from rainband.flow.operators.base import Operator
from rainband.flow.operators.endpoints import Read
from rainband.flow.operators.windows import SessionAssigner, WindowAssigner


class WindowTiming(NamedTuple):
    assigner: WindowAssigner
    by_event_time: bool
    closes: bool


def as_columns(graph: Graph, title: StepTitle, step: int) -> int:
    """Return a step that gives this step's records as frames, adding one if there is none."""
    origin = _origin(graph, step)
    # The planner has a source read as columns if a column step takes its records.
    if origin.gives_columns or isinstance(origin, Read):
        return step
    return graph.add(title, ToColumns(_declared(graph, step).schema), step)


def typed_if_source(graph: Graph, title: StepTitle, step: int) -> int:
    """Return a step that gives a source's records with the types that column steps would see."""
    return graph.add(title, ToColumns({}), step) if isinstance(_origin(graph, step), Read) else step


def timestamps_from(time: object) -> AssignColumnTimestamps:
    return AssignColumnTimestamps(Expressions([as_expression(time)]))


def add_filter(graph: Graph, step: int, conditions: Sequence[object], name: str | None) -> int:
    exprs = Expressions(conditions).exprs
    condition = exprs[0] if len(exprs) == 1 else pl.all_horizontal(exprs)
    return _add(graph, graph.title("filter", name), FilterColumns(Expressions([condition])), step)


def add_branch(graph: Graph, step: int, test: object) -> tuple[int, int]:
    passes = as_expression(test).fill_null(value=False)
    # A row that breaks the test must be one dead letter, not one for each side.
    checked = _add(graph, graph.title("branch"), CheckColumns(Expressions([passes])), step)
    title = graph.title("side")
    return (
        graph.add(title, FilterColumns(Expressions([passes])), checked),
        graph.add(title, FilterColumns(Expressions([~passes])), checked),
    )


def add_select(
    graph: Graph, step: int, kind: str, unnamed: Iterable[object], named: Mapping[str, object]
) -> int:
    """Add a step of the `kind` "select" or "with_columns"."""
    name, named = _step_name(named)
    if not (expressions := Expressions(unnamed, named)).exprs:
        raise TopologyError(f'{kind}() needs a column, as in total=pl.col("a") + pl.col("b").')
    _check_different(expressions.names or ())
    operator = (Select if kind == "select" else WithColumns)(expressions, name)
    return _add(graph, graph.title(kind, name), operator, step)


def add_key_by(graph: Graph, title: StepTitle, step: int, columns: Iterable[object]) -> int:
    if not (keys := Expressions(columns)).exprs:
        keys = Expressions([pl.lit(0, pl.Int8).alias(NO_KEY)])
    _check_different(keys.names or ())
    return _add(graph, title, KeyByColumns(keys), step)


def add_agg(
    graph: Graph,
    step: int,
    unnamed: Sequence[object],
    named: Mapping[str, object],
    windows: WindowTiming | None = None,
) -> tuple[int, str]:
    """Add the steps of `agg`. Return the last, and the name of its first aggregate."""
    name, named = _step_name(named)
    by_name = {key: given for key, given in named.items() if isinstance(given, Aggregation)}
    if unnamed or not by_name or len(by_name) < len(named):
        raise TopologyError(
            "agg() takes named functions from rainband.agg, which can be merged across batches, "
            'as in agg(bids=agg.count(), top=agg.max("price")).'
        )
    key_names = _key_names(graph, step)
    _check_different([*(key_names or ()), *(("start", "end") if windows else ()), *by_name])
    title, aggregations = graph.title("agg", name), Aggregations(by_name)
    values = Expressions((), {key: aggregation.value for key, aggregation in by_name.items()})
    step = _add(graph, title, SelectAggregateValues(values, aggregations), step)
    if windows is None:
        step = graph.add(title, AggregateColumns(aggregations, key_names), step)
    else:
        is_session = isinstance(windows.assigner, SessionAssigner)
        kind = SessionColumnWindows if is_session else SlidingColumnWindows
        step = graph.add(title, kind(aggregations, key_names, *windows), step)
    return step, next(iter(by_name))


def join_keys(
    on: Any, left_on: Any, right_on: Any, word: str = "on"
) -> tuple[list[pl.Expr], list[pl.Expr]]:
    if (on is None) == (left_on is None) or (left_on is None) != (right_on is None):
        raise TopologyError(
            f"This join needs {word}=, or else both left_{word}= and right_{word}=."
        )
    left, right = (
        Expressions([on if side is None else side]).exprs for side in (left_on, right_on)
    )
    if len(left) != len(right) or not left:
        raise TopologyError("Give both sides of a join the same number of keys, at least one.")
    return left, right


def make_join(
    graph: Graph,
    right: int,
    right_keys: list[pl.Expr],
    keeps_unmatched: bool,
    *timing: *tuple[int | None, bool, bool],
) -> JoinColumns:
    return JoinColumns(keeps_unmatched, *timing, *_right_side(graph, right, right_keys))


def make_asof_join(graph: Graph, right: int, right_keys: list[pl.Expr]) -> JoinAsOf:
    return JoinAsOf(*_right_side(graph, right, right_keys))


def rekeyed(graph: Graph, title: StepTitle, keyed: int, step: int) -> int:
    """Give a step's records the key columns of the step `keyed` again, if it has such columns."""
    operator = graph.steps[keyed].operator
    return _add(graph, title, operator, step) if isinstance(operator, KeyByColumns) else step


def _right_side(
    graph: Graph, step: int, keys: list[pl.Expr]
) -> tuple[tuple[str, ...], Mapping[str, pl.DataType]]:
    plain_keys = tuple(key.meta.output_name() for key in keys if key.meta.is_column())
    return plain_keys, _declared(graph, step).schema


def _origin(graph: Graph, number: int) -> Operator:
    """Return the nearest operator upstream that does more than pass frames on."""
    step = graph.steps[number]
    while step.operator.passes_frames and len(step.inputs) == 1:
        step = graph.steps[step.inputs[0]]
    return step.operator


def _add(graph: Graph, title: StepTitle, operator: ExpressionOperator, step: int) -> int:
    return graph.add(title, operator, as_columns(graph, title, step))


def _step_name(named: Mapping[str, object]) -> tuple[str | None, dict[str, object]]:
    """Take out `name=` if it is text. Otherwise it is a column called "name"."""
    if isinstance(name := named.get("name"), str | None):
        return name, {key: given for key, given in named.items() if key != "name"}
    return None, dict(named)


def _check_different(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise TopologyError(f"Two columns would be called {name!r}: give one another name.")
        seen.add(name)


def _key_names(graph: Graph, step: int) -> list[str] | None:
    for earlier in reversed(graph.upstream(step)):
        if earlier.title.kind == "key_by":
            operator = earlier.operator
            return operator.expressions.names if isinstance(operator, KeyByColumns) else None
    return None


def _declared(graph: Graph, number: int) -> pl.DataFrame:
    """Return an empty frame with the step's columns, as far as its source's `schema=` tells."""
    step = graph.steps[number]
    match step.operator:
        case Read(source):
            return pl.DataFrame(schema=declared_schema(source.schema or {}))
        case Select(expressions) | WithColumns(expressions):
            before = _declared(graph, step.inputs[0])
            columns = [] if isinstance(step.operator, Select) else before.get_columns()
            for expr in expressions.exprs:
                with suppress(*POLARS_ERRORS):  # It uses a column that was not declared.
                    columns += before.select(expr).clear().get_columns()
            return pl.DataFrame({column.name: column for column in columns})
    if step.operator.only_routes or isinstance(step.operator, ExpressionOperator | ToColumns):
        inputs = (_declared(graph, source) for source in step.inputs)
        return pl.DataFrame({column.name: column for df in inputs for column in df})
    return pl.DataFrame()
