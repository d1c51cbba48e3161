"""Publishes to a sink that may lag: rows go to a backlog, and a thread takes them to the sink."""

import logging
import sys
import time
from contextlib import closing
from threading import Event, Thread
from typing import Any

from rainband.core.printing import count_of
from rainband.flow.graph import Step
from rainband.flow.operators.guard import Letter
from rainband.flow.runtime.backlog import Backlog
from rainband.flow.runtime.blame import blaming
from rainband.flow.runtime.publisher import Publisher, writing_for
from rainband.flow.runtime.surroundings import Surroundings
from rainband.flow.sink import GiveUp, Lag, Parcel, Sink, TryAgain
from rainband.state import plain
from rainband.state.store import Store, StoreError

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECS = 300
_STOPPING_SECS = 5
_LAST_WRITE_SECS = 12
"""With `_STOPPING_SECS`, well within the time that a worker has to close."""
_QUIET_WAIT_SECS = 2
_LETTERS_AT_ONCE = 128
_POLL_SECS, _STORE_RETRY_SECS = 0.02, 0.2


class Courier(Publisher):
    def __init__(
        self, step: Step, sink: Sink[Any], lag: Lag, store: Store, state: str, around: Surroundings
    ) -> None:
        name = step.title.name
        super().__init__(store, name, step.title, sink, writing_for(step, sink, state, around))
        self._lag, self._around = lag, around
        self._backlog = Backlog(name, lag)
        self._thread = Thread(target=self._run, name=f"courier-{name}", daemon=True)
        self._has_news, self._is_closing = Event(), Event()
        self._failure: BaseException | None = None
        self._reported_reasons: set[str] = set()
        self._is_recovering = True
        self._has_input_ended = self._has_waited = self._is_handed_over = False

    def open(self, attempt: int) -> None:
        self._attempt = attempt
        self._backlog.restore(self._store, self.rows)
        super().open(attempt)
        self._thread.start()

    def publish(self, attempt: int, committed: int) -> None:
        self._attempt = attempt
        self._raise_failure()
        super().publish(attempt, committed)
        # An end that recovery finds is an earlier run's.
        self._has_input_ended &= not self._is_recovering
        self._is_recovering = False
        self._has_news.set()

    def wait_if_input_ended(self) -> None:
        """Not left to `close`, which an engine may cut short."""
        if self._has_input_ended and not (self._has_waited or self._around.layout.outlives_input):
            self._wait(_LONGEST_WAIT_SECS)
            if not self._around.is_on_cluster:  # There the job stays until it is killed.
                self.stop()
            self._raise_failure()

    def take_letters(self) -> dict[str, Letter]:
        """For some of the rows that were given up on, by the name of the entry that has each."""
        given_up, letters = self._backlog.given_up, dict[str, Letter]()
        while given_up and len(letters) < _LETTERS_AT_ONCE:
            name, reason = given_up.popleft()
            (content,) = self._store.read([name])
            if content is not None:  # Otherwise it was under way, and has arrived after all.
                letters[name] = Letter.about(self.name, plain.load(content), reason)
                if reason not in self._reported_reasons:
                    self._reported_reasons.add(reason)
                    log.warning("%s: %s Such rows go to the dead letters.", self._label, reason)
        return letters

    def hand_over(self) -> None:
        self._is_handed_over = True

    def abandon(self) -> None:
        """What was sent cannot be taken back."""

    def stop(self) -> None:
        """End the sending. Unless a later run can go on, what is unsent is given up."""
        is_urgent = isinstance(sys.exception(), KeyboardInterrupt)
        is_last_chance = not (self._is_handed_over or self._around.is_lasting)
        if is_last_chance and not (is_urgent or self._has_waited):
            self._wait(_STOPPING_SECS)
        if not self._is_closing.is_set():
            self._is_closing.set()
            self._has_news.set()
            self._thread.join(0 if is_urgent else _LAST_WRITE_SECS)
        while is_last_chance and self._backlog:
            self._backlog.give_up(self._backlog.oldest, "It was unsent when the job ended.")

    def close(self) -> None:
        self.stop()
        if self._backlog and not self._is_handed_over:
            log.warning(
                "%s has %s unsent. The next run on this state will send what is left.",
                self._label,
                count_of(len(self._backlog), "row"),
            )
        self._raise_failure()

    def _give(self, attempt: int, rows: list[Any] | None) -> Any:
        if rows is None:
            self._has_input_ended = True
        else:
            self._backlog.add(self._store, attempt, Parcel(rows, self.rows))
        return self._progress["position"]

    def _wait(self, most_secs: float) -> None:
        self._has_waited, is_announced = True, False
        began = moved = time.monotonic()
        left = len(self._backlog)
        while self._backlog and self._thread.is_alive():
            now = time.monotonic()
            if len(self._backlog) < left:
                left, moved = len(self._backlog), now
            if now >= min(began + most_secs, moved + self._lag.patience_secs):
                return
            if now - began > _QUIET_WAIT_SECS and not is_announced:
                log.info("Waiting for %s to send %s.", self._label, count_of(left, "row"))
                is_announced = True
            time.sleep(_POLL_SECS)

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    # On its own thread.

    def _run(self) -> None:
        try:
            # After a loss of power, a few more rows are sent again.
            store = self._around.open_store(waits_for_disk=False)
            with blaming(self._label), closing(self._sink), closing(store):
                self._deliver_all(store)
        except BaseException as error:
            self._failure = error

    def _deliver_all(self, store: Store) -> None:
        written = None
        while True:
            self._has_news.clear()
            if self._is_closing.is_set():
                return
            row = self._backlog.oldest
            # A row may leave only when its parcel is recorded, or recovery would add it again.
            if row is None or row >= self.rows:
                self._has_news.wait()
                continue
            try:
                if row != written and (rows := self._backlog.read(store, row)):
                    self._sink.write(Parcel(rows, row))
                written = row
                self._backlog.remove(store, self._attempt, row)
            except GiveUp as refusal:
                self._backlog.give_up(row, str(refusal))
            except TryAgain as pause:
                self._is_closing.wait(pause.secs)
            except StoreError:  # The coordinator meets it too, or else brings a new attempt.
                self._is_closing.wait(_STORE_RETRY_SECS)
