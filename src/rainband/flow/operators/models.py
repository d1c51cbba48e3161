"""The operators that run a `Model`, and that query one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from rainband.flow.model import Model
from rainband.flow.operators.base import BatchContext, Stateful, StateQuery
from rainband.flow.operators.rows import Rows


class ModelRecorder(Protocol):
    def add(self, record: Any) -> None: ...
    def end_batch(self, batch: BatchContext) -> None: ...


@dataclass
class RunModel(Stateful):
    """Each task has a replica that absorbs every record. The tasks take turns to emit outputs."""

    make: Callable[[], Model[Any, Any]]
    is_single: bool = True
    is_broadcast = keeps_positions = True
    accepts_updates = False

    def attach(
        self, model: Model[Any, Any], task: int, tasks: int, log: ModelRecorder | None
    ) -> None:
        self.model, self.is_leader = model, task == 0
        self._log, self._tasks, self._until_turn = log, tasks, task

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        (rows,), model = inputs, self.model
        assigned = range(self._until_turn, len(rows), self._tasks)
        self._until_turn = (self._until_turn - len(rows)) % self._tasks
        outputs = []
        # Replicas absorb the records between their own, so they cannot look ahead.
        apply_each = model.apply_each if self._tasks == 1 else partial(map, model.apply)
        applied = apply_each([rows.values[position] for position in assigned])
        for position, record in enumerate(rows.values):
            if position in assigned:
                outputs.append(next(applied))
            else:
                model.absorb(model.digest(record))
            if self._log:
                self._log.add(record)
        if self._log:
            self._log.end_batch(batch)
        emitted = replace(rows.at(assigned).with_values(outputs), keys=None, times=None)
        if self.is_leader and (batch.is_last or batch.is_pause):
            return Rows.gather([emitted, Rows.generated(self.number, enumerate(model.conclude()))])
        return emitted

    def metrics(self) -> Mapping[str, Any]:
        return self.model.metrics()


class AskModel(StateQuery):
    is_broadcast = True

    def query(self, rows: Rows, host: Stateful) -> Rows:
        assert isinstance(host, RunModel)
        if not host.is_leader:
            return Rows([])
        rows, answers = self.error_handler.apply(host.model.answer, rows)
        return rows.with_values(answers)
