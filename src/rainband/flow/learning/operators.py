"""The operator that predicts for each record and then learns from it, and its learning curve."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from rainband.core.errors import ComponentError
from rainband.core.runtime.failure import Failure
from rainband.flow.learning.adapters import ForecasterAdapter, ModelOutput
from rainband.flow.learning.learner import Learner, ModelSpec, check_finite
from rainband.flow.operators.base import BatchContext, KeyedState, Stateful, StateQuery
from rainband.flow.operators.error_handler import retry_delay_secs
from rainband.flow.operators.rows import Rows
from rainband.flow.panels.summarizers import MAX_POINTS, MAX_SERIES, chart
from rainband.flow.results import Prediction

MetricValues = dict[str, float | None]


Function = Callable[[Any], Any]


@dataclass
class Learn(Stateful):
    """Learns from each record right after predicting for it.

    Every checkpoint has the whole model. A log of records would be smaller, but replaying it gives
    a different model wherever randomness, the clock or the order of a set plays a part.
    """

    name: str
    spec: ModelSpec
    features_of: Function
    label_of: Function | None
    is_single = True
    accepts_updates = False
    keeps_positions = True
    needs_pickle = True

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.spec.settings, "labels": "at once"}

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        content, signature = self.state.values.get("model", (None, None))
        if content is not None:
            self.signer.verify(self.name, content, signature)
        self._learner, self._saved = Learner(self.spec, content), content
        self._progress = LearningCurve(**self.state.values.get("progress", {}))

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        (rows,) = inputs
        return rows.expand(
            [self._try_record(self._process_record, record) for record in rows.values]
        )

    def prepare_checkpoint(self) -> None:
        if (content := self._learner.save()) is not self._saved:
            self._saved = content
            self.state.put("model", (content, self.signer.sign(self.name, content)))
            self.state.put("progress", asdict(self._progress))

    def metrics(self) -> Mapping[str, Any]:
        counts = {"predicted": self._progress.predicted, "learned": self._progress.learned}
        return {**counts, **self._learner.metric_values()}

    def curve_chart(self) -> dict[str, Any]:
        return self._progress.curve_chart(self._learner.metric_values())

    def answer(self, args: str) -> object:
        if not args.strip():
            return self.metrics()
        try:
            record = json.loads(args)
        except ValueError:
            return self._answer_text(args)
        return self._answer_record(record)

    def _answer_text(self, text: str) -> object:
        """Treat the text as the record. If that fails, it was probably JSON with a typing error."""
        try:
            return self._answer_record(text)
        except (TypeError, AttributeError) as error:
            raise ValueError(
                f"the record is not JSON, and as text it failed ({error}): write '{{\"name\": 1}}'"
            ) from None

    def _answer_record(self, record: Any) -> object:
        if isinstance(self.spec.adapter, ForecasterAdapter):
            if type(record) is int:
                return self._learner.forecast(record)
            records = record if isinstance(record, list) else [record]
            return self._learner.forecast(list(map(self._features, records)))
        y = self._label(record) if self.spec.adapter.needs_label_to_predict else None
        answer = self._prediction(record, self._learner.answer(self._features(record), y))
        return {name: value for name, value in answer._asdict().items() if name != "record"}

    def _process_record(self, record: Any) -> list[Prediction[Any]]:
        x, y = self._features(record), self._label(record)
        if self._can_learn(y):
            output = self._learner.predict_and_learn(x, y)
            self._progress.count_example(self._learner.metric_values)
        else:
            output = self._learner.predict(x, y)
        self._progress.predicted += 1
        return [self._prediction(record, output)]

    def _try_record(self, action: Callable[[Any], list[Any]], record: Any) -> list[Any]:
        """Return the action's rows, or no rows if the record has become a dead letter."""
        tries = 0
        while True:
            try:
                rows = action(record)
            except ComponentError:  # It is meant to stop the job.
                raise
            except Exception as error:
                if not (delay := retry_delay_secs(error, tries := tries + 1)):
                    self.error_handler.failed(record, Failure.raised(error))
                    return []
                time.sleep(delay)
            else:
                self.error_handler.succeeded()
                return rows

    def _can_learn(self, y: Any) -> bool:
        return y is not None or not self.spec.adapter.is_supervised

    def _features(self, record: Any) -> Any:
        return check_finite(self.features_of(record), "the feature")

    def _label(self, record: Any) -> Any:
        return check_finite(self.label_of(record), "the label") if self.label_of else None

    @staticmethod
    def _prediction(record: Any, output: ModelOutput) -> Prediction[Any]:
        return Prediction(record, output.value, output.probabilities, output.score)


class AskLearner(StateQuery):
    """Answers a call with a `Learn` step's prediction or metrics."""

    is_broadcast = True

    def query(self, rows: Rows, host: Stateful) -> Rows:
        assert isinstance(host, Learn)
        rows, answers = self.error_handler.apply(host.answer, rows)
        return rows.with_values(answers)


@dataclass
class LearningCurve:
    """Counts, and the metric's history in bounded space. The field names are stored."""

    predicted: int = 0
    learned: int = 0
    stride: int = 1
    points: list[tuple[int, MetricValues]] = field(default_factory=list)
    """One point for every `stride` records learned."""

    def count_example(self, metric_values: Callable[[], MetricValues]) -> None:
        self.learned += 1
        if self.learned % self.stride == 0:
            self.points.append((self.learned, metric_values()))
            if len(self.points) == MAX_POINTS:
                self.points, self.stride = self.points[1::2], self.stride * 2

    def curve_chart(self, latest: MetricValues) -> dict[str, Any]:
        points = dict([*self.points, (self.learned, latest)] if self.learned else [])
        names = list(latest)[:MAX_SERIES]
        lines = {
            name: [(x, metric_values[name]) for x, metric_values in points.items()]
            for name in names
        }
        return chart(lines, is_time=False)
