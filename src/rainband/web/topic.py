"""The newest answer to one question, and when to ask it again."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from rainband.core.errors import CallError, RainbandError
from rainband.core.threads import in_thread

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
