"""Holds the DRPC calls that wait for the coordinator to send them."""

from collections import deque
from collections.abc import Iterable

from rainband.core.drpc import CallDispatcher
from rainband.flow.operators.rows import Rows
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.messages import FlowCall, StepInput
from rainband.flow.runtime.schedule import MAX_CALLS


class CallQueue:
    """Calls take turns with the input, so neither is starved."""

    def __init__(self, plan: FlowPlan, calls: CallDispatcher) -> None:
        self._steps, self._calls = plan.functions, calls
        self._waiting: deque[FlowCall] = deque()
        self._consecutive_calls = 0

    @property
    def has_turn(self) -> bool:
        return self._consecutive_calls < MAX_CALLS

    def end_turn(self) -> None:
        self._consecutive_calls = 0

    def take(self) -> tuple[FlowCall, StepInput] | None:
        for function in () if self._waiting else self._steps:
            if call := self._calls.take(function):
                self._waiting.append(FlowCall(function, *call))
        if not self._waiting:
            return None
        self._consecutive_calls += 1
        request = self._waiting.popleft()
        return request, StepInput(self._steps[request.function].number, 0, Rows([request.args]))

    def put_back(self, requests: Iterable[FlowCall]) -> None:
        self._waiting += requests
