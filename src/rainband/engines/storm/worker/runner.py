"""Keeps one task going, whatever its code does."""

import json
import logging
import math
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any, Generic, TypeVar

from rainband.core.errors import RainbandError
from rainband.core.plan import Plan
from rainband.core.runtime.bolt_task import BoltTask
from rainband.core.runtime.diagnosis import Failure
from rainband.core.runtime.meter import Counts, Meter
from rainband.core.runtime.spout_task import SpoutTask
from rainband.engines.storm import protocol
from rainband.engines.storm.drpc import DrpcSwitchboard, servers_for_tasks
from rainband.engines.storm.worker.host import StormHost
from rainband.engines.storm.worker.multilang import Pipe, StormClosed

log = logging.getLogger(__name__)

T = TypeVar("T", SpoutTask, BoltTask)

MAX_RESTART_SECS = 30
_REMINDER_SECS = 3
_STATS_POLL_SECS = 0.25


class Runner(ABC, Generic[T]):
    """An error that would stop an embedded job replaces the component with a fresh instance.

    Leaving the process would take the whole worker down, with every other task in it.
    """

    task_class: type[T]

    def __init__(self, pipe: Pipe, plan: Plan, greeting: Mapping[str, Any]) -> None:
        self.pipe, self.plan = pipe, plan
        self.host = StormHost(pipe, plan, greeting)
        self.task: T | None = None
        self.finished = False
        self._conf = greeting["conf"]
        self._counts, self._meter = Counts(), Meter()
        self._has_started = False
        self._restart_secs, self._start_at, self._remind_at = 0.5, 0.0, 0.0

    def run(self) -> None:
        threading.Thread(target=self._serve_stats, daemon=True).start()
        try:
            self._keep_up()  # A paused topology sends its spouts no command.
            while True:
                self._step()
                self.pipe.flush()
        finally:
            self._discard_task()

    @abstractmethod
    def _step(self) -> None: ...

    @abstractmethod
    def _recover(self) -> None:
        """Deal with the task after an error, and discard it now or later."""

    def _keep_up(self) -> None:
        """Start the task if it is time to, and keep saying so if it has finished."""
        now = time.monotonic()
        if self.task is None and now >= self._start_at:
            with self._guard("" if self._has_started else f"{protocol.CANNOT_START} "):
                task = self.task_class(self.plan, self.host.node, self.host.task_id, self.host)
                task.counts, task.meter = self._counts, self._meter
                task.component.storm_conf = {**self._conf, **task.component.storm_conf}
                task.start()
                self.task, self._start_at = task, now
                if not self._has_started:
                    self._has_started = True
                    self.host.say_ready()
        # Again and again, because Storm loses what is sent to a worker that is restarting.
        if self.finished and now >= self._remind_at:
            self._remind_at = now + _REMINDER_SECS
            self.host.say_finished()

    @property
    def _next_upkeep(self) -> float:
        return (
            self._start_at if self.task is None else self._remind_at if self.finished else math.inf
        )

    @contextmanager
    def _guard(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except StormClosed:
            raise
        except BaseException as error:
            is_explained = isinstance(error, RainbandError)
            text = error if is_explained else Failure.raised(error).describe(str(self.host.node))
            log.error("%s%s", prefix, text)
            now = time.monotonic()
            was_steady = self.task is not None and now - self._start_at > MAX_RESTART_SECS
            self._restart_secs = 1 if was_steady else min(2 * self._restart_secs, MAX_RESTART_SECS)
            self._start_at = now + self._restart_secs
            self.host.fault = str(text)
            self._recover()

    def _discard_task(self) -> None:
        task, self.task, self.finished = self.task, None, False
        with suppress(Exception, SystemExit):
            if task:
                task.close()

    def _serve_stats(self) -> None:
        calls = DrpcSwitchboard(servers_for_tasks(self._conf))
        while True:
            if call := calls.take(self.host.stats_function):
                calls.answer(call.request, json.dumps(self._stats(), default=str, skipkeys=True))
            else:
                time.sleep(_STATS_POLL_SECS)

    def _stats(self) -> dict[str, Any]:
        task = self.task
        dead_letters = self._counts.dead_letters + self.host.unsendable
        return {
            "task": self.host.task_id,
            "component": self.host.node.name,
            "state": "finished" if self.finished else "running" if task else "starting",
            "counts": asdict(replace(self._counts, dead_letters=dead_letters)),
            "pending": task.ledger.pending if isinstance(task, SpoutTask) else 0,
            "is_active": isinstance(task, SpoutTask) and task.active and not task.exhausted,
            "metrics": dict(task.component.metrics) if task else {},
            "fault": self.host.fault,
            "pid": os.getpid(),
            "meter": asdict(self.host.stopwatch.read(self._meter)),
        }
