"""A panel of the dashboard is a function of the flow, under a name that no other can have."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from rainband.core.errors import TopologyError
from rainband.core.panel import KINDS, Panel
from rainband.core.settings import PANELS_OUTLIVE_INPUT
from rainband.flow.graph import Graph, Step, Title, checked_name, place_of_caller
from rainband.flow.operators.ends import Reply, TakeCalls

MAX_PANELS = 50


def add_panel(graph: Graph, name: str, kind: str, title: str | None, every_secs: float) -> int:
    """Return the step that gives its questions."""
    checked_name(name, "a panel")
    if kind not in KINDS:
        raise TopologyError(f"A panel's kind cannot be {kind!r}: use one of {', '.join(KINDS)}.")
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
    return graph.add(title_of(f"{name}.ask"), TakeCalls(function, outlives_input=False))


def title_of(name: str) -> Title:
    return Title(f"panel.{name}", "panel", True, place_of_caller())


def with_panels_placed(graph: Graph, flow: str, config: Mapping[str, Any]) -> Graph:
    """A cluster's topologies share one set of function names, so a panel's takes its topology's."""
    topology = config.get("topology.name", flow)
    names = {each.function: f"{topology}.{each.function}" for each in graph.panels}
    outlives_input = bool(config.get(PANELS_OUTLIVE_INPUT))

    def placed(step: Step) -> Step:
        match step.operator:
            case TakeCalls(function) if function in names:
                return replace(step, operator=TakeCalls(names[function], outlives_input))
            case Reply(function, answer) if function in names:
                return replace(step, operator=Reply(names[function], answer))
        return step

    graph = copy(graph)
    graph.steps = list(map(placed, graph.steps))
    graph.panels = [each._replace(function=names[each.function]) for each in graph.panels]
    return graph
