"""Checks the declaration of one component."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any

from rainband.core.bolt import BatchingBolt, Bolt, TicklessBatchingBolt
from rainband.core.component import Component
from rainband.core.errors import TopologyError
from rainband.core.foreign import Foreign
from rainband.core.function import Function
from rainband.core.settings import TICK_INTERVAL, TIMEOUT, Settings
from rainband.core.spout import Spout
from rainband.core.streams import Stream
from rainband.core.topology import Spec

MAX_PAR = 1000


@dataclass(frozen=True)
class Node:
    """A checked component."""

    name: str
    spec: Spec
    par: int
    streams: Mapping[str, Stream]
    config: Mapping[str, Any]
    settings: Settings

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


def make_node(name: str, spec: Spec, shared: Mapping[str, Any]) -> Node:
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
    settings = Settings.read(config, label)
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
    return Node(name, spec, _count_tasks(label, spec.par, config), streams, config, settings)


def _label(name: str, spec: Spec) -> str:
    return f"{'Spout' if issubclass(spec.component_class, Spout) else 'Bolt'} {name!r}"


def _count_tasks(label: str, par: int | str, config: Mapping[str, Any]) -> int:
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
        # Calling either kind would return at once, and the tuple would be acked unprocessed.
        if isgeneratorfunction(method) or iscoroutinefunction(method) or isasyncgenfunction(method):
            raise TopologyError(
                f"{label} has yield or async in {name}(): write a plain method that calls "
                "self.emit()."
            )


def _read_outputs(label: str, outputs: Any) -> dict[str, Stream]:
    outputs = outputs or ()
    if not is_list_of(outputs, str, Stream):
        raise TopologyError(
            f"{label} has outputs = {outputs!r}: use a list of field names or Stream objects."
        )
    declared = [output for output in outputs if isinstance(output, Stream)]
    if fields := [output for output in outputs if isinstance(output, str)]:
        declared.insert(0, Stream(fields))
    streams: dict[str, Stream] = {}
    for stream in declared:
        if not is_list_of(stream.fields, str) or len(set(stream.fields)) < len(stream.fields):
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


def is_list_of(value: object, *types: type) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, types) for item in value)
