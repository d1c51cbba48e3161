"""The plain streams of a flow. Every operator leaves its stream as it is, and returns a new one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from heapq import nlargest
from operator import itemgetter
from typing import Any, Generic, NoReturn, TypeVar, overload

from rainband.core.errors import TopologyError
from rainband.flow.graph import Graph, StepTitle, checked_name
from rainband.flow.learning.steps import Learnable
from rainband.flow.model import Model
from rainband.flow.operators.aggregates import (
    COUNT,
    LATEST,
    AcrossKeys,
    Aggregate,
    Aggregation,
    TopOfTable,
    custom_aggregation,
    sum_aggregation,
    top_aggregation,
)
from rainband.flow.operators.endpoints import Prepare, ReadCalls, Reply, Write
from rainband.flow.operators.joins import LEFT, RIGHT, Join, JoinWatermarks, TagSide
from rainband.flow.operators.keyed import Distinct, KeyQuery, Lookup, StatefulFlatMap, answer_query
from rainband.flow.operators.models import AskModel, RunModel
from rainband.flow.operators.stateless import (
    Filter,
    FlatMap,
    KeyBy,
    Map,
    MapArrow,
    MapBatch,
    MapPolars,
    MergeStreams,
    frozen,
)
from rainband.flow.operators.watermarks import AssignTimestamps, SelectLate, WindowWatermarks
from rainband.flow.operators.windows import (
    AssignWindows,
    BeginSessions,
    SessionAssigner,
    SessionWindows,
    SlidingAssigner,
    SlidingWindows,
    WindowAssigner,
)
from rainband.flow.panels.methods import PanelMethods, TablePanelMethods, WindowPanelMethods
from rainband.flow.results import Entry, Pair, Window
from rainband.flow.sampling.methods import Samplable
from rainband.flow.sink import Sink
from rainband.flow.stream_base import (
    BaseStream,
    checked_function,
    checked_lateness,
    checked_positive,
    identity,
    optional_duration,
)
from rainband.flow.times import SECOND, Duration, Time, duration_micros

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")


class DataStream(PanelMethods[T_co], Samplable[T_co], Learnable[T_co]):
    """Records in order. A step must not change a record, since other steps may share it.

    A function may be called more than once for a record. If it keeps raising, the record goes to
    the dead letters. `name` is what a step is called there, in messages and in the state.
    """

    def map(self, function: Callable[[T_co], U], *, name: str | None = None) -> DataStream[U]:
        return DataStream(self._graph, self._add_step("map", name, Map(checked_function(function))))

    def filter(
        self, keep: Callable[[T_co], object], *, name: str | None = None
    ) -> DataStream[T_co]:
        return DataStream(
            self._graph, self._add_step("filter", name, Filter(checked_function(keep)))
        )

    def flat_map(
        self, function: Callable[[T_co], Iterable[U]], *, name: str | None = None
    ) -> DataStream[U]:
        return DataStream(
            self._graph, self._add_step("flat_map", name, FlatMap(checked_function(function)))
        )

    def map_batch(
        self, function: Callable[[list[T_co]], Iterable[U]], *, name: str | None = None
    ) -> DataStream[U]:
        """Replace a list of records by any records. Where one list ends is arbitrary."""
        return DataStream(
            self._graph, self._add_step("map_batch", name, MapBatch(checked_function(function)))
        )

    def map_polars(
        self, function: Callable[[Any], Any], *, name: str | None = None
    ) -> DataStream[Any]:
        """As `map_batch`, from a Polars frame to a frame, whose rows are dicts, or to records.

        Dicts, named tuples and dataclasses give columns. Other records are the column `value`.
        """
        return DataStream(
            self._graph, self._add_step("map_polars", name, MapPolars(checked_function(function)))
        )

    def map_arrow(
        self, function: Callable[[Any], Any], *, name: str | None = None
    ) -> DataStream[Any]:
        """As `map_polars`, with a `pyarrow.Table`."""
        return DataStream(
            self._graph, self._add_step("map_arrow", name, MapArrow(checked_function(function)))
        )

    def map_async(
        self,
        function: Callable[[T_co], Awaitable[U]],
        *,
        concurrency: int = 16,
        timeout: Duration = 30,
        name: str | None = None,
    ) -> DataStream[U]:
        """Await up to `concurrency` calls at once in each task. Results keep their order."""
        from rainband.flow.operators.asynchronous import MapAsync  # Slow to import.

        secs = duration_micros(timeout, "timeout") / SECOND
        operator = MapAsync(function, checked_positive(concurrency, "concurrency"), secs)
        return DataStream(self._graph, self._add_step("map_async", name, operator))

    def branch(self, test: Callable[[T_co], object]) -> tuple[DataStream[T_co], DataStream[T_co]]:
        """The records that pass the test, and the others."""
        title, picking, test = (
            self._graph.title("branch"),
            self._graph.title("side"),
            checked_function(test),
        )
        tested = self._graph.add(
            title, Map(lambda record: (bool(test(record)), record)), self._step
        )

        def side(wanted: bool) -> DataStream[T_co]:
            chosen = self._graph.add(picking, Filter(lambda each: each[0] is wanted), tested)
            return DataStream(self._graph, self._graph.add(picking, Map(itemgetter(1)), chosen))

        return side(True), side(False)

    def merge(self, *others: DataStream[U]) -> DataStream[T_co | U]:
        """All their records, in the order of the source records that they descend from."""
        return DataStream(self._graph, self._add_step("merge", None, MergeStreams(), *others))

    def key_by(
        self, key_of: Callable[[T_co], K], *, name: str | None = None
    ) -> KeyedStream[K, T_co]:
        """A key is None, a number, a string, bytes, a date or datetime, or a tuple of those."""
        # Its steps lead back here.

        return KeyedStream(
            self._graph, self._add_step("key_by", name, KeyBy(checked_function(key_of)))
        )

    def distinct(
        self, *, expire_after: Duration | None = None, name: str | None = None
    ) -> StatefulStream[T_co, bool, T_co]:
        """For keys, and dicts and lists of them. For other records, call `key_by` first."""
        return self.key_by(frozen).distinct(expire_after=expire_after, name=name)

    def through(
        self,
        make: Callable[[], Model[T_co, U]],
        *,
        replicated: bool = False,
        name: str | None = None,
    ) -> DataStream[U]:
        """Pass the records, in order, through the one large `Model` that `make` returns.

        If it is `replicated`, each task absorbs all the records, and applies only its share.
        """
        operator = RunModel(checked_function(make), is_single=not replicated)
        return DataStream(self._graph, self._add_step("model", name, operator))

    def ask(self, model: DataStream[Any]) -> DataStream[Any]:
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
        if not isinstance(step.operator, ReadCalls):
            raise TopologyError("Only a stream from flow.function() can reply: use write().")
        self._add_step("reply", None, Reply(step.operator.function, answer))


class StatefulStream(DataStream[T_co], Generic[K, V, T_co]):
    """The output of a step that holds a `V` for each key `K`, which others may look up."""

    def expose(self, function: str) -> None:
        """Let `rainband call FUNCTION KEY` ask for a key's state, or with no key for all of it."""
        calls = add_function(self._graph, function)
        found = self._graph.add(
            self._graph.title("query"), KeyQuery(), calls._step, host=self._step
        )
        DataStream[Any](self._graph, found)._reply(answer_query)


