"""What `learn` returns."""

from operator import itemgetter
from typing import Any, TypeVar

from rainband.flow.operators.base import Visitor
from rainband.flow.operators.rows import Rows
from rainband.flow.results import Prediction
from rainband.flow.streams import DataStream, calls_of

T_co = TypeVar("T_co", covariant=True)


class LearningStream(DataStream[Prediction[T_co]]):
    def expose(self, function: str, *, outlives_input: bool = True) -> None:
        """Let `rainband call FUNCTION RECORD` ask for a prediction, or with no record the metric.

        If it `outlives_input`, the flow goes on answering when its input has ended.
        """
        calls = calls_of(self._graph, function, outlives_input=outlives_input)
        answers = self._graph.add(self._graph.title("ask"), _Ask(), calls._step, host=self._step)
        DataStream[Any](self._graph, answers).reply(itemgetter(0))


class _Ask(Visitor):
    is_broadcast = True

    def visit(self, rows: Rows, host: Any) -> Rows:
        rows, answers = self.guard.apply(host.answer, rows)
        return rows.with_values(answers)
