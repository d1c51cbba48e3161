"""Translates a plan into Storm's topology and configuration, submits it, and awaits its start."""

import json
import logging
import math
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from rainband.core.errors import ClusterError, RainbandError, TopologyError, UsageError
from rainband.core.foreign import Foreign, JavaClass
from rainband.core.grouping import FieldsGrouping, Grouping
from rainband.core.plan import Node, Subscription, TopologyPlan, make_plan
from rainband.core.runtime.dead_letters import DEAD_LETTERS_URL
from rainband.core.runtime.pending import LATE_ACK_TIMEOUTS
from rainband.core.settings import MAX_PENDING, TICK_INTERVAL, TIMEOUT
from rainband.core.topology import Placement, TopologyFactory, refuse_state
from rainband.engines.dead_letter_file import prepare_dead_letter_file
from rainband.engines.loader import load_topology
from rainband.engines.outline import outline_of
from rainband.engines.storm import protocol
from rainband.engines.storm.dependencies import Environment
from rainband.engines.storm.nimbus import Nimbus
from rainband.engines.storm.packing import Packing, pack
from rainband.engines.storm.protocol import FRAME_STREAM, READY_STREAM
from rainband.engines.storm.status import TopologyInspector, error_text
from rainband.engines.storm.thrift import Long, Struct, ThriftMap
from rainband.fs.hdfs.urls import USER_VARIABLE, default_user
from rainband.fs.temporary import temporary_folder

log = logging.getLogger(__name__)

_POLL_SECS = 0.5
_GROUPING_FIELDS = {"SHUFFLE": 2, "ALL": 3, "NONE": 4, "DIRECT": 5, "LOCAL_OR_SHUFFLE": 8}
_JAVA_ARGUMENT_FIELDS = {int: 1, Long: 2, str: 3, bool: 4, bytes: 5, float: 6}
_JSON_CLASSES = [
    "java.math.BigDecimal",
    "org.apache.storm.shade.net.minidev.json.JSONArray",
    "org.apache.storm.shade.net.minidev.json.JSONObject",
]
_STORM_KEY_PREFIXES = ("topology.", "storm.", "drpc.")


class SubmittedTopology(NamedTuple):
    name: str
    collect: Callable[[], None]
    """Fetches the results. Call it after the topology has finished and been removed."""


def submit(
    nimbus: Nimbus,
    target: str,
    config: Mapping[str, Any],
    packing: Packing,
    state: str | None,
    *,
    is_awaited: bool,
) -> SubmittedTopology:
    """Upload and submit the job in `target`. Return once Nimbus has accepted it."""
    known_modules = set(sys.modules)
    loaded = load_topology(target)
    collect: Callable[[], None] = lambda: None  # noqa: E731
    if isinstance(factory := loaded.topology, TopologyFactory):
        workers = config.get("topology.workers") or 1
        config = factory.configure(config, Placement(state, workers, None, is_awaited))
        packing = replace(packing, files=[*packing.files, *factory.input_files(config)])
        collect = partial(factory.collect, config)
    else:
        refuse_state(state)
    plan = make_plan(loaded.topology, config)
    modules = sys.modules.keys() - known_modules
    storm_topology(plan, {})  # Refuses what cannot run on Storm, before anything is sent.
    name, conf = str(plan.config["topology.name"]), storm_conf(plan)
    conf[protocol.OUTLINE_KEY] = outline_of(loaded.topology, plan)
    nimbus.move_to_leader()
    nimbus.check_version()
    _check_submittable(nimbus, name, plan)
    is_collected = is_awaited and isinstance(factory, TopologyFactory)
    if not (is_collected or config.get(DEAD_LETTERS_URL) or plan.config.get(DEAD_LETTERS_URL)):
        config = {**config, **_default_dead_letter_config(nimbus, name)}
    with temporary_folder() as scratch:
        bundle = pack(loaded, plan, modules, config, packing, scratch / "packages")
        if bundle.environment.files:
            blob = {"localname": protocol.ENVIRONMENT, "uncompress": True}
            _add_defaults(
                conf, "topology.blobstore.map", {_upload_once(nimbus, bundle.environment): blob}
            )
    _add_defaults(conf, "topology.environment", {"PYTHONPATH": bundle.shell_import_path})
    _add_defaults(conf, "topology.environment", {USER_VARIABLE: default_user()})
    if (
        (wanted := conf.get("topology.workers"))
        and isinstance(wanted, int)
        and wanted > (free := nimbus.free_slots())
    ):
        log.warning("The cluster has room for only %d of the %d workers.", free, wanted)
    nimbus.submit(name, bundle.code, conf, storm_topology(plan, bundle.scripts))
    return SubmittedTopology(name, collect)


