"""A River model with its metric, which an exception leaves as it was."""

from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar

from rainband.flow.learning.kinds import Forecaster, Guess
from rainband.flow.learning.measures import by_name, is_statistic, value_of
from rainband.flow.learning.recipe import Recipe
from rainband.flow.runtime.blame import blaming

T = TypeVar("T")

_MOST_TO_REDO = 10_000
_MOST_TO_NAME = 5
_LARGEST = 1e150
"""The square of a number much larger is infinite."""


class Learner:
    """River cannot undo half a change. So this keeps a pickle, and all that was done since."""

    def __init__(self, recipe: Recipe, saved: bytes | None) -> None:
        self._kind, self._pickles = recipe.kind, recipe.pickles
        self._binary_metric = recipe.binary_metric
        self._saved = saved or recipe.pickles.first
        self._model, self._metric = self._pickles.load(self._saved)
        self._done: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._copy: Any = None

    def predict(self, x: Any, y: Any) -> Guess:
        return self._do(self._predict, x, y)

    def learn(self, x: Any, y: Any, guess: Guess) -> None:
        self._do(self._learn, x, y, guess)

    def predict_and_learn(self, x: Any, y: Any) -> Guess:
        return self._do(self._predict_and_learn, x, y)

    def answer(self, x: Any, y: Any) -> Guess:
        try:
            return self._ask(lambda model: self._kind.predict(model, x, y))
        except TypeError as error:
            raise _naming_text(error, x, y) from None

    def forecast(self, steps: int | list[Any]) -> list[Any] | None:
        kind = self._kind
        assert isinstance(kind, Forecaster)
        return self._ask(lambda model: kind.forecast(model, steps))

    def figures(self) -> dict[str, float | None]:
        """None where a metric has no value yet."""
        parts = {} if self._metric is None else by_name(self._metric)
        return {name: value_of(each) for name, each in parts.items()}

    def save(self) -> bytes:
        if self._done:
            self._saved, self._done = self._pickles.dump((self._model, self._metric)), []
        return self._saved

    def _do(self, action: Callable[..., T], x: Any, y: Any, *others: Any) -> T:
        try:
            result = action(x, y, *others)
        except Exception as error:
            self._roll_back()
            if isinstance(error, TypeError):
                raise _naming_text(error, x, y) from None
            raise
        self._done.append((action, (x, y, *others)))
        self._copy = None
        if len(self._done) >= _MOST_TO_REDO:
            self.save()
        return result

    def _roll_back(self) -> None:
        with blaming("A model that was being restored after a bad record"):
            self._model, self._metric = self._pickles.load(self._saved)
            for action, args in self._done:
                action(*args)
            self.save()  # The next bad record need not redo as much.

    def _ask(self, question: Callable[[Any], T]) -> T:
        """A copy is asked, since predicting draws random numbers in some models, or adds keys."""
        model = self._pickles.load(self.save())[0] if self._copy is None else self._copy
        self._copy = None
        answer = question(model)
        self._copy = model if self._kind.can_reuse_copy else None
        return answer

    def _predict(self, x: Any, y: Any) -> Guess:
        return self._kind.predict(self._model, x, y)

    def _learn(self, x: Any, y: Any, guess: Guess) -> None:
        kind, metric = self._kind, self._metric
        kind.check_label(y, guess)
        if self._binary_metric and isinstance(y, str):
            raise ValueError(
                f"the label is the text {y!r}, but {self._binary_metric} counts only True and "
                f"False: have label= return one of those, as in row[...] == {y!r}"
            )
        if metric is not None and guess.value is not None:
            if is_statistic(metric):
                metric.update(kind.figure(y, guess))
            else:
                kind.grade(metric, self._model, x, y, guess)
        if guess.wants_label:
            kind.learn(self._model, x, y, guess)

    def _predict_and_learn(self, x: Any, y: Any) -> Guess:
        self._learn(x, y, guess := self._predict(x, y))
        return guess


def _naming_text(error: TypeError, x: Any, y: Any) -> TypeError:
    """A CSV's cells are all text, and River does not say which value it failed on."""
    given = {"the label": y, "the feature": x}
    if isinstance(x, dict):
        given |= {f"the feature {name!r}": each for name, each in x.items()}
    texts = [what for what, each in given.items() if isinstance(each, str)][:_MOST_TO_NAME]
    if not texts:
        return error
    hint = f"The model got text for {' and '.join(texts)}: if it needs a number, use float()"
    return TypeError(f"{error}. {hint}").with_traceback(error.__traceback__)


def check_finite(value: T, what: str) -> T:
    """Most models would take a NaN without a word, and predict NaN for ever after."""
    if isinstance(value, dict):
        for name, each in value.items():
            if not (type(each) in (int, float) and abs(each) < _LARGEST):
                check_finite(each, f"{what} {name!r}")
    elif isinstance(value, Real) and not abs(float(value)) < _LARGEST:
        raise ValueError(f"{what} is {value}, which would spoil the model")
    return value
