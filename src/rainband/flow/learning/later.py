"""The operators whose labels come later than the predictions, in event time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rainband.flow.learning.at_once import Function, Learn
from rainband.flow.learning.kinds import Guess
from rainband.flow.learning.waiting import Lesson, WaitingRoom
from rainband.flow.operators.base import KeyedState, Moment
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import checked_key
from rainband.flow.results import Prediction
from rainband.flow.times import DAY, NEVER, as_datetime, instant_of
from rainband.state import plain

_LABELS = 1
_FOR_EVER = -NEVER
_WAITS_IN_A_LEAP = 3


@dataclass
class _Waiting(Learn):
    time_of: Function
    wait: int

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._room = WaitingRoom(restore("lessons"), restore("labels"), self.wait)

    def metrics(self) -> Mapping[str, Any]:
        return {**super().metrics(), "waiting": len(self._room)}

    def _predict(self, x: Any, y: Any) -> Guess:
        guess = self._learner.predict(x, y)
        self._progress.predicted += 1
        return guess

    def _teach(self, lesson: Lesson) -> None:
        self._attempt(lambda _: self._learn(lesson), {"features": lesson.x, "label": lesson.y})

    def _learn(self, lesson: Lesson) -> list[Any]:
        self._learner.learn(lesson.x, lesson.y, Guess(*lesson.guess))
        self._progress.count_lesson(self._learner.figures)
        return []


@dataclass
class LearnAfterDelay(_Waiting):
    """A record has its label, which is kept from the model as `river.stream.simulate_qa` does."""

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"labels": "delayed"}

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        predictions = super().step(inputs, moment)
        if moment.is_last:
            self._teach_due(_FOR_EVER)
        return predictions

    def _take(self, record: Any) -> list[Prediction[Any]]:
        now = instant_of(self.time_of(record))
        x, y = plain.copy(self._features(record)), plain.copy(self._label(record))
        self._teach_due(now)
        guess = self._predict(x, y)
        if self._can_learn(y):
            number = self._progress.predicted
            self._room.add(number, Lesson(now + self.wait, number, x, tuple(guess), y))
        return [self._prediction(record, guess)]

    def _teach_due(self, now: int) -> None:
        for _, lesson in self._room.take_due(now, now + 1):
            self._teach(lesson)


@dataclass
class LearnFromLabels(_Waiting):
    """Labels come on a second input.

    Only the records move time on, so it makes no difference how far ahead the labels are read.
    """

    id_of: Function
    default: Any
    patience: float
    """Labels with an endless source of their own may be behind until it has been silent so long."""

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | {"labels": "on a stream"}

    @property
    def is_timed(self) -> bool:
        return self.patience > 0

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._now, self._believed, self._label_time = self.state.values.get("times", [NEVER] * 3)
        self._heard_at: int | None = None
        self._may_lag = False

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        if inputs[_LABELS] or self._heard_at is None:
            self._heard_at = moment.time
        self._may_lag = moment.time - self._heard_at < self.patience
        rows = Rows.gather(
            each.with_values([(action, record) for record in each.values])
            for action, each in zip((self._take, self._take_label), inputs, strict=True)
        )
        predictions = rows.expand([self._attempt(*each) for each in rows.values])
        if moment.is_last or (self.is_timed and moment.quiet and not rows):
            self._teach_due(_FOR_EVER)
        if rows:
            self.state.put("times", (self._now, self._believed, self._label_time))
        return predictions

    def _take(self, record: Any) -> list[Prediction[Any]]:
        key, now = self._identify(record)
        x = plain.copy(self._features(record))
        # One wrong time must not end every wait, so a leap counts only from the next record on.
        is_leap = now > self._now + max(_WAITS_IN_A_LEAP * self.wait, DAY)
        self._now, self._believed = now, self._now if is_leap else now
        self._teach_due(now)
        if key in self._room:
            raise ValueError(f"a record with the id {key!r} is already waiting for its label")
        guess = self._predict(x, None)
        self._room.add(key, Lesson(now + self.wait, self._progress.predicted, x, tuple(guess)))
        return [self._prediction(record, guess)]

    def _take_label(self, row: Any) -> list[Any]:
        key, time = self._identify(row)
        if (y := plain.copy(self._label(row))) is not None:
            self._room.add_label(key, time, y)
        self._label_time = time
        return []

    def _identify(self, row: Any) -> tuple[Any, int]:
        if (key := checked_key(self.id_of(row))) is None:
            raise ValueError("an id cannot be None")
        return key, instant_of(self.time_of(row))

    def _teach_due(self, now: int) -> None:
        ended = min(self._believed, self._label_time) if self._may_lag else self._believed
        for _, lesson in self._room.take_due(now, ended):
            if lesson.y is None:
                lesson = lesson._replace(y=self.default)
            if self._can_learn(lesson.y):
                self._teach(lesson)
        for key, time, y in self._room.take_strays(self._believed):
            label = {"id": key, "time": as_datetime(time), "label": y}
            self.guard.set_aside(label, "no record with its id was waiting for this label")
