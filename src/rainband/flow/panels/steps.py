"""The steps behind `show_counter`, `show_table` and `show_line`."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

from rainband.core.errors import TopologyError
from rainband.core.settings import PANEL_KINDS, PANELS_OUTLIVE_INPUT, Panel
from rainband.flow.graph import Graph, Step, StepTitle, caller_location, checked_name
from rainband.flow.operators.aggregates import Aggregate
from rainband.flow.operators.base import PanelQuery
from rainband.flow.operators.endpoints import ReadCalls, Reply
from rainband.flow.operators.stateless import MergeStreams
from rainband.flow.operators.windows import WindowAggregate, WindowTotal
from rainband.flow.panels.operators import InspectState, KeepSummary, TopKeysHistory, history_chart
from rainband.flow.panels.summarizers import RowFunction, Summarizer

MAX_PANELS = 50


def add_panel(graph: Graph, name: str, kind: str, title: str | None, every_secs: float) -> int:
    """Return the step that gives its questions."""
    checked_name(name, "a panel")
    if kind not in PANEL_KINDS:
        raise TopologyError(
            f"A panel's kind cannot be {kind!r}: use one of {', '.join(PANEL_KINDS)}."
        )
    if not isinstance(title, str | None):
        raise TopologyError(f"A panel's title cannot be {title!r}: use text.")
    if not (isinstance(every_secs, int | float) and 0 < every_secs < math.inf):
        raise TopologyError(f"every_secs cannot be {every_secs!r}: use a number above zero.")
    if any(each.name == name for each in graph.panels):
        raise TopologyError(f"The flow has two panels called {name!r}: give one another name=.")
    if len(graph.panels) == MAX_PANELS:
        raise TopologyError(f"A flow may have {MAX_PANELS} panels: leave some out.")
    function = f"panel.{name}"  # A user's function cannot have a dot.
    graph.panels.append(Panel(name, title or name, kind, function, every_secs))
    return graph.add(panel_step_title(f"{name}.ask"), ReadCalls(function, outlives_input=False))


def panel_step_title(name: str) -> StepTitle:
    return StepTitle(f"panel.{name}", "panel", True, caller_location())


def with_panels_qualified(graph: Graph, flow: str, config: Mapping[str, Any]) -> Graph:
    """A cluster's topologies share one set of function names, so a panel's takes its topology's."""
    topology = config.get("topology.name", flow)
    names = {each.function: f"{topology}.{each.function}" for each in graph.panels}
    outlives_input = bool(config.get(PANELS_OUTLIVE_INPUT))

    def placed(step: Step) -> Step:
        match step.operator:
            case ReadCalls(function) if function in names:
                return replace(step, operator=ReadCalls(names[function], outlives_input))
            case Reply(function, answer) if function in names:
                return replace(step, operator=Reply(names[function], answer))
        return step

    graph = copy(graph)
    graph.steps = list(map(placed, graph.steps))
    graph.panels = [each._replace(function=names[each.function]) for each in graph.panels]
    return graph


_EVERY_SECS = 1.0


class OpenWindowView(NamedTuple):
    """How a panel shows windows that have not closed yet."""

    step: int
    partial_of: Callable[[Iterable[WindowTotal]], Any]
    """Of the windows that one task holds."""
    rows: Callable[[list[Any]], Iterable[Any]]
    """From the tallies of all tasks, rows like those that closed windows give."""


class _OpenWindowsReply(NamedTuple):
    found: Any
    is_all: bool
    """Windows that stay open to the end of the input are still held after it."""


@dataclass
class PanelBuilder:
    """Nothing that it adds is numbered, so it cannot rename the flow's own steps."""

    graph: Graph
    title: str
    name: str | None

    def __post_init__(self) -> None:
        if not (isinstance(self.title, str) and self.title):
            raise TopologyError(f'A panel needs a title, such as "Clicks", not {self.title!r}.')
        self._name = _name_from(self.title) if self.name is None else self.name

    def stream(self, step: int, summarizer: Summarizer) -> None:
        self._ask(
            summarizer.kind,
            [self._keep(step, summarizer)],
            lambda found: summarizer.answer(found[0]),
        )

    def table(self, step: int, summarizer: Summarizer) -> None:
        def inspect(table: Aggregate) -> Any:
            return summarizer.of_rows(table.peek_entries())

        self._ask(
            summarizer.kind,
            [(step, InspectState(inspect))],
            lambda found: summarizer.answer(summarizer.merge_all(found)),
        )

    def history(self, step: int, y_of: RowFunction, score_of: RowFunction) -> None:
        self._ask(
            "line", [(step, TopKeysHistory(f"panel.{self._name}", y_of, score_of))], history_chart
        )

    def windows(
        self, step: int, summarizer: Summarizer, source: OpenWindowView | None = None
    ) -> None:
        """`step` gives the rows of closed windows. Without a `source`, it holds the open ones."""

        def inspect(host: WindowAggregate) -> _OpenWindowsReply:
            found = (
                source.partial_of(host.open_windows())
                if source
                else summarizer.of_rows(host.peek_entries())
            )
            return _OpenWindowsReply(found, is_all=not host.closes)

        def answer(rows: list[Any]) -> object:
            opened = [each for each in rows if isinstance(each, _OpenWindowsReply)]
            closed = [
                each
                for each in rows
                if not (isinstance(each, _OpenWindowsReply) or opened[0].is_all)
            ]
            found = [each.found for each in opened]
            summaries = [summarizer.of_rows(source.rows(found))] if source else found
            return summarizer.answer(summarizer.merge_all(closed + summaries))

        queries = [
            self._keep(step, summarizer),
            (source.step if source else step, InspectState(inspect)),
        ]
        self._ask(summarizer.kind, queries, answer)

    def _keep(self, step: int, summarizer: Summarizer) -> tuple[int, PanelQuery]:
        given = (name for name, value in vars(summarizer).items() if callable(value))
        stateful_step = KeepSummary(summarizer, " ".join([type(summarizer).__name__, *given]))
        kept = self.graph.add(panel_step_title(self._name), stateful_step, step)
        return kept, InspectState(attrgetter("summary"))

    def _ask(
        self,
        kind: str,
        queries: list[tuple[int, PanelQuery]],
        answer: Callable[[list[Any]], object],
    ) -> None:
        graph = self.graph
        requests = add_panel(graph, self._name, kind, self.title, _EVERY_SECS)
        title = graph.steps[requests].title
        found = [graph.add(title, query, requests, host=host) for host, query in queries]
        reply = Reply(graph.panels[-1].function, lambda _, rows: answer(rows))
        graph.add(title, reply, graph.add(title, MergeStreams(), *found))


def _name_from(title: str) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:80]
    if words and title.isascii():
        return words
    return f"{words or 'panel'}-{crc32(title.encode(errors='replace')):08x}"
