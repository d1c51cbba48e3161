"""All the sinks that the coordinator publishes to, with the count of this run's dead letters."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

from rainband.core.runtime.dead_letters import DeadLetter
from rainband.flow.operators.ends import Write
from rainband.flow.runtime.courier import Courier
from rainband.flow.runtime.journal import Register
from rainband.flow.runtime.letters import EngineLetters
from rainband.flow.runtime.publisher import DEAD_LETTERS, Publisher
from rainband.flow.runtime.surroundings import Surroundings
from rainband.flow.runtime.timesheet import Timesheet
from rainband.flow.sink import Writing
from rainband.flow.times import SECOND
from rainband.state.store import Store, StoreError


class Outlets:
    def __init__(
        self, around: Surroundings, store: Store, state: str, keep: Callable[[DeadLetter], None]
    ) -> None:
        """`keep` takes dead letters if the run has no sink for them."""
        sink, self._around = around.letter_sink or EngineLetters(keep), around
        self._letters = Publisher(store, DEAD_LETTERS, "The dead letters", sink, Writing(state))
        sinks = [
            (step, write.sink)
            for step, write in around.layout.of_type(Write)
            if not (around.is_immediate(write.sink) or around.is_collected(write.sink))
        ]
        prompt = [Publisher.of(*each, store, state, around) for each in sinks if not each[1].lag]
        self._couriers = [
            Courier(step, each, each.lag, store, state, around) for step, each in sinks if each.lag
        ]
        self._publishers = [self._letters, *prompt, *self._couriers]
        self._attempt = self._committed = 0
        # A run that was killed never reported its dead letters, so the next one does.
        self._report = Register(store, "report")
        run, before, after = self._report.value or ("", 0, 0)
        self._reported_letters: int = before if run == around.run else after

    @property
    def dead_letters(self) -> int:
        return self._letters.rows - self._reported_letters

    def open(self, attempt: int, closers: ExitStack) -> None:
        for publisher in self._publishers:
            publisher.open(attempt)
            closers.callback(publisher.close)
            if publisher is self._letters and not self._around.is_lasting:
                closers.callback(self.collect_letters)  # What a failed job leaves unsent.

    def publish(self, attempt: int, committed: int, timesheet: Timesheet) -> None:
        self._letters.publish(attempt, committed)
        self._attempt, self._committed = attempt, committed
        for publisher in self._publishers[1:]:
            with timesheet.timing(publisher.name):
                publisher.publish(attempt, committed)
        for courier in self._couriers:
            courier.wait_if_input_ended()
        self.collect_letters()

    def collect_letters(self) -> None:
        """Make dead letters of the rows that lagging sinks have given up on."""
        for courier in self._couriers:
            while letters := courier.take_letters():
                now = round(self._around.real_time() * SECOND)
                rows = [each.as_row(now) for each in letters.values()]
                self._letters.publish_more(self._attempt, self._committed, rows, letters)

    def stop_sending(self) -> None:
        for courier in self._couriers:
            courier.stop()

    def hand_over(self) -> None:
        for publisher in self._publishers:
            publisher.hand_over()

    def abandon(self) -> None:
        for publisher in self._publishers:
            publisher.abandon()

    def note_letters_as_reported(self, attempt: int) -> None:
        if self.dead_letters:
            with suppress(StoreError):  # Then the next run reports them again.
                report = self._around.run, self._reported_letters, self._letters.rows
                self._report.set(attempt, report)
