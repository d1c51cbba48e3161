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

    def __init__(self, plan: FlowPlan, first: int) -> None:
        self._tasks, self._task = plan.first.tasks, 0
        self._first_stage, self._latest_turns = plan.first, [first - 1] * self._tasks
        self._closing_period = max(self._tasks - 1, 1)
        """Closing windows has a fixed cost in every task, so a backlog does it about once a round.

        This is not a whole round, so that the results fall to each task in turn.
        """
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

    def assign(
        self,
        batch: BatchHeader,
        step_inputs: Sequence[StepInput],
        records: int,
        *,
        is_caught_up: bool,
    ) -> BatchHeader:
        if records and self._learns and (source := step_inputs[0].step) not in self._saved:
            self._records[source] += records
            self._task = 0
        elif records:
            self._task = (self._task + 1) % self._tasks
        if batch.is_checkpoint:
            self._being_saved = self._learnt
        is_in_backlog = records > 0 and not (is_caught_up or batch.is_checkpoint)
        batch = batch._replace(
            task=self._task,
            previous_turns=tuple(self._latest_turns),
            defers_windows=is_in_backlog and batch.number % self._closing_period > 0,
        )
        for task in batch.receiving_tasks(self._first_stage):
            self._latest_turns[task] = batch.number
        return batch

    def on_commit(self) -> None:
        self._saved = self._being_saved

    @property
    def _learnt(self) -> set[int]:
        return {source for source, count in self._records.items() if count >= _LEARNING_RECORDS}