def add_function(graph: Graph, function: str, *, outlives_input: bool = True) -> DataStream[str]:
    checked_name(function, "a function")
    operators = (step.operator for step in graph.steps)
    if any(isinstance(each, ReadCalls) and each.function == function for each in operators):
        raise TopologyError(f"The flow has two functions called {function!r}: rename one.")
    calls = ReadCalls(function, outlives_input)
    return DataStream(graph, graph.add(graph.title("function"), calls))


T = TypeVar("T")
A = TypeVar("A")
N = TypeVar("N")

JoinTime = Callable[[T | U], Time] | tuple[Callable[[T], Time], Callable[[U], Time]]

MAX_WINDOWS_PER_RECORD = 10_000


class KeyedStream(BaseStream, Generic[K, T]):
    """Records with keys. Its steps take each key's records in their order, and save their state."""

    def count(self, *, name: str | None = None) -> Table[K, int]:
        return self._table(COUNT, name)

    def sum(self, amount_of: Callable[[T], N], *, name: str | None = None) -> Table[K, N]:
        return self._table(sum_aggregation(checked_function(amount_of)), name)

    def top(self, k: int, by: Callable[[T], Any], *, name: str | None = None) -> Table[K, list[T]]:
        """Each key's `k` records of largest score, the largest first."""
        return self._table(top_aggregation(checked_positive(k, "k"), checked_function(by)), name)

    def latest(self, *, name: str | None = None) -> Table[K, T]:
        """Each key's last record: a table to look things up in."""
        return self._table(LATEST, name)

    @overload
    def aggregate(
        self,
        start: Callable[[], A],
        add: Callable[[A, T], A],
        merge: Callable[[A, A], A] | None = None,
        *,
        name: str | None = None,
    ) -> Table[K, A]: ...
    @overload
    def aggregate(
        self,
        start: Callable[[], A],
        add: Callable[[A, T], A],
        merge: Callable[[A, A], A] | None = None,
        *,
        finish: Callable[[A], V],
        name: str | None = None,
    ) -> Table[K, V]: ...
    def aggregate(
        self,
        start: Callable[[], A],
        add: Callable[[A, T], A],
        merge: Callable[[A, A], A] | None = None,
        *,
        finish: Callable[[A], Any] | None = None,
        name: str | None = None,
    ) -> Table[K, Any]:
        """Fold each key's records into a total of plain data, which `finish` turns into its value.

        With `merge`, each task adds up its own records before the shuffle, so the result must not
        depend on their order. `add` and `merge` may change their first argument, and return it.
        """
        return self._table(
            custom_aggregation(checked_function(start), checked_function(add), merge, finish), name
        )

    def distinct(
        self, *, expire_after: Duration | None = None, name: str | None = None
    ) -> StatefulStream[K, bool, T]:
        """Each key's first record. A key is new again `expire_after` that one was processed."""
        distinct = Distinct(optional_duration(expire_after, "expire_after"))
        return StatefulStream(self._graph, self._add_step("distinct", name, distinct))

    def stateful_map(
        self,
        function: Callable[[A | None, T], tuple[A | None, U]],
        *,
        expire_after: Duration | None = None,
        name: str | None = None,
    ) -> StatefulStream[K, A, U]:
        """`function(state, record)` returns the key's new state and one output.

        The state is plain data, and None at first. Returning None for it forgets the key, and so
        does having no record for `expire_after`.
        """
        checked_function(function)

        def with_one_output(state: A | None, record: T) -> tuple[A | None, tuple[U]]:
            state, output = function(state, record)
            return state, (output,)

        return self.stateful_flat_map(with_one_output, expire_after=expire_after, name=name)

    def stateful_flat_map(
        self,
        function: Callable[[A | None, T], tuple[A | None, Iterable[U]]],
        *,
        expire_after: Duration | None = None,
        name: str | None = None,
    ) -> StatefulStream[K, A, U]:
        """As `stateful_map`, with any number of outputs."""
        operator = StatefulFlatMap(
            optional_duration(expire_after, "expire_after"), checked_function(function)
        )
        return StatefulStream(self._graph, self._add_step("stateful", name, operator))

    def lookup(self, table: StatefulStream[K, V, Any]) -> DataStream[Pair[T, V | None]]:
        """Pair each record with what `table` holds for its key, as of the end of its batch."""
        if not isinstance(table, StatefulStream) or isinstance(table, Windows):
            raise TopologyError(
                "lookup() takes a step with a value for each key, such as key_by(...).latest()."
            )
        step = self._graph.add(
            self._graph.title("lookup"), Lookup(), self._step, host=self._step_of(table)
        )
        return DataStream(self._graph, step)

    def join(
        self,
        right: KeyedStream[K, U],
        *,
        within: Duration | None = None,
        time: JoinTime[T, U] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> StatefulStream[K, Pair[list[T], list[U]], Pair[T, U]]:
        """Every pair of records with one key, or those `within` so long of each other.

        Args:
            time: Gives a record's event time, or is a function for each side. Without it, the
                time of processing is used.
            lateness: How far out of order records may be. By default 10 s on endless input, and on
                finite input any amount.
        """
        return self._join(right, False, within, time, lateness, name)

    def left_join(
        self,
        right: KeyedStream[K, U],
        *,
        within: Duration | None = None,
        time: JoinTime[T, U] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> StatefulStream[K, Pair[list[T], list[U]], Pair[T, U | None]]:
        """As `join`. A record with no match is paired with None after `within`, or at the end."""
        return self._join(right, True, within, time, lateness, name)

    def tumbling(
        self,
        size: Duration,
        *,
        time: Callable[[T], Time] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> WindowedStream[K, T]:
        """Windows that follow one another.

        Args:
            time: Gives a record's event time. Without it, the time of processing is used.
            lateness: How long a window stays open after event time has passed its end. By default
                10 s on endless input, and on finite input to the end, so that nothing is late.
        """
        return self.sliding(size, size, time=time, lateness=lateness, name=name)

    def sliding(
        self,
        size: Duration,
        every: Duration,
        *,
        time: Callable[[T], Time] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> WindowedStream[K, T]:
        """Windows that overlap: one begins `every` so often. See `tumbling`."""
        assigner = SlidingAssigner(
            duration_micros(size, "A window's size"), duration_micros(every, "every")
        )
        if not 1 <= assigner.size / assigner.every <= MAX_WINDOWS_PER_RECORD:
            raise TopologyError(
                f"A window's size must be 1 to {MAX_WINDOWS_PER_RECORD:,} times `every`."
            )
        return WindowedStream(self, assigner, time, lateness, self._graph.title("window", name))

    def sessions(
        self,
        gap: Duration,
        *,
        time: Callable[[T], Time] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> WindowedStream[K, T]:
        """Windows that end when their key has had no record for `gap`. See `tumbling`."""
        assigner = SessionAssigner(duration_micros(gap, "gap"))
        return WindowedStream(self, assigner, time, lateness, self._graph.title("window", name))

    def _table(self, aggregation: Aggregation, name: str | None) -> Table[K, Any]:
        return Table(self._graph, self._add_step(aggregation.kind, name, Aggregate(aggregation)))

    def _join(
        self,
        right: KeyedStream[K, U],
        keeps_unmatched: bool,
        within: Duration | None,
        time: JoinTime[T, U] | None,
        lateness: Duration | None,
        name: str | None,
    ) -> StatefulStream[K, Any, Any]:
        if not isinstance(right, KeyedStream):
            raise TopologyError(
                "Both sides of a join need keys: call key_by() on the right one too."
            )
        reach, allowed = optional_duration(within, "within"), checked_lateness(lateness, time)
        if time and not reach:
            raise TopologyError("A join has no use for time= without within=: give both.")
        graph, title = self._graph, self._graph.title("join", name)
        left_time, right_time = time if isinstance(time, tuple) else (time, time)
        inputs = [
            graph.add(title, TagSide(time and checked_function(left_time), LEFT), self._step),
            graph.add(
                title, TagSide(time and checked_function(right_time), RIGHT), self._step_of(right)
            ),
        ]
        if time and reach:
            inputs = [graph.add(title, JoinWatermarks(allowed, reach), *inputs)]
        join = Join(keeps_unmatched, reach, bool(time), allowed is not None)
        return StatefulStream(graph, graph.add(title, join, *inputs))


class WindowedStream(BaseStream, Generic[K, T]):
    """Keyed records in windows. Its aggregates are those of `KeyedStream`."""

    late: DataStream[T]
    """Records that came after their windows closed. If no step reads it, they are dead letters."""

    def __init__(
        self,
        keyed: KeyedStream[K, T],
        assigner: WindowAssigner,
        time_of: Callable[[T], Time] | None,
        lateness: Duration | None,
        title: StepTitle,
    ) -> None:
        graph = keyed._graph
        step = graph.add(
            title, AssignTimestamps(time_of and checked_function(time_of)), keyed._step
        )
        allowed = checked_lateness(lateness, time_of)
        if time_of:
            step = graph.add(title, WindowWatermarks(allowed, assigner), step)
        super().__init__(graph, step)
        self.late = DataStream(graph, graph.add(title, SelectLate(assigner), step))
        self._assigner, self._by_event_time = assigner, bool(time_of)
        self._closes = not time_of or lateness is not None

    def count(self, *, name: str | None = None) -> Windows[K, int]:
        return self._windows(COUNT, name)

    def sum(self, amount_of: Callable[[T], N], *, name: str | None = None) -> Windows[K, N]:
        return self._windows(sum_aggregation(checked_function(amount_of)), name)

    def top(
        self, k: int, by: Callable[[T], Any], *, name: str | None = None
    ) -> Windows[K, list[T]]:
        return self._windows(top_aggregation(checked_positive(k, "k"), checked_function(by)), name)

    @overload
    def aggregate(
        self,
        start: Callable[[], A],
        add: Callable[[A, T], A],
        merge: Callable[[A, A], A] | None = None,
        *,
        name: str | None = None,
    ) -> Windows[K, A]: ...
    @overload
    def aggregate(
        self,
        start: Callable[[], A],
        add: Callable[[A, T], A],
        merge: Callable[[A, A], A] | None = None,
        *,
        finish: Callable[[A], V],
        name: str | None = None,
    ) -> Windows[K, V]: ...
    def aggregate(
        self,
        start: Callable[[], A],
        add: Callable[[A, T], A],
        merge: Callable[[A, A], A] | None = None,
        *,
        finish: Callable[[A], Any] | None = None,
        name: str | None = None,
    ) -> Windows[K, Any]:
        return self._windows(
            custom_aggregation(checked_function(start), checked_function(add), merge, finish), name
        )

    def _windows(self, aggregation: Aggregation, name: str | None) -> Windows[K, Any]:
        graph, assigner, title = (
            self._graph,
            self._assigner,
            self._graph.title(aggregation.kind, name),
        )
        timing = assigner, self._by_event_time, self._closes
        if isinstance(assigner, SlidingAssigner):
            step = graph.add(title, AssignWindows(assigner, aggregation), self._step)
            return Windows(graph, graph.add(title, SlidingWindows(aggregation, *timing), step))
        if aggregation.merge is None:
            raise TopologyError(
                "One record can unite two sessions, so aggregate() needs merge= here."
            )
        step = graph.add(title, BeginSessions(assigner, aggregation), self._step)
        return Windows(graph, graph.add(title, SessionWindows(aggregation, *timing), step))


class Table(TablePanelMethods[K, V], StatefulStream[K, V, Entry[K, V]], Generic[K, V]):
    """An aggregate for each key.

    On finite input, its rows are the final entries, in order of key. On endless input, and to keyed
    sinks, they are updates: after each batch, the entries that changed.
    """

    def top(
        self, k: int, by: Callable[[V], Any] | None = None, *, name: str | None = None
    ) -> DataStream[list[Entry[K, V]]]:
        """The `k` entries of largest value as one row: at the end, or whenever they change."""
        top = TopOfTable(checked_positive(k, "k"), by or identity)
        return DataStream(self._graph, self._add_step("top", name, top))


class Windows(WindowPanelMethods[K, V], StatefulStream[K, NoReturn, Window[K, V]], Generic[K, V]):
    """An aggregate for each key and window, given once, when the window closes."""

    def top(
        self, k: int, by: Callable[[V], Any] | None = None, *, name: str | None = None
    ) -> DataStream[Window[None, list[Entry[K, V]]]]:
        """For each window, the `k` keys of largest value."""
        k = checked_positive(k, "k")
        score_of: Callable[[V], Any] = by or identity
        return self.across_keys(
            lambda entries: nlargest(k, entries, lambda entry: score_of(entry.value)), name=name
        )

    def across_keys(
        self, function: Callable[[list[Entry[K, V]]], U], *, name: str | None = None
    ) -> DataStream[Window[None, U]]:
        """One row for each window, whose value `function` makes of its entries, in order of key."""
        return DataStream(
            self._graph, self._add_step("across_keys", name, AcrossKeys(checked_function(function)))
        )
