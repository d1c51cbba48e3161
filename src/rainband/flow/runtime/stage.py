"""One task's work on each batch of one attempt."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any

from rainband.flow.graph import Step
from rainband.flow.layout import Exit, Stage
from rainband.flow.model import Model
from rainband.flow.operators.base import (
    Collector,
    KeyedState,
    Moment,
    Nature,
    Stateful,
    Visitor,
)
from rainband.flow.operators.ends import Beginning
from rainband.flow.operators.guard import Guard, Tally
from rainband.flow.operators.models import RunModel
from rainband.flow.operators.rows import Rows
from rainband.flow.runtime.census import Census, count_records
from rainband.flow.runtime.journal import write_all
from rainband.flow.runtime.messages import Batch, Delivery, Load
from rainband.flow.runtime.model_log import ModelLog
from rainband.flow.runtime.state_log import StateLog, owners_of
from rainband.flow.runtime.surroundings import Surroundings
from rainband.flow.runtime.timesheet import SAVING
from rainband.flow.times import NEVER
from rainband.state.store import Store

_SLICE_RECORDS = 400
"""So many pass through all the steps together: they stay in cache, and wake no collector."""

Shipment = tuple[Stage, int, Load]
"""With the stage, and the task in it, that is to get the load."""


class _Snapshots(ModelLog):
    """For a model of which no log was kept, until it had to be handed over."""

    _is_snapshot_due = True


class StageRun:
    def __init__(
        self,
        around: Surroundings,
        stage: Stage,
        task: int,
        store: Store,
        first: int,
        census: Census,
    ) -> None:
        self._around, self._stage, self._task, self._store = around, stage, task, store
        self._layout, self._first = around.layout, first
        self._tally, self._census, self._running = Tally(), census, census.timesheet.running
        self._leaving = Counter[Exit]()
        self._logs: list[StateLog | ModelLog] = []
        self._unsaved_model: tuple[str, Model[Any, Any]] | None = None
        self._operators = {step.number: self._make(step) for step in (*stage.entries, *stage.steps)}
        self._collectors = [self._make_collector(each) for each in stage.exits]
        self._keeper = None if stage is self._layout.first else stage.entries[0]
        if self._keeper:
            self._open(self._keeper)

    def process(self, batch: Batch, loads: Sequence[Load]) -> list[Shipment]:
        watermark = max(load.watermark for load in loads)
        held = min(load.oldest_held for load in loads)
        moment = Moment(batch.time, batch.quiet, batch.is_last, watermark, batch.is_pause, held)
        if self._keeper:
            self._pass_on(self._enter(self._keeper, batch, loads, moment), moment)
        else:
            for decoded in self._decode(loads[0]):
                self._pass_on(decoded, moment)
        shipments = list(self._ship(batch, held))
        if batch.is_handover and self._unsaved_model and not self._task:
            self._logs = [_Snapshots(self._store, *self._unsaved_model, self._first)]
            self._unsaved_model = None
        if batch.is_checkpoint:
            if self._keeper and (self._around.can_recover or batch.is_handover):
                with self._running(self._keeper.title, SAVING):
                    self._operators[self._keeper.number].prepare_checkpoint()
            for log in self._logs:
                with self._running(self._stage.entries[0].title, SAVING):
                    entries = log.save(batch.number)
                    self._census.wrote(write_all(self._store, batch.attempt, entries))
        return shipments

    def metrics(self) -> Mapping[str, Any]:
        return self._operators[self._keeper.number].metrics() if self._keeper else {}

    def close(self) -> None:
        pass

    def _make(self, step: Step) -> Any:
        operator = copy(step.operator)
        operator.guard, operator.number = self._guard(step), step.number
        return operator

    def _guard(self, step: Step) -> Guard:
        # Callers' mistakes must not be able to stop the job.
        limit = (
            math.inf if step.takes is Nature.CALL else self._around.settings.max_failures_in_a_row
        )
        return Guard(step.title.name, str(step.title), self._tally, limit)

    def _make_collector(self, exit_: Exit) -> Collector:
        target = self._layout.steps[exit_.target]
        if isinstance(target.operator, Stateful):
            return target.operator.collector(self._guard(target))
        return Collector()

    def _open(self, keeper: Step) -> None:
        with self._running(keeper.title):
            if isinstance(operator := self._operators[keeper.number], RunModel):
                model = operator.make()
                operator.host(model, self._task, self._stage.tasks, self._model_log(keeper, model))
            else:
                operator.signer = self._store.signer
                operator.open(partial(self._restore, keeper))

    def _model_log(self, keeper: Step, model: Model[Any, Any]) -> ModelLog | None:
        """Every replica is restored from it, and only the first keeps it up."""
        if keeper.is_transient:
            return None
        if not self._around.can_recover:
            self._unsaved_model = keeper.title.name, model
            return None
        log = ModelLog(self._store, keeper.title.name, model, self._first)
        if self._task:
            return None
        self._logs.append(log)
        return log

    def _restore(self, keeper: Step, part: str) -> KeyedState:
        if keeper.is_transient:
            return KeyedState()
        name = f"{keeper.title.name}/{part}"
        log = StateLog(self._store, name, self._task, self._stage.tasks, self._first)
        self._logs.append(log)
        return log.state

    def _decode(self, load: Load) -> Iterator[dict[int, Rows]]:
        in_slices = not any(each.takes_whole_batches for each in self._operators.values())
        position = 0
        for number, _, encoded in load.deliveries:
            beginning: Beginning = self._operators[number]
            with self._running(self._layout.steps[number].title):
                records = beginning.decode(encoded.values)
            length = _SLICE_RECORDS if in_slices else max(len(records), 1)
            for start in range(0, len(records), length):
                rows = Rows(records[start : start + length])
                if number in self._layout.keep_places:
                    rows.places = list(zip(range(position, position := position + len(rows))))
                yield {number: rows}

    def _enter(
        self, keeper: Step, batch: Batch, loads: Sequence[Load], moment: Moment
    ) -> dict[int, Rows]:
        arrived = gather_deliveries(loads)
        host: Stateful = self._operators[keeper.number]
        if batch.is_repeat and not keeper.is_transient:  # It has had these final rows before.
            inputs = [Rows([], []) for _ in keeper.inputs]
        else:
            inputs = [arrived[keeper.number, number] for number in range(len(keeper.inputs))]
        is_call = keeper.takes is Nature.CALL
        with self._running(keeper.title):
            made = {
                keeper.number: host.step(inputs, moment._replace(is_last=batch.is_last or is_call))
            }
        if is_call:
            self._open(keeper)
        for step in self._stage.entries[1:]:
            visitor: Visitor = self._operators[step.number]
            if rows := arrived[step.number, 0]:
                with self._running(step.title):
                    made[step.number] = visitor.visit(rows, host)
        return {number: self._trim(number, rows) for number, rows in made.items()}

    def _pass_on(self, made: dict[int, Rows], moment: Moment) -> None:
        def taken_by(step: int, number: int, *, as_columns: bool = False) -> Rows:
            source = self._layout.steps[step].inputs[number]
            if not as_columns:
                made[source] = made[source].listed()
            return made[source].down_branch(self._layout.branch_numbers.get((step, number)))

        for step in self._stage.steps:
            if filled := [number for number, each in enumerate(step.inputs) if made.get(each)]:
                operator = self._operators[step.number]
                with self._running(step.title):
                    rows = Rows.gather(
                        taken_by(step.number, each, as_columns=operator.takes_columns)
                        for each in filled
                    )
                    made[step.number] = self._trim(step.number, operator.apply(rows, moment))
        for exit_, collector in zip(self._stage.exits, self._collectors, strict=True):
            if made.get(exit_.source):
                with self._running(self._layout.steps[exit_.target].title):
                    collector.add(rows := taken_by(exit_.target, exit_.input))
                    if self._layout.steps[exit_.target].takes is not Nature.CALL:
                        self._leaving[exit_] += count_records(rows.values)

    def _trim(self, step: int, rows: Rows) -> Rows:
        return (
            Rows(rows.values, rows.keys)
            if rows.places and step not in self._layout.keep_places
            else rows
        )

    def _ship(self, batch: Batch, held: int) -> Iterator[Shipment]:
        """Every receiving task gets a load, if only to learn that there is nothing for it."""
        deliveries: dict[tuple[Stage, int], list[Delivery]] = defaultdict(list)
        for exit_, collector in zip(self._stage.exits, self._collectors, strict=True):
            with self._running(self._layout.steps[exit_.target].title):
                rows = collector.take(is_checkpoint=batch.is_checkpoint)
            if rows:
                for task, share in enumerate(self._divide(rows, exit_)):
                    deliveries[exit_.stage, task].append(Delivery(exit_.target, exit_.input, share))
        watermark = NEVER
        if self._keeper:
            host: Stateful = self._operators[self._keeper.number]
            watermark, held = host.watermark, min(held, host.oldest_held)
        tally, leaving, self._leaving = self._tally.take(), self._leaving, Counter()
        self._census.sent(sum({exit_.source: n for exit_, n in leaving.items()}.values()))
        self._census.set_aside(tally.letters)
        for stage in self._stage.receivers:
            records = sum(n for exit_, n in leaving.items() if exit_.stage is stage)
            own_tally = tally if stage is self._layout.last else None
            for task in range(stage.tasks):
                counted = 0 if task else records
                load = Load(deliveries[stage, task], watermark, own_tally, counted, held)
                yield stage, task, load

    def _divide(self, rows: Rows, exit_: Exit) -> list[Rows]:
        target, tasks = self._layout.steps[exit_.target].operator, exit_.stage.tasks
        if tasks == 1 or target.is_broadcast:
            return [rows] * tasks
        positions: list[list[int]] = [[] for _ in range(tasks)]
        for position, owner in enumerate(owners_of(rows.keys or [], tasks)):
            positions[owner].append(position)
        return list(map(rows.at, positions))


def gather_deliveries(loads: Sequence[Load]) -> dict[tuple[int, int], Rows]:
    """By step and input. It has empty rows for those that were sent nothing."""
    pieces = defaultdict(list)
    for load in loads:
        for step, number, rows in load.deliveries:
            pieces[step, number].append(rows)
    gathered = {target: Rows.gather(each) for target, each in pieces.items()}
    return defaultdict(lambda: Rows([], []), gathered)
