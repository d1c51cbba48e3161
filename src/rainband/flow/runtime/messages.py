"""What the tasks of a flow send one another."""

import pickle
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rainband.core.errors import ComponentError
from rainband.core.streams import Stream
from rainband.flow.operators.error_handler import ErrorReport
from rainband.flow.operators.rows import Rows
from rainband.flow.planner import Stage
from rainband.flow.times import END_OF_TIME, NEVER

PARTS = Stream(["part"], direct=True)
_PART_BYTES = 1 << 20


class FlowCall(NamedTuple):
    function: str
    args: str
    id: str


class BatchHeader(NamedTuple):
    epoch: int
    first: int
    """The number of this attempt's first batch. All that the store has from before is committed."""
    number: int
    time: int
    idle_time: int = 0
    is_checkpoint: bool = False
    is_last: bool = False
    """Whether the input has ended. Only calls may follow."""
    is_repeat: bool = False
    """Whether it is the last, and nothing was read since an earlier run's last."""
    is_pause: bool = False
    """Whether it is the checkpoint with which the job comes to rest, before the input's end."""
    is_handover: bool = False
    """Whether it is the checkpoint from which other workers go on."""
    request: FlowCall | None = None


class StepInput(NamedTuple):
    step: int
    input: int
    rows: Rows
    """For the first stage, their values are what the source read, not yet decoded."""


class TaskPayload(NamedTuple):
    """All that one task has for another in one batch."""

    step_inputs: Sequence[StepInput]
    watermark: int = NEVER
    error_report: ErrorReport | None = None
    records: int = 0
    """For the dashboard: how many the sender has for the whole stage, before any combining."""
    watermark_hold: int = END_OF_TIME


class BatchPart(NamedTuple):
    batch: BatchHeader
    sender: int
    sequence: int
    total: int
    content: Any
    """A whole `TaskPayload`, or some of its bytes."""


def as_parts(
    batch: BatchHeader, sender: int, payload: TaskPayload, *, as_bytes: bool
) -> list[BatchPart]:
    """Storm needs small tuples, and must never be left to drop one that it cannot encode."""
    if not as_bytes:
        return [BatchPart(batch, sender, 0, 1, payload)]
    content = encode(payload)
    starts = range(0, len(content), _PART_BYTES)
    return [
        BatchPart(batch, sender, sequence, len(starts), content[start : start + _PART_BYTES])
        for sequence, start in enumerate(starts)
    ]


def encode(payload: TaskPayload) -> bytes:
    try:
        return pickle.dumps(payload, 5)
    except Exception as error:
        raise ComponentError(f"A record cannot be pickled, so it cannot travel: {error}") from None


def as_payload(contents: list[Any]) -> TaskPayload:
    payload: TaskPayload = (
        contents[0] if isinstance(contents[0], TaskPayload) else pickle.loads(b"".join(contents))
    )
    return payload


OutboundPayload = tuple[Stage, int, TaskPayload]
"""With the stage, and the task in it, that is to get the load."""


def gather_inputs(payloads: Sequence[TaskPayload]) -> dict[tuple[int, int], Rows]:
    """By step and input. It has empty rows for those that were sent nothing."""
    pieces = defaultdict(list)
    for payload in payloads:
        for step, number, rows in payload.step_inputs:
            pieces[step, number].append(rows)
    gathered = {target: Rows.gather(each) for target, each in pieces.items()}
    return defaultdict(lambda: Rows([], []), gathered)
