"""An embedded job's monitor."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rainband.core.settings import Panel
from rainband.engines.local.engine import assign_task_ids
from rainband.engines.local.runner import JobRunner
from rainband.engines.outline import outline_of
from rainband.engines.overview import Overview, OverviewBuilder, TaskSample

if TYPE_CHECKING:
    from rainband.engines.local.job import Job


class JobMonitor:
    def __init__(self, job: "Job", runner: JobRunner) -> None:
        self.call, self.rescale = job.call, job.rescale
        self.pause, self.resume = job.deactivate, job.activate
        self._runner, self._execution, self._lock = runner, runner.execution, threading.Lock()
        self._observer = OverviewBuilder(outline_of(runner.topology, self._execution.engine.plan))
        runner.on_new_execution = self._follow

    @property
    def panels(self) -> Sequence[Panel]:
        return self._execution.engine.plan.panels

    def overview(self) -> Overview:
        with self._lock:
            runner, status, plan = self._runner, self._runner.status, self._execution.engine.plan
            self._take_readings()
            if status == "ended":
                self._observer.mark_stale()
            return self._observer.overview(
                assign_task_ids(plan),
                name=plan.name,
                engine="embedded",
                status=status,
                uptime_secs=runner.uptime_secs,
                workers=self._execution.workers,
                can_rescale=runner.rescale_blocker() is None,
            )

    def _follow(self) -> None:
        with self._lock:
            self._take_readings()
            self._observer.retire_all()
            self._execution = self._runner.execution

    def _take_readings(self) -> None:
        engine = self._execution.engine
        self._observer.take(
            {
                task: TaskSample(state.component, state.counts, state.meter, state.metrics)
                for task, state in engine.statuses().items()
            }
        )
        self._observer.note_errors(engine.plan.name, self._runner.meter.errors)
