"""River's kinds of model, each with its own methods, behind one way to predict and to learn."""

from typing import Any, NamedTuple

import river.metrics
from river import active, bandit, base, cluster, compose, reco, stats, time_series

from rainband.core.errors import TopologyError

metrics: Any = river.metrics  # Its constructors have no annotations.

_LONGEST_HORIZON = 10_000


class Guess(NamedTuple):
    value: Any
    probabilities: dict[Any, Any] | None = None
    score: float | None = None
    wants_label: bool = True
    """An active learner chooses what it learns from."""


class Kind:
    """This one is for regressors. `x` is a record's features, and `y` its label."""

    needs_label_to_predict = False
    can_reuse_copy = True
    """Whether a copy that has answered one call is fit for the next."""

    def __init__(self, model: Any) -> None:
        self.is_supervised: bool = getattr(model, "_supervised", False)
        self._last = last_step(model)

    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        return Guess(model.predict_one(x))

    def learn(self, model: Any, x: Any, y: Any, guess: Guess) -> None:
        if self.is_supervised:
            model.learn_one(x, y)
        else:
            model.learn_one(x)

    def check_label(self, y: Any, guess: Guess) -> None:
        """Raise for one that the model would take without a word, and get wrong."""

    def usual_metric(self, *, has_labels: bool) -> Any:
        return metrics.MAE()

    def suits(self, metric: Any, model: Any) -> bool:
        return bool(metric.works_with(model))

    def grade(self, metric: Any, model: Any, x: Any, y: Any, guess: Guess) -> None:
        if y is not None:
            metric.update(y, guess.value)

    def figure(self, y: Any, guess: Guess) -> Any:
        """What a running statistic is given, if that is the metric."""
        return guess.value


class _Targets(Kind):
    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        return Guess(model.predict_one(x) or None)

    def usual_metric(self, *, has_labels: bool) -> Any:
        return metrics.multioutput.MicroAverage(metrics.MAE())


class _Classifier(Kind):
    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        try:
            chances, wants_label = model.predict_proba_one(x), True
        except NotImplementedError:
            return Guess(model.predict_one(x))
        if isinstance(self._last, active.base.ActiveLearningClassifier):
            chances, wants_label = chances
        value = max(chances, key=chances.get, default=None)
        return Guess(value, dict(chances), wants_label=bool(wants_label))

    def check_label(self, y: Any, guess: Guess) -> None:
        # Some models of many classes do not say so, but they predict only labels they have seen.
        if type(guess.value) is bool and y not in (False, True) and not self._last._multiclass:
            raise ValueError(
                f"the label is {y!r}, but {self._last} knows only True and False: have label= "
                f"return one of those, as in row[...] == {y!r}, or use a model of many classes"
            )

    def usual_metric(self, *, has_labels: bool) -> Any:
        return metrics.Accuracy()

    def grade(self, metric: Any, model: Any, x: Any, y: Any, guess: Guess) -> None:
        metric.update(y, guess.value if metric.requires_labels else guess.probabilities)


class _MultiLabel(_Classifier):
    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        try:
            chances = model.predict_proba_one(x)
        except NotImplementedError:
            chances = None
        return Guess(model.predict_one(x) or None, chances)

    def usual_metric(self, *, has_labels: bool) -> Any:
        return metrics.multioutput.ExactMatch()


class _Anomalies(Kind):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._is_filter = isinstance(self._last, base.AnomalyFilter)
        self.needs_label_to_predict = self._last._supervised

    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        score = model.score_one(x, y) if self.needs_label_to_predict else model.score_one(x)
        value = bool(last_step(model).classify(score)) if self._is_filter else score
        return Guess(value, score=score)

    def usual_metric(self, *, has_labels: bool) -> Any:
        if not has_labels or self.needs_label_to_predict:
            return stats.Mean()
        return metrics.F1() if self._is_filter else metrics.ROCAUC()


