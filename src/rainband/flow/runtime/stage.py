"""One task of a stage: runs its operators on each batch, and shuffles their output."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from rainband.flow.graph import Step
from rainband.flow.model import Model
from rainband.flow.operators.base import (
    BatchContext,
    ChangelogMode,
    KeyedState,
    LoggedState,
    ShuffleBuffer,
    Stateful,
    StateQuery,
)
from rainband.flow.operators.endpoints import Prepare, Write
from rainband.flow.operators.error_handler import ErrorHandler, ErrorReport
from rainband.flow.operators.joins import JoinOperator
from rainband.flow.operators.models import RunModel
from rainband.flow.operators.progress import SourceRecords
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import MergeStreams
from rainband.flow.planner import Stage, StageEdge
from rainband.flow.runtime.changelog import ModelChangelog, StateChangelog
from rainband.flow.runtime.checkpoints import write_all
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.runtime.decoding import SplitNumbers, as_rows, decode_all, joined_numbers
from rainband.flow.runtime.messages import (
    BatchHeader,
    OutboundPayload,
    StepInput,
    TaskPayload,
    gather_inputs,
)
from rainband.flow.runtime.metrics import SAVING, StepMetrics, count_records
from rainband.flow.runtime.operator_logs import OperatorLog, SchemaLog
from rainband.flow.times import END_OF_TIME, NEVER
from rainband.state.store import Store

_SLICE_RECORDS = 400
"""Records that pass through all steps together. They stay in cache, and trigger no GC."""


class StageTask:
    """The operators and state of one task, for one epoch."""

    def __init__(
        self,
        context: RuntimeContext,
        stage: Stage,
        index: int,
        store: Store,
        first: int,
        metrics: StepMetrics,
    ) -> None:
        self._context, self._stage, self._index, self._store = context, stage, index, store
        self._plan, self._first = context.plan, first
        self._error_report = ErrorReport()
        self._metrics, self._running = metrics, metrics.running
        self._sink_rows = Counter[int]()
        self._logs: list[StateChangelog | ModelChangelog | OperatorLog | SchemaLog] = []
        self._known_sources: set[int] = set()
        self._unsaved_model: tuple[str, Model[Any, Any]] | None = None
        self._operators = {
            step.number: self._make_operator(step) for step in (*stage.entries, *stage.steps)
        }
        self._shuffle_buffers = [self._make_shuffle_buffer(edge) for edge in stage.edges]
        self._stateful_step = None if stage is self._plan.first else stage.entries[0]
        self._needs_whole_batches = any(own.needs_whole_batches for own in self._operators.values())
        self._watermark_steps: list[list[int]] = []
        if self._stateful_step:
            self._watermark_steps = self._plan.time.watermark_steps(self._stateful_step)
            self._open(self._stateful_step)

    def process(self, batch: BatchHeader, payloads: Sequence[TaskPayload]) -> list[OutboundPayload]:
        watermarks: dict[int, int] = {}
        for payload in payloads:
            for step, watermark in payload.watermarks.items():
                watermarks[step] = min(watermark, watermarks.get(step, END_OF_TIME))
        batch_context = self._batch_context(batch, payloads, watermarks)
        source_records = None
        if self._stateful_step:
            outputs = self._run_stateful(self._stateful_step, batch, payloads, batch_context)
            host = self._operators[self._stateful_step.number]
            watermarks[host.number] = host.output_watermark(batch_context)
            self._run_stateless(outputs, batch_context)
        else:
            self._catch_up_on_types(batch, payloads[0])
            source_records = self._run_sources(payloads[0], batch_context)
        outbound = list(self._outbound(batch, watermarks, source_records))
        if batch.is_handover and self._unsaved_model and not self._index:
            self._logs.append(
                _SnapshotOnlyChangelog(self._store, *self._unsaved_model, self._first)
            )
            self._unsaved_model = None
        if batch.is_checkpoint:
            if self._stateful_step and (self._context.can_recover or batch.is_handover):
                with self._running(self._stateful_step.title, SAVING):
                    self._operators[self._stateful_step.number].prepare_checkpoint()
            for log in self._logs:
                with self._running(self._stage.entries[0].title, SAVING):
                    entries = log.save(batch.number)
                    self._metrics.record_written(write_all(self._store, batch.epoch, entries))
        return outbound

    def metrics(self) -> Mapping[str, Any]:
        return self._operators[self._stateful_step.number].metrics() if self._stateful_step else {}

    def close(self) -> None:
        pass

    def _make_operator(self, step: Step) -> Any:
        operator = copy(step.operator)
        operator.error_handler, operator.number = self._make_error_handler(step), step.number
        operator.step_title, operator.task = step.title.name, self._index
        operator.needs_sequence = step.number in self._plan.sequenced_steps
        if isinstance(operator, Stateful) and operator.follows_event_time:
            operator.time_inputs = self._plan.time.inputs[step.number]
        if isinstance(operator, JoinOperator) and operator.within is None:
            operator.has_whole_right = self._plan.time.is_read_before(*reversed(step.inputs))
        if operator.learns_schema:
            log = SchemaLog(self._store, step, self._plan, self._index, self._first)
            operator.learner = log.learner
            self._logs += [] if step.is_transient else [log]
        return operator

    def _make_error_handler(self, step: Step) -> ErrorHandler:
        is_call = step.input_mode is ChangelogMode.CALL  # A bad call must not stop the job.
        limit = math.inf if is_call else self._context.settings.max_failures_in_a_row
        error_handler = ErrorHandler(step.title.name, str(step.title), self._error_report, limit)
        error_handler.used_columns = self._plan.input_columns(step)
        return error_handler

    def _make_shuffle_buffer(self, edge: StageEdge) -> ShuffleBuffer:
        target = self._plan.steps[edge.target]
        if isinstance(target.operator, Stateful):
            return target.operator.shuffle_buffer(self._make_error_handler(target))
        return ShuffleBuffer()

    def _open(self, step: Step) -> None:
        with self._running(step.title):
            if isinstance(operator := self._operators[step.number], RunModel):
                model = operator.make()
                log = self._model_log(step, model)
                operator.attach(model, self._index, self._stage.tasks, log)
            else:
                operator.signer = self._store.signer
                for part, state in operator.logged_states().items():
                    self._restore_logged(step, part, state)
                operator.open(partial(self._restore, step))

    def _model_log(self, step: Step, model: Model[Any, Any]) -> ModelChangelog | None:
        """Restore the model. Return its changelog if this task writes it, as only task 0 does."""
        if step.is_transient:
            return None
        if not self._context.can_recover:
            self._unsaved_model = step.title.name, model
            return None
        log = ModelChangelog(self._store, step.title.name, model, self._first)
        if self._index:
            return None
        self._logs.append(log)
        return log

    def _restore(self, step: Step, part: str) -> KeyedState:
        if step.is_transient:
            return KeyedState()
        name = f"{step.title.name}/{part}"
        is_replicated = self._operators[step.number].is_replicated
        task, tasks = (0, 1) if is_replicated else (self._index, self._stage.tasks)
        log = StateChangelog(self._store, name, task, tasks, self._first)
        if task == self._index:  # Only the first replica saves.
            self._logs.append(log)
        return log.state

    def _restore_logged(self, step: Step, part: str, state: LoggedState) -> None:
        if not step.is_transient:
            name, tasks = f"{step.title.name}/{part}", self._stage.tasks
            self._logs.append(
                OperatorLog(self._store, name, state, self._index, tasks, self._first)
            )

    def _catch_up_on_types(self, batch: BatchHeader, payload: TaskPayload) -> None:
        """Take the types that the first task learnt from a source, before any of its records."""
        sources = {step_input.step for step_input in payload.step_inputs}
        if self._index and not self._known_sources.issuperset(sources):
            self._known_sources |= sources
            for log in self._logs:
                if isinstance(log, SchemaLog):
                    log.adopt_saved(batch.number)

    def _batch_context(
        self, batch: BatchHeader, payloads: Sequence[TaskPayload], watermarks: Mapping[int, int]
    ) -> BatchContext:
        return BatchContext(
            time=batch.time,
            idle_time=batch.idle_time,
            is_last=batch.is_last,
            is_pause=batch.is_pause,
            number=batch.number,
            is_unbounded=self._plan.is_unbounded,
            follows_final_rows=batch.follows_final_rows,
            watermarks=[
                min((watermarks.get(step, NEVER) for step in steps), default=END_OF_TIME)
                for steps in self._watermark_steps
            ],
            defers_windows=batch.defers_windows,
            read_at=batch.read_at,
            sources=batch.sources,
            source_records=next(filter(None, (each.source_records for each in payloads)), None),
        )

    def _run_sources(self, payload: TaskPayload, batch: BatchContext) -> SourceRecords | None:
        """Decode the chunks and pass their records on. Describe them, if steps follow them."""
        time_plan, position = self._plan.time, 0
        source, runs, timed = "", list[tuple[int, SplitNumbers]](), list[Rows]()
        for step, records, split_numbers in self._decode(payload):
            number = step.number
            if is_followed := step.title.name in time_plan.sources and len(records) > 0:
                source = step.title.name
                runs.append((len(records), split_numbers))
                if not isinstance(split_numbers, int):
                    batch = batch._replace(
                        source_records=SourceRecords(source, joined_numbers(runs))
                    )
            for rows in self._slices(number, records):
                if is_followed:
                    rows = rows.with_positions(position)
                if number in self._plan.sequenced_steps:
                    rows = rows.numbered(position)
                position += len(rows)
                self._run_stateless(outputs := {number: rows}, batch)
                timed += (outputs[n] for n in time_plan.timing_steps if outputs.get(n))
            batch = batch._replace(source_records=None)
        if not runs:
            return None
        from rainband.flow.operators.event_clock import describe_records  # It imports NumPy.

        return describe_records(source, joined_numbers(runs), timed, position)

    def _decode(self, payload: TaskPayload) -> Iterator[tuple[Step, Any, SplitNumbers]]:
        for number, step_inputs in groupby(payload.step_inputs, lambda each: each.step):
            step, decoded = (
                self._plan.steps[number],
                decode_all(self._operators[number], step_inputs),
            )
            while True:
                with self._running(step.title):
                    piece = next(decoded, None)
                if piece is None:
                    break
                yield step, *piece

    def _slices(self, source: int, records: Any) -> Iterator[Rows]:
        is_whole = self._needs_whole_batches or (
            not isinstance(records, list) and self._plan.passes_dataframes(source)
        )
        slices = (records[n : n + _SLICE_RECORDS] for n in range(0, len(records), _SLICE_RECORDS))
        return filter(len, map(as_rows, [records] if is_whole else slices))

    def _run_stateful(
        self,
        step: Step,
        batch: BatchHeader,
        payloads: Sequence[TaskPayload],
        batch_context: BatchContext,
    ) -> dict[int, Rows]:
        """Run the stateful step and then the queries of its state. Return their rows, by step."""
        arrived = gather_inputs(payloads)
        host: Stateful = self._operators[step.number]
        if batch.is_repeat and not step.is_transient:  # An earlier run sent these final rows.
            inputs = [Rows([], []) for _ in step.inputs]
        else:
            inputs = [arrived[step.number, number] for number in range(len(step.inputs))]
        is_call = step.input_mode is ChangelogMode.CALL
        with self._running(step.title):
            is_last = batch.is_last or is_call
            rows = host.process(inputs, batch_context._replace(is_last=is_last))
        if rows.positions is not None and not host.keeps_positions:
            rows = replace(rows, positions=None)
        outputs = {step.number: rows}
        if is_call:
            self._open(step)  # Each call begins with empty state.
        for query_step in self._stage.entries[1:]:
            operator: StateQuery = self._operators[query_step.number]
            if rows := arrived[query_step.number, 0]:
                with self._running(query_step.title):
                    outputs[query_step.number] = operator.query(rows, host)
        return {
            number: self._drop_unused_sequence(number, rows) for number, rows in outputs.items()
        }

    def _run_stateless(self, outputs: dict[int, Rows], batch_context: BatchContext) -> None:
        """Pass the rows through the stateless steps, and buffer those that leave the stage."""

        records: dict[int, Rows] = {}
        for number, rows in outputs.items():
            self._metrics.count_output(number, rows.values)

        def input_of(step: Step, number: int) -> Rows:
            rows = outputs[source := step.inputs[number]]
            if not step.operator.accepts_dataframes:
                rows = records[source] = records.get(source) or rows.as_records()
            if step.number not in self._plan.dataframe_steps:
                rows = rows.without_types()
            elif step.operator.accepts_dataframes:
                rows = rows.as_columns()
            if len(step.inputs) > 1 and isinstance(step.operator, MergeStreams):
                rows = replace(rows, keys=None)
            if rows.positions is not None and step.number not in self._plan.time.position_steps:
                rows = replace(rows, positions=None)
            return rows.for_branch(self._plan.branch_numbers.get((step.number, number)))

        for step in self._stage.steps:
            if filled := [
                number for number, source in enumerate(step.inputs) if outputs.get(source)
            ]:
                with self._running(step.title):
                    if rows := Rows.gather(input_of(step, number) for number in filled):
                        rows = self._operators[step.number].apply(rows, batch_context)
                        outputs[step.number] = self._drop_unused_sequence(step.number, rows)
                        self._metrics.count_output(step.number, rows.values)
        for edge, shuffle_buffer in zip(self._stage.edges, self._shuffle_buffers, strict=True):
            if outputs.get(edge.source):
                with self._running((target := self._plan.steps[edge.target]).title):
                    if rows := input_of(target, edge.input):
                        shuffle_buffer.add(rows)
                    if isinstance(target.operator, Write):
                        source = self._operators.get(edge.source)
                        self._sink_rows[edge.target] += (
                            source.prepared_rows
                            if isinstance(source, Prepare)
                            else count_records(rows.values)
                        )

    def _drop_unused_sequence(self, step: int, rows: Rows) -> Rows:
        if rows.sequence_numbers is None or step in self._plan.sequenced_steps:
            return rows
        return replace(rows, sequence_numbers=None)

    def _outbound(
        self,
        batch: BatchHeader,
        watermarks: Mapping[int, int],
        source_records: SourceRecords | None,
    ) -> Iterator[OutboundPayload]:
        """Yield a payload, even if empty, for every downstream task that waits for one."""
        if self._index not in batch.sending_tasks(self._stage):
            return
        step_inputs: dict[tuple[Stage, int], list[StepInput]] = defaultdict(list)
        for edge, shuffle_buffer in zip(self._stage.edges, self._shuffle_buffers, strict=True):
            with self._running(self._plan.steps[edge.target].title):
                rows = shuffle_buffer.take(is_checkpoint=batch.is_checkpoint)
            if rows:
                for task, share in enumerate(self._partition(rows, edge, batch)):
                    step_inputs[edge.stage, task].append(StepInput(edge.target, edge.input, share))
        error_report, sink_rows = self._error_report.take(), dict(self._sink_rows)
        self._sink_rows.clear()
        for dead_letter in error_report.dead_letters if not batch.request else ():
            self._metrics[dead_letter.step].counts.failed += dead_letter.is_failure
        for stage in self._stage.receivers:
            report, counted = (error_report, sink_rows) if stage is self._plan.last else (None, {})
            described = source_records if stage.needs_source_records else None
            for task in batch.receiving_tasks(stage):
                payload = TaskPayload(
                    step_inputs[stage, task], watermarks, report, counted, described
                )
                yield stage, task, payload

    def _partition(self, rows: Rows, edge: StageEdge, batch: BatchHeader) -> list[Rows]:
        target, tasks = self._plan.steps[edge.target].operator, edge.stage.tasks
        if tasks == 1 or target.is_broadcast:
            return [rows] * tasks
        if not isinstance(target, Stateful):
            return rows.partition(tasks)
        if edge.target in self._plan.time.steps_following_sources:
            shares = [rows, *[Rows([])] * (tasks - 1)]
        else:
            shares = target.partition(rows, tasks)
        if target.is_replicated:  # The task with this index is likely to be in the same process.
            shares.insert(batch.task, shares.pop(0))
        return shares


class _SnapshotOnlyChangelog(ModelChangelog):
    """Saves a model that had no changelog until a rescale needed to hand it over."""

    _is_snapshot_due = True
