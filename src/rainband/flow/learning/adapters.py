"""One interface for predicting and learning, over River's different kinds of model."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import river.metrics
from river import active, bandit, base, cluster, compose, reco, stats, time_series

from rainband.core.errors import TopologyError

metrics: Any = river.metrics  # Its constructors have no annotations.

_MAX_HORIZON = 10_000


class ModelOutput(NamedTuple):
    """A prediction. It is saved as a plain tuple, so the order of the fields is fixed."""

    value: Any
    probabilities: dict[Any, Any] | None = None
    score: float | None = None
    wants_label: bool = True
    """False if an active learner chose not to learn from this record."""


class ModelAdapter:
    """The base adapter, which suits regressors. `x` is a record's features, and `y` its label."""

    needs_label_to_predict = False
    can_reuse_copy = True
    """Whether a copy of the model that has answered one call can answer the next."""

    def __init__(self, model: Any) -> None:
        self.is_supervised: bool = getattr(model, "_supervised", False)
        self._last = last_step(model)

    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        return ModelOutput(model.predict_one(x))

    def learn(self, model: Any, x: Any, y: Any, output: ModelOutput) -> None:
        if self.is_supervised:
            model.learn_one(x, y)
        else:
            model.learn_one(x)

    def check_label(self, y: Any, output: ModelOutput) -> None:
        """Raise for a label that the model would silently accept and misinterpret."""

    def default_metric(self, *, has_labels: bool) -> Any:
        return metrics.MAE()

    def accepts_metric(self, metric: Any, model: Any) -> bool:
        return bool(metric.works_with(model))

    def update_metric(self, metric: Any, model: Any, x: Any, y: Any, output: ModelOutput) -> None:
        if y is not None:
            metric.update(y, output.value)

    def statistic_input(self, y: Any, output: ModelOutput) -> Any:
        """Return the value to feed to the metric, if that is a running statistic."""
        return output.value


class _MultiTarget(ModelAdapter):
    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        return ModelOutput(model.predict_one(x) or None)

    def default_metric(self, *, has_labels: bool) -> Any:
        return metrics.multioutput.MicroAverage(metrics.MAE())


class _Classifier(ModelAdapter):
    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        try:
            probabilities, wants_label = self._query(model, x)
        except NotImplementedError:
            return ModelOutput(model.predict_one(x))
        value = max(probabilities, key=probabilities.get, default=None)
        return ModelOutput(value, dict(probabilities), wants_label=bool(wants_label))

    def _query(self, model: Any, x: Any) -> Any:
        """Return the probabilities, and whether the model wants the label."""
        return model.predict_proba_one(x), True

    def check_label(self, y: Any, output: ModelOutput) -> None:
        # Some multiclass models are not marked as such, but they predict only labels they saw.
        if type(output.value) is bool and y not in (False, True) and not self._last._multiclass:
            raise ValueError(
                f"the label is {y!r}, but {self._last} knows only True and False: have label= "
                f"return one of those, as in row[...] == {y!r}, or use a model of many classes"
            )

    def default_metric(self, *, has_labels: bool) -> Any:
        return metrics.Accuracy()

    def update_metric(self, metric: Any, model: Any, x: Any, y: Any, output: ModelOutput) -> None:
        metric.update(y, output.value if metric.requires_labels else output.probabilities)


class _ActiveLearner(_Classifier):
    def _query(self, model: Any, x: Any) -> Any:
        last = last_step(model)
        query = getattr(last, "query_proba_one", last.predict_proba_one)  # Its name in River 0.27.
        return query(_seen_by_last_step(model, x))


class _MultiLabel(_Classifier):
    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        try:
            probabilities = model.predict_proba_one(x)
        except NotImplementedError:
            probabilities = None
        return ModelOutput(model.predict_one(x) or None, probabilities)

    def default_metric(self, *, has_labels: bool) -> Any:
        return metrics.multioutput.ExactMatch()


