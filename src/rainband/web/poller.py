"""Polls the job's overview and panels once for all browsers, and caches the latest answers.

Use these classes only from the server's event loop.
"""

import asyncio
import json
import logging
import math
import secrets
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

PANEL_TIMEOUT_SECS = 10
_OVERVIEW_SECS = 1
_SATURATED = 0.85
_FAILURES_FOR_OUTAGE = 3
_STARTING_SECS = 300
"""For this long, a timeout is no outage if the panel has never changed: a step may be compiling."""
_FREE_COST_SECS, _PAUSE_PER_COST, _MAX_PAUSE_SECS = 0.05, 8, 10
"""After a fetch, polling pauses for a multiple of the fetch's cost beyond the free part."""
_BUSY_SLOWDOWN = 3
"""Polling slows by this factor while input is waiting, since answers take CPU time from the job."""
_COST_MIN_SAMPLES, _COST_WINDOW_SECS = 5, 10
"""The cost is estimated from all fetches in the window, and from at least this many."""
_CACHE_SECS = 5
"""How long an answer outlives its last read. An old answer may show posts deleted since then."""
_LATE_SECS = 2
"""An answer is old once the next one is overdue by this much."""


class Poller:
    """Holds a `PolledValue` for the overview and for each panel, and streams their events."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._server_id = secrets.token_hex(8)
        self.last_overview: Overview | None = None
        """The decoded form of the last value of `overview`."""
        self.overview = PolledValue(
            self._fetch_overview,
            _OVERVIEW_SECS,
            b"event: overview\ndata: %b\n\n",
            repeats=True,
            before_publish=self._fetch_final_answers,
        )
        self.panels = {
            panel.name: PolledValue(
                partial(self._fetch_panel, panel),
                panel.every_secs,
                _event_template(panel),
                is_busy=self._is_busy,
                late_event=partial(self._late_event, panel),
            )
            for panel in monitor.panels
        }
        self._failures = dict.fromkeys(self.panels, 0)
        self._first_answers: dict[str, int] = {}
        self._changed: set[str] = set()
        self._browsers: set[asyncio.Event] = set()
        self._has_input_ended = self._is_closed = False

    async def events(self, panels: Iterable[str]) -> AsyncGenerator[bytes]:
        """Yield server-sent events. Nothing is queued: a slow reader skips to the newest event."""
        wake = asyncio.Event()
        sent = dict.fromkeys([self.overview, *(self.panels[name] for name in panels)], b"")
        self._browsers.add(wake)
        for value in sent:
            value.subscribe(wake)
        try:
            while True:
                wake.clear()
                is_last = self._is_closed
                for value in sent:
                    if value.event and value.event is not sent[value]:
                        sent[value] = value.event
                        yield value.event
                if is_last:
                    return
                await wake.wait()
        finally:
            self._browsers.remove(wake)
            for value in sent:
                value.unsubscribe(wake)

    async def close(self, timeout_secs: float) -> None:
        if self._browsers:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.overview.refresh(), timeout_secs)
        self._is_closed = True
        for wake in self._browsers:
            wake.set()

    async def _fetch_final_answers(self) -> None:
        """Refresh the panels before announcing the end of input, which browsers treat as final."""
        assert self.last_overview
        tasks = chain.from_iterable(self.last_overview.metrics.values())
        had_ended = self._has_input_ended
        self._has_input_ended = any(task.get(INPUT_ENDED_METRIC) for task in tasks)
        if self._has_input_ended and not had_ended:
            answers = [value.refresh() for value in self.panels.values() if value.is_in_use]
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*answers), PANEL_TIMEOUT_SECS)

    def _is_busy(self) -> bool:
        """Return whether input is waiting. A job that keeps up may look saturated too."""
        if not (overview := self.last_overview):
            return False
        if overview.sources and all(source.state != "catching up" for source in overview.sources):
            return False
        busy_ratios = [
            task.busy or 0 for component in overview.components for task in component.tasks
        ] + list(overview.other_work.values())
        # In one process, the tasks share a thread.
        return max([*busy_ratios, sum(busy_ratios) / max(overview.workers, 1)]) > _SATURATED

    def _fetch_overview(self) -> bytes:
        try:
            self.last_overview = self._monitor.overview()
        except RainbandError:
            if self.last_overview is None:
                raise
            self.last_overview = msgspec.structs.replace(self.last_overview, status="unreachable")
        ages = {name: age for name, value in self.panels.items() if (age := value.age_if_old())}
        data = as_json_data(self.last_overview) | {"old_panels": ages, "server_id": self._server_id}
        return json.dumps(data, separators=(",", ":")).encode()

    def _fetch_panel(self, panel: Panel) -> bytes:
        started_at = time.monotonic()
        try:
            answer = query_panel(self._monitor, panel, "")
        except RainbandError as error:
            if not self._should_have_answered(panel, time.monotonic() - started_at):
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
        timed_out = waited_secs > PANEL_TIMEOUT_SECS / 2
        is_running = self.last_overview is not None and self.last_overview.status == "running"
        return is_running and not (timed_out and self._late_event(panel))

    def _late_event(self, panel: Panel) -> bytes | None:
        job = self.last_overview
        is_young = job and job.status == "running" and job.uptime_secs < _STARTING_SECS
        is_starting = is_young and panel.name not in self._changed
        return _event("starting", name=panel.name) if is_starting else None


def query_panel(monitor: Monitor, panel: Panel, question: str) -> bytes:
    """Return a panel's answer as single-line JSON, so that it cannot forge another event."""
    answer = monitor.call(panel.function, question, PANEL_TIMEOUT_SECS)
    try:
        return msgspec.json.format(answer.encode(), indent=-1)
    except (ValueError, RecursionError):
        raise CallError("The panel's answer is not JSON: reply with a dict.") from None


