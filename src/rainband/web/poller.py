"""Asks the job on behalf of all browsers. Only the server's event loop may use it."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain

import msgspec

from rainband.core.blueprint import INPUT_ENDED
from rainband.core.errors import CallError, RainbandError
from rainband.core.panel import Panel
from rainband.engines.overview import Monitor, Overview
from rainband.flow.json_data import as_json_data
from rainband.web.topic import OutageError, Topic

log = logging.getLogger(__name__)

ANSWER_SECS = 10
_OVERVIEW_SECS = 1
_SATURATED = 0.85
_FAILURES_FOR_OUTAGE = 3
_STARTING_SECS = 300
"""At first, a panel whose answer has yet to change may fall silent: a step may be compiling."""


class Poller:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self.figures: Overview | None = None
        """What `overview` last had."""
        self.overview = Topic(
            self._fetch_overview,
            _OVERVIEW_SECS,
            b"event: overview\ndata: %b\n\n",
            repeats=True,
            before_news=self._fetch_final_answers,
        )
        self.panels = {
            each.name: Topic(
                partial(self._fetch_panel, each),
                each.every_secs,
                _frame_of(each),
                is_busy=self._is_busy,
                excuse=partial(self._excuse, each),
            )
            for each in monitor.panels
        }
        self._failures = dict.fromkeys(self.panels, 0)
        self._first_answers: dict[str, int] = {}
        self._changed: set[str] = set()
        self._browsers: set[asyncio.Event] = set()
        self._has_input_ended = self._is_closed = False

    async def events(self, panels: Iterable[str]) -> AsyncGenerator[bytes]:
        """Nothing is queued for a reader: when it is ready, it gets what is newest."""
        wake = asyncio.Event()
        sent = dict.fromkeys([self.overview, *(self.panels[name] for name in panels)], b"")
        self._browsers.add(wake)
        for topic in sent:
            topic.watch(wake)
        try:
            while True:
                wake.clear()
                is_last = self._is_closed
                for topic in sent:
                    if topic.event and topic.event is not sent[topic]:
                        sent[topic] = topic.event
                        yield topic.event
                if is_last:
                    return
                await wake.wait()
        finally:
            self._browsers.remove(wake)
            for topic in sent:
                topic.leave(wake)

    async def close(self, patience_secs: float) -> None:
        if self._browsers:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.overview.refresh(), patience_secs)
        self._is_closed = True
        for wake in self._browsers:
            wake.set()

    async def _fetch_final_answers(self) -> None:
        """Before browsers hear that the input has ended, as they take what they show for final."""
        assert self.figures
        tasks = chain.from_iterable(self.figures.metrics.values())
        had_ended = self._has_input_ended
        self._has_input_ended = any(task.get(INPUT_ENDED) for task in tasks)
        if self._has_input_ended and not had_ended:
            answers = [topic.refresh() for topic in self.panels.values() if topic.is_in_use]
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*answers), ANSWER_SECS)

    def _is_busy(self) -> bool:
        """Whether input is waiting for the job. One that keeps up may look saturated too."""
        if not (figures := self.figures):
            return False
        if figures.sources and all(each.state != "catching up" for each in figures.sources):
            return False
        shares = [task.busy or 0 for each in figures.components for task in each.tasks]
        # In one process, the tasks share a thread.
        return max([*shares, sum(shares) / max(figures.workers, 1)]) > _SATURATED

    def _fetch_overview(self) -> bytes:
        try:
            self.figures = self._monitor.overview()
        except RainbandError:
            if self.figures is None:
                raise
            self.figures = msgspec.structs.replace(self.figures, status="unreachable")
        return json.dumps(as_json_data(self.figures), separators=(",", ":")).encode()

    def _fetch_panel(self, panel: Panel) -> bytes:
        began = time.monotonic()
        try:
            answer = ask(self._monitor, panel, "")
        except RainbandError as error:
            if not self._should_have_answered(panel, time.monotonic() - began):
                raise
            self._failures[panel.name] += 1
            if self._failures[panel.name] < _FAILURES_FOR_OUTAGE:
                raise
            if self._failures[panel.name] == _FAILURES_FOR_OUTAGE:
                log.warning("The panel %r is not being updated. %s", panel.name, error)
            raise OutageError(error, _event("outage", name=panel.name, error=str(error))) from None
        self._failures[panel.name] = 0
        if self._first_answers.setdefault(panel.name, hash(answer)) != hash(answer):
            self._changed.add(panel.name)
        return answer

    def _should_have_answered(self, panel: Panel, waited_secs: float) -> bool:
        was_silent = waited_secs > ANSWER_SECS / 2
        is_running = self.figures is not None and self.figures.status == "running"
        return is_running and not (was_silent and self._excuse(panel))

    def _excuse(self, panel: Panel) -> bytes | None:
        job = self.figures
        is_young = job and job.status == "running" and job.uptime_secs < _STARTING_SECS
        is_starting = is_young and panel.name not in self._changed
        return _event("starting", name=panel.name) if is_starting else None


def ask(monitor: Monitor, panel: Panel, question: str) -> bytes:
    """JSON on one line, so that no answer can pass for another event."""
    answer = monitor.call(panel.function, question, ANSWER_SECS)
    try:
        return msgspec.json.format(answer.encode(), indent=-1)
    except (ValueError, RecursionError):
        raise CallError("The panel's answer is not JSON: reply with a dict.") from None


def _event(kind: str, **data: str) -> bytes:
    return f"event: {kind}\ndata: {json.dumps(data)}\n\n".encode()


def _frame_of(panel: Panel) -> bytes:
    return b'event: panel\ndata: {"name":' + json.dumps(panel.name).encode() + b',"data":%b}\n\n'