class _Anomalies(ModelAdapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._is_filter = isinstance(self._last, base.AnomalyFilter)
        self.needs_label_to_predict = self._last._supervised

    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        score = model.score_one(x, y) if self.needs_label_to_predict else model.score_one(x)
        value = bool(last_step(model).classify(score)) if self._is_filter else score
        return ModelOutput(value, score=score)

    def default_metric(self, *, has_labels: bool) -> Any:
        if not has_labels or self.needs_label_to_predict:
            return stats.Mean()
        return metrics.F1() if self._is_filter else metrics.ROCAUC()


class _Clusterer(ModelAdapter):
    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        last = last_step(model)
        is_empty = isinstance(last, cluster.STREAMKMeans) and not last.centers
        # ODAC clusters features, not records.
        return ModelOutput(
            None if is_empty or isinstance(last, cluster.ODAC) else model.predict_one(x)
        )

    def default_metric(self, *, has_labels: bool) -> Any:
        if has_labels:
            return metrics.AdjustedRand()
        return metrics.Silhouette() if hasattr(self._last, "centers") else None

    def accepts_metric(self, metric: Any, model: Any) -> bool:
        return isinstance(metric, metrics.base.MultiClassMetric) or super().accepts_metric(
            metric, model
        )

    def update_metric(self, metric: Any, model: Any, x: Any, y: Any, output: ModelOutput) -> None:
        if not isinstance(metric, metrics.base.ClusteringMetric):
            super().update_metric(metric, model, x, y, output)
        elif len(centers := last_step(model).centers) > 1 and output.value in centers:
            metric.update(_seen_by_last_step(model, x), output.value, centers)


class _Transformer(ModelAdapter):
    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        return ModelOutput(dict(model.transform_one(x)))

    def default_metric(self, *, has_labels: bool) -> Any:
        return None


class ForecasterAdapter(ModelAdapter):
    """A record's label is the next value of the series."""

    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        forecast = self._forecast(model, [x])
        return ModelOutput(forecast[0] if forecast else None)

    def forecast(self, model: Any, steps: int | list[Any]) -> list[Any] | None:
        if not 0 < (steps if isinstance(steps, int) else len(steps)) <= _MAX_HORIZON:
            raise ValueError(f"a forecast has from 1 to {_MAX_HORIZON:,} steps")
        return self._forecast(model, [{}] * steps if isinstance(steps, int) else steps)

    def learn(self, model: Any, x: Any, y: Any, output: ModelOutput) -> None:
        model.learn_one(x=x, y=y)

    def accepts_metric(self, metric: Any, model: Any) -> bool:
        return isinstance(getattr(metric, "obj", metric), metrics.base.RegressionMetric)

    def _forecast(self, model: Any, xs: list[Any]) -> list[Any] | None:
        if not getattr(last_step(model), "_initialized", True):  # Holt-Winters needs a season.
            return None
        return list(model.forecast(len(xs), [dict(x) for x in xs]))


class _Drift(ModelAdapter):
    """A drift detector has a result only after it has been updated with the value."""

    can_reuse_copy = False

    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        model.update(x)
        return ModelOutput(bool(model.drift_detected))

    def learn(self, model: Any, x: Any, y: Any, output: ModelOutput) -> None:
        pass

    def default_metric(self, *, has_labels: bool) -> Any:
        return stats.Mean()


class _Ranker(ModelAdapter):
    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        return ModelOutput(model.predict_one(x["user"], x["item"], x.get("context")))

    def learn(self, model: Any, x: Any, y: Any, output: ModelOutput) -> None:
        model.learn_one(x["user"], x["item"], y, x.get("context"))

    def accepts_metric(self, metric: Any, model: Any) -> bool:
        return isinstance(getattr(metric, "obj", metric), metrics.base.RegressionMetric)


class _Bandit(ModelAdapter):
    """A record's label is the reward for the arm that was chosen."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.is_supervised = True

    def predict(self, model: Any, x: Any, y: Any) -> ModelOutput:
        return ModelOutput(model.pull(list(x["arms"]), *self._context(x)))

    def learn(self, model: Any, x: Any, y: Any, output: ModelOutput) -> None:
        model.update(output.value, *self._context(x), y)

    def default_metric(self, *, has_labels: bool) -> Any:
        return stats.Mean()

    def statistic_input(self, y: Any, output: ModelOutput) -> Any:
        return y

    def _context(self, x: Any) -> list[Any]:
        return [x["context"]] if isinstance(self._last, bandit.base.ContextualPolicy) else []


@runtime_checkable
class _Transforms(Protocol):
    """River's releases differ in the base classes of their transformers."""

    def transform_one(self, x: Any) -> Any: ...


_ADAPTERS: list[tuple[Any, type[ModelAdapter]]] = [
    (reco.base.Ranker, _Ranker),
    (time_series.base.Forecaster, ForecasterAdapter),
    ((base.AnomalyFilter, base.AnomalyDetector, base.SupervisedAnomalyDetector), _Anomalies),
    (base.MultiLabelClassifier, _MultiLabel),
    (base.MultiTargetRegressor, _MultiTarget),
    (active.base.ActiveLearningClassifier, _ActiveLearner),
    (base.Classifier, _Classifier),
    (base.Regressor, ModelAdapter),
    (base.Clusterer, _Clusterer),
    (_Transforms, _Transformer),
    ((base.DriftDetector, base.BinaryDriftDetector), _Drift),
    (bandit.base.Policy, _Bandit),
]


def adapter_for(model: Any) -> ModelAdapter:
    for classes, adapter in _ADAPTERS:
        if isinstance(last_step(model), classes):
            return adapter(model)
    raise TopologyError(
        f"learn() takes a River model, such as linear_model.LogisticRegression(), not {model!r}."
    )


def last_step(model: Any) -> Any:
    return last_step(model._last_step) if isinstance(model, compose.Pipeline) else model


def _seen_by_last_step(model: Any, x: Any) -> Any:
    return model.transform_one(x) if isinstance(model, compose.Pipeline) else x
