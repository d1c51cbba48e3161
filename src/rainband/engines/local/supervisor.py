"""Starts the workers, replaces one that dies, and knows when the topology has drained."""

import logging
import multiprocessing
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import cycle
from multiprocessing.connection import wait
from typing import Any

from rainband.core.errors import RainbandError
from rainband.core.plan import TopologyPlan
from rainband.core.topology import PROGRESS_METRIC, Runnable
from rainband.engines.local.dispatcher import LocalDispatcher
from rainband.engines.local.engine import WORKER_NAME, TaskStatus, assign_task_ids
from rainband.engines.local.mailbox import (
    CallRequest,
    CallResult,
    CloseWorker,
    FinishComponent,
    PeerAddresses,
    SpoutExhausted,
    StatusRequest,
    WorkerAddress,
    WorkerReady,
    WorkerStatus,
)
from rainband.engines.local.worker import WorkerSpec, run_worker
from rainband.fs import Location

log = logging.getLogger(__name__)

MAX_DEATHS, DEATHS_SECS = 5, 60
"""So many deaths in so short a time stop the job: restarting does not help."""
_CLOSE_SECS = 30
_POLL_SECS, _LAST_POLLS_SECS = 1, 0.005


class _WorkerHandle:
    """The foreman's side of one worker."""

    def __init__(self, spec: WorkerSpec, number: int) -> None:
        spawning = multiprocessing.get_context("spawn")
        self.connection, theirs = spawning.Pipe()
        self.process = spawning.Process(
            target=run_worker, name=WORKER_NAME, args=(spec, number, theirs)
        )
        self.process.start()
        theirs.close()
        self.address: WorkerAddress | None = None
        self.status: WorkerStatus | None = None
        self.has_closed = False

    def tell(self, message: object) -> None:
        with suppress(OSError):  # Its death shows when it is next listened to.
            self.connection.send(message)

    def end(self) -> None:
        self.process.join(_CLOSE_SECS if self.has_closed else 0)
        self.process.kill()
        self.process.join()
        self.connection.close()


