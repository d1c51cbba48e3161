"""The stream that `sample` gives."""

from typing import Any, Generic, TypeVar

from rainband.flow.graph import Graph
from rainband.flow.operators.endpoints import Reply
from rainband.flow.operators.stateless import MergeStreams
from rainband.flow.panels.steps import add_panel
from rainband.flow.results import Sample
from rainband.flow.sampling import views
from rainband.flow.sampling.operators import SampleQuery, UnpackSamples
from rainband.flow.streams import DataStream, add_function

T = TypeVar("T")


class SampledStream(DataStream[T], Generic[T]):
    """The sampled records, when the input ends: group by group, and each in its first order."""

    def __init__(self, graph: Graph, sampling: int) -> None:
        self._sampling, self._title = sampling, graph.steps[sampling].title
        super().__init__(graph, graph.add(self._title, UnpackSamples(), sampling))

    def updates(self) -> DataStream[Sample[T]]:
        """Each group's whole sample as one row: at the end, or on endless input as it changes."""
        return DataStream(self._graph, self._graph.add(self._title, MergeStreams(), self._sampling))

    def expose(self, function: str) -> None:
        """Let `rainband call FUNCTION [GROUP]` ask for the sample and the stream's size."""
        self._answer(add_function(self._graph, function)._step, function, SampleQuery(views.answer))

    def show(self, title: str = "Sample") -> None:
        """Put the sample, and the estimate of the stream's size, on the dashboard."""
        graph, name = self._graph, self._title.name
        panels: list[tuple[str, str, Any]] = [
            ("counter", f"{title}: {views.ESTIMATE_TITLE.lower()}", views.estimate),
            ("table", title, views.table),
        ]
        for kind, heading, view in panels:
            requests = add_panel(graph, f"{name}-{kind}", kind, heading, views.EVERY_SECS)
            self._answer(requests, graph.panels[-1].function, SampleQuery(view))

    def _answer(self, requests: int, function: str, view: SampleQuery) -> None:
        title = self._graph.steps[requests].title
        found = self._graph.add(title, view, requests, host=self._sampling)
        self._graph.add(title, Reply(function, lambda _, rows: rows[0]), found)
