"""The plain streams of a flow. Every operator leaves its stream as it is, and returns a new one."""

from collections.abc import Awaitable, Callable, Iterable
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow.graph import Graph, checked_name
from rainband.flow.learning.methods import Learnable
from rainband.flow.model import Model
from rainband.flow.operators.batches import MapArrow, MapBatch, MapPolars
from rainband.flow.operators.ends import Prepare, Reply, TakeCalls, Write
from rainband.flow.operators.lookups import Query, answer_query
from rainband.flow.operators.models import AskModel, RunModel
from rainband.flow.operators.stateless import Filter, FlatMap, KeyBy, Map, Merge, frozen
from rainband.flow.panels.methods import Showable
from rainband.flow.sampling.methods import Samplable
from rainband.flow.sink import Sink
from rainband.flow.stream_base import checked, positive
from rainband.flow.times import SECOND, Duration, length_of

if TYPE_CHECKING:
    from rainband.flow.keyed_streams import KeyedStream

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")


class DataStream(Showable[T_co], Samplable[T_co], Learnable[T_co]):
    """Records in order. A step must not change a record, since other steps may share it.

    A function may be called more than once for a record. If it keeps raising, the record goes to
    the dead letters. `name` is what a step is called there, in messages and in the state.
    """

    def map(self, function: Callable[[T_co], U], *, name: str | None = None) -> "DataStream[U]":
        return DataStream(self._graph, self._then("map", name, Map(checked(function))))

    def filter(
        self, keep: Callable[[T_co], object], *, name: str | None = None
    ) -> "DataStream[T_co]":
        return DataStream(self._graph, self._then("filter", name, Filter(checked(keep))))

    def flat_map(
        self, function: Callable[[T_co], Iterable[U]], *, name: str | None = None
    ) -> "DataStream[U]":
        return DataStream(self._graph, self._then("flat_map", name, FlatMap(checked(function))))

    def map_batch(
        self, function: Callable[[list[T_co]], Iterable[U]], *, name: str | None = None
    ) -> "DataStream[U]":
        """Replace a list of records by any records. Where one list ends is arbitrary."""
        return DataStream(self._graph, self._then("map_batch", name, MapBatch(checked(function))))

    def map_polars(
        self, function: Callable[[Any], Any], *, name: str | None = None
    ) -> "DataStream[Any]":
        """As `map_batch`, from a Polars frame to a frame, whose rows are dicts, or to records.

        Dicts, named tuples and dataclasses give columns. Other records are the column `value`.
        """
        return DataStream(self._graph, self._then("map_polars", name, MapPolars(checked(function))))

    def map_arrow(
        self, function: Callable[[Any], Any], *, name: str | None = None
    ) -> "DataStream[Any]":
        """As `map_polars`, with a `pyarrow.Table`."""
        return DataStream(self._graph, self._then("map_arrow", name, MapArrow(checked(function))))

    def map_async(
        self,
        function: Callable[[T_co], Awaitable[U]],
        *,
        concurrency: int = 16,
        timeout: Duration = 30,
        name: str | None = None,
    ) -> "DataStream[U]":
        """Await up to `concurrency` calls at once in each task. Results keep their order."""
        from rainband.flow.operators.asynchronous import MapAsync  # Slow to import.

        secs = length_of(timeout, "timeout") / SECOND
        operator = MapAsync(function, positive(concurrency, "concurrency"), secs)
        return DataStream(self._graph, self._then("map_async", name, operator))

    def branch(
        self, test: Callable[[T_co], object]
    ) -> tuple["DataStream[T_co]", "DataStream[T_co]"]:
        """The records that pass the test, and the others."""
        title, picking, test = (
            self._graph.title("branch"),
            self._graph.title("side"),
            checked(test),
        )
        tested = self._graph.add(
            title, Map(lambda record: (bool(test(record)), record)), self._step
        )

        def side(wanted: bool) -> DataStream[T_co]:
            chosen = self._graph.add(picking, Filter(lambda each: each[0] is wanted), tested)
            return DataStream(self._graph, self._graph.add(picking, Map(itemgetter(1)), chosen))

        return side(True), side(False)

    def merge(self, *others: "DataStream[U]") -> "DataStream[T_co | U]":
        """All their records, in the order of the source records that they descend from."""
        return DataStream(self._graph, self._then("merge", None, Merge(), *others))

    def key_by(
        self, key_of: Callable[[T_co], K], *, name: str | None = None
    ) -> "KeyedStream[K, T_co]":
        """A key is None, a number, a string, bytes, a date or datetime, or a tuple of those."""
        from rainband.flow.keyed_streams import KeyedStream  # Its steps lead back here.

        return KeyedStream(self._graph, self._then("key_by", name, KeyBy(checked(key_of))))

    def distinct(
        self, *, expire_after: Duration | None = None, name: str | None = None
    ) -> "StatefulStream[T_co, bool, T_co]":
        """For keys, and dicts and lists of them. For other records, call `key_by` first."""
        return self.key_by(frozen).distinct(expire_after=expire_after, name=name)

    def through(
        self,
        make: Callable[[], Model[T_co, U]],
        *,
        replicated: bool = False,
        name: str | None = None,
    ) -> "DataStream[U]":
        """Pass the records, in order, through the one large `Model` that `make` returns.

        If it is `replicated`, each task absorbs all the records, and applies only its share.
        """
        operator = RunModel(checked(make), is_single=not replicated)
        return DataStream(self._graph, self._then("model", name, operator))

    def ask(self, model: "DataStream[Any]") -> "DataStream[Any]":
        """The answers to these records from a step made by `through`, as of their batch's end."""
        if not isinstance(self._graph.steps[host := self._step_of(model)].operator, RunModel):
            raise TopologyError("ask() takes the stream that through() returned.")
        step = self._graph.add(self._graph.title("ask"), AskModel(), self._step, host=host)
        return DataStream(self._graph, step)

    def write(self, sink: Sink[T_co], *, name: str | None = None) -> None:
        if not isinstance(sink, Sink):
            raise TopologyError(
                f"write() takes a sink, not a {type(sink).__name__}: use write_jsonl(path), "
                "call_each(function) or another from rainband.connectors."
            )
        title = self._graph.title("show" if sink.is_immediate else "write", name)
        self._graph.add(title, Write(sink), self._graph.add(title, Prepare(sink), self._step))

    def reply(self, answer: Callable[[list[T_co]], object] = list) -> None:
        """End a function's stream. The caller gets `answer` of all the rows that its call made."""
        self._reply(lambda _, rows: answer(rows))

    def _reply(self, answer: Callable[[str, list[Any]], object]) -> None:
        step = self._graph.steps[self._step]
        while step.inputs:
            step = self._graph.steps[step.inputs[0]]
        if not isinstance(step.operator, TakeCalls):
            raise TopologyError("Only a stream from flow.function() can reply: use write().")
        self._then("reply", None, Reply(step.operator.function, answer))


class StatefulStream(DataStream[T_co], Generic[K, V, T_co]):
    """The output of a step that holds a `V` for each key `K`, which others may look up."""

    def expose(self, function: str) -> None:
        """Let `rainband call FUNCTION KEY` ask for a key's state, or with no key for all of it."""
        calls = calls_of(self._graph, function)
        found = self._graph.add(self._graph.title("query"), Query(), calls._step, host=self._step)
        DataStream[Any](self._graph, found)._reply(answer_query)


def calls_of(graph: Graph, function: str, *, outlives_input: bool = True) -> DataStream[str]:
    checked_name(function, "a function")
    operators = (step.operator for step in graph.steps)
    if any(isinstance(each, TakeCalls) and each.function == function for each in operators):
        raise TopologyError(f"The flow has two functions called {function!r}: rename one.")
    calls = TakeCalls(function, outlives_input)
    return DataStream(graph, graph.add(graph.title("function"), calls))
