"""One worker process: runs its share of the tasks, and does as the foreman says."""

import logging
import signal
import sys
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from rainband.core.blueprint import Runnable
from rainband.core.calls import Call
from rainband.core.errors import RainbandError
from rainband.core.places import Location
from rainband.core.plan import make_plan
from rainband.engines.letter_file import append_dead_letter
from rainband.engines.local.engine import LONGEST_NAP_SECS
from rainband.engines.local.workers.engine import WorkerEngine
from rainband.engines.local.workers.mailbox import Mailbox
from rainband.engines.local.workers.messages import (
    Answer,
    Ask,
    Close,
    Exhausted,
    Finish,
    Listening,
    Peers,
    Poll,
    Status,
)


class Brief(NamedTuple):
    topology: Runnable
    """It is pickled by name, so the worker imports the user's module."""
    config: Mapping[str, Any]
    dead_letter_file: Location
    worker_of: Mapping[int, int]


def work(brief: Brief, number: int, foreman: "Connection[Any, Any]") -> None:
    for stopping_signal in (signal.SIGINT, signal.SIGTERM):  # The foreman drains the job.
        signal.signal(stopping_signal, lambda *_: None)
    # A peer that sends a large frame waits whenever the mailbox's thread waits for its turn.
    sys.setswitchinterval(0.0002)
    try:
        mailbox = Mailbox(foreman)
    except FileNotFoundError:
        if (parent := parent_process()) and parent.is_alive():
            raise
        return  # The foreman was killed, and another worker has cleared their folder away.
    logger = logging.getLogger("rainband")
    logger.handlers, logger.propagate = [_LogForwarder(mailbox)], False
    logger.setLevel(logging.INFO)
    try:
        _Worker(brief, number, mailbox).run()
    except RainbandError as error:
        mailbox.tell_foreman(error)
    else:
        mailbox.tell_foreman(Close())


class _Worker:
    def __init__(self, brief: Brief, number: int, mailbox: Mailbox) -> None:
        plan = make_plan(brief.topology, brief.config)
        keep = partial(append_dead_letter, brief.dead_letter_file)
        self._mailbox, self._calls = mailbox, _RemoteSwitchboard(mailbox)
        self._engine = WorkerEngine(plan, keep, self._calls, mailbox, number, brief.worker_of)
        self._engine.active = False
        self._exhausted_spouts = 0

    def run(self) -> None:
        engine = self._engine
        self._mailbox.tell_foreman(Listening(self._mailbox.address))
        messages: list[Any] = []
        while not any(isinstance(each, Peers | Close) for each in messages):
            messages += self._mailbox.receive(LONGEST_NAP_SECS)
        for peers in [each for each in messages if isinstance(each, Peers)]:
            engine.hear(peers)
            messages.remove(peers)
        with closing(engine):
            if not any(isinstance(each, Close) for each in messages):
                engine.start()
            while all(map(self._obey, messages)):
                busy = engine.step()
                self._say_if_exhausted()
                messages = self._mailbox.receive(0 if busy else engine.next_nap_secs())

    def _say_if_exhausted(self) -> None:
        exhausted = sum(spout.exhausted for spout in self._engine.spouts.values())
        if exhausted > self._exhausted_spouts:
            self._exhausted_spouts = exhausted
            self._mailbox.tell_foreman(Exhausted())

    def _obey(self, message: Any) -> bool:
        """Return whether to go on."""
        engine = self._engine
        match message:
            case Close():
                return False
            case Poll():
                poll, *orders = message
                engine.active, engine.stopping, engine.handing_over, engine.input_over = orders
                self._mailbox.tell_foreman(
                    Status(engine.states(), engine.is_idle, engine.frames, poll)
                )
            case Finish(component):
                engine.finish([component])
            case Ask(function, call):
                self._calls.waiting[function].append(call)
            case _:
                engine.hear(message)
        return True


class _RemoteSwitchboard:
    def __init__(self, mailbox: Mailbox) -> None:
        self.waiting: dict[str, deque[Call]] = defaultdict(deque)
        self._mailbox = mailbox

    def take(self, function: str) -> Call | None:
        return self.waiting[function].popleft() if self.waiting[function] else None

    def answer(self, request: str, result: str) -> None:
        self._mailbox.tell_foreman(Answer(time.perf_counter(), request, result, succeeded=True))

    def refuse(self, request: str, cause: str) -> None:
        self._mailbox.tell_foreman(Answer(time.perf_counter(), request, cause, succeeded=False))


class _LogForwarder(QueueHandler):
    def __init__(self, mailbox: Mailbox) -> None:
        logging.Handler.__init__(self)
        self._mailbox = mailbox

    def enqueue(self, record: logging.LogRecord) -> None:
        self._mailbox.tell_foreman(record)
