"""The method that puts a River model in a flow."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rainband.core.errors import TopologyError
from rainband.core.extras import requires_extra
from rainband.flow.graph import Graph
from rainband.flow.operators.endpoints import Read, Reply
from rainband.flow.panels.operators import InspectState
from rainband.flow.panels.steps import add_panel
from rainband.flow.stream_base import BaseStream, checked_function
from rainband.flow.times import SECOND, Duration, Time, duration_micros

if TYPE_CHECKING:
    from rainband.flow.learning.stream import LearningStream

T_co = TypeVar("T_co", covariant=True)

_PANEL_SECS = 1.0
_LABEL_IDLE_TIMEOUT = 10 * SECOND


class Learnable(BaseStream, Generic[T_co]):
    def learn(
        self,
        model: object,
        *,
        features: Callable[[T_co], Any] | None = None,
        label: Callable[[Any], Any] | None = None,
        metric: object = None,
        time: Callable[[Any], Time] | None = None,
        delay: Duration | None = None,
        labels: BaseStream | None = None,
        id: Callable[[Any], Any] | None = None,
        wait: Duration | None = None,
        default: object = None,
        name: str | None = None,
    ) -> "LearningStream[T_co]":
        """Predict for each record with a copy of a River model, which then learns from it.

        Args:
            features: Gives what the model sees of a record. With no `label`, by default all of it.
            label: Gives a record's label, or None. With `labels`, it gets their rows.
            metric: One of River's, for the dashboard. By default, one that suits the model.
            time: Gives the event time of a record, and of a row of `labels`.
            delay: How long after its record a label becomes known.
            labels: A stream of labels, each for the record that has the same `id`.
            wait: How long after its record a label may come. Then it gets the `default`, if any.
        """
        with requires_extra("river"):
            from rainband.flow.learning.delayed_labels import LearnAfterDelay, LearnFromLabels
            from rainband.flow.learning.learner import ModelSpec
            from rainband.flow.learning.operators import Learn
        from rainband.flow.learning.stream import LearningStream  # It is a kind of this class.

        given: dict[str, object] = {"label": label, "time": time, "delay": delay, "labels": labels}
        given |= {"id": id, "wait": wait, "default": default}
        _check_option_combination({option for option, value in given.items() if value is not None})
        for function in (features, label, time, id):
            if function is not None:
                checked_function(function)
        spec = ModelSpec(model, metric, has_labels=label is not None)
        graph, inputs = self._graph, [self._step]
        title = graph.title("learn", name)
        common = title.name, spec, features or spec.default_features(), label
        operator: Learn
        if labels is not None and time and id and wait is not None:
            if not isinstance(labels, BaseStream):
                raise TopologyError("labels= takes a stream: for a function, use label=.")
            if spec.adapter.needs_label_to_predict:
                raise TopologyError(f"{model} scores a record with its label: leave out labels=.")
            inputs.append(self._step_of(labels))
            length, label_idle_timeout = (
                duration_micros(wait, "wait"),
                _label_idle_timeout(graph, *inputs),
            )
            operator = LearnFromLabels(*common, time, length, id, default, label_idle_timeout)
        elif time and delay is not None:
            length = duration_micros(delay, "delay", may_be_zero=True)
            operator = LearnAfterDelay(*common, time, length)
        else:
            operator = Learn(*common)
        step = graph.add(title, operator, *inputs)
        if spec.metric_names:
            heading = f"{title.name}: {', '.join(spec.metric_names)} by records learned"
            _show_metric(graph, step, heading)
        return LearningStream(graph, step)


def _check_option_combination(given: set[str]) -> None:
    if "labels" in given:
        way, needed, allowed = "labels", ["label", "id", "time", "wait"], ["labels", "default"]
    elif "delay" in given:
        way, needed, allowed = "delay", ["label", "time"], ["delay"]
    else:
        way, needed, allowed = "", [], ["label"]
    if missing := [f"{each}=" for each in needed if each not in given]:
        raise TopologyError(f"With {way}=, learn() needs {' and '.join(missing)} too.")
    for extra in sorted(given.difference(needed, allowed)):
        if extra == "delay":
            raise TopologyError("A stream of labels has its own times: leave out delay=.")
        partner = "delay= or labels=" if extra == "time" else "labels="
        raise TopologyError(f"In learn(), {extra}= goes with {partner}: add that, or leave it out.")


def _label_idle_timeout(graph: Graph, records: int, labels: int) -> float:
    """Raise if every wait would have run out before the first label was read."""
    theirs = _sources(graph, records)
    own = {step: endless for step, endless in _sources(graph, labels).items() if step not in theirs}
    first_finite = min((step for step, endless in theirs.items() if not endless), default=None)
    if first_finite is not None:
        for step, endless in own.items():
            if step > first_finite and not endless:
                raise TopologyError(
                    "Finite sources are read one after another, so the labels would come too late: "
                    "call flow.read() for the labels before you call it for the records."
                )
    if not any(own.values()):
        return 0
    return _LABEL_IDLE_TIMEOUT if any(theirs.values()) else math.inf


def _sources(graph: Graph, last: int) -> dict[int, bool]:
    """Those that feed the step, and whether each is endless."""
    feeding, sources = {last}, {}
    for step in reversed(graph.steps):
        if step.number in feeding:
            feeding.update(step.inputs)
            if isinstance(step.operator, Read):
                sources[step.number] = step.operator.source.is_endless
    return sources


def _show_metric(graph: Graph, step: int, heading: str) -> None:
    requests = add_panel(
        graph, f"{graph.steps[step].title.name}-metric", "line", heading, _PANEL_SECS
    )
    title = graph.steps[requests].title
    drawn = graph.add(title, InspectState(lambda host: host.draw()), requests, host=step)
    graph.add(title, Reply(graph.panels[-1].function, lambda _, charts: charts[0]), drawn)
