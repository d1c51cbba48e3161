"""Learning from labels that arrive later than the predictions, in event time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

from rainband.flow.learning.adapters import ModelOutput
from rainband.flow.learning.operators import Function, Learn
from rainband.flow.operators.base import BatchContext, KeyedState
from rainband.flow.operators.keys import normalized_key
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.timers import Timers
from rainband.flow.results import Prediction
from rainband.flow.times import DAY, NEVER, as_datetime, timestamp_micros
from rainband.state import plain

_LABEL_INPUT = 1
_END_OF_INPUT = -NEVER
_OUTLIER_GAP_WAITS = 3


@dataclass
class _DelayedLearn(Learn):
    time_of: Function
    wait: int

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._buffer = LabelBuffer(restore("lessons"), restore("labels"), self.wait)

    def metrics(self) -> Mapping[str, Any]:
        return {**super().metrics(), "waiting": len(self._buffer)}

    def _predict(self, x: Any, y: Any) -> ModelOutput:
        output = self._learner.predict(x, y)
        self._progress.predicted += 1
        return output

    def _train(self, example: PendingExample) -> None:
        self._try_record(
            lambda _: self._learn(example), {"features": example.x, "label": example.y}
        )

    def _learn(self, example: PendingExample) -> list[Any]:
        self._learner.learn(example.x, example.y, ModelOutput(*example.output))
        self._progress.count_example(self._learner.metric_values)
        return []


@dataclass
class LearnAfterDelay(_DelayedLearn):
    """Each record has its label, but it is withheld for a delay, as in River's `simulate_qa`."""

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"labels": "delayed"}

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        predictions = super().process(inputs, batch)
        if batch.is_last:
            self._train_due(_END_OF_INPUT)
        return predictions

    def _process_record(self, record: Any) -> list[Prediction[Any]]:
        now = timestamp_micros(self.time_of(record))
        x, y = plain.copy(self._features(record)), plain.copy(self._label(record))
        self._train_due(now)
        output = self._predict(x, y)
        if self._can_learn(y):
            number = self._progress.predicted
            self._buffer.add(number, PendingExample(now + self.wait, number, x, tuple(output), y))
        return [self._prediction(record, output)]

    def _train_due(self, now: int) -> None:
        for _, example in self._buffer.take_due(now, now + 1):
            self._train(example)


@dataclass
class LearnFromLabels(_DelayedLearn):
    """Takes the labels from a second input.

    Only records advance the time, so it makes no difference how far ahead the labels are read.
    """

    id_of: Function
    default: Any
    label_idle_timeout: float
    """Labels from their own unbounded source count as lagging until it is idle for this long."""

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"labels": "on a stream"}

    @property
    def has_timers(self) -> bool:
        return self.label_idle_timeout > 0

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._now, self._trusted_time, self._label_time = self.state.values.get(
            "times", [NEVER] * 3
        )
        self._last_label_at: int | None = None
        self._may_lag = False

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        if inputs[_LABEL_INPUT] or self._last_label_at is None:
            self._last_label_at = batch.time
        self._may_lag = batch.time - self._last_label_at < self.label_idle_timeout
        rows = Rows.gather(
            input_rows.with_values([(action, record) for record in input_rows.values])
            for action, input_rows in zip(
                (self._process_record, self._process_label), inputs, strict=True
            )
        )
        predictions = rows.expand([self._try_record(*pair) for pair in rows.values])
        if batch.is_last or (self.has_timers and batch.idle_time and not rows):
            self._train_due(_END_OF_INPUT)
        if rows:
            self.state.put("times", (self._now, self._trusted_time, self._label_time))
        return predictions

    def _process_record(self, record: Any) -> list[Prediction[Any]]:
        key, now = self._identify(record)
        x = plain.copy(self._features(record))
        # One wrong time must not end every wait, so an outlier counts only from the next record.
        is_outlier = now > self._now + max(_OUTLIER_GAP_WAITS * self.wait, DAY)
        self._now, self._trusted_time = now, self._now if is_outlier else now
        self._train_due(now)
        if key in self._buffer:
            raise ValueError(f"a record with the id {key!r} is already waiting for its label")
        output = self._predict(x, None)
        self._buffer.add(
            key, PendingExample(now + self.wait, self._progress.predicted, x, tuple(output))
        )
        return [self._prediction(record, output)]

    def _process_label(self, row: Any) -> list[Any]:
        key, time = self._identify(row)
        if (y := plain.copy(self._label(row))) is not None:
            self._buffer.add_label(key, time, y)
        self._label_time = time
        return []

    def _identify(self, row: Any) -> tuple[Any, int]:
        if (key := normalized_key(self.id_of(row))) is None:
            raise ValueError("an id cannot be None")
        return key, timestamp_micros(self.time_of(row))

    def _train_due(self, now: int) -> None:
        ended = min(self._trusted_time, self._label_time) if self._may_lag else self._trusted_time
        for _, example in self._buffer.take_due(now, ended):
            if example.y is None:
                example = example._replace(y=self.default)
            if self._can_learn(example.y):
                self._train(example)
        for key, time, y in self._buffer.take_unmatched_labels(self._trusted_time):
            label = {"id": key, "time": as_datetime(time), "label": y}
            self.error_handler.divert(label, "no record with its id was waiting for this label")


