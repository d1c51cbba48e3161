"""Runs the steps that lead to one stream, and returns its rows as a Polars frame."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rainband.core.errors import UsageError
from rainband.engines.local import Job
from rainband.flow import columns
from rainband.flow.graph import Graph, StepTitle, caller_location
from rainband.flow.launch import Launchable
from rainband.flow.operators.endpoints import Prepare, Write
from rainband.flow.operators.watermarks import SelectLate
from rainband.flow.sink import Parcel, Sink

if TYPE_CHECKING:
    import polars as pl


def collect(graph: Graph, step: int) -> "pl.DataFrame":
    if sources := graph.unbounded_sources(step):
        raise UsageError(
            f"{sources[0].title} never ends, so it cannot be collected: use preview()."
        )
    sink = _FrameSink()
    Job(_FlowToSink(graph, step, sink)).run()
    return sink.as_dataframe()


def preview(graph: Graph, step: int, rows: int, timeout_secs: float) -> "pl.DataFrame":
    sink = _FrameSink()
    job = Job(_FlowToSink(graph, step, sink))
    sink.on_write = lambda: job.stop() if sink.length >= rows else None
    timer = threading.Timer(timeout_secs, job.stop)
    if graph.unbounded_sources(step):
        timer.start()
    try:
        job.run()
    finally:
        timer.cancel()
    return sink.as_dataframe().head(rows)


class _FlowToSink(Launchable):
    """The flow's own sinks, and the steps that only they need, are left out."""

    def __init__(self, graph: Graph, last: int, sink: Sink[Any]) -> None:
        self.name, self._graph = graph.name, Graph(graph.name, graph.settings)
        needed = {step.number for step in graph.upstream(last)}
        numbers: dict[int | None, Any] = {None: None}
        for step in graph.steps:
            finds_late = isinstance(step.operator, SelectLate) and step.inputs[0] in needed
            if step.number in needed or finds_late:
                numbers[step.number] = number = len(self._graph.steps)
                inputs, host = tuple(map(numbers.__getitem__, step.inputs)), numbers[step.host]
                self._graph.steps.append(replace(step, number=number, inputs=inputs, host=host))
        title, last = StepTitle("collect.rows", "collect", True, caller_location()), numbers[last]
        last = columns.steps.typed_if_source(self._graph, title, last)
        self._graph.add(title, Write(sink), self._graph.add(title, Prepare(sink), last))

    def graph(self, config: Mapping[str, Any]) -> Graph:
        return self._graph


class _FrameSink(Sink[Any]):
    """Its items are frames, and lists of one record."""

    is_immediate = accepts_dataframes = stays_in_process = True

    def __init__(self) -> None:
        self.length = 0
        self.on_write: Callable[[], None] = lambda: None
        self._items: list[Any] = []

    def prepare(self, row: Any) -> list[Any]:
        return [row]

    def prepare_dataframe(self, df: "pl.DataFrame") -> list[Any]:
        return [df]

    def write(self, parcel: Parcel) -> None:
        self._items += parcel.rows
        self.length += sum(map(len, parcel.rows))
        self.on_write()

    def as_dataframe(self) -> "pl.DataFrame":
        from rainband.flow.columns.schemas import SchemaLearner, concat

        learner = SchemaLearner()
        frames: list[pl.DataFrame] = []
        for are_records, items in groupby(self._items, lambda item: isinstance(item, list)):
            if not are_records:
                frames += items
                continue
            df, refused = learner.conform([record for (record,) in items])
            for reason in refused.values():
                raise UsageError(
                    f"The records do not fit in one frame, since {reason}: use write_list()."
                )
            frames.append(df)
        return concat(frames).rechunk() if frames else learner.conform([])[0]
