"""Runs a topology on the embedded engine, in real time."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

from rainband.core.drpc import DEFAULT_TIMEOUT_SECS, as_arguments
from rainband.core.errors import RainbandError, UsageError
from rainband.core.plan import make_plan
from rainband.core.runtime.metrics import Counts
from rainband.core.terminal import count_of
from rainband.core.topology import Placement, Runnable, TopologyFactory, refuse_state
from rainband.engines.dead_letter_file import prepare_dead_letter_file
from rainband.engines.loader import refuse_while_loading
from rainband.engines.local.engine import WORKER_NAME
from rainband.engines.local.runner import JobRunner
from rainband.fs import Location, PathOrUrl

if TYPE_CHECKING:
    from rainband.engines.overview import Monitor

log = logging.getLogger(__name__)

MAX_WORKERS = 256


@dataclass(frozen=True)
class Report:
    """How a job went."""

    counts: Mapping[str, Counts]
    """Tuple counts by component."""
    metrics: Mapping[str, list[dict[str, Any]]]
    """By component, what each task last passed to `report_metric`."""
    stopped: bool
    """Whether it was asked to stop before its spouts were done and their tuples settled."""
    dead_letter_file: Location

    @property
    def dead_letters(self) -> int:
        return sum(counts.dead_letters for counts in self.counts.values())


class Job:
    """One run of a topology or flow. While `run` is at work, any thread may call the other methods.

    Args:
        config: Settings on top of the topology's own.
        dead_letters: A file, here or on HDFS. By default `<Topology>.dead-letters.jsonl`.
        workers: How many processes share the tasks. With 1, they run in the caller's.
        state: For a flow, the folder or Redis URL that it is checkpointed in and resumes from.

    Raises:
        TopologyError: The topology is declared wrongly.
    """

    def __init__(
        self,
        topology: Runnable,
        *,
        config: Mapping[str, Any] | None = None,
        dead_letters: PathOrUrl | None = None,
        workers: int = 1,
        state: str | PathLike[str] | None = None,
    ) -> None:
        self._blueprint = topology if isinstance(topology, TopologyFactory) else None
        name = self._blueprint.name if self._blueprint else make_plan(topology, config).name
        self._dead_letter_file = prepare_dead_letter_file(
            dead_letters or f"{name}.dead-letters.jsonl"
        )
        _check_workers(workers)
        self._config = config = config or {}
        if self._blueprint:
            place = None if state is None else str(state)
            placement = Placement(place, workers, str(self._dead_letter_file))
            self._config = config = self._blueprint.configure(config, placement)
        else:
            refuse_state(state)
        self._runner = JobRunner(topology, config, self._dead_letter_file, workers)
        self._monitor: Monitor | None = None
        self._lock = threading.Lock()

    def run(self) -> Report:
        """Run until every spout is done, or `stop` is called, and the last tuple has settled.

        On the main thread, Ctrl-C and SIGTERM call `stop`. A second one raises KeyboardInterrupt.

        Raises:
            ComponentError: A spout or bolt stopped the job.
        """
        refuse_while_loading()
        _refuse_in_starting_worker()
        runner = self._runner
        with (
            self._blueprint.running(self._config) if self._blueprint else nullcontext(),
            closing(runner),
            closing(runner.calls),
            self._stopping_on_signals(),
            self._taking_calls(),
        ):
            runner.start()
            try:
                runner.work()
                runner.execution.engine.finish()
            except RainbandError as error:
                runner.meter.record_error(str(error))
                raise
            finally:
                report = self.report()
                if report.dead_letters:
                    tally = count_of(report.dead_letters, "record" if self._blueprint else "tuple")
                    log.warning("%s went to the dead letters: %s", tally, report.dead_letter_file)
        return report

    def call(self, function: str, args: object = "", timeout: float = DEFAULT_TIMEOUT_SECS) -> str:
        """Ask one of the topology's functions, and wait for its answer or a `CallError`."""
        return self._runner.calls.call(function, as_arguments(args), timeout)

    def deactivate(self) -> None:
        """Pause the spouts. Tuples that are under way still settle, and a flow answers calls."""
        self._runner.active = False
        self._runner.wake()

    def activate(self) -> None:
        """Resume the spouts."""
        self._runner.active = True
        self._runner.wake()

    def stop(self) -> None:
        """Take no new input, and let `run` return once the topology has drained or timed out."""
        self._runner.stopping = True
        self._runner.wake()

    def rescale(self, workers: int) -> None:
        """Checkpoint a running flow, and return once so many workers have taken it over.

        Raises:
            UsageError: It cannot be done safely, so nothing has changed.
            RainbandError: The workers could not start, and the job goes on with as many as before.
        """
        _check_workers(workers)
        self.monitor()  # So that it has the figures of every leg.
        self._runner.rescale(workers)

    def monitor(self) -> "Monitor":
        """What a dashboard shows of the job, and its controls."""
        from rainband.engines.local.monitor import JobMonitor  # Slow to import.

        with self._lock:
            self._monitor = self._monitor or JobMonitor(self, self._runner)
        return self._monitor

    def report(self) -> Report:
        """How it has gone so far. With several workers, as of a second ago."""
        execution = self._runner.execution
        statuses = [state for _, state in sorted(execution.engine.statuses().items())]
        metrics = {
            name: [state.metrics for state in statuses if state.component == name]
            for name in execution.engine.plan.nodes
        }
        stopped = any(state.has_more or state.pending for state in statuses)
        return Report(execution.counts(), metrics, stopped, self._dead_letter_file)

    def _taking_calls(self) -> AbstractContextManager[None]:
        if not self._runner.calls.functions:
            return nullcontext()
        from rainband.engines.local.call_server import serving_calls  # Slow to import.

        return serving_calls(self._runner.calls)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def on_signal(*_: object) -> None:
            if self._runner.stopping:
                raise KeyboardInterrupt
            self.stop()

        on_main_thread = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        previous = {number: signal.signal(number, on_signal) for number in signals}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _check_workers(workers: int) -> None:
    if not (isinstance(workers, int) and 1 <= workers <= MAX_WORKERS):
        raise UsageError(f"Use 1 to {MAX_WORKERS} workers.")


def _refuse_in_starting_worker() -> None:
    """Or a worker that a rescale starts would run the whole job again, as it imports the file."""
    processes = sys.modules.get("multiprocessing")
    if (
        processes
        and processes.current_process().name == WORKER_NAME
        and not processes.parent_process()
    ):
        raise UsageError('Workers import this file: run the job under if __name__ == "__main__".')


def run(
    topology: Runnable,
    *,
    config: Mapping[str, Any] | None = None,
    dead_letters: PathOrUrl | None = None,
    workers: int = 1,
    state: str | PathLike[str] | None = None,
) -> Report:
    """Run a topology or flow to its end. Short for `Job(...).run()`."""
    return Job(
        topology, config=config, dead_letters=dead_letters, workers=workers, state=state
    ).run()