class WorkerSupervisor:
    """To a `Job`, it is the same as an `Engine`."""

    now = staticmethod(time.monotonic)

    def __init__(
        self,
        topology: Runnable,
        config: Mapping[str, Any],
        plan: TopologyPlan,
        dead_letter_file: Location,
        calls: LocalDispatcher,
        workers: int,
        record_error: Callable[[str], None],
    ) -> None:
        self.plan, self.calls, self._note_error = plan, calls, record_error
        self.active, self.stopping, self.handing_over = True, False, False
        self._task_ids = assign_task_ids(plan)
        tasks = [task for name in plan.nodes for task in self._task_ids[name]]
        self._size = min(workers, len(tasks))
        worker_of = dict(zip(tasks, cycle(range(self._size))))
        self._spec = WorkerSpec(topology, config, dead_letter_file, worker_of)
        self._children: list[_WorkerHandle] = []
        self._answers: list[CallResult] = []
        self._statuses: dict[int, TaskStatus] = {}
        self._deaths: deque[float] = deque(maxlen=MAX_DEATHS)
        self._is_polling = self._is_quiet = self._has_started = self._is_finishing = False
        self._has_met = False
        self._next_poll, self._polls, self._frames = 0.0, 0, -1
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._orders_given = (False, False, False, False)

    def start(self) -> None:
        for number in range(self._size):
            self._children.append(_WorkerHandle(self._spec, number))
        while not self._has_started:
            self.step()

    def step(self) -> bool:
        connections: dict[Any, _WorkerHandle] = {
            child.connection: child for child in self._children
        }
        is_waiting = self._is_polling or not all(child.address for child in self._children)
        secs = _POLL_SECS if is_waiting else self._secs_to_next_poll
        for connection in wait([*connections, self._woken], secs):
            if connection is self._woken:
                self._woken.recv(4096)
            else:
                self._listen_to(connections[connection])
        self._pass_answers_on()
        for function, spout in self.plan.functions.items():
            child = self._children[self._spec.worker_of[self._task_ids[spout][0]]]
            while call := self.calls.take(function):
                child.tell(CallRequest(function, call))
        if all(child.address for child in self._children):
            self._poll()
        return False

    def wake(self) -> None:
        with suppress(OSError):  # It has been woken already, or has closed.
            self._waker.send(b"!")

    def wait_for_work(self) -> None:
        """`step` has already waited for the workers."""

    @property
    def drained(self) -> bool:
        is_settled = not any(state.pending for state in self._statuses.values())
        return self._is_quiet and self._input_over and is_settled

    def statuses(self) -> dict[int, TaskStatus]:
        return self._statuses

    def finish(self) -> None:
        self._is_finishing = True
        for name in (name for name, node in self.plan.nodes.items() if not node.is_spout):
            while self._is_polling:
                self.step()
            self._tell_all(FinishComponent(name))
            self._is_quiet, self._frames = False, -1
            while not self._is_quiet:
                self.step()

    def close(self) -> None:
        self._tell_all(CloseWorker())
        is_urgent = isinstance(sys.exception(), KeyboardInterrupt)
        deadline = self.now() + (0 if is_urgent else _CLOSE_SECS)
        try:
            for child in self._children:
                with suppress(OSError, EOFError):
                    while not child.has_closed and child.connection.poll(
                        max(deadline - self.now(), 0)
                    ):
                        self._handle(child, child.connection.recv())
        finally:
            for child in self._children:
                child.end()
            self._woken.close()
            self._waker.close()

    @property
    def _input_over(self) -> bool:
        is_exhausted = self._has_started and not any(
            each.has_more for each in self._statuses.values()
        )
        return self.stopping or is_exhausted

    @property
    def _orders(self) -> tuple[bool, bool, bool, bool]:
        return self.active and self._has_started, self.stopping, self.handing_over, self._input_over

    @property
    def _secs_to_next_poll(self) -> float:
        return max(self._next_poll - self.now(), 0) if self._orders == self._orders_given else 0

    @property
    def _progress(self) -> int:
        return sum(state.metrics.get(PROGRESS_METRIC, 0) for state in self._statuses.values())

    def _tell_all(self, message: object) -> None:
        for child in self._children:
            child.tell(message)

    def _poll(self) -> None:
        """The topology is quiet once two polls in a row find all idle, with no frame between."""
        if self._is_polling and all(statuses := [child.status for child in self._children]):
            frames = sum(each.frames for each in statuses if each)
            is_idle = all(each and each.is_idle for each in statuses)
            self._is_quiet, self._frames = (
                is_idle and frames == self._frames,
                frames if is_idle else -1,
            )
            self._is_polling, self._has_started = False, True
        elif not self._is_polling and self._secs_to_next_poll == 0:
            self._is_polling, self._is_quiet, self._orders_given = True, False, self._orders
            self._next_poll = self.now() + (_LAST_POLLS_SECS if self._input_over else _POLL_SECS)
            for child in self._children:
                child.status = None
            self._polls += 1
            self._tell_all(StatusRequest(self._polls, *self._orders))

    def _pass_answers_on(self) -> None:
        """Only a call's first answer counts, and that may still be in another worker's pipe."""
        heard = 0
        while heard < len(self._answers):
            heard = len(self._answers)
            for child in self._children:
                while child in self._children and child.connection.poll():
                    self._listen_to(child)
        answers, self._answers = sorted(self._answers), []
        for _, request, text, succeeded in answers:
            (self.calls.answer if succeeded else self.calls.refuse)(request, text)

    def _listen_to(self, child: _WorkerHandle) -> None:
        try:
            message = child.connection.recv()
        except (OSError, EOFError):
            self._replace(child)
        else:
            self._handle(child, message)

    def _handle(self, child: _WorkerHandle, message: object) -> None:
        match message:
            case WorkerStatus(tasks, poll=poll):
                child.status = message if poll == self._polls else None
                before, self._statuses = self._progress, self._statuses | dict(tasks)
                if self._progress > before:
                    self._deaths.clear()
            case SpoutExhausted():
                self._next_poll = 0
            case CallResult():
                self._answers.append(message)
            case logging.LogRecord(name=name):
                if (logger := logging.getLogger(name)).isEnabledFor(message.levelno):
                    logger.handle(message)
            case WorkerReady(address):
                child.address, self._next_poll = address, 0
                if self._has_met or all(each.address for each in self._children):
                    self._has_met = True
                    self._tell_all(PeerAddresses([each.address for each in self._children]))
            case CloseWorker():
                child.has_closed = True
            case RainbandError():
                child.has_closed = True
                raise message

    def _replace(self, child: _WorkerHandle) -> None:
        child.process.join(1)
        child.end()
        number = self._children.index(child)
        code = child.process.exitcode or 0
        death = f"Worker {number + 1} " + (
            f"exited with {code}" if code >= 0 else f"got signal {-code}"
        )
        self._deaths.append(self.now())
        if code >= 0 and not self._has_started:
            raise RainbandError(
                f"{death} while it was starting. Workers import the job: define it at the top "
                'level of a file, and run it under if __name__ == "__main__".'
            )
        if self._is_finishing:
            raise RainbandError(f"{death} while the job was finishing.")
        if len(self._deaths) == MAX_DEATHS and self._deaths[0] > self.now() - DEATHS_SECS:
            raise RainbandError(f"{death}. Stopped, after {MAX_DEATHS} deaths within a minute.")
        death += ". Its tasks restart, and what they had in hand is replayed."
        log.warning("%s", death)
        self._note_error(death)
        self._children[number] = _WorkerHandle(self._spec, number)
        if self._has_met:
            self._tell_all(PeerAddresses([each.address for each in self._children]))
        self._is_polling = self._is_quiet = False
        self._frames = -1
