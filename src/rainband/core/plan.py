"""Validates a declared topology, and turns it into the plan that an engine runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any, NamedTuple

from rainband.core.bolt import BatchingBolt, Bolt, TicklessBatchingBolt
from rainband.core.component import Component, Spec, StreamRef
from rainband.core.errors import TopologyError
from rainband.core.foreign import Foreign
from rainband.core.grouping import FieldsGrouping, Grouping
from rainband.core.settings import PANELS, TICK_INTERVAL, TIMEOUT, Panel, RuntimeSettings
from rainband.core.spout import Function, Spout
from rainband.core.streams import DEFAULT_STREAM, Stream
from rainband.core.topology import Runnable, Topology, TopologyFactory

MAX_PAR = 1000
MAX_BOLTS_IN_A_ROW = 100
"""Within a process each bolt calls the next, so a much longer chain would overflow the stack."""


@dataclass(frozen=True)
class TopologyPlan:
    name: str
    nodes: Mapping[str, Node]
    """In topological order: each component comes after its inputs."""
    subscriptions: Sequence[Subscription]
    config: Mapping[str, Any]

    @property
    def timeout_secs(self) -> float:
        return next(iter(self.nodes.values())).settings.timeout_secs

    @property
    def drain_secs(self) -> float:
        """How long pending tuples get to complete when the job is stopped."""
        return next(iter(self.nodes.values())).settings.drain_secs or self.timeout_secs

    @property
    def functions(self) -> dict[str, str]:
        """The name of the spout that serves each function."""
        return {function: name for name, node in self.nodes.items() for function in node.functions}

    @property
    def panels(self) -> tuple[Panel, ...]:
        """The dashboard panels. Each panel's function is in `functions`."""
        return tuple(Panel(*fields) for fields in self.config.get(PANELS, ()))


@dataclass(frozen=True)
class Node:
    """A validated component, with its parallelism and its effective config."""

    name: str
    spec: Spec
    par: int
    streams: Mapping[str, Stream]
    config: Mapping[str, Any]
    settings: RuntimeSettings

    @property
    def is_spout(self) -> bool:
        return issubclass(self.spec.component_class, Spout)

    @property
    def is_function(self) -> bool:
        return issubclass(self.spec.component_class, Function)

    @property
    def functions(self) -> Sequence[str]:
        component = self.spec.component_class
        if not issubclass(component, Spout):
            return ()
        return [self.name] if self.is_function else component.functions

    @property
    def is_foreign(self) -> bool:
        return issubclass(self.spec.component_class, Foreign)

    def __str__(self) -> str:
        return _label(self.name, self.spec)


class Subscription(NamedTuple):
    """An edge of the topology: `bolt` reads `stream` of the component `source`."""

    source: str
    stream: Stream
    grouping: Grouping
    bolt: str


def make_plan(topology: Runnable, config: Mapping[str, Any] | None = None) -> TopologyPlan:
    """Validate `topology`, with `config` overriding its own. Raises `TopologyError`."""
    if isinstance(topology, TopologyFactory):
        topology = topology.topology(config or {})
    if not (isinstance(topology, type) and issubclass(topology, Topology)):
        raise TopologyError(f"Expected a subclass of rainband.Topology, not {topology!r}.")
    title = topology.__name__
    if not isinstance(topology.config, Mapping):
        raise TopologyError(f"Topology {title} needs a dict as its config.")
    shared = {"topology.name": title, **topology.config, **(config or {})}
    RuntimeSettings.read(shared, f"Topology {title}")

    specs, names = _find_specs(topology)
    nodes = {name: _make_node(name, spec, shared) for name, spec in specs.items()}
    if not any(node.is_spout for node in nodes.values()):
        raise TopologyError(f"Topology {title} has no spout: add one, as in lines = Lines.spec().")
    subscriptions = [
        subscription
        for node in nodes.values()
        for subscription in _subscriptions_of(node, nodes, names)
    ]
    ordered = {name: nodes[name] for name in _topological_order(nodes, subscriptions)}
    return TopologyPlan(title, ordered, subscriptions, shared)


