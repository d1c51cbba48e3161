"""The bolt of a stage: it gathers each batch's parts, and follows the coordinator's attempts."""

import secrets
from collections import defaultdict
from typing import Any

from rainband.core.bolt import Bolt
from rainband.core.streams import Tuple
from rainband.flow.layout import Stage
from rainband.flow.runtime.census import Census
from rainband.flow.runtime.completion import Completion
from rainband.flow.runtime.messages import PARTS, Batch, Part, as_load, as_parts
from rainband.flow.runtime.output import OutputRun
from rainband.flow.runtime.stage import StageRun
from rainband.flow.runtime.surroundings import Surroundings
from rainband.state.store import FencedError


class StageBolt(Bolt):
    outputs = (PARTS,)
    auto_anchor = auto_ack = False
    exit_on_exception = True

    def __init__(self, around: Surroundings, stage: Stage) -> None:
        self._around, self._stage = around, stage
        self._attempt = 0
        self._run: StageRun | OutputRun | None = None
        self._held: dict[int, list[Tuple]] = defaultdict(list)

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._index = self.tasks_of(self._stage.name).index(self.task_id)
        self._tasks = {stage: self.tasks_of(stage.name) for stage in self._stage.receivers}
        self._store = self._around.open_store()
        self._census = Census(self._runtime.meter, self._around.layout)

    def close(self) -> None:
        run, self._run = self._run, None  # The process may live on, and has no use for its state.
        if run:
            run.close()
        self._store.close()

    def process(self, tup: Tuple) -> None:
        part: Part = tup.values[0]
        try:
            if part.batch.attempt > self._attempt:
                self._join(part.batch)
            if part.batch.attempt < self._attempt or not self._run:
                self.fail(tup)
            elif self._completion.add(part):
                self._held[part.batch.number].append(tup)
                self._work(self._run)
            else:
                self.ack(tup)
        except FencedError:
            self._leave()
            self.fail(tup)

    def _join(self, batch: Batch) -> None:
        """A task that has restarted cannot join an attempt again: it has lost its work in it."""
        self._leave()
        self._attempt, stage, layout = batch.attempt, self._stage, self._around.layout
        if not self._store.claim(batch.attempt, str(self.task_id), secrets.token_hex(8)):
            return
        self._completion = Completion(batch.first, stage.senders)
        around, store, census = self._around, self._store, self._census
        if stage is layout.last:
            self._run = OutputRun(around, store, self._runtime.calls, batch.first, census)
        else:
            self._run = StageRun(around, stage, self._index, store, batch.first, census)

    def _leave(self) -> None:
        run, self._run = self._run, None
        if run:
            run.close()
        while self._held:
            for tup in self._held.popitem()[1]:
                self.fail(tup)

    def _work(self, run: StageRun | OutputRun) -> None:
        for batch, contents in self._completion.take_whole():
            anchors, loads = self._held[batch.number], list(map(as_load, contents))
            with self._census.counting(batch, loads):
                shipments = run.process(batch, loads)
            for stage, task, load in shipments:
                for part in as_parts(
                    batch, self.task_id, load, as_bytes=self._around.is_on_cluster
                ):
                    self.emit([part], anchors=anchors, direct_task=self._tasks[stage][task])
            self.metrics.update(self._census.timesheet.metrics())
            if isinstance(run, StageRun):
                self.metrics.update(run.metrics())
            for tup in self._held.pop(batch.number):
                self.ack(tup)
