"""Chooses the task of the first stage that gets each batch."""

from collections import Counter
from collections.abc import Sequence

from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.messages import BatchHeader, StepInput

_LEARNING_RECORDS = 1000


class BatchBalancer:
    """The tasks take turns, once they can agree on a source's column types.

    So a source's first records all go to the first task, until a checkpoint has saved the types
    that it learnt from them. A task that began on a wrong value would learn a wrong type.
    """

    def __init__(self, plan: FlowPlan) -> None:
        self._tasks, self._task = plan.first.tasks, 0
        operators = (step.operator for step in (*plan.first.entries, *plan.first.steps))
        self._learns = self._tasks > 1 and any(
            operator.learns_schema and operator.gives_columns for operator in operators
        )
        self._records = Counter[int]()
        self._being_saved: set[int] = set()
        self._saved: set[int] = set()

    @property
    def awaits_checkpoint(self) -> bool:
        return not self._being_saved.issuperset(self._learnt)

    def assign(self, step_inputs: Sequence[StepInput], records: int, batch: BatchHeader) -> int:
        if records and self._learns and (source := step_inputs[0].step) not in self._saved:
            self._records[source] += records
            self._task = 0
        elif records:
            self._task = (self._task + 1) % self._tasks
        if batch.is_checkpoint:
            self._being_saved = self._learnt
        return self._task

    def on_commit(self) -> None:
        self._saved = self._being_saved

    @property
    def _learnt(self) -> set[int]:
        return {source for source, count in self._records.items() if count >= _LEARNING_RECORDS}
