"""Adds the joins and keyed steps that go by time to a flow's graph, for its streams' methods."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rainband.core.errors import TopologyError
from rainband.flow import columns
from rainband.flow.event_time import add_timestamps, check_has_event_time, has_event_time, timing_of
from rainband.flow.graph import Graph, StepTitle
from rainband.flow.operators import keyed
from rainband.flow.operators.base import Operator
from rainband.flow.operators.joins import LEFT, RIGHT, JoinOperator, JoinWatermarks
from rainband.flow.operators.process import KeyFunction, Process
from rainband.flow.operators.sorting import SortByTime
from rainband.flow.operators.timestamps import AssignSideTimestamps
from rainband.flow.operators.watermarks import OrderWatermarks, TableWatermarks, Watermarks
from rainband.flow.stream_base import checked_function, checked_lateness, optional_duration
from rainband.flow.times import Duration


def add_join(
    graph: Graph,
    title: StepTitle,
    inputs: list[int],
    make: Callable[[int | None, bool, bool], JoinOperator],
    within: Duration | None,
    time: Any,
    lateness: Duration | None,
) -> int:
    """Add a join of two keyed steps, after the steps that give it timestamps and watermarks."""
    distance = optional_duration(within, "within")
    if time is not None and not distance:
        raise TopologyError("In a join, time= needs within= too: give both.")
    if distance:
        by_event_time, max_lateness, own_lateness = timing_of(graph, inputs, time, lateness)
    else:
        by_event_time, max_lateness, own_lateness = False, checked_lateness(lateness, None), None
    if time is not None or not by_event_time:
        inputs = _with_side_timestamps(graph, title, inputs, time)
    join = make(distance, by_event_time, max_lateness is not None)
    if join.needs_columns:
        inputs = [columns.steps.as_columns(graph, title, step) for step in inputs]
    if by_event_time and distance:
        watermarks = JoinWatermarks(max_lateness, distance)
        inputs = [graph.add(title, watermarks, *inputs, lateness=own_lateness)]
    return graph.add(title, join, *inputs)


def add_asof_join(graph: Graph, title: StepTitle, inputs: list[int], join: Operator) -> int:
    for step in inputs:
        check_has_event_time(graph, step, "join_asof()")
    left = _add_watermarks(graph, Watermarks, _helper_title(title, "left"), inputs[LEFT])
    right = _add_watermarks(graph, TableWatermarks, _helper_title(title, "right"), inputs[RIGHT])
    return graph.add(title, join, left, right)


def add_sort(graph: Graph, title: StepTitle, step: int) -> int:
    check_has_event_time(graph, step, "in_time_order()")
    step = _add_watermarks(graph, OrderWatermarks, _helper_title(title, "watermark"), step)
    return graph.add(title, SortByTime(), step)


def add_process(
    graph: Graph,
    title: StepTitle,
    step: int,
    on_record: KeyFunction,
    on_timer: KeyFunction | None,
    *,
    in_order: bool,
) -> int:
    for function in (on_record, on_timer) if on_timer else (on_record,):
        checked_function(function)
    by_event_time = has_event_time(graph, step)
    if by_event_time:
        step = _add_watermarks(graph, OrderWatermarks, _helper_title(title, "watermark"), step)
    if is_sorted := by_event_time and in_order:
        step = graph.add(_helper_title(title, "order"), SortByTime(), step)
    return graph.add(title, Process(on_record, on_timer, by_event_time, is_sorted), step)


def add_distinct(graph: Graph, title: StepTitle, step: int, expire_after: Duration | None) -> int:
    step, ttl, by_event_time = _add_expiry(graph, title, step, expire_after)
    kind = keyed.DistinctByEventTime if by_event_time else keyed.Distinct
    return graph.add(title, kind(ttl), step)


def add_stateful(
    graph: Graph,
    title: StepTitle,
    step: int,
    function: Callable[[Any, Any], tuple[Any, Iterable[Any]]],
    expire_after: Duration | None,
) -> int:
    step, ttl, by_event_time = _add_expiry(graph, title, step, expire_after)
    kind = keyed.StatefulFlatMapByEventTime if by_event_time else keyed.StatefulFlatMap
    return graph.add(title, kind(ttl, checked_function(function)), step)


def _add_expiry(
    graph: Graph, title: StepTitle, step: int, expire_after: Duration | None
) -> tuple[int, int | None, bool]:
    """Return the step to read, the time to live, and whether that goes by event time."""
    ttl = optional_duration(expire_after, "expire_after")
    if ttl is None or not has_event_time(graph, step):
        return step, ttl, False
    return _add_watermarks(graph, Watermarks, _helper_title(title, "watermark"), step), ttl, True


def _add_watermarks(graph: Graph, kind: type[Watermarks], title: StepTitle, step: int) -> int:
    return graph.add(title, kind(timing_of(graph, [step], None, None).lateness), step)


def _helper_title(title: StepTitle, role: str) -> StepTitle:
    """A helper step that has state needs a name of its own."""
    return title._replace(name=f"{title.name}.{role}", kind=f"{title.kind}.{role}")


def _with_side_timestamps(
    graph: Graph, title: StepTitle, inputs: list[int], time: Any
) -> list[int]:
    times = time if isinstance(time, tuple) else (time, time)
    return [
        add_timestamps(
            graph,
            title,
            inputs[side],
            times[side],
            for_function=partial(AssignSideTimestamps, side=side),
        )
        for side in (LEFT, RIGHT)
    ]