def _find_specs(topology: type[Topology]) -> tuple[dict[str, Spec], dict[Spec, str]]:
    """Return the specs by name, and the current name of each spec, even an overridden one."""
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


def _topological_order(
    nodes: Mapping[str, Node], subscriptions: Sequence[Subscription]
) -> list[str]:
    upstream: dict[str, list[str]] = {name: [] for name in nodes}
    for subscription in subscriptions:
        upstream[subscription.bolt].append(subscription.source)
    try:
        ordered = list(TopologicalSorter(upstream).static_order())
    except CycleError as error:
        loop = " -> ".join(error.args[1])
        raise TopologyError(f"The bolts form a loop, {loop}: remove one of its inputs.") from None
    depths: dict[str, int] = {}
    for name in ordered:
        depths[name] = max((depths[source] + 1 for source in upstream[name]), default=0)
        if depths[name] > MAX_BOLTS_IN_A_ROW:
            raise TopologyError(
                f"{nodes[name]} comes after {MAX_BOLTS_IN_A_ROW} bolts in a row: merge some."
            )
    return ordered


def _make_node(name: str, spec: Spec, shared: Mapping[str, Any]) -> Node:
    label, component = _label(name, spec), spec.component_class
    if name.startswith("__"):
        raise TopologyError(f"{label} needs another name: Storm reserves those that begin '__'.")
    if not issubclass(component, Foreign):
        _check_methods(label, component)

    config = {**shared, **spec.config}
    if issubclass(component, TicklessBatchingBolt):
        config[TICK_INTERVAL] = component.secs_between_batches
    if issubclass(component, BatchingBolt) and config.get(TICK_INTERVAL) is None:
        config[TICK_INTERVAL] = 1
    settings = RuntimeSettings.read(config, label)
    if TIMEOUT in spec.config:
        raise TopologyError(f"{label} sets {TIMEOUT!r}: move that to the topology's config.")
    if issubclass(component, BatchingBolt):
        held_secs = config[TICK_INTERVAL] * component.ticks_between_batches
        if held_secs >= settings.timeout_secs:
            raise TopologyError(
                f"{label} holds tuples for {held_secs:g} s, so they would time out: "
                f"raise {TIMEOUT!r} above that in the topology's config."
            )
    streams = _read_outputs(label, component.outputs)
    if issubclass(component, Spout) and not streams:
        raise TopologyError(f'{label} has no outputs: name its fields, as in outputs = ["line"].')
    return Node(name, spec, _parallelism(label, spec.par, config), streams, config, settings)


def _label(name: str, spec: Spec) -> str:
    return f"{'Spout' if issubclass(spec.component_class, Spout) else 'Bolt'} {name!r}"


def _parallelism(label: str, par: int | str, config: Mapping[str, Any]) -> int:
    key, count = (par, config.get(par)) if isinstance(par, str) else ("par", par)
    if type(count) is not int or not 1 <= count <= MAX_PAR:
        raise TopologyError(
            f"{label} has {key}={count!r}: use a whole number of tasks from 1 to {MAX_PAR:,}."
        )
    return count


def _check_methods(label: str, component: type[Component]) -> None:
    required: dict[type[Component], list[str]] = {
        Spout: ["next_tuple"],
        BatchingBolt: ["process_batch"],
        Bolt: ["process", "process_frame", "process_rows"],
    }
    base = next((base for base in required if issubclass(component, base)), None)
    if base is None:
        raise TopologyError(f"{component.__name__} must be a subclass of Spout or Bolt.")
    if all(getattr(component, name) is getattr(base, name) for name in required[base]):
        raise TopologyError(
            f"{label} does nothing: define {required[base][0]}() on {component.__name__}."
        )
    for name in (*required[base], "initialize", "process_tick", "finish"):
        method = getattr(component, name, None)
        # A generator or coroutine would return at once, and the tuple be acked unprocessed.
        if isgeneratorfunction(method) or iscoroutinefunction(method) or isasyncgenfunction(method):
            raise TopologyError(
                f"{label} has yield or async in {name}(): write a plain method that calls "
                "self.emit()."
            )