def await_start(inspector: TopologyInspector, timeout: float) -> None:
    """Return when every task is running, or raise `ClusterError` with the cause."""
    deadline = time.monotonic() + timeout
    while True:
        info = inspector.info()
        for error in info.errors:
            # Rainband's tasks report other errors too, and carry on. Anything else is a crash.
            if protocol.CANNOT_START in error.text or "Shell Process Exception" not in error.text:
                cause = error_text(error) + _hint(error.text)
                raise ClusterError(f"{error.component!r} failed on its worker.\n{cause}")
        if inspector.has_started(info):
            return
        if time.monotonic() > deadline:
            placed = "its workers have not reported" if info.executors else "it was given no worker"
            raise ClusterError(
                f"The topology had not started after {timeout:g} s: {placed}. "
                "See the Supervisors' logs, or allow longer with --timeout."
            )
        time.sleep(_POLL_SECS)


def _hint(error: str) -> str:
    if "ModuleNotFoundError" in error:
        return "\nOnly what import statements name is sent: add one, or use --package."
    return "\nFiles are sent only if --file names them." if "FileNotFoundError" in error else ""


def _check_submittable(nimbus: Nimbus, name: str, plan: TopologyPlan) -> None:
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise UsageError(f"Storm cannot use the name {name!r}: give --name letters, digits or -.")
    if name in (topology.name for topology in nimbus.topologies()):
        raise UsageError(f"{name} is already running: kill it first, or choose another --name.")
    needs_drpc = set(plan.functions) - {panel.function for panel in plan.panels}
    if needs_drpc and not (plan.config.get("drpc.servers") or nimbus.conf().get("drpc.servers")):
        raise UsageError("The topology has functions, which need drpc.servers set on the cluster.")
    for other in nimbus.topologies() if plan.functions else ():
        taken = nimbus.topology_conf(other.id).get(protocol.FUNCTIONS_KEY, ())
        for shared in set(taken).intersection(plan.functions):
            raise UsageError(f"{other.name} already has the function {shared!r}: rename one.")


def _default_dead_letter_config(nimbus: Nimbus, name: str) -> dict[str, str]:
    """Keep the dead letters of a YARN cluster on HDFS, since YARN deletes the workers' logs."""
    if not (place := nimbus.conf().get(protocol.DEAD_LETTERS_KEY)):
        return {}
    try:
        if place["user"] != default_user():
            raise UsageError(f"{place['folder']} belongs to {place['user']}.")
        return {DEAD_LETTERS_URL: str(prepare_dead_letter_file(f"{place['folder']}/{name}.jsonl"))}
    except RainbandError as error:
        log.warning(
            "%s Dead letters go to the logs, which YARN deletes: give --dead-letters.", error
        )
        return {}


def _upload_once(nimbus: Nimbus, environment: Environment) -> str:
    key = environment.key()
    if nimbus.has_blob(key):
        log.info("The cluster already has these packages.")
        return key
    with tempfile.TemporaryFile() as archive:
        environment.write(archive)
        log.info("Uploading %.1f MB of packages.", archive.tell() / 1e6)
        nimbus.upload_blob(key, archive)
    return key


def _add_defaults(conf: dict[str, Any], key: str, entries: Mapping[str, Any]) -> None:
    conf[key] = {**entries, **(conf.get(key) or {})}


