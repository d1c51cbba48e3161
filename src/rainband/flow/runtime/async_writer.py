"""The rows that a lagging sink has not taken yet, each an entry `unsent/SINK/ROW` of the store."""

import logging
import sys
import time
from collections import OrderedDict, deque
from contextlib import closing
from threading import Event, Lock, Thread
from typing import Any

from rainband.core.terminal import count_of
from rainband.flow.graph import Step
from rainband.flow.operators.error_handler import StepDeadLetter, attribute_errors
from rainband.flow.runtime.checkpoints import number_in, numbered, read_all, write_all
from rainband.flow.runtime.committer import SinkCommitter, writing_for
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.sink import GiveUp, Lag, Parcel, Sink, TryAgain
from rainband.state import plain
from rainband.state.store import Store, StoreError

log = logging.getLogger(__name__)

_MAX_DRAIN_SECS = 300
_STOP_DRAIN_SECS = 5
_LAST_WRITE_SECS = 12
"""With `_STOP_DRAIN_SECS`, well within the time that a worker has to close."""
_LOG_WAIT_AFTER_SECS = 2
_MAX_DEAD_LETTERS_PER_WRITE = 128
_POLL_SECS, _STORE_RETRY_SECS = 0.02, 0.2


class AsyncSinkWriter(SinkCommitter):
    def __init__(
        self,
        step: Step,
        sink: Sink[Any],
        lag: Lag,
        store: Store,
        state: str,
        context: RuntimeContext,
    ) -> None:
        name = step.title.name
        super().__init__(store, name, step.title, sink, writing_for(step, sink, state, context))
        self._lag, self._context = lag, context
        self._backlog = UnsentRows(name, lag)
        self._thread = Thread(target=self._run, name=f"courier-{name}", daemon=True)
        self._wakeup, self._is_closing = Event(), Event()
        self._failure: BaseException | None = None
        self._reported_reasons: set[str] = set()
        self._is_recovering = True
        self._has_input_ended = self._has_waited = self._is_handed_over = False

    def open(self, epoch: int) -> None:
        self._epoch = epoch
        self._backlog.restore(self._store, self.rows)
        super().open(epoch)
        self._thread.start()

    def publish(self, epoch: int, committed: int) -> None:
        self._epoch = epoch
        self._raise_failure()
        super().publish(epoch, committed)
        # An end that recovery finds is an earlier run's.
        self._has_input_ended &= not self._is_recovering
        self._is_recovering = False
        self._wakeup.set()

    def wait_if_input_ended(self) -> None:
        """Not left to `close`, which an engine may cut short."""
        if self._has_input_ended and not (self._has_waited or self._context.plan.outlives_input):
            self._wait(_MAX_DRAIN_SECS)
            if not self._context.is_on_cluster:  # There the job stays until it is killed.
                self.stop()
            self._raise_failure()

    def take_dead_letters(self) -> dict[str, StepDeadLetter]:
        """For some of the rows that were given up on, by the name of the entry that has each."""
        given_up, dead_letters = self._backlog.given_up, dict[str, StepDeadLetter]()
        while given_up and len(dead_letters) < _MAX_DEAD_LETTERS_PER_WRITE:
            name, reason = given_up.popleft()
            (content,) = self._store.read([name])
            if content is not None:  # Otherwise it was under way, and has arrived after all.
                dead_letters[name] = StepDeadLetter.create(self.name, plain.load(content), reason)
                if reason not in self._reported_reasons:
                    self._reported_reasons.add(reason)
                    log.warning("%s: %s Such rows go to the dead letters.", self._label, reason)
        return dead_letters

    def hand_over(self) -> None:
        self._is_handed_over = True

    def abandon(self) -> None:
        """What was sent cannot be taken back."""

    def stop(self) -> None:
        """End the sending. Unless a later run can go on, what is unsent is given up."""
        is_urgent = isinstance(sys.exception(), KeyboardInterrupt)
        is_last_chance = not (self._is_handed_over or self._context.is_durable)
        if is_last_chance and not (is_urgent or self._has_waited):
            self._wait(_STOP_DRAIN_SECS)
        if not self._is_closing.is_set():
            self._is_closing.set()
            self._wakeup.set()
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

    def _deliver(self, epoch: int, rows: list[Any] | None) -> Any:
        if rows is None:
            self._has_input_ended = True
        else:
            self._backlog.add(self._store, epoch, Parcel(rows, self.rows))
        return self._progress["position"]

    def _wait(self, max_secs: float) -> None:
        self._has_waited, is_announced = True, False
        began = moved = time.monotonic()
        left = len(self._backlog)
        while self._backlog and self._thread.is_alive():
            now = time.monotonic()
            if len(self._backlog) < left:
                left, moved = len(self._backlog), now
            if now >= min(began + max_secs, moved + self._lag.patience_secs):
                return
            if now - began > _LOG_WAIT_AFTER_SECS and not is_announced:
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
            store = self._context.open_store(waits_for_disk=False)
            with attribute_errors(self._label), closing(self._sink), closing(store):
                self._deliver_all(store)
        except BaseException as error:
            self._failure = error

    def _deliver_all(self, store: Store) -> None:
        written = None
        while True:
            self._wakeup.clear()
            if self._is_closing.is_set():
                return
            row = self._backlog.oldest
            # A row may leave only when its parcel is recorded, or recovery would add it again.
            if row is None or row >= self.rows:
                self._wakeup.wait()
                continue
            try:
                if row != written and (rows := self._backlog.read(store, row)):
                    self._sink.write(Parcel(rows, row))
                written = row
                self._backlog.remove(store, self._epoch, row)
            except GiveUp as refusal:
                self._backlog.give_up(row, str(refusal))
            except TryAgain as pause:
                self._is_closing.wait(pause.secs)
            except StoreError:  # The coordinator meets it too, or else brings a new attempt.
                self._is_closing.wait(_STORE_RETRY_SECS)


