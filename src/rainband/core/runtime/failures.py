"""Decides what a tuple's failure in a bolt leads to: a replay, a dead letter or the job's end."""

import logging
from collections.abc import Sequence

from rainband.core.bolt import Bolt
from rainband.core.errors import ComponentError
from rainband.core.runtime.dead_letters import DeadLetter
from rainband.core.runtime.diagnosis import Failure
from rainband.core.runtime.frames import Attempt, Lineage
from rainband.core.runtime.inbox import Delivery
from rainband.core.runtime.task import Task
from rainband.core.streams import Tuple

log = logging.getLogger(__name__)


class Failures:
    def __init__(self, task: Task[Bolt]) -> None:
        self.in_a_row = 0
        self._task = task
        self._reported_sites: set[object] = set()

    def report_once(self, failure: Failure, tups: Sequence[Tuple]) -> None:
        if failure.site not in self._reported_sites:
            self._reported_sites.add(failure.site)
            log.warning("%s", failure.describe(self._task.label, tups))

    def note(self, delivery: Delivery, tup: Tuple, failure: Failure) -> None:
        task, lineage = self._task, delivery.lineage
        task.counts.failed += 1
        # Replays are not counted: once their neighbours are through, only bad tuples are left.
        self.in_a_row += not lineage.is_replay
        if not lineage.is_final:
            delivery.failed = True
            return
        if calls := [each for each in lineage.origins if task.plan.nodes[each.spout].is_function]:
            for call in calls:
                task.calls.refuse(str(call.id), failure.headline(str(task.node)))
            return
        is_outage = self.in_a_row >= task.settings.max_failures_in_a_row
        if is_outage and lineage.attempt is Attempt.LAST:
            delivery.left_to_time_out = True  # So it is replayed for free.
        else:
            self.report_once(failure, [tup])
            task.dead_letter(self._letter(tup, failure, lineage))
        if is_outage:
            error = ComponentError(
                f"{self.in_a_row:,} failures in a row: this looks like an outage, and "
                f"not like bad tuples.\n{failure.describe(task.label, [tup])}"
            )
            error.__cause__ = failure.error
            task.host.halt(error)

    def _letter(self, tup: Tuple, failure: Failure, lineage: Lineage) -> DeadLetter:
        task = self._task
        fields = task.plan.nodes[tup.component].streams[tup.stream].fields
        return DeadLetter(
            component=task.node.name,
            source=tup.component,
            stream=tup.stream,
            values=dict(zip(fields, tup.values, strict=True)),
            error=failure.summary,
            traceback=failure.user_lines,
            origins=lineage.origins,
            task_index=task.host.task_ids[task.node.name].index(task.id),
        )
