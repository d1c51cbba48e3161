"""Asks the job on behalf of all browsers. Only the server's event loop may use it."""

import asyncio
import json
import logging
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from functools import partial

import msgspec

from rainband.core.errors import CallError, RainbandError
from rainband.core.panel import Panel
from rainband.core.threads import in_thread
from rainband.engines.overview import Monitor, Overview
from rainband.flow.json_data import as_json_data

log = logging.getLogger(__name__)

ANSWER_SECS = 10
_OVERVIEW_SECS = 1
_FREE_SECS, _REST_PER_COST, _LONGEST_REST_SECS = 0.05, 8, 10
_NOTICEABLE_SECS, _BUSY_SLOWDOWN, _SATURATED = 0.01, 3, 0.85
"""While a job has no time to spare, answers that take so long are asked for less often."""
_KEEP_SECS = 5
"""After the last look. An old answer may show what has been deleted since."""
_FAILURES_FOR_OUTAGE = 3
_STARTING_SECS = 300
"""For so long, a panel that has never answered may be silent: its step may be compiling."""


class _OutageError(CallError):
    """A panel has failed so often that its last answer must not be shown any more."""

    def __init__(self, panel: Panel, cause: RainbandError) -> None:
        super().__init__(str(cause))
        data = json.dumps({"name": panel.name, "error": str(cause)}, separators=(",", ":"))
        self.event = f"event: outage\ndata: {data}\n\n".encode()


class Topic:
    """One thing that is asked for again and again. It holds only the newest answer."""

    def __init__(
        self,
        fetch: Callable[[], bytes],
        every_secs: float,
        frame: bytes,
        *,
        repeats: bool = False,
        is_busy: Callable[[], bool] = lambda: False,
    ) -> None:
        self._fetch, self._every_secs, self._frame = fetch, every_secs, frame
        self._repeats, self._is_busy = repeats, is_busy
        self.event = b""
        """The answer or outage as a server-sent event: a new object whenever there is news."""
        self._answer: bytes | None = None
        self._error = RainbandError("There is no answer yet.")
        self._watchers: set[asyncio.Event] = set()
        self._took = deque[float](maxlen=5)
        self._due_at = self._wanted_at = -math.inf
        self._asking: asyncio.Task[None] | None = None
        self._polling: asyncio.Task[None] | None = None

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
        now = time.monotonic()
        if not self._watchers and now > max(self._wanted_at, self._due_at) + _KEEP_SECS:
            self._answer, self.event = None, b""
        self._wanted_at = now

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
        try:
            answer = await in_thread(self._fetch)
        except _OutageError as outage:
            self._error = outage
            if outage.event != self.event:
                self._announce(None, outage.event)
        except RainbandError as error:
            self._error = error
            if not self._watchers:
                self._answer, self.event = None, b""
        else:
            self._took.append(time.monotonic() - began)
            if self._repeats or answer != self._answer:
                self._announce(answer, self._frame % answer)
        finally:
            self._due_at = self._next_due(began)
            self._asking = None

    def _announce(self, answer: bytes | None, event: bytes) -> None:
        self._answer, self.event = answer, event
        for wake in self._watchers:
            wake.set()

    def _next_due(self, began: float) -> float:
        # The quickest of the latest is the cost. The others also waited behind the input.
        cost = min(self._took) if len(self._took) > 1 else 0
        rest = min((cost - _FREE_SECS) * _REST_PER_COST, _LONGEST_REST_SECS)
        slowdown = _BUSY_SLOWDOWN if cost > _NOTICEABLE_SECS and self._is_busy() else 1
        return max(began + slowdown * self._every_secs, time.monotonic() + rest)


class Poller:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self.figures: Overview | None = None
        """What `overview` last had."""
        self.overview = Topic(
            self._fetch_overview, _OVERVIEW_SECS, b"event: overview\ndata: %b\n\n", repeats=True
        )
        self.panels = {
            each.name: Topic(
                partial(self._fetch_panel, each),
                each.every_secs,
                _frame_of(each),
                is_busy=self._is_busy,
            )
            for each in monitor.panels
        }
        self._failures = dict.fromkeys(self.panels, 0)
        self._answered: set[str] = set()
        self._browsers: set[asyncio.Event] = set()
        self._is_closed = False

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

    def _is_busy(self) -> bool:
        """In one process, the tasks share a thread."""
        if not (figures := self.figures):
            return False
        shares = [task.busy or 0 for each in figures.components for task in each.tasks]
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
            raise _OutageError(panel, error) from None
        self._failures[panel.name] = 0
        self._answered.add(panel.name)
        return answer

    def _should_have_answered(self, panel: Panel, waited_secs: float) -> bool:
        if not (figures := self.figures) or figures.status != "running":
            return False
        is_new = panel.name not in self._answered and figures.uptime_secs < _STARTING_SECS
        was_silent = waited_secs > ANSWER_SECS / 2
        return not (is_new and was_silent)


def ask(monitor: Monitor, panel: Panel, question: str) -> bytes:
    """JSON on one line, so that no answer can pass for another event."""
    answer = monitor.call(panel.function, question, ANSWER_SECS)
    try:
        return msgspec.json.format(answer.encode(), indent=-1)
    except (ValueError, RecursionError):
        raise CallError("The panel's answer is not JSON: reply with a dict.") from None


def _frame_of(panel: Panel) -> bytes:
    return b'event: panel\ndata: {"name":' + json.dumps(panel.name).encode() + b',"data":%b}\n\n'
