"""What `learn` was given, checked once when the flow is made."""

import pickle
from collections.abc import Callable
from typing import Any

from river.__version__ import __version__ as river_version

from rainband.core.errors import TopologyError
from rainband.flow.learning.kinds import Forecaster, kind_of
from rainband.flow.learning.measures import by_name, counts_true, is_statistic, name_of
from rainband.flow.learning.parameters import parameters_of
from rainband.flow.learning.pickling import Pickles
from rainband.flow.stream_base import itself


class Recipe:
    """The model and metric that the user gave. They are only ever copied."""

    def __init__(self, model: Any, metric: Any, *, has_labels: bool) -> None:
        self.kind = kind = kind_of(model)
        self._has_labels = has_labels
        if kind.is_supervised and not has_labels:
            raise TopologyError(f"{model} learns from labels: give learn() a label= function.")
        if metric is None:
            metric = kind.usual_metric(has_labels=has_labels)
        elif isinstance(metric, type):
            raise TopologyError(f"metric= needs the brackets too: write {metric.__name__}().")
        elif not is_statistic(metric) and not (
            hasattr(metric, "works_with") and kind.suits(metric, model)
        ):
            raise TopologyError(f"{name_of(metric)} cannot measure {model}: use another metric=.")
        try:
            self.pickles = Pickles((model, metric))
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise TopologyError(f"{model} cannot be saved ({error}): leave that out.") from None
        parts = {} if metric is None else by_name(metric)
        self.metric_names = list(parts)
        self.binary_metric = next((name for name in parts if counts_true(parts[name])), None)
        self.settings = {"River": river_version}
        self.settings |= [*parameters_of(model, "model"), *parameters_of(metric, "metric")]

    def usual_features(self) -> Callable[[Any], Any]:
        if not self._has_labels:
            return itself
        if isinstance(self.kind, Forecaster) or self.kind.needs_label_to_predict:
            return lambda _: {}
        raise TopologyError("Give learn() a features= function, or the model might see the label.")