class PendingExample(NamedTuple):
    """A record that has had its prediction, and is yet to be learned. Saved as a plain tuple."""

    due: int
    """The time of its label, or else the end of its wait."""
    number: int
    """Breaks ties: of examples that are due together, the earlier record comes first."""
    x: Any
    output: tuple[Any, ...]
    y: Any = None


class LabelBuffer:
    """Holds records that wait for their labels, and labels that came before their records.

    `examples` and `labels` are keyed by id. An id's labels are (time, label), oldest first.
    """

    def __init__(self, examples: KeyedState, labels: KeyedState, wait: int) -> None:
        self._examples, self._labels, self._wait = examples, labels, wait
        self._labelled: list[tuple[int, int, Any]] = []
        self._unlabelled: list[tuple[int, int, Any]] = []
        self._label_timers = Timers()
        for key, (due, number, _, _, y) in examples.values.items():
            (self._unlabelled if y is None else self._labelled).append((due, number, key))
        heapify(self._labelled)
        heapify(self._unlabelled)
        for key, early in labels.values.items():
            for time, _ in early:
                self._label_timers.set(key, time + wait + 1)

    def __len__(self) -> int:
        return len(self._examples.values)

    def __contains__(self, key: Any) -> bool:
        return key in self._examples.values

    def add(self, key: Any, example: PendingExample) -> None:
        early = self._labels.values.get(key, ())
        if early and early[0][0] <= example.due:
            example = example._replace(due=early[0][0], y=early[0][1])
            self._set_labels(key, early[1:])
        self._examples.put(key, tuple(example))
        queue = self._unlabelled if example.y is None else self._labelled
        heappush(queue, (example.due, example.number, key))

    def add_label(self, key: Any, time: int, y: Any) -> None:
        early = [*self._labels.values.get(key, ()), (time, y)]
        self._labels.put(key, sorted(early, key=lambda label: label[0]))
        self._label_timers.set(key, time + self._wait + 1)
        if key in self and (example := PendingExample(*self._examples.values[key])).y is None:
            self.add(key, example)

    def take_due(
        self, labelled_by: int, unlabelled_by: int
    ) -> Iterator[tuple[Any, PendingExample]]:
        """Yield the due examples in order of time. A label at the very end of a wait counts."""
        labelled, unlabelled = self._labelled, self._unlabelled
        while True:
            queues = [labelled] if labelled and labelled[0][0] <= labelled_by else []
            if unlabelled and unlabelled[0][0] < unlabelled_by:
                queues.append(unlabelled)
            if not queues:
                return
            due, number, key = heappop(min(queues, key=lambda queue: queue[0][:2]))
            if self._examples.values.get(key, ())[:2] == (due, number):
                yield key, PendingExample(*self._examples.pop(key))

    def take_unmatched_labels(self, now: int) -> Iterator[tuple[Any, int, Any]]:
        """Yield the labels that no record has claimed within the wait."""
        for key in self._label_timers.take_due(now):
            early = self._labels.values.get(key, ())
            unmatched = [(key, time, y) for time, y in early if time + self._wait < now]
            if unmatched:
                self._set_labels(key, early[len(unmatched) :])
                yield from unmatched

    def _set_labels(self, key: Any, early: list[tuple[int, Any]]) -> None:
        if early:
            self._labels.put(key, early)
        else:
            self._labels.pop(key)
