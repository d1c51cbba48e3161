"""An embedded job's monitor."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rainband.core.panel import Panel
from rainband.engines.local.engine import number_tasks
from rainband.engines.local.relay import Relay
from rainband.engines.observer import Observer, Reading
from rainband.engines.outline import outline_of
from rainband.engines.overview import Overview

if TYPE_CHECKING:
    from rainband.engines.local.job import Job


class JobMonitor:
    def __init__(self, job: "Job", relay: Relay) -> None:
        self.call, self.rescale = job.call, job.rescale
        self.pause, self.resume = job.deactivate, job.activate
        self._relay, self._leg, self._lock = relay, relay.leg, threading.Lock()
        self._observer = Observer(outline_of(relay.topology, self._leg.engine.plan))
        relay.on_new_leg = self._follow

    @property
    def panels(self) -> Sequence[Panel]:
        return self._leg.engine.plan.panels

    def overview(self) -> Overview:
        with self._lock:
            relay, status, plan = self._relay, self._relay.status, self._leg.engine.plan
            self._take_readings()
            if status == "ended":
                self._observer.lose_sight()
            return self._observer.overview(
                number_tasks(plan),
                name=plan.name,
                engine="embedded",
                status=status,
                uptime_secs=relay.uptime_secs,
                workers=self._leg.workers,
                can_rescale=relay.obstacle() is None,
            )

    def _follow(self) -> None:
        with self._lock:
            self._take_readings()
            self._observer.retire_all()
            self._leg = self._relay.leg

    def _take_readings(self) -> None:
        engine = self._leg.engine
        self._observer.take(
            {
                task: Reading(state.component, state.counts, state.meter, state.metrics)
                for task, state in engine.states().items()
            }
        )
        self._observer.note_errors(engine.plan.name, self._relay.meter.errors)
