"""A plan, as the topology and the configuration that Nimbus takes."""

import json
import math
import secrets
from collections.abc import Mapping
from typing import Any

from rainband.core.errors import TopologyError
from rainband.core.foreign import Foreign, JavaClass
from rainband.core.grouping import FieldsGrouping, Grouping
from rainband.core.node import Node
from rainband.core.plan import Plan
from rainband.core.runtime.ledger import LATE_ACK_TIMEOUTS
from rainband.core.settings import MAX_PENDING, TICK_INTERVAL, TIMEOUT
from rainband.core.subscriptions import Subscription
from rainband.engines.storm import protocol
from rainband.engines.storm.protocol import FRAME_STREAM, READY_STREAM
from rainband.engines.storm.thrift import Long, Map, Struct

_GROUPING_FIELDS = {"SHUFFLE": 2, "ALL": 3, "NONE": 4, "DIRECT": 5, "LOCAL_OR_SHUFFLE": 8}
_JAVA_ARGUMENT_FIELDS = {int: 1, Long: 2, str: 3, bool: 4, bytes: 5, float: 6}
_JSON_CLASSES = [
    "java.math.BigDecimal",
    "org.apache.storm.shade.net.minidev.json.JSONArray",
    "org.apache.storm.shade.net.minidev.json.JSONObject",
]
_STORMS_OWN_KEYS = ("topology.", "storm.", "drpc.")


def storm_topology(plan: Plan, scripts: Mapping[str, str]) -> Struct:
    """`scripts` has the path on the workers of each shell script that travels."""
    spouts, bolts = Map(), Map()
    python_conf = {protocol.SECRET_KEY: secrets.token_hex(16)}
    for name, node in plan.nodes.items():
        own_conf = json.dumps(_foreign_conf(node) if node.is_foreign else python_conf)
        common = Struct.of(_inputs(plan, node), _streams(node), node.par, own_conf)
        (spouts if node.is_spout else bolts).append(
            (name, Struct.of(_program(node, scripts), common))
        )
    return Struct.of(spouts, bolts, Map())


def storm_conf(plan: Plan) -> dict[str, Any]:
    """Only Storm's own keys: its UI shows all of them, and the user's may hold secrets."""
    nodes = plan.nodes.values()
    ours = [node.name for node in nodes if not node.is_foreign]
    # A Python spout keeps its own time, and takes late acks for as long as Storm passes them on.
    patience = 1 if any(node.is_foreign and node.is_spout for node in nodes) else LATE_ACK_TIMEOUTS
    # Storm counts its queues in its own tuples, and ours are a thousand times the usual size.
    frames = 64 if len(ours) == len(nodes) else 1024
    small_queues = {
        "topology.executor.receive.buffer.size": frames,
        "topology.transfer.buffer.size": frames,
        "topology.shellbolt.max.pending": 16,
        # Storm would take slow user code for a hung process. It notices a dead one regardless.
        "topology.subprocess.timeout.secs": 2_000_000,
    }
    given = {key: value for key, value in plan.config.items() if key.startswith(_STORMS_OWN_KEYS)}
    given.pop("topology.name")
    return {
        **(small_queues if ours else {}),
        **given,
        TIMEOUT: math.ceil(plan.timeout_secs * patience),
        TICK_INTERVAL: None,
        MAX_PENDING: None,
        "topology.stats.sample.rate": 1.0,
        "topology.kryo.register": [*_JSON_CLASSES, *(given.get("topology.kryo.register") or ())],
        protocol.FUNCTIONS_KEY: list(plan.functions),
        protocol.TIMEOUT_KEY: plan.drain_secs,
        protocol.PYTHON_COMPONENTS_KEY: ours,
        protocol.PANELS_KEY: plan.panels,
    }


def _foreign_conf(node: Node) -> dict[str, Any]:
    conf = {key: node.config[key] for key in (TICK_INTERVAL, MAX_PENDING) if key in node.config}
    return conf | dict(node.spec.config)


def _program(node: Node, scripts: Mapping[str, str]) -> Struct:
    component = node.spec.component_class
    if not issubclass(component, Foreign):
        return Struct({2: Struct.of("sh", protocol.LAUNCHER)})
    if isinstance(program := component.program, JavaClass):
        return Struct({3: Struct.of(program.name, [_java_argument(node, a) for a in program.args])})
    return Struct({2: Struct.of(program.command, scripts.get(program.script, program.script))})


def _java_argument(node: Node, value: Any) -> Struct:
    if type(value) is int and not -(2**31) <= value < 2**31:
        value = Long(value)
    if type(value) not in _JAVA_ARGUMENT_FIELDS:
        raise TopologyError(f"{node} has {value!r} in args_list: use numbers, text and booleans.")
    return Struct({_JAVA_ARGUMENT_FIELDS[type(value)]: value})


def _streams(node: Node) -> Map:
    if reserved := node.streams.keys() & {FRAME_STREAM, READY_STREAM}:
        raise TopologyError(f"{node} has a stream named {reserved.pop()!r}: rename it.")
    streams = {name: (list(each.fields), each.direct) for name, each in node.streams.items()}
    if not node.is_foreign:
        streams |= {FRAME_STREAM: (["frame"], True), READY_STREAM: (["task"], False)}
    return Map((name, Struct.of(*info)) for name, info in streams.items())


def _inputs(plan: Plan, node: Node) -> Map:
    inputs, hashed_by = {}, set()
    for each in (each for each in plan.subscriptions if each.bolt == node.name):
        is_plain = node.is_foreign or plan.nodes[each.source].is_foreign
        if is_plain:
            inputs[each.source, each.stream.name] = _grouping(node, each)
        else:
            inputs[each.source, FRAME_STREAM] = _grouping(
                node, each._replace(grouping=Grouping.DIRECT)
            )
        if isinstance(each.grouping, FieldsGrouping):
            hashed_by.add("Storm" if is_plain else "Rainband")
    if len(hashed_by) > 1:
        raise TopologyError(
            f"{node} groups by fields from both Python and other components, which hash keys "
            "differently: pass the other components' tuples through a Python bolt first."
        )
    return Map((Struct.of(*stream), grouping) for stream, grouping in inputs.items())


def _grouping(node: Node, subscription: Subscription) -> Struct:
    grouping = subscription.grouping
    if isinstance(grouping, FieldsGrouping) or grouping is Grouping.GLOBAL:
        return Struct.of(list(getattr(grouping, "names", ())))
    if grouping.kind not in _GROUPING_FIELDS:
        raise TopologyError(
            f"{node} has a custom grouping from {subscription.source!r}, but those work only "
            "between Python components: use another grouping."
        )
    return Struct({_GROUPING_FIELDS[grouping.kind]: Struct()})
