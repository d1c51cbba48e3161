"""A River model with its metric, which an exception leaves as it was."""

import math
import pickle
from collections import UserList
from collections.abc import Callable, Iterator, Mapping, Set
from functools import partial
from numbers import Number, Real
from typing import Any, TypeVar

from river import base, compose, metrics, stats, utils
from river.__version__ import __version__ as river_version

from rainband.core.errors import TopologyError
from rainband.flow.learning.adapters import ForecasterAdapter, ModelOutput, adapter_for
from rainband.flow.learning.pickling import ModelSerializer
from rainband.flow.operators.error_handler import attribute_errors
from rainband.flow.stream_base import identity


class ModelSpec:
    """The model and metric that the user gave. They are only ever copied."""

    def __init__(self, model: Any, metric: Any, *, has_labels: bool) -> None:
        self.adapter = adapter = adapter_for(model)
        self._has_labels = has_labels
        if adapter.is_supervised and not has_labels:
            raise TopologyError(f"{model} learns from labels: give learn() a label= function.")
        if metric is None:
            metric = adapter.default_metric(has_labels=has_labels)
        elif isinstance(metric, type):
            raise TopologyError(f"metric= needs the brackets too: write {metric.__name__}().")
        elif not _is_statistic(metric) and not (
            hasattr(metric, "works_with") and adapter.accepts_metric(metric, model)
        ):
            raise TopologyError(
                f"{_metric_name(metric)} cannot measure {model}: use another metric=."
            )
        try:
            self.serializer = ModelSerializer((model, metric))
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise TopologyError(f"{model} cannot be saved ({error}): leave that out.") from None
        parts = {} if metric is None else _metrics_by_name(metric)
        self.metric_names = list(parts)
        self.binary_metric = next((name for name in parts if _is_binary_metric(parts[name])), None)
        self.settings = {"River": river_version}
        self.settings |= [*_parameters_of(model, "model"), *_parameters_of(metric, "metric")]

    def default_features(self) -> Callable[[Any], Any]:
        if not self._has_labels:
            return identity
        if isinstance(self.adapter, ForecasterAdapter) or self.adapter.needs_label_to_predict:
            return lambda _: {}
        raise TopologyError("Give learn() a features= function, or the model might see the label.")


T = TypeVar("T")

_MAX_REDO_LOG = 10_000
_MAX_NAMES_IN_HINT = 5
_MAX_MAGNITUDE = 1e150
"""The square of a number much larger is infinite."""


class Learner:
    """River cannot undo half a change. So this keeps a pickle, and all that was done since."""

    def __init__(self, spec: ModelSpec, saved: bytes | None) -> None:
        self._adapter, self._serializer = spec.adapter, spec.serializer
        self._binary_metric = spec.binary_metric
        self._saved = saved or spec.serializer.first
        self._model, self._metric = self._serializer.load(self._saved)
        self._redo_log: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._copy: Any = None

    def predict(self, x: Any, y: Any) -> ModelOutput:
        return self._do(self._predict, x, y)

    def learn(self, x: Any, y: Any, output: ModelOutput) -> None:
        self._do(self._learn, x, y, output)

    def predict_and_learn(self, x: Any, y: Any) -> ModelOutput:
        return self._do(self._predict_and_learn, x, y)

    def answer(self, x: Any, y: Any) -> ModelOutput:
        try:
            return self._ask(lambda model: self._adapter.predict(model, x, y))
        except TypeError as error:
            raise _with_text_hint(error, x, y) from None

    def forecast(self, steps: int | list[Any]) -> list[Any] | None:
        adapter = self._adapter
        assert isinstance(adapter, ForecasterAdapter)
        return self._ask(lambda model: adapter.forecast(model, steps))

    def metric_values(self) -> dict[str, float | None]:
        """None where a metric has no value yet."""
        parts = {} if self._metric is None else _metrics_by_name(self._metric)
        return {name: _metric_value(each) for name, each in parts.items()}

    def save(self) -> bytes:
        if self._redo_log:
            self._saved, self._redo_log = self._serializer.dump((self._model, self._metric)), []
        return self._saved

    def _do(self, action: Callable[..., T], x: Any, y: Any, *others: Any) -> T:
        try:
            result = action(x, y, *others)
        except Exception as error:
            self._roll_back()
            if isinstance(error, TypeError):
                raise _with_text_hint(error, x, y) from None
            raise
        self._redo_log.append((action, (x, y, *others)))
        self._copy = None
        if len(self._redo_log) >= _MAX_REDO_LOG:
            self.save()
        return result

    def _roll_back(self) -> None:
        with attribute_errors("A model that was being restored after a bad record"):
            self._model, self._metric = self._serializer.load(self._saved)
            for action, args in self._redo_log:
                action(*args)
            self.save()  # The next bad record need not redo as much.

    def _ask(self, question: Callable[[Any], T]) -> T:
        """A copy is asked, since predicting draws random numbers in some models, or adds keys."""
        model = self._serializer.load(self.save())[0] if self._copy is None else self._copy
        self._copy = None
        answer = question(model)
        self._copy = model if self._adapter.can_reuse_copy else None
        return answer

    def _predict(self, x: Any, y: Any) -> ModelOutput:
        return self._adapter.predict(self._model, x, y)

    def _learn(self, x: Any, y: Any, output: ModelOutput) -> None:
        adapter, metric = self._adapter, self._metric
        adapter.check_label(y, output)
        if self._binary_metric and isinstance(y, str):
            raise ValueError(
                f"the label is the text {y!r}, but {self._binary_metric} counts only True and "
                f"False: have label= return one of those, as in row[...] == {y!r}"
            )
        if metric is not None and output.value is not None:
            if _is_statistic(metric):
                metric.update(adapter.statistic_input(y, output))
            else:
                adapter.update_metric(metric, self._model, x, y, output)
        if output.wants_label:
            adapter.learn(self._model, x, y, output)

    def _predict_and_learn(self, x: Any, y: Any) -> ModelOutput:
        self._learn(x, y, output := self._predict(x, y))
        return output


