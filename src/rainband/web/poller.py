"""Asks the job on behalf of all browsers. Only the server's event loop may use it."""

import asyncio
import json
import logging
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

import msgspec

from rainband.core.errors import CallError, RainbandError
from rainband.core.settings import Panel
from rainband.core.threads import in_thread
from rainband.core.topology import INPUT_ENDED_METRIC
from rainband.engines.overview import Monitor, Overview
from rainband.flow.json_data import as_json_data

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
        self.overview = PolledValue(
            self._fetch_overview,
            _OVERVIEW_SECS,
            b"event: overview\ndata: %b\n\n",
            repeats=True,
            before_news=self._fetch_final_answers,
        )
        self.panels = {
            each.name: PolledValue(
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
        self._has_input_ended = any(task.get(INPUT_ENDED_METRIC) for task in tasks)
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
            answer = query_panel(self._monitor, panel, "")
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


def query_panel(monitor: Monitor, panel: Panel, question: str) -> bytes:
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


_FREE_SECS, _REST_PER_COST, _LONGEST_REST_SECS = 0.05, 8, 10
_BUSY_SLOWDOWN = 3
"""While input is waiting, the time of each answer, and of drawing it, is taken from the job."""
_COST_ANSWERS, _COST_SECS = 5, 10
"""The cost is judged from so many answers at least, and from all those of so long."""
_KEEP_SECS = 5
"""After the last look. An old answer may show what has been deleted since."""
_SILENCE_SECS = 2


class _Took(NamedTuple):
    secs: float
    began: float


class OutageError(CallError):
    """Asking has failed so often that the last answer must give way to this event."""

    def __init__(self, cause: RainbandError, event: bytes) -> None:
        super().__init__(str(cause))
        self.event = event


class PolledValue:
    """One thing that is asked for again and again. It holds only the newest answer."""

    def __init__(
        self,
        fetch: Callable[[], bytes],
        every_secs: float,
        frame: bytes,
        *,
        repeats: bool = False,
        is_busy: Callable[[], bool] = lambda: False,
        excuse: Callable[[], bytes | None] = lambda: None,
        before_news: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`excuse` may give an event to replace the answer when the next one is late.

        Each answer is held back until `before_news` has returned.
        """
        self._fetch, self._every_secs, self._frame = fetch, every_secs, frame
        self._repeats, self._is_busy, self._excuse = repeats, is_busy, excuse
        self._before_news = before_news
        self.event = b""
        """The answer or outage as a server-sent event: a new object whenever there is news."""
        self._answer: bytes | None = None
        self._error = RainbandError("There is no answer yet.")
        self._watchers: set[asyncio.Event] = set()
        self._took = deque[_Took]()
        self._due_at = self._wanted_at = -math.inf
        self._asking: asyncio.Task[None] | None = None
        self._polling: asyncio.Task[None] | None = None

    @property
    def is_in_use(self) -> bool:
        """If not, its next reader gets a new answer."""
        kept_until = max(self._wanted_at, self._due_at) + _KEEP_SECS
        return bool(self._watchers) or time.monotonic() <= kept_until

    def watch(self, wake: asyncio.Event) -> None:
        self._note_interest()
        self._watchers.add(wake)
        if not self._polling or self._polling.done():
            self._polling = asyncio.create_task(self._poll())

    def leave(self, wake: asyncio.Event) -> None:
        self._watchers.remove(wake)
        self._wanted_at = time.monotonic()

    async def latest(self) -> bytes:
        self._note_interest()
        if self._answer is None or not self._watchers:
            await self._refresh_if_due()
        if self._answer is None:
            raise self._error.with_traceback(None)
        return self._answer

    async def refresh(self) -> None:
        """With an answer that was asked for after this moment."""
        if self._asking:
            await asyncio.shield(self._asking)
        self._due_at = -math.inf
        await self._refresh_if_due()

    def _note_interest(self) -> None:
        if not self.is_in_use:
            self._answer, self.event = None, b""
        self._wanted_at = time.monotonic()

    async def _poll(self) -> None:
        while self._watchers:
            await self._refresh_if_due()
            await asyncio.sleep(self._due_at - time.monotonic())

    async def _refresh_if_due(self) -> None:
        if not self._asking and time.monotonic() >= self._due_at:
            self._asking = asyncio.create_task(self._ask())
        if self._asking:
            await asyncio.shield(self._asking)

    async def _ask(self) -> None:
        began = time.monotonic()
        lateness = asyncio.get_running_loop().call_later(_SILENCE_SECS, self._note_silence)
        try:
            answer = await in_thread(self._fetch)
        except OutageError as outage:
            self._error = outage
            if outage.event != self.event:
                self._announce(None, outage.event)
        except RainbandError as error:
            self._error = error
            if not self._watchers:
                self._answer, self.event = None, b""
        else:
            self._note_time(_Took(time.monotonic() - began, began))
            if self._before_news:
                await self._before_news()
            if self._repeats or answer != self._answer:
                self._announce(answer, self._frame % answer)
        finally:
            lateness.cancel()
            self._due_at = self._next_due(began)
            self._asking = None

    def _note_time(self, took: _Took) -> None:
        self._took.append(took)
        while len(self._took) > _COST_ANSWERS and self._took[0].began < took.began - _COST_SECS:
            self._took.popleft()

    def _note_silence(self) -> None:
        was_prompt = self._answer is not None and self._took[-1].secs < _SILENCE_SECS
        if was_prompt and (event := self._excuse()):
            self._announce(None, event)

    def _announce(self, answer: bytes | None, event: bytes) -> None:
        self._answer, self.event = answer, event
        for wake in self._watchers:
            wake.set()

    def _next_due(self, began: float) -> float:
        # The quickest of the latest is the cost. The others also waited behind the input.
        cost = min(self._took).secs if len(self._took) > 1 else 0
        rest = min((cost - _FREE_SECS) * _REST_PER_COST, _LONGEST_REST_SECS)
        slowdown = _BUSY_SLOWDOWN if self._is_busy() else 1
        return max(began + slowdown * self._every_secs, time.monotonic() + rest)
