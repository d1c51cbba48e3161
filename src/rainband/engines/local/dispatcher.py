"""The calls of an embedded topology's functions."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import count

from rainband.core.drpc import Call
from rainband.core.errors import CallError, UsageError


class LocalDispatcher:
    """Any thread may place a call."""

    def __init__(
        self, functions: Iterable[str], on_call: Callable[[], None] = lambda: None
    ) -> None:
        self._on_call = on_call
        self._waiting: dict[str, deque[Call]] = {name: deque() for name in functions}
        self._answers: dict[str, Future[str]] = {}
        self._placed: dict[str, tuple[str, Call]] = {}
        self._numbers = count(1)
        self._closed = False

    @property
    def functions(self) -> list[str]:
        return list(self._waiting)

    def call(self, function: str, args: str, timeout: float) -> str:
        return self.wait(self.submit(function, args), timeout)

    def submit(self, function: str, args: str) -> Future[str]:
        if function not in self._waiting:
            raise UsageError(f"There is no function {function!r}: use one of {self.functions}.")
        request = str(next(self._numbers))
        answer = self._answers[request] = Future()
        self._placed[request] = function, (call := Call(args, request))
        answer.add_done_callback(lambda _: (self._answers.pop(request), self._placed.pop(request)))
        self._waiting[function].append(call)
        self._on_call()
        if self._closed:
            self.close()
        return answer

    def wait(self, answer: Future[str], timeout: float) -> str:
        try:
            return answer.result(timeout)
        except TimeoutError:
            answer.cancel()
            raise CallError(f"The call timed out: there was no answer in {timeout:g} s.") from None

    def requeue_unanswered(self) -> None:
        """For when the tasks that had taken the unanswered calls are gone."""
        for waiting in self._waiting.values():
            waiting.clear()
        for function, call in self._placed.copy().values():
            self._waiting[function].append(call)

    def close(self) -> None:
        self._closed = True
        for request in list(self._answers):
            self.refuse(request, "the job has ended")

    def take(self, function: str) -> Call | None:
        waiting = self._waiting[function]
        while waiting:
            if (call := waiting.popleft()).request in self._answers:
                return call
        return None

    def answer(self, request: str, result: str) -> None:
        with suppress(KeyError, InvalidStateError):
            self._answers[request].set_result(result)

    def refuse(self, request: str, cause: str) -> None:
        with suppress(KeyError, InvalidStateError):
            self._answers[request].set_exception(CallError(f"The call failed: {cause}"))