def _with_text_hint(error: TypeError, x: Any, y: Any) -> TypeError:
    """A CSV's cells are all text, and River does not say which value it failed on."""
    given = {"the label": y, "the feature": x}
    if isinstance(x, dict):
        given |= {f"the feature {name!r}": each for name, each in x.items()}
    texts = [what for what, each in given.items() if isinstance(each, str)][:_MAX_NAMES_IN_HINT]
    if not texts:
        return error
    hint = f"The model got text for {' and '.join(texts)}: if it needs a number, use float()"
    return TypeError(f"{error}. {hint}").with_traceback(error.__traceback__)


def check_finite(value: T, what: str) -> T:
    """Most models would take a NaN without a word, and predict NaN for ever after."""
    if isinstance(value, dict):
        for name, each in value.items():
            if not (type(each) in (int, float) and abs(each) < _MAX_MAGNITUDE):
                check_finite(each, f"{what} {name!r}")
    elif isinstance(value, Real) and not abs(float(value)) < _MAX_MAGNITUDE:
        raise ValueError(f"{what} is {value}, which would spoil the model")
    return value


def _is_statistic(metric: Any) -> bool:
    return isinstance(getattr(metric, "obj", metric), stats.base.Univariate)


def _is_binary_metric(metric: Any) -> bool:
    """Whether it is for two classes, of which True is the one that it looks for."""
    metric = getattr(metric, "obj", metric)
    is_binary = isinstance(metric, metrics.base.BinaryMetric)
    return is_binary and getattr(metric, "pos_val", True) is True


def _metrics_by_name(metric: Any) -> Mapping[str, Any]:
    parts = metric if isinstance(metric, metrics.base.Metrics) else [metric]
    named: dict[str, Any] = {}
    for each in parts:
        name = _metric_name(each)
        named[f"{name} {len(named) + 1}" if name in named else name] = each
    return named


def _metric_name(metric: Any) -> str:
    return type(getattr(metric, "obj", metric)).__name__


def _metric_value(metric: Any) -> float | None:
    try:
        value = metric.get()
    except (ArithmeticError, ValueError):
        return None
    return float(value) if isinstance(value, Real) and math.isfinite(value) else None


def _parameters_of(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Each with its dotted path. A function counts only as being one, so its code may change."""
    parts: Mapping[Any, Any] = {}
    match value:
        case None | str() | Number():
            text = repr(value)
        case Set():
            text = str(sorted(map(repr, value)))
        case compose.Pipeline():
            text, parts = "Pipeline", dict(enumerate(value.steps.values()))
        case compose.TransformerUnion() | compose.TransformerProduct():
            text, parts = type(value).__name__, dict(enumerate(value.transformers.values()))
        case utils.Rolling():
            text, parts = f"Rolling({value.window_size})", {"of": value.obj}
        case base.Base():
            text, parts = type(value).__name__, _arguments(value)
        case Mapping():
            text, parts = "dict", value
        case list() | tuple() | UserList():
            text, parts = "list", dict(enumerate(value))
        case type():
            text = value.__name__
        case partial():
            text, parts = "function", {"args": value.args, **value.keywords}
        case _:
            text = "function" if callable(value) else type(value).__name__
    yield path, text
    for name, part in parts.items():
        yield from _parameters_of(part, f"{path}.{name}")


def _arguments(model: base.Base) -> dict[Any, Any]:
    if isinstance(model, UserList) and not isinstance(model, base.Estimator):  # Several metrics.
        return dict(enumerate(model))
    return {name: getattr(model, name, given) for name, given in model._get_params().items()}
