"""The messages that the tasks of a flow send one another."""

import math
import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rainband.core.errors import ComponentError
from rainband.core.streams import Stream
from rainband.flow.operators.base import Turns
from rainband.flow.operators.error_handler import ErrorReport
from rainband.flow.operators.progress import SourceRecords, SourceStatus
from rainband.flow.operators.rows import Rows
from rainband.flow.planner import Stage
from rainband.flow.times import NEVER

PARTS = Stream(["part"], direct=True)
_PART_BYTES = 1 << 20
_TASK_HEAP_KEY = "topology.component.resources.onheap.memory.mb"
_HEAP_SHARE_OF_PAYLOAD = 1 / 4


class FlowCall(NamedTuple):
    """A DRPC request to one of the flow's functions."""

    function: str
    args: str
    id: str


class BatchHeader(NamedTuple):
    epoch: int
    first: int
    """The number of this epoch's first batch. All earlier entries in the store are committed."""
    number: int
    time: int
    idle_time: int = 0
    is_checkpoint: bool = False
    is_last: bool = False
    """Whether the input has ended. Only calls may follow."""
    is_repeat: bool = False
    """Whether this is the last batch, and nothing was read since an earlier run's last batch."""
    is_pause: bool = False
    """Whether this is the checkpoint at which the job pauses or stops before its input ends."""
    is_handover: bool = False
    """Whether this is the checkpoint from which other workers resume after a rescale."""
    request: FlowCall | None = None
    task: int = 0
    """The index of the task whose turn it is, in the stages whose tasks take turns."""
    previous_turns: Sequence[int] = ()
    """By task index, the latest earlier batch that was its turn or a checkpoint."""
    defers_windows: bool = False
    follows_final_rows: bool = False
    read_at: int = NEVER
    sources: Mapping[str, SourceStatus] = {}

    def receiving_tasks(self, stage: Stage) -> Sequence[int]:
        return self.sending_tasks(stage) if stage.turns is Turns.WORKING else range(stage.tasks)

    def sending_tasks(self, stage: Stage) -> Sequence[int]:
        is_everyone = self.is_checkpoint or stage.turns is Turns.NONE
        return range(stage.tasks) if is_everyone else (self.task,)

    def previous(self, stage: Stage, task: int) -> int:
        """Return the number of the batch that this task received before this one."""
        return self.previous_turns[task] if stage.turns is Turns.WORKING else self.number - 1


class StepInput(NamedTuple):
    step: int
    input: int
    rows: Rows
    """For the first stage, their values are a source's chunk, not yet decoded."""
    split_numbers: int | Sequence[int] = 0
    """For a source's chunk: see `Chunk.split_numbers`."""


class TaskPayload(NamedTuple):
    """Everything that one task sends another for one batch."""

    step_inputs: Sequence[StepInput]
    watermarks: Mapping[int, int] = {}
    """The output watermarks of the stateful steps upstream, by step."""
    error_report: ErrorReport | None = None
    sink_rows: Mapping[int, int] = {}
    """By sink's step, how many rows its items stand for, since one item may hold many."""
    source_records: SourceRecords | None = None


class BatchPart(NamedTuple):
    batch: BatchHeader
    sender: int
    sequence: int
    total: int
    content: Any
    """A whole `TaskPayload`, or a slice of its pickle."""


class PayloadSplitter:
    """Splits one task's payloads into parts, which are pickled on a cluster.

    Storm needs small tuples, and would drop a tuple that it cannot encode.
    """

    def __init__(
        self, sender: int, storm_conf: Mapping[str, Any], tasks: int, *, is_on_cluster: bool
    ) -> None:
        self._sender, self._is_on_cluster = sender, is_on_cluster
        # A worker's heap is the sum of its tasks' shares, and holds every part until it is acked.
        # Each worker also has an acker, which is not among `tasks`.
        tasks_per_worker = tasks // (storm_conf.get("topology.workers") or 1) + 1
        heap_mb = tasks_per_worker * (storm_conf.get(_TASK_HEAP_KEY) or math.inf)
        self._max_mb = heap_mb * _HEAP_SHARE_OF_PAYLOAD

    def split(self, batch: BatchHeader, payload: TaskPayload) -> list[BatchPart]:
        if not self._is_on_cluster:
            return [BatchPart(batch, self._sender, 0, 1, payload)]
        content = _pickled(payload)
        if (mb := math.ceil(len(content) / 2**20)) > self._max_mb:
            raise ComponentError(
                f"A batch of {mb} MiB is too large for Storm's workers, whose heaps have room for "
                f"{self._max_mb:.0f} MiB: raise {_TASK_HEAP_KEY}, and submit the flow again."
            )
        starts = range(0, len(content), _PART_BYTES)
        return [
            BatchPart(batch, self._sender, number, len(starts), content[at : at + _PART_BYTES])
            for number, at in enumerate(starts)
        ]


def _pickled(payload: TaskPayload) -> bytes:
    try:
        return pickle.dumps(payload, 5)
    except Exception as error:
        raise ComponentError(
            f"A record cannot be pickled, so it cannot be sent to another task: {error}"
        ) from None


def as_payload(contents: list[Any]) -> TaskPayload:
    payload: TaskPayload = (
        contents[0] if isinstance(contents[0], TaskPayload) else pickle.loads(b"".join(contents))
    )
    return payload


OutboundPayload = tuple[Stage, int, TaskPayload]
"""A payload, after the stage and the index of the task that is to receive it."""


def gather_inputs(payloads: Sequence[TaskPayload]) -> dict[tuple[int, int], Rows]:
    """Return the rows by (step, input). An input that was sent nothing has empty rows."""
    pieces = defaultdict(list)
    for payload in payloads:
        for step, number, rows, _ in payload.step_inputs:
            pieces[step, number].append(rows)
    gathered = {target: Rows.gather(parts) for target, parts in pieces.items()}
    return defaultdict(lambda: Rows([], []), gathered)
