"""The stream classes of the fluent API. Every method returns a new stream, and changes none.

They share one module because each kind of stream leads to the others. They only check arguments
and add steps to the graph: the work is done in `operators`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import tzinfo
from functools import partial
from heapq import nlargest
from operator import itemgetter
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    Never,
    NoReturn,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

from rainband.core.errors import TopologyError
from rainband.flow import collect, columns, timed_steps
from rainband.flow.event_time import TimeOf, add_timestamps, timing_of
from rainband.flow.graph import Graph, StepTitle, checked_name
from rainband.flow.key_context import KeyContext
from rainband.flow.learning.steps import add_learning_steps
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
from rainband.flow.operators.base import Operator
from rainband.flow.operators.calendar import calendar_and_lengths
from rainband.flow.operators.endpoints import Prepare, ReadCalls, Reply, Write
from rainband.flow.operators.joins import RIGHT
from rainband.flow.operators.keyed import KeyQuery, Lookup, answer_query
from rainband.flow.operators.models import AskModel, RunModel
from rainband.flow.operators.record_join import Join
from rainband.flow.operators.sessions import BeginSessions, SessionWindows
from rainband.flow.operators.sliding import AssignWindows, SlidingWindows
from rainband.flow.operators.stateless import (
    Filter,
    FlatMap,
    KeyBy,
    Map,
    MapAroundRecord,
    MapBatch,
    MergeStreams,
    frozen,
)
from rainband.flow.operators.watermarks import SelectLate, WindowWatermarks
from rainband.flow.operators.windows import (
    CalendarAssigner,
    SessionAssigner,
    SlidingAssigner,
    WindowAssigner,
)
from rainband.flow.panels.methods import (
    FlatTablePanelMethods,
    FlatWindowPanelMethods,
    PanelMethods,
    TablePanelMethods,
    WindowPanelMethods,
)
from rainband.flow.results import Entry, Pair, Prediction, Sample, Window
from rainband.flow.sink import Sink
from rainband.flow.stream_base import (
    BaseStream,
    checked_function,
    checked_positive,
    identity,
    is_expression,
)
from rainband.flow.times import SECOND, Duration, Time, duration_micros

if TYPE_CHECKING:
    import polars as pl

    from rainband.flow.columns.aggregations import Aggregation as ColumnAggregation

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")
T = TypeVar("T")
A = TypeVar("A")
N = TypeVar("N")

Column: TypeAlias = "str | pl.Expr"
Columns: TypeAlias = "Column | Sequence[Column]"
Row = dict[str, Any]
JoinTime: TypeAlias = "TimeOf[T | U] | tuple[TimeOf[T], TimeOf[U]]"

MAX_WINDOWS_PER_RECORD = 10_000


class DataStream(PanelMethods[T_co]):
    """An ordered stream of records. A step must not change a record, since others may share it.

    A function may be called more than once for a record. If it keeps raising, the record goes to
    the dead letters. A step's `name` identifies it there, in messages and in the state.
    """

    def map(self, function: Callable[[T_co], U], *, name: str | None = None) -> DataStream[U]:
        return _chain(self, "map", name, Map(checked_function(function)))

    def filter(
        self, keep: Callable[[T_co], object] | Column, *more: Column, name: str | None = None
    ) -> DataStream[T_co]:
        """Keep the records for which a function, or else every expression, is true."""
        if more or _is_column(keep):
            step = columns.steps.add_filter(self._graph, self._step, (keep, *more), name)
            return DataStream(self._graph, step)
        return _chain(self, "filter", name, Filter(checked_function(cast(Any, keep))))

    def select(self, *exprs: Columns, **named: object) -> DataStream[Row]:
        """Keep only these columns and expressions. Text given as `name=` names the step."""
        step = columns.steps.add_select(self._graph, self._step, "select", exprs, named)
        return DataStream(self._graph, step)

    def with_columns(self, *exprs: Columns, **named: object) -> DataStream[Row]:
        """Add or replace columns. Text given as `name=` names the step."""
        step = columns.steps.add_select(self._graph, self._step, "with_columns", exprs, named)
        return DataStream(self._graph, step)

    def flat_map(
        self, function: Callable[[T_co], Iterable[U]], *, name: str | None = None
    ) -> DataStream[U]:
        return _chain(self, "flat_map", name, FlatMap(checked_function(function)))

    def map_batch(
        self, function: Callable[[list[T_co]], Iterable[U]], *, name: str | None = None
    ) -> DataStream[U]:
        """Replace each list of records by any number of records. The lists' sizes are arbitrary."""
        return _chain(self, "map_batch", name, MapBatch(checked_function(function)))

    def map_polars(
        self, function: Callable[[Any], Any], *, name: str | None = None
    ) -> DataStream[Any]:
        """Like `map_batch`, but from a Polars DataFrame to a DataFrame or to records.

        Dicts, named tuples and dataclasses give columns. Other records are the column `value`.
        The rows of a returned DataFrame become dicts.
        """
        from rainband.flow.columns.map_frames import MapPolars  # Polars is slow to import.

        return _chain(self, "map_polars", name, MapPolars(checked_function(function)))

    def map_arrow(
        self, function: Callable[[Any], Any], *, name: str | None = None
    ) -> DataStream[Any]:
        """Like `map_polars`, with a `pyarrow.Table`."""
        from rainband.flow.columns.map_frames import MapArrow

        return _chain(self, "map_arrow", name, MapArrow(checked_function(function)))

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
        return _chain(self, "map_async", name, operator)

    def branch(
        self, test: Callable[[T_co], object] | Column
    ) -> tuple[DataStream[T_co], DataStream[T_co]]:
        """Return two streams: the records that pass the test, and the others."""
        graph = self._graph
        if _is_column(test):
            passed, others = columns.steps.add_branch(graph, self._step, test)
            return DataStream(graph, passed), DataStream(graph, others)
        title, side_title = graph.title("branch"), graph.title("side")
        passes = checked_function(cast(Callable[[T_co], object], test))
        # Changing these lambdas changes the operator fingerprints in saved states.
        tested = graph.add(
            title,
            MapAroundRecord(lambda record: (bool(passes(record)), record)),
            self._step,
        )

        def side(wanted: bool) -> DataStream[T_co]:
            chosen = graph.add(side_title, Filter(lambda pair: pair[0] is wanted), tested)
            return DataStream(graph, graph.add(side_title, MapAroundRecord(itemgetter(1)), chosen))

        return side(True), side(False)

    def merge(self, *others: DataStream[U]) -> DataStream[T_co | U]:
        """Return the union of the streams. Records keep the order of their source records."""
        return DataStream(self._graph, self._add_step("merge", None, MergeStreams(), *others))

    @overload
    def key_by(
        self, key_of: Callable[[T_co], K], *, name: str | None = None
    ) -> KeyedStream[K, T_co]: ...
    @overload
    def key_by(self, *keys: Columns, name: str | None = None) -> KeyedStream[Any, T_co]: ...
    def key_by(
        self, key_of: Any = (), *more: Any, name: str | None = None
    ) -> KeyedStream[Any, T_co]:
        """Key the records by columns and expressions, or by a function. With neither, by one key.

        A key is None, a number, a string, bytes, a date, a datetime, a UUID, or a tuple of those.
        """
        graph, title = self._graph, self._graph.title("key_by", name)
        if more or _is_column(key_of) or isinstance(key_of, list | tuple):
            return KeyedStream(
                graph, columns.steps.add_key_by(graph, title, self._step, (key_of, *more))
            )
        return KeyedStream(graph, graph.add(title, KeyBy(checked_function(key_of)), self._step))

    def join(
        self,
        right: DataStream[Any],
        on: Columns | None = None,
        how: Literal["inner", "left"] = "inner",
        *,
        left_on: Columns | None = None,
        right_on: Columns | None = None,
        within: Duration | None = None,
        time: JoinTime[Any, Any] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> DataStream[Row]:
        """Emit a flat row for every pair with equal keys, or only for pairs at most `within` apart.

        As in Polars, null keys match nothing, and a right column whose name is taken gets "_right".
        With `how="left"`, an unmatched row gets nulls after `within`, or at the end.
        `time` and `lateness` replace those of the sources.
        """
        if how not in ("inner", "left"):
            raise TopologyError(f'A join cannot have how={how!r}: use "inner" or "left".')
        graph, title = self._graph, self._graph.title("join", name)
        keys = columns.steps.join_keys(on, left_on, right_on)
        inputs = self._keyed_sides(title, right, keys)
        make = partial(columns.steps.make_join, graph, right._step, keys[RIGHT], how == "left")
        return DataStream(
            graph, timed_steps.add_join(graph, title, inputs, make, within, time, lateness)
        )

    def join_asof(
        self,
        right: DataStream[Any],
        *,
        by: Columns | None = None,
        left_by: Columns | None = None,
        right_by: Columns | None = None,
        name: str | None = None,
    ) -> DataStream[Row]:
        """Add to each row the right side's latest row at or before its event time, or nulls.

        With `by`, only rows with equal keys match. Columns are named as in `join`. A tombstone on
        the right gives nulls from its time on.
        """
        graph, title = self._graph, self._graph.title("join_asof", name)
        has_keys = any(keys is not None for keys in (by, left_by, right_by))
        keys = columns.steps.join_keys(by, left_by, right_by, "by") if has_keys else ([], [])
        inputs = self._keyed_sides(title, right, keys)
        join = columns.steps.make_asof_join(graph, right._step, keys[RIGHT])
        return DataStream(graph, timed_steps.add_asof_join(graph, title, inputs, join))

    def distinct(
        self, *, expire_after: Duration | None = None, name: str | None = None
    ) -> StatefulStream[T_co, bool, T_co]:
        """Drop repeats of keys, or of dicts and lists of keys. For other records, use `key_by`."""
        return self.key_by(frozen).distinct(expire_after=expire_after, name=name)

    def through(
        self,
        make: Callable[[], Model[T_co, U]],
        *,
        replicated: bool = False,
        name: str | None = None,
    ) -> DataStream[U]:
        """Pass the records, in order, through the one large `Model` that `make` returns.

        If `replicated`, every task absorbs all the records, and applies only its share.
        """
        operator = RunModel(checked_function(make), is_single=not replicated)
        return _chain(self, "model", name, operator)

    def ask(self, model: DataStream[Any]) -> DataStream[Any]:
        """Query a `through` step with each record. Answers are as of the end of its batch."""
        if not isinstance(self._graph.steps[host := self._step_of(model)].operator, RunModel):
            raise TopologyError("ask() takes the stream that through() returned.")
        step = self._graph.add(self._graph.title("ask"), AskModel(), self._step, host=host)
        return DataStream(self._graph, step)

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
    ) -> LearningStream[T_co]:
        """Predict for each record with a copy of a River model, which then learns from it.

        Args:
            features: Returns the model's input. With no `label`, the default is the whole record.
            label: Returns a record's label, or None. With `labels`, it is called on their rows.
            metric: A River metric, for the dashboard. The default depends on the model.
            time: Returns the event time of a record, and of a row of `labels`.
            delay: How long after its record a label becomes known.
            labels: A stream of labels, each for the record that has the same `id`.
            wait: How long a record waits for its label. Then it gets the `default`, if any.
        """
        step = add_learning_steps(
            self,
            model,
            features=features,
            label=label,
            metric=metric,
            time=time,
            delay=delay,
            labels=labels,
            id=id,
            wait=wait,
            default=default,
            name=name,
        )
        return LearningStream(self._graph, step)

    def sample(
        self,
        size: int,
        *,
        by: Callable[[T_co], Any] | None = None,
        window: Duration | None = None,
        time: Callable[[T_co], Time] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> SampledStream[T_co]:
        """Draw a uniform sample of `size` records, without replacement. They must be plain data.

        Args:
            by: Returns a record's group, as a key. Each group has a sample of its own.
            window: Sample only the records within this duration of the latest time.
            time: Returns a record's event time. Without it, processing time is used.
            seed: By default a random seed is drawn, and kept in the state.
        """
        from rainband.flow.sampling.steps import add_sampling_steps  # NumPy is slow to import.

        step = add_sampling_steps(
            self._graph, self._step, size, by=by, window=window, time=time, seed=seed, name=name
        )
        return SampledStream(self._graph, step)

    def write(self, sink: Sink[T_co], *, name: str | None = None) -> None:
        if not isinstance(sink, Sink):
            raise TopologyError(
                f"write() takes a sink, not a {type(sink).__name__}: use write_jsonl(path), "
                "call_each(function) or another from rainband.connectors."
            )
        title = self._graph.title("show" if sink.is_immediate else "write", name)
        self._graph.add(title, Write(sink), self._graph.add(title, Prepare(sink), self._step))

    def preview(self, rows: int = 10, *, timeout: Duration = 10) -> pl.DataFrame:
        """Run the steps that lead here until they give `rows` rows, and return those as a frame.

        No sink is written. On unbounded input it waits at most `timeout`.
        """
        secs = duration_micros(timeout, "timeout") / SECOND
        return collect.preview(self._graph, self._step, checked_positive(rows, "rows"), secs)

    def collect(self) -> pl.DataFrame:
        """Run the steps that lead here over all their input, and return the rows as a frame."""
        return collect.collect(self._graph, self._step)

    def reply(self, answer: Callable[[list[T_co]], object] = list) -> None:
        """End a function's stream. The caller gets `answer(rows)`, for all the call's rows."""
        self._reply(lambda _, rows: answer(rows))

    def _keyed_sides(
        self, title: StepTitle, right: DataStream[Any], keys: Sequence[Sequence[pl.Expr]]
    ) -> list[int]:
        if not isinstance(right, DataStream):
            raise TopologyError(
                "The right side of a join must be a stream without keys: leave key_by() off, "
                "or for a Polars frame use flow.read(read_values(frame))."
            )
        return [
            columns.steps.add_key_by(self._graph, title, side, side_keys)
            for side, side_keys in zip((self._step, self._step_of(right)), keys, strict=True)
        ]

    def _reply(self, answer: Callable[[str, list[Any]], object]) -> None:
        step = self._graph.steps[self._step]
        while step.inputs:
            step = self._graph.steps[step.inputs[0]]
        if not isinstance(step.operator, ReadCalls):
            raise TopologyError("Only a stream from flow.function() can reply: use write().")
        self._add_step("reply", None, Reply(step.operator.function, answer))


class KeyedStream(BaseStream, Generic[K, T]):
    """Records with keys. Its steps process each key's records in order, and keep keyed state."""

    def agg(self, *unnamed: Never, **aggregates: ColumnAggregation | str) -> FlatTable[K]:
        """Keep these functions of `rainband.agg` for each key. Text as `name=` names the step."""
        return FlatTable(
            self._graph, *columns.steps.add_agg(self._graph, self._step, unnamed, aggregates)
        )

    def count(self, *, name: str | None = None) -> Table[K, int]:
        return self._table(COUNT, name)

    def sum(self, amount_of: Callable[[T], N], *, name: str | None = None) -> Table[K, N]:
        return self._table(sum_aggregation(checked_function(amount_of)), name)

    def top(self, k: int, by: Callable[[T], Any], *, name: str | None = None) -> Table[K, list[T]]:
        """Keep each key's `k` records with the largest score, the largest first."""
        return self._table(top_aggregation(checked_positive(k, "k"), checked_function(by)), name)

    def latest(self, *, name: str | None = None) -> Table[K, T]:
        """Keep each key's last record, as a table for `lookup`. A tombstone deletes its key."""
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

        With `merge`, each task combines its own records before the shuffle, so the result must not
        depend on their order. `add` and `merge` may change their first argument, and return it.
        """
        return self._table(
            custom_aggregation(checked_function(start), checked_function(add), merge, finish), name
        )

    def distinct(
        self, *, expire_after: Duration | None = None, name: str | None = None
    ) -> StatefulStream[K, bool, T]:
        """Emit each key's first record. The key expires `expire_after` that record.

        Expiry goes by event time if the records have it, and otherwise by the clock.
        """
        graph, title = self._graph, self._graph.title("distinct", name)
        return StatefulStream(
            graph, timed_steps.add_distinct(graph, title, self._step, expire_after)
        )

    def stateful_map(
        self,
        function: Callable[[A | None, T], tuple[A | None, U]],
        *,
        expire_after: Duration | None = None,
        name: str | None = None,
    ) -> StatefulStream[K, A, U]:
        """Call `function(state, record)`, which returns the key's new state and one output.

        The state is plain data, and None at first. The key is deleted when its new state is None,
        or when it has had no record for `expire_after`, by event time if the records have it.
        """
        checked_function(function)

        # Changing this function changes the operator fingerprints in saved states.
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
        """Like `stateful_map`, with any number of outputs."""
        graph, title = self._graph, self._graph.title("stateful", name)
        step = timed_steps.add_stateful(graph, title, self._step, function, expire_after)
        return StatefulStream(graph, step)

    def in_time_order(self, *, name: str | None = None) -> KeyedStream[K, T]:
        """Hold each record until the watermark reaches it, and emit them in order of event time."""
        graph, title = self._graph, self._graph.title("sort", name)
        step = timed_steps.add_sort(graph, title, self._step)
        if graph.steps[self._step].operator.gives_columns:
            step = columns.steps.rekeyed(graph, title, self._step, step)
        return KeyedStream(graph, step)

    def process(
        self,
        on_record: Callable[[KeyContext[K], T], Iterable[U] | None],
        on_timer: Callable[[KeyContext[K], str], Iterable[U] | None] | None = None,
        *,
        in_order: bool = True,
        name: str | None = None,
    ) -> StatefulStream[K, Any, U]:
        """Call `on_record(context, record)`, and `on_timer(context, name)` for each due timer.

        Both may change the key's state and timers, and may yield or return any number of outputs.

        Args:
            in_order: Whether records with event time wait for the watermark, so that records and
                timers come in order of time. If false, records come as they arrive.
        """
        graph, title = self._graph, self._graph.title("process", name)
        step = timed_steps.add_process(
            graph, title, self._step, on_record, on_timer, in_order=in_order
        )
        return StatefulStream(graph, step)

    def lookup(self, table: StatefulStream[K, V, Any]) -> DataStream[Pair[T, V | None]]:
        """Pair each record with the table's value for its key, after reading all the table."""
        if not isinstance(table, StatefulStream) or isinstance(table, Windows | FlatWindows):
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
        """Emit every pair of records with equal keys, or only pairs at most `within` apart.

        Args:
            time: Gives a record's event time, or is a pair with one for each side. The default is
                the sources' event time, or if they have none, processing time.
            lateness: How far out of order records may be. The default is 10 s on unbounded input,
                and no limit on bounded input.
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
        """Like `join`. An unmatched record is paired with None after `within`, or at the end."""
        return self._join(right, True, within, time, lateness, name)

    def tumbling(
        self,
        size: Duration,
        *,
        zone: str | tzinfo | None = None,
        time: TimeOf[T] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> WindowedStream[K, T]:
        """Assign records to consecutive windows of one size.

        Args:
            size: A length of time, or a number of calendar months, such as "3mo".
            zone: The time zone, such as "Europe/Berlin", whose days, weeks or months the windows
                follow. Their `start` and `end` are in that zone. The default is UTC.
            time: Gives a record's event time. The default is the source's event time, or if it
                has none, processing time.
            lateness: How far the watermark trails the latest event time. The default is 10 s on
                unbounded input. On bounded input, by default windows stay open and nothing is late.
        """
        return self.sliding(size, size, zone=zone, time=time, lateness=lateness, name=name)

    def sliding(
        self,
        size: Duration,
        every: Duration,
        *,
        zone: str | tzinfo | None = None,
        time: TimeOf[T] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> WindowedStream[K, T]:
        """Assign records to overlapping windows that begin `every` apart. See `tumbling`."""
        calendar, *lengths = calendar_and_lengths(size, every, zone)
        grid = SlidingAssigner(*lengths)
        assigner = CalendarAssigner(calendar, grid) if calendar else grid
        if not 1 <= grid.size / grid.every <= MAX_WINDOWS_PER_RECORD:
            raise TopologyError(
                f"A window's size must be 1 to {MAX_WINDOWS_PER_RECORD:,} times `every`."
            )
        return WindowedStream(self, assigner, time, lateness, self._graph.title("window", name))

    def sessions(
        self,
        gap: Duration,
        *,
        time: TimeOf[T] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> WindowedStream[K, T]:
        """Assign records to windows that end after a `gap` with no record. See `tumbling`."""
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
        graph, title = self._graph, self._graph.title("join", name)
        inputs, make = [self._step, self._step_of(right)], partial(Join, keeps_unmatched)
        return StatefulStream(
            graph, timed_steps.add_join(graph, title, inputs, make, within, time, lateness)
        )


class WindowedStream(BaseStream, Generic[K, T]):
    """Keyed records in windows. An aggregate makes one row for each key and window."""

    late: DataStream[T]
    """Records that came after their windows closed. They are dead letters if nothing reads this."""

    def __init__(
        self,
        keyed: KeyedStream[K, T],
        assigner: WindowAssigner,
        time_of: TimeOf[T] | None,
        lateness: Duration | None,
        title: StepTitle,
    ) -> None:
        graph, step = keyed._graph, keyed._step
        by_event_time, max_lateness, own_lateness = timing_of(graph, [step], time_of, lateness)
        if time_of is not None or not by_event_time:
            step = add_timestamps(graph, title, step, time_of)
        if by_event_time:
            step = graph.add(
                title, WindowWatermarks(max_lateness, assigner), step, lateness=own_lateness
            )
        super().__init__(graph, step)
        self.late = DataStream(graph, graph.add(title, SelectLate(assigner), step))
        self._assigner, self._by_event_time = assigner, by_event_time
        self._closes = not by_event_time or max_lateness is not None

    def agg(self, *unnamed: Never, **aggregates: ColumnAggregation | str) -> FlatWindows[K]:
        """Compute these functions of `rainband.agg` for each key and window."""
        timing = columns.steps.WindowTiming(self._assigner, self._by_event_time, self._closes)
        return FlatWindows(
            self._graph,
            *columns.steps.add_agg(self._graph, self._step, unnamed, aggregates, timing),
        )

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
        graph, assigner = self._graph, self._assigner
        title = graph.title(aggregation.kind, name)
        timing = assigner, self._by_event_time, self._closes
        if not isinstance(assigner, SessionAssigner):
            step = graph.add(title, AssignWindows(assigner, aggregation), self._step)
            return Windows(graph, graph.add(title, SlidingWindows(aggregation, *timing), step))
        if aggregation.merge is None:
            raise TopologyError(
                "One record can merge two sessions, so aggregate() needs merge= here."
            )
        step = graph.add(title, BeginSessions(assigner, aggregation), self._step)
        return Windows(graph, graph.add(title, SessionWindows(aggregation, *timing), step))


class StatefulStream(DataStream[T_co], Generic[K, V, T_co]):
    """The output of a step that holds a `V` for each key `K`, which other steps may look up."""

    def expose(self, function: str) -> None:
        """Let `rainband call FUNCTION KEY` query a key's state, or all of it if given no key."""
        calls = add_function(self._graph, function)
        entries = self._graph.add(
            self._graph.title("query"), KeyQuery(), calls._step, host=self._step
        )
        DataStream[Any](self._graph, entries)._reply(answer_query)


class Table(TablePanelMethods[K, V], StatefulStream[K, V, Entry[K, V]], Generic[K, V]):
    """An aggregate for each key.

    On bounded input, its rows are the final entries, in order of key. On unbounded input, and to
    keyed sinks, they are updates: after each batch, the entries that changed.
    """

    def top(
        self, k: int, by: Callable[[V], Any] | None = None, *, name: str | None = None
    ) -> DataStream[list[Entry[K, V]]]:
        """Emit the `k` largest entries as one row: at the end, or whenever they change."""
        return _chain(self, "top", name, TopOfTable(checked_positive(k, "k"), by or identity))


class Windows(WindowPanelMethods[K, V], StatefulStream[K, NoReturn, Window[K, V]], Generic[K, V]):
    """An aggregate for each key and window, emitted once, when the window closes."""

    def top(
        self, k: int, by: Callable[[V], Any] | None = None, *, name: str | None = None
    ) -> DataStream[Window[None, list[Entry[K, V]]]]:
        """Emit each window's `k` keys with the largest values."""
        k = checked_positive(k, "k")
        score_of: Callable[[V], Any] = by or identity
        # Changing these lambdas changes the operator fingerprints in saved states.
        return self.across_keys(
            lambda entries: nlargest(k, entries, lambda entry: score_of(entry.value)), name=name
        )

    def across_keys(
        self, function: Callable[[list[Entry[K, V]]], U], *, name: str | None = None
    ) -> DataStream[Window[None, U]]:
        """Emit one row per window, with `function` of the window's entries in order of key."""
        return _chain(self, "across_keys", name, AcrossKeys(checked_function(function)))


class FlatTable(FlatTablePanelMethods, StatefulStream[K, Row, Row], Generic[K]):
    """Like a `Table`, with flat rows: the keys and the aggregates. A key's value is a dict."""

    def __init__(self, graph: Graph, step: int, first_aggregate: str) -> None:
        super().__init__(graph, step)
        self._first_aggregate = first_aggregate


class FlatWindows(FlatWindowPanelMethods, StatefulStream[K, NoReturn, Row], Generic[K]):
    """Like `Windows`, with flat rows: the keys, `start`, `end` and the aggregates."""

    def __init__(self, graph: Graph, step: int, first_aggregate: str) -> None:
        super().__init__(graph, step)
        self._first_aggregate = first_aggregate


class LearningStream(DataStream[Prediction[T_co]]):
    """The predictions of `DataStream.learn`."""

    def expose(self, function: str, *, outlives_input: bool = True) -> None:
        """Let `rainband call FUNCTION RECORD` get a prediction, or the metric if given no record.

        With `outlives_input`, the flow goes on answering after its input has ended.
        """
        from rainband.flow.learning.operators import AskLearner  # It needs River.

        graph = self._graph
        calls = add_function(graph, function, outlives_input=outlives_input)
        answers = graph.add(graph.title("ask"), AskLearner(), calls._step, host=self._step)
        DataStream[Any](graph, answers).reply(itemgetter(0))


class SampledStream(DataStream[T]):
    """The sampled records, emitted when the input ends: by group, and in their original order."""

    @property
    def _sample(self) -> int:
        """The step that holds the sample."""
        return self._graph.steps[self._step].inputs[0]

    def updates(self) -> DataStream[Sample[T]]:
        """Emit each group's sample as one row: at the end, or on unbounded input as it changes."""
        title = self._graph.steps[self._sample].title
        return DataStream(self._graph, self._graph.add(title, MergeStreams(), self._sample))

    def expose(self, function: str) -> None:
        """Let `rainband call FUNCTION [GROUP]` get the sample and the stream's estimated size."""
        from rainband.flow.sampling.steps import add_sample_reply

        calls = add_function(self._graph, function)
        add_sample_reply(self._graph, self._sample, calls._step, function)

    def show(self, title: str = "Sample") -> None:
        """Show the sample, and the stream's estimated size, on the dashboard."""
        from rainband.flow.sampling.steps import add_sample_panels

        add_sample_panels(self._graph, self._sample, title)


def add_function(graph: Graph, function: str, *, outlives_input: bool = True) -> DataStream[str]:
    checked_name(function, "a function")
    operators = (step.operator for step in graph.steps)
    if any(
        isinstance(operator, ReadCalls) and operator.function == function for operator in operators
    ):
        raise TopologyError(f"The flow has two functions called {function!r}: rename one.")
    calls = ReadCalls(function, outlives_input)
    return DataStream(graph, graph.add(graph.title("function"), calls))


def _is_column(given: object) -> bool:
    return isinstance(given, str) or is_expression(given)


def _chain(stream: BaseStream, kind: str, name: str | None, operator: Operator) -> DataStream[Any]:
    return DataStream(stream._graph, stream._add_step(kind, name, operator))
