"""Where an application's job runs: the options that say so, and the running itself."""

import gc
import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rainband.cli.options import (
    UiAddress,
    config_option,
    state_option,
    storm_options,
    ui_options,
    workers_option,
)
from rainband.cli.runner import report_dead_letters
from rainband.cli.terminal import ExitStatus
from rainband.core.topology import INPUT_ENDED_METRIC, TopologyFactory

if TYPE_CHECKING:
    from rainband import Report
    from rainband.engines.storm import Cluster

ProgressDisplay = Callable[[Callable[[], Mapping[str, Any]]], AbstractContextManager[object]]
"""Shows how far an embedded job is, given a function that reads its metrics."""


class JobSummary(NamedTuple):
    metrics: Mapping[str, Any]
    """Those of all the tasks."""
    is_whole: bool
    """Whether it reached the end of its input."""
    secs: float


@dataclass
class DeploymentOptions:
    workers: int
    state: str | None
    config: Mapping[str, Any]
    dead_letters: str | None
    ui: UiAddress | None
    cluster: "Cluster | None"
    began: float = field(default_factory=time.perf_counter)

    @property
    def secs(self) -> float:
        """Since the command began."""
        return time.perf_counter() - self.began

    def run(
        self,
        job: TopologyFactory,
        config: Mapping[str, Any],
        conclude: Callable[[JobSummary], None],
        *,
        is_endless: bool,
        progress: ProgressDisplay = nullcontext,
    ) -> ExitStatus:
        """A job that `is_endless` is left running on a cluster, and so is not concluded."""
        config = {**config, **self.config}
        if self.cluster:
            return self._on(self.cluster, inspect.getfile(type(job)), config, conclude, is_endless)
        return self._here(job, config, conclude, progress)

    def _here(
        self,
        job: TopologyFactory,
        config: dict[str, Any],
        conclude: Callable[[JobSummary], None],
        progress: ProgressDisplay,
    ) -> ExitStatus:
        from rainband import Job
        from rainband.cli.runner import dashboard_config, run_embedded

        def outcome_of(report: "Report") -> JobSummary:
            metrics = (task for tasks in report.metrics.values() for task in tasks)
            return self._outcome(metrics, is_stopped=report.stopped)

        def on_end(report: "Report") -> None:
            showing.close()
            conclude(outcome_of(report))

        running = Job(
            job,
            config=config | dashboard_config(self.ui),
            workers=self.workers,
            state=self.state,
            dead_letters=self.dead_letters,
        )
        with ExitStack() as showing:
            showing.enter_context(progress(lambda: outcome_of(running.report()).metrics))
            status = run_embedded(running, self.ui, on_end)
        gc.freeze()  # Or Python would search all of it for cycles on the way out.
        return status

    def _on(
        self,
        cluster: "Cluster",
        file: str,
        config: dict[str, Any],
        conclude: Callable[[JobSummary], None],
        is_endless: bool,
    ) -> ExitStatus:
        from rainband.cli.runner import dead_letter_config, leave_running, run_on_storm

        config = {"topology.workers": self.workers, **config} | dead_letter_config(
            self.dead_letters
        )
        if is_endless:
            leave_running(cluster, cluster.submit(file, config=config, state=self.state), self.ui)
            return ExitStatus.OK
        stats = run_on_storm(cluster, self.ui, file, config=config, state=self.state)
        conclude(self._outcome(task.metrics for task in stats.tasks.values() if task))
        return report_dead_letters(stats, self.dead_letters)

    def _outcome(
        self, tasks: Iterable[Mapping[str, Any]], *, is_stopped: bool = False
    ) -> JobSummary:
        metrics = {name: value for task in tasks for name, value in dict(task).items()}
        # A job that stays for its dashboard is never done, but its sources are.
        is_whole = not is_stopped or bool(metrics.get(INPUT_ENDED_METRIC))
        return JobSummary(metrics, is_whole, self.secs)


def deployment_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command receives their values as `deployment`, with that of `--dead-letters` if it has it."""

    @workers_option
    @state_option
    @config_option
    @ui_options
    @storm_options(required=False, variable=None)
    @wraps(command)
    def with_venue(**options: Any) -> Any:
        options.setdefault("dead_letters", None)
        own = ("workers", "state", "config", "dead_letters", "ui", "cluster")
        return command(deployment=DeploymentOptions(*map(options.pop, own)), **options)

    return with_venue


def path_for_workers(name: str) -> str:
    """An input's name. To a worker, the /dev/fd/63 or /proc/self/fd/11 of `<(...)` is another."""
    path = Path(name)
    is_own = any(map(path.is_relative_to, ("/dev/fd", "/proc/self")))
    return str(path.parent.resolve() / path.name) if is_own else name


@contextmanager
def fast_imports() -> Iterator[None]:
    """Modules are never garbage, so looking for it among them only slows the start."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
