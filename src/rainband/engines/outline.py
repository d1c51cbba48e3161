"""A job's graph, as its user knows it."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from rainband.core.plan import TopologyPlan
from rainband.core.topology import Runnable, TopologyFactory


class OutlineNode(NamedTuple):
    """A job's outline is a list of these, each after its inputs."""

    component: str
    name: str
    """What the user would call it."""
    is_source: bool
    inputs: list[str]
    """By `name`."""
    steps: list[str]


class OutlineProvider(TopologyFactory):
    @abstractmethod
    def outline(self, config: Mapping[str, Any]) -> list[OutlineNode]: ...


def outline_of(topology: Runnable, plan: TopologyPlan) -> list[OutlineNode]:
    if isinstance(topology, OutlineProvider):
        return topology.outline(plan.config)
    inputs: dict[str, dict[str, None]] = {name: {} for name in plan.nodes}
    for each in plan.subscriptions:
        inputs[each.bolt][each.source] = None
    return [
        OutlineNode(name, name, node.is_spout, list(inputs[name]), [])
        for name, node in plan.nodes.items()
    ]
