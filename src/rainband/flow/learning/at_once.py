"""The operator that predicts for each record, and then learns from it."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from rainband.core.errors import ComponentError
from rainband.core.runtime.diagnosis import Failure
from rainband.flow.learning.kinds import Forecaster, Guess
from rainband.flow.learning.learner import Learner, check_finite
from rainband.flow.learning.progress import Progress
from rainband.flow.learning.recipe import Recipe
from rainband.flow.operators.base import KeyedState, Moment, Stateful
from rainband.flow.operators.guard import pause_before_retry
from rainband.flow.operators.rows import Rows
from rainband.flow.results import Prediction

Function = Callable[[Any], Any]


@dataclass
class Learn(Stateful):
    """It learns from each record at once.

    Every checkpoint has the whole model. A log of records would be smaller, but replaying one
    gives another model wherever chance, the clock or the order of a set has a say.
    """

    name: str
    recipe: Recipe
    features_of: Function
    label_of: Function | None
    is_single = True
    takes_updates = False
    needs_pickle = True

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.recipe.settings, "labels": "at once"}

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        content, signature = self.state.values.get("model", (None, None))
        if content is not None:
            self.signer.verify(self.name, content, signature)
        self._learner, self._saved = Learner(self.recipe, content), content
        self._progress = Progress(**self.state.values.get("progress", {}))

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        (rows,) = inputs
        return rows.expand([self._attempt(self._take, record) for record in rows.values])

    def prepare_checkpoint(self) -> None:
        if (content := self._learner.save()) is not self._saved:
            self._saved = content
            self.state.put("model", (content, self.signer.sign(self.name, content)))
            self.state.put("progress", asdict(self._progress))

    def metrics(self) -> Mapping[str, Any]:
        counts = {"predicted": self._progress.predicted, "learned": self._progress.learned}
        return {**counts, **self._learner.figures()}

    def draw(self) -> dict[str, Any]:
        return self._progress.draw(self._learner.figures())

    def answer(self, args: str) -> object:
        if not args.strip():
            return self.metrics()
        try:
            record = json.loads(args)
        except ValueError:
            return self._answer_text(args)
        return self._answer_record(record)

    def _answer_text(self, text: str) -> object:
        """A record may be plain text, but more often this is JSON with a slip in it."""
        try:
            return self._answer_record(text)
        except (TypeError, AttributeError) as error:
            raise ValueError(
                f"the record is not JSON, and as text it failed ({error}): write '{{\"name\": 1}}'"
            ) from None

    def _answer_record(self, record: Any) -> object:
        if isinstance(self.recipe.kind, Forecaster):
            if type(record) is int:
                return self._learner.forecast(record)
            records = record if isinstance(record, list) else [record]
            return self._learner.forecast(list(map(self._features, records)))
        y = self._label(record) if self.recipe.kind.needs_label_to_predict else None
        answer = self._prediction(record, self._learner.answer(self._features(record), y))
        return {name: each for name, each in answer._asdict().items() if name != "record"}

    def _take(self, record: Any) -> list[Prediction[Any]]:
        x, y = self._features(record), self._label(record)
        if self._can_learn(y):
            guess = self._learner.predict_and_learn(x, y)
            self._progress.count_lesson(self._learner.figures)
        else:
            guess = self._learner.predict(x, y)
        self._progress.predicted += 1
        return [self._prediction(record, guess)]

    def _attempt(self, action: Callable[[Any], list[Any]], record: Any) -> list[Any]:
        """The action's rows, or none if the record has gone to the dead letters."""
        tries = 0
        while True:
            try:
                rows = action(record)
            except ComponentError:  # It is meant to stop the job.
                raise
            except Exception as error:
                if not (pause := pause_before_retry(error, tries := tries + 1)):
                    self.guard.failed(record, Failure.raised(error))
                    return []
                time.sleep(pause)
            else:
                self.guard.succeeded()
                return rows

    def _can_learn(self, y: Any) -> bool:
        return y is not None or not self.recipe.kind.is_supervised

    def _features(self, record: Any) -> Any:
        return check_finite(self.features_of(record), "the feature")

    def _label(self, record: Any) -> Any:
        return check_finite(self.label_of(record), "the label") if self.label_of else None

    @staticmethod
    def _prediction(record: Any, guess: Guess) -> Prediction[Any]:
        return Prediction(record, guess.value, guess.probabilities, guess.score)
