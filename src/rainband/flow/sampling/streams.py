"""The stream that `sample` gives."""

from typing import Any, Generic, TypeVar

from rainband.flow.graph import Graph
from rainband.flow.operators.ends import Reply
from rainband.flow.operators.stateless import Merge
from rainband.flow.panels.declaring import add_panel
from rainband.flow.results import Sample
from rainband.flow.sampling import views
from rainband.flow.sampling.operators import Unpack, View
from rainband.flow.streams import DataStream, calls_of

T = TypeVar("T")


class SampledStream(DataStream[T], Generic[T]):
    """The sampled records, when the input ends: group by group, and each in its first order."""

    def __init__(self, graph: Graph, sampling: int) -> None:
        self._sampling, self._title = sampling, graph.steps[sampling].title
        super().__init__(graph, graph.add(self._title, Unpack(), sampling))

    def updates(self) -> DataStream[Sample[T]]:
        """Each group's whole sample as one row: at the end, or on endless input as it changes."""
        return DataStream(self._graph, self._graph.add(self._title, Merge(), self._sampling))

    def expose(self, function: str) -> None:
        """Let `rainband call FUNCTION [GROUP]` ask for the sample and the stream's size."""
        self._answer(calls_of(self._graph, function)._step, function, View(views.answer))

    def show(self, title: str = "Sample") -> None:
        """Put the sample, and the estimate of the stream's size, on the dashboard."""
        graph, name = self._graph, self._title.name
        panels: list[tuple[str, str, Any]] = [
            ("counter", f"{title}: {views.ESTIMATE_TITLE.lower()}", views.estimate),
            ("table", title, views.table),
        ]
        for kind, heading, view in panels:
            questions = add_panel(graph, f"{name}-{kind}", kind, heading, views.EVERY_SECS)
            self._answer(questions, graph.panels[-1].function, View(view))

    def _answer(self, questions: int, function: str, view: View) -> None:
        title = self._graph.steps[questions].title
        found = self._graph.add(title, view, questions, host=self._sampling)
        self._graph.add(title, Reply(function, lambda _, rows: rows[0]), found)
