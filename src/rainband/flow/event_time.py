"""Works out which timestamps a step goes by: its own, its source's, or the clock's."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow import columns
from rainband.flow.graph import Graph, Step, StepTitle
from rainband.flow.operators.base import Operator
from rainband.flow.operators.timestamps import AssignFieldTimestamps, AssignTimestamps
from rainband.flow.stream_base import checked_function, checked_lateness, is_expression
from rainband.flow.times import DEFAULT_LATENESS, Duration, Time

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")

TimeOf: TypeAlias = "Callable[[T], Time] | str | pl.Expr"
"""A function that returns a record's event time, the name of its column, or an expression."""


class Timing(NamedTuple):
    by_event_time: bool
    lateness: int | None
    """The most that applies, or None if that depends on whether the flow is unbounded."""
    own_lateness: int | None = None
    """What the step was given. It replaces that of each source."""


def add_timestamps(
    graph: Graph,
    title: StepTitle,
    step: int,
    time: "TimeOf[Any] | None",
    *,
    for_function: Callable[[Any], AssignTimestamps] = AssignTimestamps,
    gives_event_time: bool = False,
) -> int:
    """Add the step that gives each record its `time`, or else the processing time."""
    operator: Operator
    if isinstance(time, str):
        operator = AssignFieldTimestamps(time)
    elif is_expression(time):
        step = columns.steps.as_columns(graph, title, step)
        operator = columns.steps.timestamps_from(time)
    else:
        operator = for_function(None if time is None else checked_function(time))
    return graph.add(title, operator, step, gives_event_time=gives_event_time)


def timing_of(
    graph: Graph, inputs: Sequence[int], time: object, lateness: Duration | None
) -> Timing:
    """Decide by a step's own arguments, and otherwise by what its sources declared."""
    declaring = [step for step in graph.upstream(*inputs) if step.gives_event_time]
    if time is not None or not declaring:
        own = checked_lateness(lateness, time is not None)
        return Timing(time is not None, own, own)
    for step in inputs:
        check_has_event_time(graph, step, "this window or join", takes_time=True)
    if (own := checked_lateness(lateness, True)) is not None:
        return Timing(True, own, own)
    declared = [graph.sources(step.number)[0].lateness for step in declaring]
    limits = [limit for limit in declared if limit is not None]
    if len(limits) == len(declared):
        return Timing(True, max(limits))
    is_unbounded = bool(graph.unbounded_sources(*inputs))
    return Timing(True, max([DEFAULT_LATENESS, *limits]) if is_unbounded else None)


def has_event_time(graph: Graph, step: int) -> bool:
    return _step_without_event_time(graph, step) is None


def check_has_event_time(graph: Graph, last: int, taker: str, *, takes_time: bool = False) -> None:
    if (step := _step_without_event_time(graph, last)) is None:
        return
    if not step.inputs:
        raise TopologyError(
            f"{step.title} has no event time, which {taker} needs from all its sources: "
            f"give time= to each call of flow.read(){', or to this step' * takes_time}."
        )
    remedy = f"give time= to {taker}" if takes_time else f"move that step after {taker}"
    raise TopologyError(
        f"The rows of {step.title.name!r} ({step.title.declared_at}) no longer have their "
        f"source's event time: {remedy}."
    )


def _step_without_event_time(graph: Graph, last: int) -> Step | None:
    pending = {last}
    for step in reversed(graph.steps):
        if step.number in pending and not step.gives_event_time:
            if not (step.inputs and step.operator.keeps_times):
                return step
            pending.update(step.inputs)
    return None
