"""Sends a topology to Nimbus, and sees that it starts."""

import logging
import re
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rainband.core.blueprint import Blueprint, Placement, refuse_state
from rainband.core.errors import ClusterError, UsageError
from rainband.core.hdfs.urls import USER_VARIABLE, usual_user
from rainband.core.loading import load_topology
from rainband.core.plan import Plan, make_plan
from rainband.engines.outline import outline_of
from rainband.engines.storm import protocol
from rainband.engines.storm.environment import Environment
from rainband.engines.storm.graph import storm_conf, storm_topology
from rainband.engines.storm.nimbus import Nimbus
from rainband.engines.storm.packing import Packing, pack
from rainband.engines.storm.status import Watcher, error_text

log = logging.getLogger(__name__)

_POLL_SECS = 0.5


class Submitted(NamedTuple):
    name: str
    collect: Callable[[], None]
    """Fetches its results, once it has finished and been removed."""


def submit(
    nimbus: Nimbus,
    target: str,
    config: Mapping[str, Any],
    packing: Packing,
    state: str | None,
    *,
    is_awaited: bool,
) -> Submitted:
    """Return once Nimbus has the topology."""
    known_modules = set(sys.modules)
    loaded = load_topology(target)
    collect: Callable[[], None] = lambda: None  # noqa: E731
    if isinstance(blueprint := loaded.topology, Blueprint):
        workers = config.get("topology.workers") or 1
        config = blueprint.configure(config, Placement(state, workers, None, is_awaited))
        packing = replace(packing, files=[*packing.files, *blueprint.input_files(config)])
        collect = partial(blueprint.collect, config)
    else:
        refuse_state(state)
    plan = make_plan(loaded.topology, config)
    modules = sys.modules.keys() - known_modules
    storm_topology(plan, {})  # Refuses what cannot run on Storm, before anything is sent.
    name, conf = str(plan.config["topology.name"]), storm_conf(plan)
    conf[protocol.OUTLINE_KEY] = outline_of(loaded.topology, plan)
    nimbus.move_to_leader()
    _check_room(nimbus, name, plan)
    with tempfile.TemporaryDirectory() as scratch:
        parcel = pack(loaded, plan, modules, config, packing, Path(scratch))
        if parcel.environment.files:
            blob = {"localname": protocol.ENVIRONMENT, "uncompress": True}
            _add(conf, "topology.blobstore.map", {_upload_once(nimbus, parcel.environment): blob})
    _add(conf, "topology.environment", {"PYTHONPATH": parcel.shell_import_path})
    _add(conf, "topology.environment", {USER_VARIABLE: usual_user()})
    if (
        (wanted := conf.get("topology.workers"))
        and isinstance(wanted, int)
        and wanted > (free := nimbus.free_slots())
    ):
        log.warning("The cluster has room for only %d of the %d workers.", free, wanted)
    nimbus.submit(name, parcel.code, conf, storm_topology(plan, parcel.scripts))
    return Submitted(name, collect)


def await_start(watcher: Watcher, timeout: float) -> None:
    """Return when every task is running, or raise `ClusterError` with the reason why not."""
    deadline = time.monotonic() + timeout
    while True:
        info = watcher.info()
        for error in info.errors:
            # Rainband's tasks report other errors too, and carry on. Anything else is a crash.
            if protocol.CANNOT_START in error.text or "Shell Process Exception" not in error.text:
                cause = error_text(error) + _hint(error.text)
                raise ClusterError(f"{error.component!r} failed on its worker.\n{cause}")
        if watcher.has_started(info):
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


def _check_room(nimbus: Nimbus, name: str, plan: Plan) -> None:
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise UsageError(f"Storm cannot use the name {name!r}: give --name letters, digits or -.")
    if name in (each.name for each in nimbus.topologies()):
        raise UsageError(f"{name} is already running: kill it first, or choose another --name.")
    needs_drpc = set(plan.functions) - {panel.function for panel in plan.panels}
    if needs_drpc and not (plan.config.get("drpc.servers") or nimbus.conf().get("drpc.servers")):
        raise UsageError("The topology has functions, which need drpc.servers set on the cluster.")
    for other in nimbus.topologies() if plan.functions else ():
        taken = nimbus.topology_conf(other.id).get(protocol.FUNCTIONS_KEY, ())
        for shared in set(taken).intersection(plan.functions):
            raise UsageError(f"{other.name} already has the function {shared!r}: rename one.")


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


def _add(conf: dict[str, Any], key: str, entries: Mapping[str, Any]) -> None:
    conf[key] = {**entries, **(conf.get(key) or {})}
