"""One task's work on each batch of one attempt."""

from __future__ import annotations

import math
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any

from rainband.core.bolt import Bolt
from rainband.core.streams import Tuple
from rainband.flow.graph import Step
from rainband.flow.model import Model
from rainband.flow.operators.base import (
    BatchContext,
    ChangelogMode,
    KeyedState,
    ShuffleBuffer,
    Stateful,
    StateQuery,
)
from rainband.flow.operators.endpoints import InputOperator
from rainband.flow.operators.error_handler import ErrorHandler, ErrorReport
from rainband.flow.operators.models import RunModel
from rainband.flow.operators.rows import Rows
from rainband.flow.planner import Stage, StageEdge
from rainband.flow.runtime.changelog import ModelChangelog, StateChangelog, owners_of
from rainband.flow.runtime.checkpoints import write_all
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.runtime.messages import (
    PARTS,
    BatchHeader,
    BatchPart,
    OutboundPayload,
    StepInput,
    TaskPayload,
    as_parts,
    as_payload,
    gather_inputs,
)
from rainband.flow.runtime.metrics import SAVING, StageMetrics, count_records
from rainband.flow.runtime.output import OutputTask
from rainband.flow.times import NEVER
from rainband.state.store import FencedError, Store


class StageBolt(Bolt):
    outputs = (PARTS,)
    auto_anchor = auto_ack = False
    exit_on_exception = True

    def __init__(self, runtime_context: RuntimeContext, stage: Stage) -> None:
        self._context, self._stage = runtime_context, stage
        self._epoch = 0
        self._run: StageTask | OutputTask | None = None
        self._held: dict[int, list[Tuple]] = defaultdict(list)

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._index = self.tasks_of(self._stage.name).index(self.task_id)
        self._tasks = {stage: self.tasks_of(stage.name) for stage in self._stage.receivers}
        self._store = self._context.open_store()
        self._task_metrics = StageMetrics(self._runtime.meter, self._context.plan)

    def close(self) -> None:
        run, self._run = self._run, None  # The process may live on, and has no use for its state.
        if run:
            run.close()
        self._store.close()

    def process(self, tup: Tuple) -> None:
        part: BatchPart = tup.values[0]
        try:
            if part.batch.epoch > self._epoch:
                self._join(part.batch)
            if part.batch.epoch < self._epoch or not self._run:
                self.fail(tup)
            elif self._aligner.add(part):
                self._held[part.batch.number].append(tup)
                self._work(self._run)
            else:
                self.ack(tup)
        except FencedError:
            self._leave()
            self.fail(tup)

    def _join(self, batch: BatchHeader) -> None:
        """A task that has restarted cannot join an attempt again: it has lost its work in it."""
        self._leave()
        self._epoch, stage, plan = batch.epoch, self._stage, self._context.plan
        if not self._store.claim(batch.epoch, str(self.task_id), secrets.token_hex(8)):
            return
        self._aligner = BatchAligner(batch.first, stage.senders)
        runtime_context, store, task_metrics = self._context, self._store, self._task_metrics
        if stage is plan.last:
            self._run = OutputTask(
                runtime_context, store, self._runtime.calls, batch.first, task_metrics
            )
        else:
            self._run = StageTask(
                runtime_context, stage, self._index, store, batch.first, task_metrics
            )

    def _leave(self) -> None:
        run, self._run = self._run, None
        if run:
            run.close()
        while self._held:
            for tup in self._held.popitem()[1]:
                self.fail(tup)

    def _work(self, run: StageTask | OutputTask) -> None:
        for batch, contents in self._aligner.take_complete():
            anchors, payloads = self._held[batch.number], list(map(as_payload, contents))
            with self._task_metrics.counting(batch, payloads):
                outbound = run.process(batch, payloads)
            for stage, task, payload in outbound:
                for part in as_parts(
                    batch, self.task_id, payload, as_bytes=self._context.is_on_cluster
                ):
                    self.emit([part], anchors=anchors, direct_task=self._tasks[stage][task])
            self.metrics.update(self._task_metrics.timings.metrics())
            if isinstance(run, StageTask):
                self.metrics.update(run.metrics())
            for tup in self._held.pop(batch.number):
                self.ack(tup)