class UnsentRows:
    """One thread adds rows and another removes them, each with its own instance of the store."""

    def __init__(self, sink: str, lag: Lag) -> None:
        self._prefix, self._lag = f"unsent/{sink}/", lag
        self._lock = Lock()
        self._sizes: OrderedDict[int, int] = OrderedDict()
        self._bytes = 0
        self.given_up = deque[tuple[str, str]]()
        """The name of each such row's entry, and the reason."""

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def oldest(self) -> int | None:
        with self._lock:
            return next(iter(self._sizes), None)

    def restore(self, store: Store, added: int) -> None:
        """Rows from the number `added` on are of a parcel that will be added again."""
        names = [name for name in store.names(self._prefix) if number_in(name) < added]
        sizes = map(len, read_all(store, names))
        self._sizes.update(zip(map(number_in, names), sizes, strict=True))
        self._bytes = sum(self._sizes.values())

    def add(self, store: Store, epoch: int, parcel: Parcel) -> None:
        contents = dict(enumerate(map(plain.dump, parcel.rows), parcel.first))
        write_all(store, epoch, {self._name(row): each for row, each in contents.items()})
        with self._lock:
            self._sizes.update((row, len(each)) for row, each in contents.items())
            self._bytes += sum(map(len, contents.values()))
        most_rows, most_bytes = self._lag.most_rows, self._lag.most_bytes
        limit = f"At most {count_of(most_rows, 'row')} or {most_bytes / (1 << 20):g} MiB can wait."
        while len(self) > most_rows or self._bytes > most_bytes:
            self.give_up(self.oldest, limit)

    def read(self, store: Store, row: int) -> list[Any]:
        """A list of that row, or an empty one if it has become a dead letter."""
        return [plain.load(each) for each in store.read([self._name(row)]) if each is not None]

    def remove(self, store: Store, epoch: int, row: int) -> None:
        store.write(epoch, {}, [self._name(row)])
        with self._lock:
            self._bytes -= self._sizes.pop(row, 0)

    def give_up(self, row: int | None, reason: str) -> None:
        """It stays in the store until it is a dead letter, so a crash only has it sent again."""
        with self._lock:
            if row is not None and row in self._sizes:
                self._bytes -= self._sizes.pop(row)
                self.given_up.append((self._name(row), reason))

    def _name(self, row: int) -> str:
        return numbered(self._prefix, row)
