"""Runs a topology on the embedded engine, in real time."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import astuple, dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainband.core.blueprint import Blueprint, Placement, Runnable, refuse_state
from rainband.core.calls import DEFAULT_TIMEOUT_SECS, as_call_text
from rainband.core.errors import UsageError
from rainband.core.loading import refuse_while_loading
from rainband.core.plan import make_plan
from rainband.core.printing import count_of
from rainband.core.runtime.dead_letters import append_dead_letter
from rainband.core.runtime.task import Counts
from rainband.engines.local.engine import Engine
from rainband.engines.local.switchboard import LocalSwitchboard

if TYPE_CHECKING:
    from rainband.engines.local.workers.foreman import Foreman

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
    dead_letter_file: Path

    @property
    def dead_letters(self) -> int:
        return sum(counts.dead_letters for counts in self.counts.values())


class Job:
    """One run of a topology or flow. While `run` is at work, any thread may call the other methods.

    Args:
        config: Settings on top of the topology's own.
        dead_letters: The file to add them to, by default `<Topology>.dead-letters.jsonl`.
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
        dead_letters: str | PathLike[str] | None = None,
        workers: int = 1,
        state: str | PathLike[str] | None = None,
    ) -> None:
        self._blueprint = topology if isinstance(topology, Blueprint) else None
        name = self._blueprint.name if self._blueprint else make_plan(topology, config).name
        self._dead_letter_file = Path(dead_letters or f"{name}.dead-letters.jsonl").absolute()
        if not self._dead_letter_file.parent.is_dir():
            raise UsageError(
                f"There is no folder {self._dead_letter_file.parent} for dead letters."
            )
        if not 1 <= workers <= MAX_WORKERS:
            raise UsageError(f"Use 1 to {MAX_WORKERS} workers.")
        self._config = config = config or {}
        if self._blueprint:
            place = None if state is None else str(state)
            placement = Placement(place, workers, self._dead_letter_file)
            self._config = config = self._blueprint.configure(config, placement)
        else:
            refuse_state(state)
        plan = make_plan(topology, config)
        self._calls = calls = LocalSwitchboard(plan.functions, lambda: self._engine.wake())
        if workers == 1:
            keep = partial(append_dead_letter, self._dead_letter_file)
            self._engine: Engine | Foreman = Engine(plan, time.monotonic, keep, calls)
        else:
            from rainband.engines.local.workers import foreman  # Slow to import.

            self._engine = foreman.Foreman(
                topology, config, plan, self._dead_letter_file, calls, workers
            )

    def run(self) -> Report:
        """Run until every spout is done, or `stop` is called, and the last tuple has settled.

        On the main thread, Ctrl-C and SIGTERM call `stop`. A second one raises KeyboardInterrupt.

        Raises:
            ComponentError: A spout or bolt stopped the job.
        """
        refuse_while_loading()
        engine = self._engine
        with (
            self._blueprint.running(self._config) if self._blueprint else nullcontext(),
            closing(engine),
            closing(self._calls),
            self._stopping_on_signals(),
            self._taking_calls(),
        ):
            engine.start()
            try:
                self._work_until_drained()
                engine.finish()
            finally:
                report = self.report()
                if report.dead_letters:
                    tally = count_of(report.dead_letters, "record" if self._blueprint else "tuple")
                    log.warning("%s went to the dead letters: %s", tally, report.dead_letter_file)
        return report

    def call(self, function: str, args: object = "", timeout: float = DEFAULT_TIMEOUT_SECS) -> str:
        """Ask one of the topology's functions, and wait for its answer or a `CallError`."""
        return self._calls.call(function, as_call_text(args), timeout)

    def deactivate(self) -> None:
        """Pause the spouts. Tuples that are under way still settle."""
        self._engine.active = False
        self._engine.wake()

    def activate(self) -> None:
        """Resume the spouts."""
        self._engine.active = True
        self._engine.wake()

    def stop(self) -> None:
        """Take no new input, and let `run` return once the topology has drained or timed out."""
        self._engine.stopping = True
        self._engine.wake()

    def report(self) -> Report:
        """How it has gone so far. With several workers, as of a second ago."""
        states = [state for _, state in sorted(self._engine.states().items())]
        counts, metrics = {}, {}
        for name in self._engine.plan.nodes:
            tasks = [state for state in states if state.component == name]
            counts[name] = Counts(*map(sum, zip(*(astuple(t.counts) for t in tasks), strict=True)))
            metrics[name] = [task.metrics for task in tasks]
        stopped = any(state.has_more or state.pending for state in states)
        return Report(counts, metrics, stopped, self._dead_letter_file)

    def _work_until_drained(self) -> None:
        engine, give_up_at = self._engine, math.inf
        while True:
            if engine.stopping and give_up_at == math.inf:
                log.info("Finishing what is under way. Press Ctrl-C again to stop at once.")
                give_up_at = engine.now() + engine.plan.drain_secs
            if engine.step():
                continue
            if engine.drained:
                return
            if engine.now() > give_up_at:
                unsettled = sum(state.pending for state in engine.states().values())
                log.warning("Stopped with %s of the spouts' tuples not acked.", unsettled)
                return
            engine.nap()

    def _taking_calls(self) -> AbstractContextManager[None]:
        if not self._calls.functions:
            return nullcontext()
        from rainband.engines.local.callers import taking_calls  # Slow to import.

        return taking_calls(self._calls)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def on_signal(*_: object) -> None:
            if self._engine.stopping:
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


def run(
    topology: Runnable,
    *,
    config: Mapping[str, Any] | None = None,
    dead_letters: str | PathLike[str] | None = None,
    workers: int = 1,
    state: str | PathLike[str] | None = None,
) -> Report:
    """Run a topology or flow to its end. Short for `Job(...).run()`."""
    return Job(
        topology, config=config, dead_letters=dead_letters, workers=workers, state=state
    ).run()