def _read_outputs(label: str, outputs: Any) -> dict[str, Stream]:
    outputs = outputs or ()
    if not _is_list_of(outputs, str, Stream):
        raise TopologyError(
            f"{label} has outputs = {outputs!r}: use a list of field names or Stream objects."
        )
    declared = [output for output in outputs if isinstance(output, Stream)]
    if fields := [output for output in outputs if isinstance(output, str)]:
        declared.insert(0, Stream(fields))
    streams: dict[str, Stream] = {}
    for stream in declared:
        if not _is_list_of(stream.fields, str) or len(set(stream.fields)) < len(stream.fields):
            raise TopologyError(
                f"{label} has the fields {stream.fields!r}: use a list of distinct names."
            )
        if not isinstance(stream.name, str) or stream.name.startswith("__"):
            raise TopologyError(
                f"{label} has a stream named {stream.name!r}: use text that does not begin '__'."
            )
        if streams.setdefault(stream.name, stream) is not stream:
            raise TopologyError(f"{label} declares the stream {stream.name!r} twice: rename one.")
    return streams


def _is_list_of(value: object, *types: type) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, types) for item in value)


def _subscriptions_of(
    node: Node, nodes: Mapping[str, Node], names: Mapping[Spec, str]
) -> Iterator[Subscription]:
    inputs = _list_inputs(node)
    if node.is_spout and inputs:
        raise TopologyError(f"{node} has inputs: remove them, or make it a Bolt.")
    if not node.is_spout and not inputs:
        raise TopologyError(f"{node} has no inputs: add spec(inputs=[...]).")
    seen = set()
    for (spec, stream_name), grouping in inputs:
        if spec not in names:
            raise TopologyError(
                f"{node} reads from a {spec.component_class.__name__} that is not in the "
                "topology: assign that spec to an attribute of the class."
            )
        source = nodes[names[spec]]
        if (stream := source.streams.get(stream_name)) is None:
            fix = f"select one of {list(source.streams)}" if source.streams else "declare outputs"
            raise TopologyError(
                f"{node} reads the stream {stream_name!r}, which {source.name!r} lacks: {fix}."
            )
        if (source.name, stream_name) in seen:
            raise TopologyError(f"{node} lists {source.name!r} twice in its inputs: remove one.")
        seen.add((source.name, stream_name))
        if grouping is None:
            grouping = Grouping.DIRECT if stream.direct else Grouping.SHUFFLE
        _check_grouping(node, source, stream, grouping)
        yield Subscription(source.name, stream, grouping, node.name)


def _list_inputs(node: Node) -> list[tuple[StreamRef, Any]]:
    inputs = node.spec.inputs or []
    if isinstance(inputs, Spec | StreamRef):
        inputs = [inputs]
    sources = list(inputs) if isinstance(inputs, Mapping) else inputs
    if not _is_list_of(sources, Spec, StreamRef):
        raise TopologyError(
            f"{node} has inputs that are not specs: use the topology's own attributes, "
            'as in inputs=[lines] or inputs={words: Grouping.fields("word")}.'
        )
    return [
        (
            source[DEFAULT_STREAM] if isinstance(source, Spec) else source,
            inputs[source] if isinstance(inputs, Mapping) else None,
        )
        for source in sources
    ]


def _check_grouping(node: Node, source: Node, stream: Stream, grouping: object) -> None:
    origin = f"the stream {stream.name!r} of {source.name!r}"
    if not isinstance(grouping, Grouping):
        raise TopologyError(
            f"{node} groups {origin} by {grouping!r}: use a Grouping, such as Grouping.SHUFFLE, "
            "Grouping.fields(...) or Grouping.custom(function)."
        )
    if stream.direct and grouping is not Grouping.DIRECT:
        raise TopologyError(f"{node} reads {origin}, which is direct: use Grouping.DIRECT.")
    if not stream.direct and grouping is Grouping.DIRECT:
        raise TopologyError(
            f"{node} uses Grouping.DIRECT on {origin}: declare that as Stream(..., direct=True)."
        )
    for field in grouping.names if isinstance(grouping, FieldsGrouping) else ():
        if field not in stream.fields:
            raise TopologyError(
                f"{node} groups by {field!r}, which is not a field of {origin}: "
                f"use one of {list(stream.fields)}."
            )
