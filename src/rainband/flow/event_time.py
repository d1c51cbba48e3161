"""Works out which timestamps a window or join goes by: its own, its source's, or the clock's."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow import columns
from rainband.flow.graph import EventTime, Graph, StepTitle
from rainband.flow.operators.timestamps import AssignFieldTimestamps, AssignTimestamps
from rainband.flow.operators.watermarks import DEFAULT_LATENESS
from rainband.flow.stream_base import checked_function, checked_lateness, is_expression
from rainband.flow.times import Duration, Time

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")

TimeOf: TypeAlias = "Callable[[T], Time] | str | pl.Expr"
"""A function that returns a record's event time, the name of its column, or an expression."""


class Timing(NamedTuple):
    by_event_time: bool
    lateness: int | None


def add_timestamps(
    graph: Graph,
    title: StepTitle,
    step: int,
    time: "TimeOf[Any] | None",
    *,
    for_function: Callable[[Any], AssignTimestamps] = AssignTimestamps,
    event_time: EventTime | None = None,
) -> int:
    """Add the step that gives each record its `time`, or else the processing time."""
    if isinstance(time, str):
        return graph.add(title, AssignFieldTimestamps(time), step, event_time=event_time)
    if is_expression(time):
        step = columns.steps.as_columns(graph, title, step)
        return graph.add(title, columns.steps.timestamps_from(time), step, event_time=event_time)
    function = None if time is None else checked_function(time)
    return graph.add(title, for_function(function), step, event_time=event_time)


def timing_of(
    graph: Graph, inputs: Sequence[int], time: object, lateness: Duration | None
) -> Timing:
    """Decide by a step's own arguments, and otherwise by what its sources declared."""
    declared = [step.event_time for step in graph.upstream(*inputs) if step.event_time]
    if time is not None or not declared:
        return Timing(time is not None, checked_lateness(lateness, time is not None))
    for step in inputs:
        _check_has_times(graph, step)
    if lateness is not None:
        return Timing(True, checked_lateness(lateness, True))
    limits = [limit for (limit,) in declared if limit is not None]
    if len(limits) == len(declared):
        return Timing(True, max(limits))
    is_unbounded = bool(graph.unbounded_sources(*inputs))
    return Timing(True, max([DEFAULT_LATENESS, *limits]) if is_unbounded else None)


def _check_has_times(graph: Graph, last: int) -> None:
    pending = {last}
    for step in reversed(graph.steps):
        if step.number not in pending or step.event_time:
            continue
        if not step.inputs:
            raise TopologyError(
                f"{step.title} has no event time, but another source of this step has: "
                "give time= to both calls of flow.read(), or to this step."
            )
        if not step.operator.keeps_times:
            raise TopologyError(
                f"The rows of {step.title.name!r} ({step.title.declared_at}) no longer have their "
                "source's event time: give time= to the window or join that takes them."
            )
        pending.update(step.inputs)
