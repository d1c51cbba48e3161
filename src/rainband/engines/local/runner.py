"""Runs a job to its end on one engine or, if it is rescaled, on one after another."""

import logging
import math
import pickle
import threading
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from rainband.core.errors import RainbandError, UsageError
from rainband.core.plan import make_plan
from rainband.core.runtime.metrics import Counts, Meter
from rainband.core.terminal import count_of
from rainband.core.topology import Runnable, TopologyFactory
from rainband.engines.dead_letter_file import append_dead_letter
from rainband.engines.local.dispatcher import LocalDispatcher
from rainband.engines.local.engine import Engine
from rainband.fs import Location

if TYPE_CHECKING:
    from rainband.engines.local.supervisor import WorkerSupervisor

log = logging.getLogger(__name__)


class Rescalable(TopologyFactory):
    """Its spout heeds `Order.HAND_OVER`, and says so in its meter."""

    @abstractmethod
    def rescale_blocker(self, config: Mapping[str, Any]) -> str | None:
        """The reason why it could not be rescaled safely, if there is one."""

    @abstractmethod
    def rescaled(self, config: Mapping[str, Any], workers: int) -> dict[str, Any]:
        """The config with which so many workers go on from a hand-over."""


class Execution(NamedTuple):
    engine: "Engine | WorkerSupervisor"
    workers: int
    earlier: Mapping[str, Counts]
    """By component, the counts of the legs before it."""

    def counts(self) -> dict[str, Counts]:
        counts = defaultdict(Counts, self.earlier)
        for state in self.engine.statuses().values():
            counts[state.component] += state.counts
        return {name: counts[name] for name in self.engine.plan.nodes}


class _RescaleRequest(NamedTuple):
    workers: int
    outcome: Future[None]


