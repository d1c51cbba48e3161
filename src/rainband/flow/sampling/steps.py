"""Adds the steps of `DataStream.sample` to a flow, and those that query the sample."""

from collections.abc import Callable
from typing import Any

from rainband.core.errors import TopologyError
from rainband.flow.graph import Graph
from rainband.flow.operators.endpoints import Reply
from rainband.flow.panels.steps import add_panel
from rainband.flow.sampling import views
from rainband.flow.sampling.operators import (
    AssignGroupAndTime,
    SampleOperator,
    SampleQuery,
    UnpackSamples,
)
from rainband.flow.stream_base import checked_function, checked_positive, optional_duration
from rainband.flow.times import Duration, Time


def add_sampling_steps(
    graph: Graph,
    records: int,
    size: int,
    *,
    by: Callable[[Any], Any] | None,
    window: Duration | None,
    time: Callable[[Any], Time] | None,
    seed: int | None,
    name: str | None,
) -> int:
    """Return the step that emits the sampled records. Its input is the `SampleOperator`."""
    if time and window is None:
        raise TopologyError("In sample(), time= needs window= too: give both.")
    if not isinstance(seed, int | None):
        raise TopologyError(f"seed cannot be {seed!r}: use a whole number.")
    length = optional_duration(window, "window")
    operator = SampleOperator(checked_positive(size, "size"), length, seed, bool(by), bool(time))
    title = graph.title("sample", name)
    if by or time:
        assign = AssignGroupAndTime(by and checked_function(by), time and checked_function(time))
        records = graph.add(title, assign, records)
    return graph.add(title, UnpackSamples(), graph.add(title, operator, records))


def add_sample_reply(
    graph: Graph,
    sample: int,
    calls: int,
    function: str,
    view: Callable[[views.Samples], Any] = views.answer,
) -> None:
    """Answer the function's `calls` with a view of what the step `sample` holds."""
    title = graph.steps[calls].title
    answers = graph.add(title, SampleQuery(view), calls, host=sample)
    graph.add(title, Reply(function, lambda _, rows: rows[0]), answers)


def add_sample_panels(graph: Graph, sample: int, title: str) -> None:
    name = graph.steps[sample].title.name
    panels: list[tuple[str, str, Any]] = [
        ("counter", f"{title}: {views.ESTIMATE_TITLE.lower()}", views.estimate),
        ("table", title, views.table),
    ]
    for kind, heading, view in panels:
        requests = add_panel(graph, f"{name}-{kind}", kind, heading, views.EVERY_SECS)
        add_sample_reply(graph, sample, requests, graph.panels[-1].function, view)
