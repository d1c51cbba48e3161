"""`Cluster`: the public API for submitting and managing topologies on Storm."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from rainband.core.drpc import DEFAULT_TIMEOUT_SECS, LOST_CALL
from rainband.core.errors import CallError, ClusterError, ComponentError, UsageError
from rainband.core.settings import TIMEOUT
from rainband.core.waiting import wait_until
from rainband.engines.storm import protocol, submission
from rainband.engines.storm.drpc import execute
from rainband.engines.storm.nimbus import Nimbus, TopologySummary
from rainband.engines.storm.packing import Packing
from rainband.engines.storm.status import (
    TopologyInspector,
    TopologyStats,
    find_function,
    reachable_servers,
)
from rainband.engines.storm.thrift import Address, Tls

if TYPE_CHECKING:
    from rainband.engines.overview import Monitor

log = logging.getLogger(__name__)

NIMBUS_PORT = 6627
START_SECS = 300.0
_POLL_SECS = 0.3
_MAX_UNREACHABLE_SECS = 120
_RESTART_CHECK_SECS = 5


class Cluster:
    """A Storm cluster, reached through its Nimbus.

    Each method opens its own connection, and raises `ClusterError` if Nimbus does not answer.

    Args:
        address: Nimbus's HOST:PORT, or tls://HOST:PORT.
        tls: The PEM files for a TLS connection.
    """

    def __init__(self, address: str, tls: Tls | None = None) -> None:
        try:
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.hostname or parts.scheme not in ("", "tls") or parts.username:
                raise ValueError
            self._address = Address(parts.hostname, parts.port or NIMBUS_PORT)
        except ValueError:
            raise UsageError(
                "Give Nimbus's Thrift address as HOST:PORT or tls://HOST:PORT."
            ) from None
        self._tls = tls or (Tls() if parts.scheme == "tls" else None)

    def submit(
        self,
        file: str,
        *,
        config: Mapping[str, Any] | None = None,
        packing: Packing | None = None,
        timeout: float = START_SECS,
        state: str | None = None,
    ) -> str:
        """Start the topology or flow in `FILE.py[:NAME]`, and return its name once it runs.

        If the start fails or is interrupted, the topology is removed again.
        A flow needs a Redis URL as its `state`.
        """
        return self._start(file, config, packing, timeout, state, is_awaited=False).name

    def run(
        self,
        file: str,
        *,
        config: Mapping[str, Any] | None = None,
        packing: Packing | None = None,
        timeout: float = START_SECS,
        state: str | None = None,
        meanwhile: Callable[[str], AbstractContextManager[object]] = nullcontext,
    ) -> TopologyStats:
        """Submit a job, wait for it to finish, remove it, and write a flow's local outputs.

        `meanwhile` is called with the topology's name, and its context stays open during the wait.
        """
        name, collect = self._start(file, config, packing, timeout, state, is_awaited=True)
        log.info("%s is running.", name)
        try:
            with meanwhile(name):
                stats = self.await_finish(name)
        except ComponentError:
            self.kill(name, wait=0)
            raise
        except KeyboardInterrupt:
            log.info("%s is still running: remove it with rainband kill %s.", name, name)
            raise
        self.kill(name, wait=0)
        collect()
        return stats._replace(summary=stats.summary._replace(status="finished"))

    def topologies(self) -> list[TopologySummary]:
        with self._nimbus() as nimbus:
            return sorted(nimbus.topologies(), key=lambda topology: topology.name)

    def stats(self, name: str) -> TopologyStats:
        with self._nimbus() as nimbus:
            inspector = TopologyInspector(nimbus, name)
            conf = {
                key: value for key, value in inspector.conf.items() if key.startswith("rainband.")
            }
            info = inspector.info()
            return TopologyStats(inspector.summary, info, inspector.task_stats(info), conf)

    def monitor(self, name: str) -> "Monitor":
        """Return a running topology's metrics and controls, as a dashboard uses them."""
        from rainband.engines.storm.monitor import StormMonitor  # Slow to import.

        return StormMonitor(self, name)

    def await_finish(self, name: str) -> TopologyStats:
        """Wait until the spouts are done and every bolt has finished. Needs a DRPC server.

        Raises:
            ComponentError: A task had an error that would have stopped an embedded job.
        """
        answered_at, pids = time.monotonic(), dict[int, int]()
        while True:
            try:
                tasks = (stats := self.stats(name)).tasks.values()
            except UsageError:
                raise ClusterError(f"{name} was killed before it finished.") from None
            for task in filter(None, tasks):
                if task.fault:
                    raise ComponentError(task.fault)
                if pids.get(task.task, task.pid) != task.pid:
                    log.warning("A task of %r has restarted.", task.component)
                answered_at, pids[task.task] = time.monotonic(), task.pid
            if tasks and all(task and task.state == "finished" for task in tasks):
                return stats
            if time.monotonic() - answered_at > _MAX_UNREACHABLE_SECS:
                raise ClusterError(f"{name} is still there, but no DRPC server reaches its tasks.")
            time.sleep(_POLL_SECS)

    def activate(self, name: str) -> None:
        with self._nimbus(leader=True) as nimbus:
            nimbus.activate(TopologyInspector(nimbus, name).summary.name)

    def deactivate(self, name: str) -> None:
        """Pause the spouts. Tuples in flight still complete."""
        with self._nimbus(leader=True) as nimbus:
            nimbus.deactivate(TopologyInspector(nimbus, name).summary.name)

    def kill(self, name: str, wait: float | None = None) -> None:
        """Pause the spouts, wait for their pending tuples, and remove the topology.

        `wait` is the longest wait in seconds. It defaults to the message timeout.
        """
        with self._nimbus(leader=True) as nimbus:
            inspector = TopologyInspector(nimbus, name)
            if inspector.summary.status == "ACTIVE":
                nimbus.deactivate(name)
            _drain(inspector, wait)
            _remove(nimbus, name)

    def rebalance(
        self, name: str, workers: int | None = None, executors: Mapping[str, int] | None = None
    ) -> None:
        """Redistribute the same tasks, and return once they run. Tasks that move are restarted."""
        with self._nimbus(leader=True) as nimbus:
            inspector = TopologyInspector(nimbus, name)
            components = sorted({executor.component for executor in inspector.info().executors})
            if executors and not components:
                raise ClusterError(
                    f"{name} has no workers yet. Nimbus may still be starting: try again shortly."
                )
            for unknown in set(executors or ()).difference(components):
                raise UsageError(f"{name} has no component {unknown!r}: use one of {components}.")
            nimbus.rebalance(name, workers, executors or {})
            _require_eventually(
                lambda: TopologyInspector(nimbus, name).summary.status != "REBALANCING",
                f"move {name}",
            )
            _require_eventually(lambda: inspector.has_started(inspector.info()), f"restart {name}")

    def call(self, function: str, args: str, timeout: float = DEFAULT_TIMEOUT_SECS) -> str:
        with self._nimbus() as nimbus:
            servers = reachable_servers(nimbus, nimbus.conf(), "drpc.port")
            found = find_function(nimbus, function)
        try:
            if not found:
                return execute(servers, function, args, timeout, is_ours=False)
            answer = Future[str]()
            call = partial(execute, servers, found.drpc_name, args, timeout)
            threading.Thread(target=_resolve, args=[answer, call], daemon=True).start()
            return self._await_answer(answer, found.topology)
        except TimeoutError:
            raise CallError(
                f"The call timed out: there was no answer in {timeout:g} s. "
                "If its topology is paused or busy, it may still run later."
            ) from None

    def _await_answer(self, answer: Future[str], topology: str) -> str:
        """Wait for a call, but not for one that a worker took with it when it died."""
        called_at, has_restarted = time.monotonic(), False
        while not futures.wait([answer], _RESTART_CHECK_SECS).done:
            if has_restarted:  # A call that was still in the server's queue has had its turn.
                raise CallError(f"The call failed: {LOST_CALL}")
            with suppress(ClusterError, UsageError):
                tasks = self.stats(topology).tasks.values()
                waited_secs = time.monotonic() - called_at
                has_restarted = all(task and task.state != "starting" for task in tasks) and any(
                    task and task.uptime_secs < waited_secs for task in tasks
                )
        return answer.result()

    def _start(
        self,
        file: str,
        config: Mapping[str, Any] | None,
        packing: Packing | None,
        timeout: float,
        state: str | None,
        *,
        is_awaited: bool,
    ) -> submission.SubmittedTopology:
        with self._nimbus() as nimbus:
            submitted = submission.submit(
                nimbus, file, config or {}, packing or Packing(), state, is_awaited=is_awaited
            )
            try:
                submission.await_start(TopologyInspector(nimbus, submitted.name), timeout)
            except (ClusterError, KeyboardInterrupt):
                with suppress(ClusterError):
                    _remove(nimbus, submitted.name)
                raise
        return submitted

    def _nimbus(self, *, leader: bool = False) -> "closing[Nimbus]":
        nimbus = Nimbus(self._address, self._tls)
        if leader:
            nimbus.move_to_leader()
        return closing(nimbus)


def _resolve(future: Future[str], compute: Callable[[], str]) -> None:
    try:
        future.set_result(compute())
    except Exception as error:
        future.set_exception(error)


def _drain(inspector: TopologyInspector, secs: float | None) -> None:
    def has_settled() -> bool:
        info = inspector.info()
        stats = inspector.task_stats(info).values()
        is_known = all(stats) and all(map(inspector.is_python, info.executors))
        return is_known and not any(task and (task.pending or task.is_active) for task in stats)

    if secs is None:
        secs = inspector.conf.get(protocol.TIMEOUT_KEY) or inspector.conf.get(TIMEOUT) or 0
    wait_until(has_settled, secs, _POLL_SECS)


def _remove(nimbus: Nimbus, name: str) -> None:
    nimbus.kill(name)
    _require_eventually(
        lambda: name not in (topology.name for topology in nimbus.topologies()), f"remove {name}"
    )


def _require_eventually(condition: Callable[[], bool], action: str) -> None:
    if not wait_until(condition, START_SECS, _POLL_SECS):
        raise ClusterError(f"The cluster did not {action} within {START_SECS:g} s: see its logs.")
