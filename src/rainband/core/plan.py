"""Checks a declared topology, and turns it into the plan that an engine runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from rainband.core.blueprint import Blueprint, Runnable
from rainband.core.component import Component
from rainband.core.errors import TopologyError
from rainband.core.node import Node, make_node
from rainband.core.panel import Panel
from rainband.core.settings import PANELS, Settings
from rainband.core.subscriptions import Subscription, subscriptions_of
from rainband.core.topology import Spec, Topology

MAX_BOLTS_IN_A_ROW = 100
"""In one process each calls the next, and many more would use up Python's stack."""


@dataclass(frozen=True)
class Plan:
    name: str
    nodes: Mapping[str, Node]
    """Each component comes after those that feed it."""
    subscriptions: Sequence[Subscription]
    config: Mapping[str, Any]

    @property
    def timeout_secs(self) -> float:
        return next(iter(self.nodes.values())).settings.timeout_secs

    @property
    def drain_secs(self) -> float:
        """How long tuples get to settle when the job is stopped."""
        return next(iter(self.nodes.values())).settings.drain_secs or self.timeout_secs

    @property
    def functions(self) -> dict[str, str]:
        """The spout that takes the calls of each."""
        return {each: name for name, node in self.nodes.items() for each in node.functions}

    @property
    def panels(self) -> tuple[Panel, ...]:
        """Their functions are among the `functions`."""
        return tuple(Panel(*each) for each in self.config.get(PANELS, ()))


def make_plan(topology: Runnable, config: Mapping[str, Any] | None = None) -> Plan:
    """Check `topology`, with `config` on top of its own, or raise `TopologyError`."""
    if isinstance(topology, Blueprint):
        topology = topology.topology(config or {})
    if not (isinstance(topology, type) and issubclass(topology, Topology)):
        raise TopologyError(f"Expected a subclass of rainband.Topology, not {topology!r}.")
    title = topology.__name__
    if not isinstance(topology.config, Mapping):
        raise TopologyError(f"Topology {title} needs a dict as its config.")
    shared = {"topology.name": title, **topology.config, **(config or {})}
    Settings.read(shared, f"Topology {title}")

    specs, names = _find_specs(topology)
    nodes = {name: make_node(name, spec, shared) for name, spec in specs.items()}
    if not any(node.is_spout for node in nodes.values()):
        raise TopologyError(f"Topology {title} has no spout: add one, as in lines = Lines.spec().")
    subscriptions = [
        each for node in nodes.values() for each in subscriptions_of(node, nodes, names)
    ]
    ordered = {name: nodes[name] for name in _upstream_first(nodes, subscriptions)}
    return Plan(title, ordered, subscriptions, shared)


def _find_specs(topology: type[Topology]) -> tuple[dict[str, Spec], dict[Spec, str]]:
    """Return the specs by name, and the name now behind each spec, replaced ones included."""
    declared = [item for base in reversed(topology.__mro__) for item in vars(base).items()]
    specs: dict[str, Spec] = {}
    name_by_attribute = {}
    seen: set[Spec] = set()
    for attribute, value in dict(declared).items():
        kind = value if isinstance(value, type) else type(value)
        if issubclass(kind, Component) and attribute != kind.__name__:
            raise TopologyError(
                f"{attribute!r} is not a spec: write {attribute} = {kind.__name__}.spec(...)."
            )
        if isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], Spec):
            raise TopologyError(f"{attribute!r} is a tuple: remove the comma after its spec.")
        if isinstance(value, Spec):
            name = name_by_attribute[attribute] = value.name or attribute
            if not isinstance(name, str):
                raise TopologyError(
                    f"{attribute!r} passes its inputs where spec() takes a name: use inputs=[...]."
                )
            if name in specs or value in seen:
                raise TopologyError(f"{name!r} is declared twice: give each its own spec and name.")
            specs[name] = value
            seen.add(value)
    names = {
        value: name_by_attribute[attribute]
        for attribute, value in declared
        if isinstance(value, Spec) and attribute in name_by_attribute
    }
    return specs, names


def _upstream_first(nodes: Mapping[str, Node], subscriptions: Sequence[Subscription]) -> list[str]:
    feeders: dict[str, list[str]] = {name: [] for name in nodes}
    for each in subscriptions:
        feeders[each.bolt].append(each.source)
    try:
        ordered = list(TopologicalSorter(feeders).static_order())
    except CycleError as error:
        loop = " -> ".join(error.args[1])
        raise TopologyError(f"The bolts form a loop, {loop}: remove one of its inputs.") from None
    depths: dict[str, int] = {}
    for name in ordered:
        depths[name] = max((depths[feeder] + 1 for feeder in feeders[name]), default=0)
        if depths[name] > MAX_BOLTS_IN_A_ROW:
            raise TopologyError(
                f"{nodes[name]} comes after {MAX_BOLTS_IN_A_ROW} bolts in a row: merge some."
            )
    return ordered