class BatchAligner:
    """For one attempt. Parts may come late, in any order, and more than once."""

    def __init__(self, first: int, senders: int) -> None:
        self._next, self._senders = first, senders
        self._parts: dict[int, dict[int, dict[int, BatchPart]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        self._complete_senders: dict[int, int] = defaultdict(int)

    def add(self, part: BatchPart) -> bool:
        """Return whether it is new."""
        number = part.batch.number
        if number < self._next or part.sequence in (held := self._parts[number][part.sender]):
            return False
        held[part.sequence] = part
        self._complete_senders[number] += len(held) == part.total
        return True

    def take_complete(self) -> Iterator[tuple[BatchHeader, list[list[Any]]]]:
        """The batches that are ready, in order, each with the contents from each sender."""
        while self._complete_senders.get(self._next) == self._senders:
            del self._complete_senders[self._next]
            senders = [held for _, held in sorted(self._parts.pop(self._next).items())]
            self._next += 1
            yield (
                senders[0][0].batch,
                [[held[n].content for n in range(len(held))] for held in senders],
            )


_SLICE_RECORDS = 400
"""So many pass through all the steps together: they stay in cache, and wake no collector."""


class _SnapshotOnlyChangelog(ModelChangelog):
    """For a model of which no log was kept, until it had to be handed over."""

    _is_snapshot_due = True


class StageTask:
    def __init__(
        self,
        context: RuntimeContext,
        stage: Stage,
        task: int,
        store: Store,
        first: int,
        task_metrics: StageMetrics,
    ) -> None:
        self._context, self._stage, self._task, self._store = context, stage, task, store
        self._plan, self._first = context.plan, first
        self._error_report, self._task_metrics, self._running = (
            ErrorReport(),
            task_metrics,
            task_metrics.timings.running,
        )
        self._leaving = Counter[StageEdge]()
        self._logs: list[StateChangelog | ModelChangelog] = []
        self._unsaved_model: tuple[str, Model[Any, Any]] | None = None
        self._operators = {step.number: self._make(step) for step in (*stage.entries, *stage.steps)}
        self._shuffle_buffers = [self._make_shuffle_buffer(each) for each in stage.edges]
        self._stateful_step = None if stage is self._plan.first else stage.entries[0]
        if self._stateful_step:
            self._open(self._stateful_step)

    def process(self, batch: BatchHeader, payloads: Sequence[TaskPayload]) -> list[OutboundPayload]:
        watermark = max(payload.watermark for payload in payloads)
        held = min(payload.watermark_hold for payload in payloads)
        batch_context = BatchContext(
            batch.time, batch.idle_time, batch.is_last, watermark, batch.is_pause, held
        )
        if self._stateful_step:
            self._run_stateless(
                self._run_stateful(self._stateful_step, batch, payloads, batch_context),
                batch_context,
            )
        else:
            for decoded in self._decode(payloads[0]):
                self._run_stateless(decoded, batch_context)
        outbound = list(self._outbound(batch, held))
        if batch.is_handover and self._unsaved_model and not self._task:
            self._logs = [_SnapshotOnlyChangelog(self._store, *self._unsaved_model, self._first)]
            self._unsaved_model = None
        if batch.is_checkpoint:
            if self._stateful_step and (self._context.can_recover or batch.is_handover):
                with self._running(self._stateful_step.title, SAVING):
                    self._operators[self._stateful_step.number].prepare_checkpoint()
            for log in self._logs:
                with self._running(self._stage.entries[0].title, SAVING):
                    entries = log.save(batch.number)
                    self._task_metrics.wrote(write_all(self._store, batch.epoch, entries))
        return outbound

    def metrics(self) -> Mapping[str, Any]:
        return self._operators[self._stateful_step.number].metrics() if self._stateful_step else {}

    def close(self) -> None:
        pass

    def _make(self, step: Step) -> Any:
        operator = copy(step.operator)
        operator.error_handler, operator.number = self._error_handler(step), step.number
        return operator

    def _error_handler(self, step: Step) -> ErrorHandler:
        # Callers' mistakes must not be able to stop the job.
        limit = (
            math.inf
            if step.input_mode is ChangelogMode.CALL
            else self._context.settings.max_failures_in_a_row
        )
        return ErrorHandler(step.title.name, str(step.title), self._error_report, limit)

    def _make_shuffle_buffer(self, edge: StageEdge) -> ShuffleBuffer:
        target = self._plan.steps[edge.target]
        if isinstance(target.operator, Stateful):
            return target.operator.shuffle_buffer(self._error_handler(target))
        return ShuffleBuffer()

    def _open(self, stateful_step: Step) -> None:
        with self._running(stateful_step.title):
            if isinstance(operator := self._operators[stateful_step.number], RunModel):
                model = operator.make()
                operator.attach(
                    model, self._task, self._stage.tasks, self._model_log(stateful_step, model)
                )
            else:
                operator.signer = self._store.signer
                operator.open(partial(self._restore, stateful_step))

    def _model_log(self, stateful_step: Step, model: Model[Any, Any]) -> ModelChangelog | None:
        """Every replica is restored from it, and only the first keeps it up."""
        if stateful_step.is_transient:
            return None
        if not self._context.can_recover:
            self._unsaved_model = stateful_step.title.name, model
            return None
        log = ModelChangelog(self._store, stateful_step.title.name, model, self._first)
        if self._task:
            return None
        self._logs.append(log)
        return log

    def _restore(self, stateful_step: Step, part: str) -> KeyedState:
        if stateful_step.is_transient:
            return KeyedState()
        name = f"{stateful_step.title.name}/{part}"
        log = StateChangelog(self._store, name, self._task, self._stage.tasks, self._first)
        self._logs.append(log)
        return log.state

    def _decode(self, payload: TaskPayload) -> Iterator[dict[int, Rows]]:
        in_slices = not any(each.needs_whole_batches for each in self._operators.values())
        position = 0
        for number, _, encoded in payload.step_inputs:
            beginning: InputOperator = self._operators[number]
            with self._running(self._plan.steps[number].title):
                records = beginning.decode(encoded.values)
            length = _SLICE_RECORDS if in_slices else max(len(records), 1)
            for start in range(0, len(records), length):
                rows = Rows(records[start : start + length])
                if number in self._plan.sequenced_steps:
                    rows.sequence_numbers = list(
                        zip(range(position, position := position + len(rows)))
                    )
                yield {number: rows}

    def _run_stateful(
        self,
        stateful_step: Step,
        batch: BatchHeader,
        payloads: Sequence[TaskPayload],
        batch_context: BatchContext,
    ) -> dict[int, Rows]:
        arrived = gather_inputs(payloads)
        host: Stateful = self._operators[stateful_step.number]
        if (
            batch.is_repeat and not stateful_step.is_transient
        ):  # It has had these final rows before.
            inputs = [Rows([], []) for _ in stateful_step.inputs]
        else:
            inputs = [
                arrived[stateful_step.number, number] for number in range(len(stateful_step.inputs))
            ]
        is_call = stateful_step.input_mode is ChangelogMode.CALL
        with self._running(stateful_step.title):
            made = {
                stateful_step.number: host.step(
                    inputs, batch_context._replace(is_last=batch.is_last or is_call)
                )
            }
        if is_call:
            self._open(stateful_step)
        for step in self._stage.entries[1:]:
            query: StateQuery = self._operators[step.number]
            if rows := arrived[step.number, 0]:
                with self._running(step.title):
                    made[step.number] = query.query(rows, host)
        return {number: self._trim(number, rows) for number, rows in made.items()}

    def _run_stateless(self, made: dict[int, Rows], batch_context: BatchContext) -> None:
        def taken_by(step: int, number: int, *, as_dataframe: bool = False) -> Rows:
            source = self._plan.steps[step].inputs[number]
            if not as_dataframe:
                made[source] = made[source].as_records()
            return made[source].for_branch(self._plan.branch_numbers.get((step, number)))

        for step in self._stage.steps:
            if filled := [number for number, each in enumerate(step.inputs) if made.get(each)]:
                operator = self._operators[step.number]
                with self._running(step.title):
                    rows = Rows.gather(
                        taken_by(step.number, each, as_dataframe=operator.accepts_dataframes)
                        for each in filled
                    )
                    made[step.number] = self._trim(step.number, operator.apply(rows, batch_context))
        for edge, shuffle_buffer in zip(self._stage.edges, self._shuffle_buffers, strict=True):
            if made.get(edge.source):
                with self._running(self._plan.steps[edge.target].title):
                    shuffle_buffer.add(rows := taken_by(edge.target, edge.input))
                    if self._plan.steps[edge.target].input_mode is not ChangelogMode.CALL:
                        self._leaving[edge] += count_records(rows.values)

    def _trim(self, step: int, rows: Rows) -> Rows:
        return (
            Rows(rows.values, rows.keys)
            if rows.sequence_numbers and step not in self._plan.sequenced_steps
            else rows
        )

    def _outbound(self, batch: BatchHeader, held: int) -> Iterator[OutboundPayload]:
        """Every receiving task gets a load, if only to learn that there is nothing for it."""
        step_inputs: dict[tuple[Stage, int], list[StepInput]] = defaultdict(list)
        for edge, shuffle_buffer in zip(self._stage.edges, self._shuffle_buffers, strict=True):
            with self._running(self._plan.steps[edge.target].title):
                rows = shuffle_buffer.take(is_checkpoint=batch.is_checkpoint)
            if rows:
                for task, share in enumerate(self._partition(rows, edge)):
                    step_inputs[edge.stage, task].append(StepInput(edge.target, edge.input, share))
        watermark = NEVER
        if self._stateful_step:
            host: Stateful = self._operators[self._stateful_step.number]
            watermark, held = host.watermark, min(held, host.watermark_hold)
        error_report, leaving, self._leaving = self._error_report.take(), self._leaving, Counter()
        self._task_metrics.sent(sum({edge.source: n for edge, n in leaving.items()}.values()))
        self._task_metrics.count_dead_letters(error_report.dead_letters)
        for stage in self._stage.receivers:
            records = sum(n for edge, n in leaving.items() if edge.stage is stage)
            own_report = error_report if stage is self._plan.last else None
            for task in range(stage.tasks):
                counted = 0 if task else records
                payload = TaskPayload(
                    step_inputs[stage, task], watermark, own_report, counted, held
                )
                yield stage, task, payload

    def _partition(self, rows: Rows, edge: StageEdge) -> list[Rows]:
        target, tasks = self._plan.steps[edge.target].operator, edge.stage.tasks
        if tasks == 1 or target.is_broadcast:
            return [rows] * tasks
        positions: list[list[int]] = [[] for _ in range(tasks)]
        for position, owner in enumerate(owners_of(rows.keys or [], tasks)):
            positions[owner].append(position)
        return list(map(rows.at, positions))
