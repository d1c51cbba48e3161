"""The operators that run a `Model`, and that ask it questions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from rainband.flow.model import Model
from rainband.flow.operators.base import Moment, Stateful, Visitor
from rainband.flow.operators.rows import Rows


class Log(Protocol):
    def add(self, record: Any) -> None: ...
    def end_batch(self, moment: Moment) -> None: ...


@dataclass
class RunModel(Stateful):
    """Every task has a replica, which takes in all the records. They take turns to give outputs."""

    make: Callable[[], Model[Any, Any]]
    is_single: bool = True
    is_broadcast = True
    takes_updates = False

    def host(self, model: Model[Any, Any], task: int, tasks: int, log: Log | None) -> None:
        self.model, self.is_leader = model, task == 0
        self._log, self._tasks, self._until_turn = log, tasks, task

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        (rows,), model = inputs, self.model
        own = range(self._until_turn, len(rows), self._tasks)
        self._until_turn = (self._until_turn - len(rows)) % self._tasks
        outputs = []
        # Replicas absorb the records between their own, so they cannot look ahead.
        apply_each = model.apply_each if self._tasks == 1 else partial(map, model.apply)
        applied = apply_each([rows.values[position] for position in own])
        for position, record in enumerate(rows.values):
            if position in own:
                outputs.append(next(applied))
            else:
                model.absorb(model.digest(record))
            if self._log:
                self._log.add(record)
        if self._log:
            self._log.end_batch(moment)
        made = Rows(outputs, None, rows.at(own).places)
        if self.is_leader and (moment.is_last or moment.is_pause):
            return Rows.gather([made, Rows.announced(self.number, enumerate(model.conclude()))])
        return made

    def metrics(self) -> Mapping[str, Any]:
        return self.model.metrics()


class AskModel(Visitor):
    is_broadcast = True

    def visit(self, rows: Rows, host: Stateful) -> Rows:
        assert isinstance(host, RunModel)
        if not host.is_leader:
            return Rows([])
        rows, answers = self.guard.apply(host.model.answer, rows)
        return rows.with_values(answers)
