"""Functions let other programs ask a running topology a question (Storm's DRPC)."""

from typing import Any

from rainband.core.settings import FRAME_SIZE
from rainband.core.spout import Spout


class Function(Spout):
    """A spout that emits a tuple for each call of the function that has its name.

    Some bolt downstream must call `reply` with the tuple's `request` before the tuple's tree is
    complete. Calls are never replayed: an error or a timeout goes to the caller.
    """

    outputs = ("args", "request")
    config = {FRAME_SIZE: 1}  # noqa: RUF012
    max_fails = 0

    def next_tuple(self) -> None:
        if call := self._runtime.calls.take(self.component_name):
            self.emit(call, tup_id=call.request)

    def ack(self, tup_id: Any) -> None:
        self._runtime.calls.refuse(tup_id, "the bolts finished without calling reply()")

    def fail(self, tup_id: Any) -> None:
        self._runtime.calls.refuse(tup_id, "it timed out in the topology, or a bolt failed it")
