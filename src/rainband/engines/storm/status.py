"""How a topology on a cluster is doing, by Nimbus's counters and by its tasks' own."""

import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from rainband.core.errors import RainbandError, UsageError
from rainband.core.runtime.metrics import Counts, Meter
from rainband.core.settings import Panel
from rainband.engines.storm import protocol
from rainband.engines.storm.drpc import DrpcDispatcher, DrpcServer, drpc_servers, execute
from rainband.engines.storm.nimbus import (
    Executor,
    Nimbus,
    StormError,
    TopologyInfo,
    TopologySummary,
)

if TYPE_CHECKING:
    pass

_ASKED_AT_ONCE = 16
_ANSWER_SECS = 3
_SETTLING_SECS = 3


@dataclass(frozen=True)
class TaskStats:
    """Counts are of tuples, since the task's process started."""

    task: int
    component: str
    state: str
    """"starting", "running" or "finished"."""
    counts: Counts
    pending: int
    is_active: bool
    """Whether it is a spout that may emit more."""
    metrics: dict[str, Any]
    fault: str | None
    """Its latest error of the kind that stops an embedded job."""
    pid: int
    meter: Meter


class TopologyInspector:
    def __init__(self, nimbus: Nimbus, name: str) -> None:
        running = {each.name: each for each in nimbus.topologies()}
        if name not in running:
            fix = f"use one of {sorted(running)}" if running else "none is running"
            raise UsageError(f"The cluster has no topology {name!r}: {fix}.")
        self.summary = running[name]
        self._nimbus = nimbus
        self.conf = nimbus.topology_conf(self.summary.id)
        conf = nimbus.conf() | self.conf
        self._callers_side = reachable_servers(nimbus, conf, "drpc.port")
        self._workers_side = reachable_servers(nimbus, conf, "drpc.invocations.port")
        self._secret = _secret_of(nimbus, self.summary.id)

    def info(self) -> TopologyInfo:
        return self._nimbus.topology_info(self.summary.id)

    def is_python(self, executor: Executor) -> bool:
        return executor.component in self.conf.get(protocol.PYTHON_COMPONENTS_KEY, ())

    def task_stats(self, info: TopologyInfo) -> dict[int, TaskStats | None]:
        """For each Python task, or None if it did not answer. It takes a DRPC server to ask."""
        tasks = [task for each in filter(self.is_python, info.executors) for task in each.tasks]
        with ThreadPoolExecutor(_ASKED_AT_ONCE) as pool:
            return dict(zip(tasks, pool.map(self._ask, tasks), strict=True))

    def has_started(self, info: TopologyInfo) -> bool:
        ours = list(filter(self.is_python, info.executors))
        others = (each for each in info.executors if not self.is_python(each))
        if not info.executors or any(each.uptime_secs < _SETTLING_SECS for each in others):
            return False
        if all(each.emitted.get(protocol.READY_STREAM, 0) >= len(each.tasks) for each in ours):
            return True
        # Nimbus may hear from workers only once a minute, and tasks answer sooner.
        is_up = all(each.uptime_secs or each.emitted for each in ours) or self._ask(
            ours[0].tasks[0]
        )
        return bool(is_up) and all(
            each and each.state != "starting" for each in self.task_stats(info).values()
        )

    def _ask(self, task: int) -> TaskStats | None:
        function = protocol.private_function(self._secret, task)
        try:
            fields = json.loads(execute(self._callers_side, function, "", _ANSWER_SECS))
        except RainbandError:
            return None
        except TimeoutError:
            # Take the question back, or it would hold one of the server's threads for minutes.
            with closing(DrpcDispatcher(self._workers_side)) as calls:
                if call := calls.take(function):
                    calls.refuse(call.request, "the task did not answer")
            return None
        counts, meter = Counts(**fields["counts"]), Meter.from_json(fields["meter"])
        return TaskStats(**fields | {"counts": counts, "meter": meter})


def reachable_servers(nimbus: Nimbus, conf: Mapping[str, Any], port_key: str) -> list[DrpcServer]:
    """What the cluster calls its own machine is, from here, the one that Nimbus is on."""
    own = ("localhost", "127.0.0.1", "::1")
    return [
        DrpcServer(each._replace(host=nimbus.address.host) if each.host in own else each, tls)
        for each, tls in drpc_servers(conf, port_key, nimbus.tls)
    ]


def find_function(nimbus: Nimbus, function: str) -> str | None:
    """Its name on the DRPC servers, or None if it can only be in a topology that is not ours."""
    known: list[str] = []
    are_all_ours = True
    for topology in nimbus.topologies():
        conf = nimbus.topology_conf(topology.id)
        if any(Panel(*each).function == function for each in conf.get(protocol.PANELS_KEY, ())):
            return protocol.private_function(_secret_of(nimbus, topology.id), function)
        known += conf.get(protocol.FUNCTIONS_KEY, ())
        are_all_ours &= protocol.FUNCTIONS_KEY in conf
    if function in known:
        return function
    if are_all_ours:
        fix = f"use one of {sorted(known)}" if known else "submit one that has"
        raise UsageError(f"Nothing on {nimbus.address} has the function {function!r}: {fix}.")
    return None


def _secret_of(nimbus: Nimbus, topology_id: str) -> str:
    found = (conf.get(protocol.SECRET_KEY) for conf in nimbus.component_confs(topology_id))
    return next(filter(None, found), "")


def error_text(error: StormError) -> str:
    """Without the Java stack that Storm adds."""
    lines = [line for line in error.text.splitlines() if not re.match(r"\s+(at |\.\.\. \d)", line)]
    text = "\n".join(filter(str.strip, lines))
    for marker in (protocol.CANNOT_START, "Shell Process Exception:"):
        if marker in text:
            return text.partition(marker)[2].strip()
    return text


class TopologyStats(NamedTuple):
    summary: TopologySummary
    info: TopologyInfo
    """What Nimbus knows, and Storm's UI shows."""
    tasks: dict[int, TaskStats | None]
    """What each Python task says, or None if it did not answer."""
    conf: Mapping[str, Any]
    """Rainband's own keys in the topology's configuration."""
