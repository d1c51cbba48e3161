"""The last stage: it stages the sinks' rows and the dead letters, and answers calls."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from rainband.core.calls import Switchboard, as_call_text
from rainband.core.errors import ComponentError
from rainband.flow.graph import Step
from rainband.flow.json_data import as_json_data
from rainband.flow.operators.base import Nature
from rainband.flow.operators.ends import Reply, Write
from rainband.flow.operators.guard import Letter
from rainband.flow.runtime.blame import blaming
from rainband.flow.runtime.census import Census
from rainband.flow.runtime.journal import doubt_about, write_all
from rainband.flow.runtime.messages import Batch, Load, Request
from rainband.flow.runtime.parcels import Parcels
from rainband.flow.runtime.publisher import DEAD_LETTERS, replaces
from rainband.flow.runtime.stage import Shipment, gather_deliveries
from rainband.flow.runtime.state_log import StateLog
from rainband.flow.runtime.surroundings import Surroundings
from rainband.flow.runtime.timesheet import SAVING
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.state.store import Store


class OutputRun:
    def __init__(
        self, around: Surroundings, store: Store, calls: Switchboard, first: int, census: Census
    ) -> None:
        self._around, self._store, self._calls, self._census = around, store, calls, census
        layout = around.layout
        self._writes = [(step, write.sink) for step, write in layout.of_type(Write)]
        self._replies = {reply.function: (step, reply) for step, reply in layout.of_type(Reply)}
        self._titles = {step.title.name: step.title for step in layout.steps}
        self._call_steps = {step.title.name for step in layout.steps if step.takes is Nature.CALL}
        staged = (step.title.name for step, sink in self._writes if not around.is_immediate(sink))
        self._parcels = {name: Parcels(name) for name in (DEAD_LETTERS, *staged)}
        self._written: dict[int, int] = defaultdict(int)
        self._log = StateLog(store, ".steps/failures", 0, 1, first)
        self._failures = self._log.state
        """By step, how many records it failed on, or None once it has succeeded on any."""
        self._latest_letters: dict[str, Letter] = {}
        self._failing_steps: set[str] = set()
        self._closers = ExitStack()
        for step, sink in self._writes:
            if around.is_immediate(sink):
                with blaming(step.title):
                    sink.open(Writing(around.run, is_endless=layout.is_endless))
                self._closers.callback(sink.close)

    def process(self, batch: Batch, loads: Sequence[Load]) -> list[Shipment]:
        arrived, tallies = gather_deliveries(loads), [load.tally for load in loads if load.tally]
        letters = [letter for tally in tallies for letter in tally.letters]
        if batch.request:
            step, reply = self._replies[batch.request.function]
            failed = [letter for letter in letters if letter.step in self._call_steps]
            self._answer(batch.request, reply, arrived[step.number, 0].values, failed)
        if not batch.is_repeat:
            successes = {step for tally in tallies for step in tally.successful_steps}
            self._failing_steps -= successes
            self._failing_steps.update(*(each.failing_steps - self._call_steps for each in tallies))
            self._keep(
                batch, [each for each in letters if each.step not in self._call_steps], successes
            )
        for step, sink in self._writes:
            with self._census.timesheet.running(step.title):
                self._write(batch, step, sink, arrived[step.number, 0].values)
        with self._census.timesheet.timing(SAVING):
            self._stage(batch)
        self._census.sent(sum(load.records for load in loads))
        return []

    def close(self) -> None:
        self._closers.close()

    def _answer(
        self, request: Request, reply: Reply, rows: list[Any], failed: list[Letter]
    ) -> None:
        if failed:
            self._calls.refuse(request.id, f"{self._titles[failed[0].step]}: {failed[0].error}")
            return
        try:
            answer = as_call_text(as_json_data(reply.answer(request.args, rows)))
        except Exception as error:
            self._calls.refuse(request.id, f"{type(error).__name__}: {error}")
        else:
            self._calls.answer(request.id, answer)

    def _keep(self, batch: Batch, letters: list[Letter], successes: set[str]) -> None:
        failures = self._failures
        for step in successes:
            if failures.values.get(step, 0) is not None:
                failures.put(step, None)
        for letter in letters:
            self._parcels[DEAD_LETTERS].add([letter.as_row(batch.time)])
            if letter.is_failure and (count := failures.values.get(letter.step, 0)) is not None:
                failures.put(letter.step, count + 1)
                self._latest_letters[letter.step] = letter
        for step, letter in self._latest_letters.items() if batch.is_last else ():
            if (failures.values[step] or 0) > 1:
                raise ComponentError(
                    f"{self._titles[step]} failed on every record: "
                    + f"{letter.error}\n{letter.traceback}".rstrip()
                )

    def _write(self, batch: Batch, step: Step, sink: Sink[Any], rows: list[Any]) -> None:
        if self._around.is_immediate(sink):
            if rows:
                sink.write(Parcel(rows, self._written[step.number]))
                self._written[step.number] += len(rows)
            if batch.is_last:
                sink.finish(None)
        elif not batch.is_repeat or replaces(step, sink) or sink.is_immediate:
            self._parcels[step.title.name].add(rows)

    def _stage(self, batch: Batch) -> None:
        entries: dict[str, bytes] = {}
        if batch.is_checkpoint:
            entries = self._log.save(batch.number)
            # While a run of failures grows, its records are not yet given up: the job may stop.
            if self._failing_steps and not batch.is_last:
                entries[doubt_about(batch.number)] = b""
            self._failing_steps.clear()
        for name, parcels in self._parcels.items():
            is_last = batch.is_last and name != DEAD_LETTERS
            entries |= parcels.take(
                batch.number, is_checkpoint=batch.is_checkpoint, is_last=is_last
            )
        self._census.wrote(write_all(self._store, batch.attempt, entries))
