"""A River model with its metric: checked when the flow is built, and rolled back after an error."""

from __future__ import annotations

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

T = TypeVar("T")

_MAX_REDO_LOG = 10_000
_MAX_NAMES_IN_HINT = 5
_MAX_MAGNITUDE = 1e150
"""The square of a much larger number overflows to infinity."""


class Learner:
    """Makes updates atomic. River cannot undo half of one, so it keeps a pickle and a redo log."""

    def __init__(self, spec: ModelSpec, saved: bytes | None) -> None:
        self._adapter, self._serializer = spec.adapter, spec.serializer
        self._binary_metric = spec.binary_metric
        self._saved = saved or spec.serializer.first
        self._model, self._metric = self._serializer.load(self._saved)
        self._redo_log: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._copy: Any = None

    def predict(self, x: Any, y: Any) -> ModelOutput:
        return self._apply(self._predict, x, y)

    def learn(self, x: Any, y: Any, output: ModelOutput) -> None:
        self._apply(self._learn, x, y, output)

    def predict_and_learn(self, x: Any, y: Any) -> ModelOutput:
        return self._apply(self._predict_and_learn, x, y)

    def answer(self, x: Any, y: Any) -> ModelOutput:
        try:
            return self._query_copy(lambda model: self._adapter.predict(model, x, y))
        except TypeError as error:
            raise _with_text_hint(error, x, y) from None

    def forecast(self, steps: int | list[Any]) -> list[Any] | None:
        adapter = self._adapter
        assert isinstance(adapter, ForecasterAdapter)
        return self._query_copy(lambda model: adapter.forecast(model, steps))

    def metric_values(self) -> dict[str, float | None]:
        """Return the metrics by name, with None for a metric that has no value yet."""
        parts = {} if self._metric is None else _metrics_by_name(self._metric)
        return {name: _metric_value(metric) for name, metric in parts.items()}

    def save(self) -> bytes:
        if self._redo_log:
            self._saved, self._redo_log = self._serializer.dump((self._model, self._metric)), []
        return self._saved

    def _apply(self, action: Callable[..., T], x: Any, y: Any, *others: Any) -> T:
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
            self.save()  # Shortens the redo log for the next bad record.

    def _query_copy(self, question: Callable[[Any], T]) -> T:
        """Query a copy, because predicting draws random numbers or adds keys in some models."""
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


class ModelSpec:
    """The model and metric that the user gave to `learn`. They are only ever copied."""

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
            raise TopologyError(
                f"{model} cannot be saved ({error}): remove the part that cannot be pickled."
            ) from None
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


def _with_text_hint(error: TypeError, x: Any, y: Any) -> TypeError:
    """Name the inputs that are text. CSV cells all are, and River's error does not say which."""
    given = {"the label": y, "the feature": x}
    if isinstance(x, dict):
        given |= {f"the feature {name!r}": value for name, value in x.items()}
    texts = [what for what, value in given.items() if isinstance(value, str)][:_MAX_NAMES_IN_HINT]
    if not texts:
        return error
    hint = f"The model got text for {' and '.join(texts)}: if it needs a number, use float()"
    return TypeError(f"{error}. {hint}").with_traceback(error.__traceback__)


def check_finite(value: T, what: str) -> T:
    """Reject NaN and huge numbers, which most models accept, only to predict NaN from then on."""
    if isinstance(value, dict):
        for name, item in value.items():
            if not (type(item) in (int, float) and abs(item) < _MAX_MAGNITUDE):
                check_finite(item, f"{what} {name!r}")
    elif isinstance(value, Real) and not abs(float(value)) < _MAX_MAGNITUDE:
        raise ValueError(f"{what} is {value}, which would corrupt the model")
    return value


def _is_statistic(metric: Any) -> bool:
    return isinstance(getattr(metric, "obj", metric), stats.base.Univariate)


def _is_binary_metric(metric: Any) -> bool:
    """Return whether the metric is for two classes, with True as the positive class."""
    metric = getattr(metric, "obj", metric)
    is_binary = isinstance(metric, metrics.base.BinaryMetric)
    return is_binary and getattr(metric, "pos_val", True) is True


def _metrics_by_name(metric: Any) -> Mapping[str, Any]:
    parts = metric if isinstance(metric, metrics.base.Metrics) else [metric]
    named: dict[str, Any] = {}
    for part in parts:
        name = _metric_name(part)
        named[f"{name} {len(named) + 1}" if name in named else name] = part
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
    """Yield (dotted path, text) for each parameter, the same in every process.

    A function is described only as "function", so its code may change between runs.
    """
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
