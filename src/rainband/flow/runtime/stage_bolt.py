"""The bolt of a stage: aligns each batch's parts, and restarts its task in each new epoch."""

from __future__ import annotations

import math
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rainband.core.bolt import Bolt
from rainband.core.streams import Tuple
from rainband.flow.planner import Stage
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.runtime.messages import (
    PARTS,
    BatchHeader,
    BatchPart,
    PayloadSplitter,
    as_payload,
)
from rainband.flow.runtime.metrics import StepMetrics
from rainband.flow.runtime.output import OutputTask
from rainband.flow.runtime.stage import StageTask
from rainband.flow.source import RangeUnavailableError
from rainband.state.store import FencedError

_REPORT_SECS = 0.25


class StageBolt(Bolt):
    """Runs one task of a stage, and starts it again from the last commit in each new epoch."""

    outputs = (PARTS,)
    auto_anchor = auto_ack = False
    exit_on_exception = True

    def __init__(self, context: RuntimeContext, stage: Stage) -> None:
        self._context, self._stage = context, stage
        self._epoch = 0
        self._task: StageTask | OutputTask | None = None
        self._unacked: dict[int, list[Tuple]] = defaultdict(list)

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._index = self.tasks_of(self._stage.name).index(self.task_id)
        self._receiver_tasks = {stage: self.tasks_of(stage.name) for stage in self._stage.receivers}
        self._splitter = PayloadSplitter(
            self.task_id,
            storm_conf,
            len(context["task->component"]),
            is_on_cluster=self._context.is_on_cluster,
        )
        self._store = self._context.open_store()
        self._step_metrics = StepMetrics(self._runtime.meter, self._context.plan)
        self._next_report_at = -math.inf

    def close(self) -> None:
        task, self._task = self._task, None  # Frees the state, since the process may live on.
        if task:
            task.close()
        self._store.close()

    def process(self, tup: Tuple) -> None:
        part: BatchPart = tup.values[0]
        try:
            if part.batch.epoch > self._epoch:
                self._join_epoch(part.batch)
            if part.batch.epoch < self._epoch or not self._task:
                self.fail(tup)
            elif self._aligner.add(part):
                self._unacked[part.batch.number].append(tup)
                self._process_complete(self._task)
            else:
                self.ack(tup)
        except (FencedError, RangeUnavailableError):
            self._leave_epoch()
            self.fail(tup)

    def _join_epoch(self, batch: BatchHeader) -> None:
        """Restore the task from the last commit.

        A restarted task has lost its uncommitted state, so its claim on the same epoch is refused.
        It then fails every tuple until a new epoch begins.
        """
        self._leave_epoch()
        self._epoch, stage, plan = batch.epoch, self._stage, self._context.plan
        if not self._store.claim(batch.epoch, str(self.task_id), secrets.token_hex(8)):
            return
        self._aligner = BatchAligner(batch.first, stage, self._index)
        context, store, metrics = self._context, self._store, self._step_metrics
        if stage is plan.last:
            self._task = OutputTask(context, store, self._runtime.calls, batch.first, metrics)
        else:
            self._task = StageTask(context, stage, self._index, store, batch.first, metrics)

    def _leave_epoch(self) -> None:
        task, self._task = self._task, None
        if task:
            task.close()
        while self._unacked:
            for tup in self._unacked.popitem()[1]:
                self.fail(tup)

    def _process_complete(self, task: StageTask | OutputTask) -> None:
        for batch, contents in self._aligner.take_complete():
            anchors, payloads = self._unacked[batch.number], list(map(as_payload, contents))
            outbound = task.process(batch, payloads)
            self._report_metrics(task, batch)
            for stage, index, payload in outbound:
                for part in self._splitter.split(batch, payload):
                    self.emit(
                        [part], anchors=anchors, direct_task=self._receiver_tasks[stage][index]
                    )
            for tup in self._unacked.pop(batch.number):
                self.ack(tup)

    def _report_metrics(self, task: StageTask | OutputTask, batch: BatchHeader) -> None:
        """Batches may be small and many. A checkpoint always follows the last of them."""
        if batch.is_checkpoint:
            self._step_metrics.record_checkpoint(batch.number)
        if (now := time.monotonic()) >= self._next_report_at or batch.is_checkpoint:
            self._next_report_at = now + _REPORT_SECS
            self.metrics.update(self._step_metrics.secs_by_step())
            if isinstance(task, StageTask):
                self.metrics.update(task.metrics())


class BatchAligner:
    """Gathers the parts of one epoch's batches. Parts may come late, out of order, or twice."""

    def __init__(self, first: int, stage: Stage, index: int) -> None:
        self._latest, self._stage, self._index = first - 1, stage, index
        self._gathering: dict[int, _GatheredBatch] = {}
        """By the number of the batch that comes before it."""

    def add(self, part: BatchPart) -> bool:
        """Keep the part, and return False if it is a duplicate."""
        if (batch := part.batch).number <= self._latest:
            return False
        if (previous := batch.previous(self._stage, self._index)) not in self._gathering:
            senders = sum(len(batch.sending_tasks(stage)) for stage in self._stage.senders)
            # The first stage's one sender is the coordinator.
            self._gathering[previous] = _GatheredBatch(batch, awaited_senders=senders or 1)
        gathered = self._gathering[previous]
        if part.sequence in (contents := gathered.contents.setdefault(part.sender, {})):
            return False
        contents[part.sequence] = part.content
        gathered.awaited_senders -= len(contents) == part.total
        return True

    def take_complete(self) -> Iterator[tuple[BatchHeader, list[list[Any]]]]:
        """Yield the complete batches in order, each with the contents from every sender."""
        while (gathered := self._gathering.get(self._latest)) and not gathered.awaited_senders:
            del self._gathering[self._latest]
            self._latest = gathered.batch.number
            by_sender = (contents for _, contents in sorted(gathered.contents.items()))
            yield gathered.batch, [[own[n] for n in range(len(own))] for own in by_sender]


@dataclass
class _GatheredBatch:
    batch: BatchHeader
    awaited_senders: int
    contents: dict[int, dict[int, Any]] = field(default_factory=dict)
    """By sender, and then by the part's sequence number."""