class _Clusterer(Kind):
    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        last = last_step(model)
        is_empty = isinstance(last, cluster.STREAMKMeans) and not last.centers
        # ODAC groups features, and has nothing to say of a record.
        return Guess(None if is_empty or isinstance(last, cluster.ODAC) else model.predict_one(x))

    def usual_metric(self, *, has_labels: bool) -> Any:
        if has_labels:
            return metrics.AdjustedRand()
        return metrics.Silhouette() if hasattr(self._last, "centers") else None

    def suits(self, metric: Any, model: Any) -> bool:
        return isinstance(metric, metrics.base.MultiClassMetric) or super().suits(metric, model)

    def grade(self, metric: Any, model: Any, x: Any, y: Any, guess: Guess) -> None:
        if not isinstance(metric, metrics.base.ClusteringMetric):
            super().grade(metric, model, x, y, guess)
        elif len(centers := last_step(model).centers) > 1 and guess.value in centers:
            seen = model.transform_one(x) if isinstance(model, compose.Pipeline) else x
            metric.update(seen, guess.value, centers)


class _Transformer(Kind):
    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        return Guess(dict(model.transform_one(x)))

    def usual_metric(self, *, has_labels: bool) -> Any:
        return None


class Forecaster(Kind):
    """A record's label is the next value of the series."""

    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        forecast = self._forecast(model, [x])
        return Guess(forecast[0] if forecast else None)

    def forecast(self, model: Any, steps: int | list[Any]) -> list[Any] | None:
        if not 0 < (steps if isinstance(steps, int) else len(steps)) <= _LONGEST_HORIZON:
            raise ValueError(f"a forecast has from 1 to {_LONGEST_HORIZON:,} steps")
        return self._forecast(model, [{}] * steps if isinstance(steps, int) else steps)

    def learn(self, model: Any, x: Any, y: Any, guess: Guess) -> None:
        model.learn_one(x=x, y=y)

    def suits(self, metric: Any, model: Any) -> bool:
        return isinstance(getattr(metric, "obj", metric), metrics.base.RegressionMetric)

    def _forecast(self, model: Any, xs: list[Any]) -> list[Any] | None:
        if not getattr(last_step(model), "_initialized", True):  # Holt-Winters needs a season.
            return None
        return list(model.forecast(len(xs), [dict(x) for x in xs]))


class _Drift(Kind):
    """It can tell only once it has taken the value in."""

    can_reuse_copy = False

    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        model.update(x)
        return Guess(bool(model.drift_detected))

    def learn(self, model: Any, x: Any, y: Any, guess: Guess) -> None:
        pass

    def usual_metric(self, *, has_labels: bool) -> Any:
        return stats.Mean()


class _Ranker(Kind):
    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        return Guess(model.predict_one(x["user"], x["item"], x.get("context")))

    def learn(self, model: Any, x: Any, y: Any, guess: Guess) -> None:
        model.learn_one(x["user"], x["item"], y, x.get("context"))

    def suits(self, metric: Any, model: Any) -> bool:
        return isinstance(getattr(metric, "obj", metric), metrics.base.RegressionMetric)


class _Bandit(Kind):
    """A record's label is the reward for the arm that was chosen."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.is_supervised = True

    def predict(self, model: Any, x: Any, y: Any) -> Guess:
        return Guess(model.pull(list(x["arms"]), *self._context(x)))

    def learn(self, model: Any, x: Any, y: Any, guess: Guess) -> None:
        model.update(guess.value, *self._context(x), y)

    def usual_metric(self, *, has_labels: bool) -> Any:
        return stats.Mean()

    def figure(self, y: Any, guess: Guess) -> Any:
        return y

    def _context(self, x: Any) -> list[Any]:
        return [x["context"]] if isinstance(self._last, bandit.base.ContextualPolicy) else []


_KINDS: list[tuple[Any, type[Kind]]] = [
    (reco.base.Ranker, _Ranker),
    (time_series.base.Forecaster, Forecaster),
    ((base.AnomalyFilter, base.AnomalyDetector, base.SupervisedAnomalyDetector), _Anomalies),
    (base.MultiLabelClassifier, _MultiLabel),
    (base.MultiTargetRegressor, _Targets),
    (base.Classifier, _Classifier),
    (base.Regressor, Kind),
    (base.Clusterer, _Clusterer),
    ((base.Transformer, base.SupervisedTransformer), _Transformer),
    ((base.DriftDetector, base.BinaryDriftDetector), _Drift),
    (bandit.base.Policy, _Bandit),
]


def kind_of(model: Any) -> Kind:
    for classes, kind in _KINDS:
        if isinstance(last_step(model), classes):
            return kind(model)
    raise TopologyError(
        f"learn() takes a River model, such as linear_model.LogisticRegression(), not {model!r}."
    )


def last_step(model: Any) -> Any:
    return last_step(model._last_step) if isinstance(model, compose.Pipeline) else model