class JobRunner:
    """One thread calls `start`, `work` and `close`. Any may use the rest."""

    def __init__(
        self,
        topology: Runnable,
        config: Mapping[str, Any],
        dead_letter_file: Location,
        workers: int,
    ) -> None:
        self.topology, self._config, self._dead_letter_file = topology, config, dead_letter_file
        self.active, self.stopping = True, False
        self.meter = Meter()
        """It has the errors that are no one task's."""
        self.on_new_execution: Callable[[], None] = lambda: None
        self._phase: Literal["starting", "running", "ended"] = "starting"
        self._began_at = self._ended_at = math.inf
        self._request: _RescaleRequest | None = None
        self._lock = threading.Lock()
        self.calls = LocalDispatcher(make_plan(topology, config).functions, self.wake)
        if workers > 1 and (refusal := self._import_refusal):
            raise UsageError(refusal)
        self.execution = Execution(self._make_engine(config, workers), workers, {})

    @property
    def status(self) -> Literal["starting", "running", "paused", "rescaling", "ended"]:
        if self._phase != "running":
            return self._phase
        return "rescaling" if self._request else "running" if self.active else "paused"

    @property
    def uptime_secs(self) -> float:
        return max(min(time.monotonic(), self._ended_at) - self._began_at, 0)

    def wake(self) -> None:
        self.execution.engine.wake()

    def rescale_blocker(self) -> str | None:
        """The reason why it cannot be rescaled now, if there is one."""
        if reason := self._permanent_blocker:
            return reason
        if self._phase != "running" or self.stopping:
            return "Only a job that is running can be rescaled."
        if any(state.meter.has_input_ended for state in self.execution.engine.statuses().values()):
            return "The input has ended, so there is no work left to share."
        return None

    def rescale(self, workers: int) -> None:
        with self._lock:
            if reason := self.rescale_blocker():
                raise UsageError(reason)
            if self._request:
                raise UsageError("The job is being rescaled already: wait until that is done.")
            if workers == self.execution.workers:
                return
            self._request = request = _RescaleRequest(workers, Future())
        self.wake()
        request.outcome.result()

    def start(self) -> None:
        self._began_at = time.monotonic()
        self._give_orders()
        self.execution.engine.start()
        self._phase = "running"

    def work(self) -> None:
        """Return when the topology has drained, or has been given up."""
        while self._drain() and self._has_handed_over():
            self._go_on()

    def close(self) -> None:
        try:
            self.execution.engine.close()
        finally:
            with self._lock:
                self._phase, self._ended_at = "ended", time.monotonic()
            self._answer(UsageError("The job ended before it could be rescaled."))

    def _drain(self) -> bool:
        engine, give_up_at = self.execution.engine, math.inf
        while True:
            if self._request and not engine.handing_over and self.stopping:
                self._answer(UsageError("The job was stopped before it could be rescaled."))
            elif self._request and not self.stopping and (reason := self.rescale_blocker()):
                self._answer(UsageError(reason))
            self._give_orders()
            engine.handing_over = bool(self._request)
            if engine.stopping and give_up_at == math.inf:
                log.info("Finishing what is under way. Press Ctrl-C again to stop at once.")
                give_up_at = engine.now() + engine.plan.drain_secs
            if engine.step():
                continue
            if engine.drained:
                return True
            if engine.now() > give_up_at:
                unsettled = sum(state.pending for state in engine.statuses().values())
                log.warning("Stopped with %s of the spouts' tuples not acked.", unsettled)
                return False
            engine.wait_for_work()

    def _has_handed_over(self) -> bool:
        return any(
            state.meter.has_handed_over for state in self.execution.engine.statuses().values()
        )

    def _go_on(self) -> None:
        before = self.execution.workers
        workers = self._request.workers if self._request else before
        self.execution.engine.close()
        try:
            self._start_execution(workers)
        except RainbandError as error:
            with suppress(RainbandError):  # The other workers may have the same to say.
                self.execution.engine.close()
            self._start_execution(before)
            message = f"The job goes on with {count_of(before, 'worker')}. {error}"
            self.meter.record_error(message)
            self._answer(RainbandError(message))
        else:
            log.info("The job goes on with %s.", count_of(workers, "worker"))
            self._answer(None)

    def _start_execution(self, workers: int) -> None:
        assert isinstance(self.topology, Rescalable)
        engine = self._make_engine(self.topology.rescaled(self._config, workers), workers)
        self.execution = Execution(engine, workers, self.execution.counts())
        self.on_new_execution()
        self.calls.requeue_unanswered()
        self._give_orders()
        engine.start()

    def _give_orders(self) -> None:
        self.execution.engine.active, self.execution.engine.stopping = self.active, self.stopping

    def _answer(self, error: RainbandError | None) -> None:
        with self._lock:
            request, self._request = self._request, None
        if request:
            request.outcome.set_exception(error) if error else request.outcome.set_result(None)

    def _make_engine(self, config: Mapping[str, Any], workers: int) -> "Engine | WorkerSupervisor":
        plan, letters = make_plan(self.topology, config), self._dead_letter_file
        if workers == 1:
            return Engine(plan, time.monotonic, partial(append_dead_letter, letters), self.calls)
        from rainband.engines.local import supervisor  # Slow to import.

        return supervisor.WorkerSupervisor(
            self.topology, config, plan, letters, self.calls, workers, self.meter.record_error
        )

    @cached_property
    def _permanent_blocker(self) -> str | None:
        if not isinstance(self.topology, Rescalable):
            return "Only a Flow has checkpoints to go on from, and this is a Topology."
        return self.topology.rescale_blocker(self._config) or self._import_refusal

    @cached_property
    def _import_refusal(self) -> str | None:
        try:
            pickle.dumps(self.topology)
        except (pickle.PicklingError, AttributeError):
            job = self.topology
            name = job.name if isinstance(job, TopologyFactory) else job.__name__
            return f"Workers import {name} by its name: define it at the top level of a module."
        return None