def storm_topology(plan: TopologyPlan, scripts: Mapping[str, str]) -> Struct:
    """Return the Thrift StormTopology. `scripts` maps shipped scripts to their worker paths."""
    spouts, bolts = ThriftMap(), ThriftMap()
    python_conf = {protocol.SECRET_KEY: secrets.token_hex(16)}
    for name, node in plan.nodes.items():
        own_conf = json.dumps(_foreign_conf(node) if node.is_foreign else python_conf)
        common = Struct.of(_inputs(plan, node), _streams(node), node.par, own_conf)
        (spouts if node.is_spout else bolts).append(
            (name, Struct.of(_program(node, scripts), common))
        )
    return Struct.of(spouts, bolts, ThriftMap())


def storm_conf(plan: TopologyPlan) -> dict[str, Any]:
    """Return the topology's configuration for Nimbus.

    The user's own keys are left out, since they may hold secrets and Storm's UI shows every key.
    """
    nodes = plan.nodes.values()
    python_components = [node.name for node in nodes if not node.is_foreign]
    # A Python spout runs its own timeouts, and accepts late acks while Storm still forwards them.
    timeout_factor = (
        1 if any(node.is_foreign and node.is_spout for node in nodes) else LATE_ACK_TIMEOUTS
    )
    # Storm sizes its queues in tuples, and a frame is a thousand times larger than a usual tuple.
    queue_size = 64 if len(python_components) == len(nodes) else 1024
    small_queues = {
        "topology.executor.receive.buffer.size": queue_size,
        "topology.transfer.buffer.size": queue_size,
        "topology.shellbolt.max.pending": 16,
        # Storm would take slow user code for a hung process. It notices a dead one regardless.
        "topology.subprocess.timeout.secs": 2_000_000,
    }
    given = {
        key: value for key, value in plan.config.items() if key.startswith(_STORM_KEY_PREFIXES)
    }
    given.pop("topology.name")
    return {
        **(small_queues if python_components else {}),
        **given,
        TIMEOUT: math.ceil(plan.timeout_secs * timeout_factor),
        TICK_INTERVAL: None,
        MAX_PENDING: None,
        "topology.stats.sample.rate": 1.0,
        "topology.kryo.register": [*_JSON_CLASSES, *(given.get("topology.kryo.register") or ())],
        protocol.FUNCTIONS_KEY: list(plan.functions),
        protocol.TIMEOUT_KEY: plan.drain_secs,
        protocol.PYTHON_COMPONENTS_KEY: python_components,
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


def _streams(node: Node) -> ThriftMap:
    if reserved := node.streams.keys() & {FRAME_STREAM, READY_STREAM}:
        raise TopologyError(f"{node} has a stream named {reserved.pop()!r}: rename it.")
    streams = {name: (list(stream.fields), stream.direct) for name, stream in node.streams.items()}
    if not node.is_foreign:
        streams |= {FRAME_STREAM: (["frame"], True), READY_STREAM: (["task"], False)}
    return ThriftMap((name, Struct.of(*info)) for name, info in streams.items())


def _inputs(plan: TopologyPlan, node: Node) -> ThriftMap:
    inputs, hashed_by = {}, set()
    for subscription in (
        subscription for subscription in plan.subscriptions if subscription.bolt == node.name
    ):
        is_plain = node.is_foreign or plan.nodes[subscription.source].is_foreign
        if is_plain:
            inputs[subscription.source, subscription.stream.name] = _grouping(node, subscription)
        else:
            inputs[subscription.source, FRAME_STREAM] = _grouping(
                node, subscription._replace(grouping=Grouping.DIRECT)
            )
        if isinstance(subscription.grouping, FieldsGrouping):
            hashed_by.add("Storm" if is_plain else "Rainband")
    if len(hashed_by) > 1:
        raise TopologyError(
            f"{node} groups by fields from both Python and other components, which hash keys "
            "differently: pass the other components' tuples through a Python bolt first."
        )
    return ThriftMap((Struct.of(*stream), grouping) for stream, grouping in inputs.items())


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