def _event(kind: str, **data: str) -> bytes:
    return f"event: {kind}\ndata: {json.dumps(data)}\n\n".encode()


def _event_template(panel: Panel) -> bytes:
    return b'event: panel\ndata: {"name":' + json.dumps(panel.name).encode() + b',"data":%b}\n\n'


class _FetchTiming(NamedTuple):
    secs: float
    started_at: float


class OutageError(CallError):
    """Fetching has failed so often that `event` must replace the cached answer."""

    def __init__(self, cause: RainbandError, event: bytes) -> None:
        super().__init__(str(cause))
        self.event = event


class PolledValue:
    """The newest answer to one query, which is fetched repeatedly while it has subscribers.

    Args:
        template: The server-sent event, with %b in place of the answer.
        repeats: Whether to publish an answer that has not changed.
        late_event: May return an event that replaces the answer while a fetch is late.
        before_publish: Awaited before each answer is published.
    """

    def __init__(
        self,
        fetch: Callable[[], bytes],
        every_secs: float,
        template: bytes,
        *,
        repeats: bool = False,
        is_busy: Callable[[], bool] = lambda: False,
        late_event: Callable[[], bytes | None] = lambda: None,
        before_publish: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._fetch, self._every_secs, self._template = fetch, every_secs, template
        self._repeats, self._is_busy, self._late_event = repeats, is_busy, late_event
        self._before_publish = before_publish
        self.event = b""
        """The answer or outage as a server-sent event: a new object after each publication."""
        self._answer: bytes | None = None
        self._error = RainbandError("There is no answer yet.")
        self._subscribers: set[asyncio.Event] = set()
        self._timings = deque[_FetchTiming]()
        self._due_at = self._accessed_at = self._answered_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._polling: asyncio.Task[None] | None = None

    @property
    def is_in_use(self) -> bool:
        """Whether it was read recently. If not, the next reader gets a fresh answer."""
        cached_until = max(self._accessed_at, self._due_at) + _CACHE_SECS
        return bool(self._subscribers) or time.monotonic() <= cached_until

    def age_if_old(self) -> float | None:
        """Return the answer's age in seconds, if polling has slowed. Any thread may call this."""
        age = time.monotonic() - self._answered_at
        is_old = self._answer is not None and age > self._every_secs + _LATE_SECS
        return round(age, 1) if is_old and self._subscribers else None

    def subscribe(self, wake: asyncio.Event) -> None:
        self._record_access()
        self._subscribers.add(wake)
        if not self._polling or self._polling.done():
            self._polling = asyncio.create_task(self._poll())

    def unsubscribe(self, wake: asyncio.Event) -> None:
        self._subscribers.remove(wake)
        self._accessed_at = time.monotonic()

    async def latest(self) -> bytes:
        self._record_access()
        if self._answer is None or not self._subscribers:
            await self._refresh_if_due()
        if self._answer is None:
            raise self._error.with_traceback(None)
        return self._answer

    async def refresh(self) -> None:
        """Wait for a fetch that starts after this call."""
        if self._fetching:
            await asyncio.shield(self._fetching)
        self._due_at = -math.inf
        await self._refresh_if_due()

    def _record_access(self) -> None:
        if not self.is_in_use:
            self._answer, self.event = None, b""
        self._accessed_at = time.monotonic()

    async def _poll(self) -> None:
        while self._subscribers:
            await self._refresh_if_due()
            await asyncio.sleep(self._due_at - time.monotonic())

    async def _refresh_if_due(self) -> None:
        if not self._fetching and time.monotonic() >= self._due_at:
            self._fetching = asyncio.create_task(self._fetch_and_publish())
        if self._fetching:
            await asyncio.shield(self._fetching)

    async def _fetch_and_publish(self) -> None:
        started_at = time.monotonic()
        late_timer = asyncio.get_running_loop().call_later(_LATE_SECS, self._on_late_fetch)
        try:
            answer = await in_thread(self._fetch)
        except OutageError as outage:
            self._error = outage
            if outage.event != self.event:
                self._publish(None, outage.event)
        except RainbandError as error:
            self._error = error
            if not self._subscribers:
                self._answer, self.event = None, b""
        else:
            self._answered_at = time.monotonic()
            self._record_timing(_FetchTiming(self._answered_at - started_at, started_at))
            if self._before_publish:
                await self._before_publish()
            if self._repeats or answer != self._answer:
                self._publish(answer, self._template % answer)
        finally:
            late_timer.cancel()
            self._due_at = self._next_due(started_at)
            self._fetching = None

    def _record_timing(self, timing: _FetchTiming) -> None:
        self._timings.append(timing)
        while (
            len(self._timings) > _COST_MIN_SAMPLES
            and self._timings[0].started_at < timing.started_at - _COST_WINDOW_SECS
        ):
            self._timings.popleft()

    def _on_late_fetch(self) -> None:
        was_prompt = self._answer is not None and self._timings[-1].secs < _LATE_SECS
        if was_prompt and (event := self._late_event()):
            self._publish(None, event)

    def _publish(self, answer: bytes | None, event: bytes) -> None:
        self._answer, self.event = answer, event
        for wake in self._subscribers:
            wake.set()

    def _next_due(self, started_at: float) -> float:
        # The cost is the fastest recent fetch. The slower ones also queued behind the input.
        cost = min(self._timings).secs if len(self._timings) > 1 else 0
        pause = min((cost - _FREE_COST_SECS) * _PAUSE_PER_COST, _MAX_PAUSE_SECS)
        slowdown = _BUSY_SLOWDOWN if self._is_busy() else 1
        return max(started_at + slowdown * self._every_secs, time.monotonic() + pause)
