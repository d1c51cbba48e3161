"""What `learn` returns."""

from operator import itemgetter
from typing import Any, TypeVar

from rainband.flow.operators.base import StateQuery
from rainband.flow.operators.rows import Rows
from rainband.flow.results import Prediction
from rainband.flow.streams import DataStream, add_function

T_co = TypeVar("T_co", covariant=True)


class LearningStream(DataStream[Prediction[T_co]]):
    def expose(self, function: str, *, outlives_input: bool = True) -> None:
        """Let `rainband call FUNCTION RECORD` ask for a prediction, or with no record the metric.

        If it `outlives_input`, the flow goes on answering when its input has ended.
        """
        calls = add_function(self._graph, function, outlives_input=outlives_input)
        answers = self._graph.add(
            self._graph.title("ask"), AskLearner(), calls._step, host=self._step
        )
        DataStream[Any](self._graph, answers).reply(itemgetter(0))


class AskLearner(StateQuery):
    is_broadcast = True

    def query(self, rows: Rows, host: Any) -> Rows:
        rows, answers = self.error_handler.apply(host.answer, rows)
        return rows.with_values(answers)
