"""The calls that wait for a batch of their own."""

from collections import deque
from collections.abc import Iterable

from rainband.core.calls import Switchboard
from rainband.flow.layout import Layout
from rainband.flow.operators.rows import Rows
from rainband.flow.runtime.messages import Delivery, Request
from rainband.flow.runtime.schedule import MOST_CALLS


class Requests:
    """Calls take turns with the input, so that neither can starve the other."""

    def __init__(self, layout: Layout, calls: Switchboard) -> None:
        self._steps, self._calls = layout.functions, calls
        self._waiting: deque[Request] = deque()
        self._in_a_row = 0

    @property
    def has_turn(self) -> bool:
        return self._in_a_row < MOST_CALLS

    def end_turn(self) -> None:
        self._in_a_row = 0

    def take(self) -> tuple[Request, Delivery] | None:
        for function in () if self._waiting else self._steps:
            if call := self._calls.take(function):
                self._waiting.append(Request(function, *call))
        if not self._waiting:
            return None
        self._in_a_row += 1
        request = self._waiting.popleft()
        return request, Delivery(self._steps[request.function].number, 0, Rows([request.args]))

    def put_back(self, requests: Iterable[Request]) -> None:
        self._waiting += requests
