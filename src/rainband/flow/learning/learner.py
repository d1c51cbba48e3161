"""A River model with its metric, which an exception leaves as it was."""

import math
import pickle
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeVar

from river import metrics, stats
from river.__version__ import __version__ as river_version

from rainband.core.errors import TopologyError
from rainband.flow.learning.kinds import Forecaster, Guess, kind_of
from rainband.flow.learning.parameters import parameters_of
from rainband.flow.learning.pickling import Pickles

T = TypeVar("T")

_MOST_TO_REDO = 10_000
_ALWAYS_FINITE = {int, bool, str}


class Recipe:
    """The model and metric that the user gave. They are only ever copied."""

    def __init__(self, model: Any, metric: Any, *, has_labels: bool) -> None:
        self.kind = kind = kind_of(model)
        if kind.is_supervised and not has_labels:
            raise TopologyError(f"{model} learns from labels: give learn() a label= function.")
        if metric is None:
            metric = kind.usual_metric(has_labels=has_labels)
        elif not _is_statistic(metric) and not (
            hasattr(metric, "works_with") and kind.suits(metric, model)
        ):
            raise TopologyError(f"{_name_of(metric)} cannot measure {model}: use another metric=.")
        try:
            self.pickles = Pickles((model, metric))
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise TopologyError(f"{model} cannot be saved ({error}): leave that out.") from None
        self.metric_names = [] if metric is None else list(_by_name(metric))
        self.settings = {"River": river_version}
        self.settings |= [*parameters_of(model, "model"), *parameters_of(metric, "metric")]


class Learner:
    """River cannot undo half a change. So this keeps a pickle, and all that was done since."""

    def __init__(self, recipe: Recipe, saved: bytes | None) -> None:
        self._kind, self._pickles = recipe.kind, recipe.pickles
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
        return self._ask(lambda model: self._kind.predict(model, x, y))

    def forecast(self, steps: int | list[Any]) -> list[Any] | None:
        kind = self._kind
        assert isinstance(kind, Forecaster)
        return self._ask(lambda model: kind.forecast(model, steps))

    def figures(self) -> dict[str, float | None]:
        """None where a metric has no value yet."""
        parts = {} if self._metric is None else _by_name(self._metric)
        return {name: _value_of(each) for name, each in parts.items()}

    def save(self) -> bytes:
        if self._done:
            self._saved, self._done = self._pickles.dump((self._model, self._metric)), []
        return self._saved

    def _do(self, action: Callable[..., T], *args: Any) -> T:
        try:
            result = action(*args)
        except Exception:
            self._model, self._metric = self._pickles.load(self._saved)
            for earlier, its_args in self._done:
                earlier(*its_args)
            self.save()  # The next bad record need not redo as much.
            raise
        self._done.append((action, args))
        self._copy = None
        if len(self._done) >= _MOST_TO_REDO:
            self.save()
        return result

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
        if metric is not None and guess.value is not None:
            if _is_statistic(metric):
                metric.update(kind.figure(y, guess))
            else:
                kind.grade(metric, self._model, x, y, guess)
        if guess.wants_label:
            kind.learn(self._model, x, y, guess)

    def _predict_and_learn(self, x: Any, y: Any) -> Guess:
        self._learn(x, y, guess := self._predict(x, y))
        return guess


def check_finite(value: T, what: str) -> T:
    """Most models would take a NaN without a word, and predict NaN for ever after."""
    if isinstance(value, dict):
        for name, each in value.items():
            if type(each) not in _ALWAYS_FINITE and not (type(each) is float and each - each == 0):
                check_finite(each, f"{what} {name!r}")
    elif isinstance(value, Real) and not math.isfinite(value):
        raise ValueError(f"{what} is {value}, which would spoil the model")
    return value


def _is_statistic(metric: Any) -> bool:
    return isinstance(getattr(metric, "obj", metric), stats.base.Univariate)


def _by_name(metric: Any) -> Mapping[str, Any]:
    parts = metric if isinstance(metric, metrics.base.Metrics) else [metric]
    named: dict[str, Any] = {}
    for each in parts:
        name = _name_of(each)
        named[f"{name} {len(named) + 1}" if name in named else name] = each
    return named


def _name_of(metric: Any) -> str:
    return type(getattr(metric, "obj", metric)).__name__


def _value_of(metric: Any) -> float | None:
    try:
        value = metric.get()
    except (ArithmeticError, ValueError):
        return None
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None
