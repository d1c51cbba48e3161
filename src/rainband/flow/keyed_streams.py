"""A stream whose records have keys."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, overload

from rainband.core.errors import TopologyError
from rainband.flow.operators.aggregates import (
    COUNTING,
    LATEST,
    Aggregate,
    Aggregation,
    custom,
    keeping_top,
    summing,
)
from rainband.flow.operators.joins import LEFT, RIGHT, Join, JoinClock, Side
from rainband.flow.operators.keyed import Distinct, StatefulFlatMap
from rainband.flow.operators.lookups import Lookup
from rainband.flow.operators.shapes import Sessions, Sliding
from rainband.flow.results import Pair
from rainband.flow.stream_base import BaseStream, checked, lateness_of, lifetime, positive
from rainband.flow.streams import DataStream, StatefulStream
from rainband.flow.tables import Table, Windows
from rainband.flow.times import Duration, Time, length_of
from rainband.flow.windowed_streams import WindowedStream

T = TypeVar("T")
U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")
A = TypeVar("A")
N = TypeVar("N")

JoinTime = Callable[[T | U], Time] | tuple[Callable[[T], Time], Callable[[U], Time]]

MAX_WINDOWS_PER_RECORD = 10_000


class KeyedStream(BaseStream, Generic[K, T]):
    """Records with keys. Its steps take each key's records in their order, and save their state."""

    def count(self, *, name: str | None = None) -> Table[K, int]:
        return self._table(COUNTING, name)

    def sum(self, amount_of: Callable[[T], N], *, name: str | None = None) -> Table[K, N]:
        return self._table(summing(checked(amount_of)), name)

    def top(self, k: int, by: Callable[[T], Any], *, name: str | None = None) -> Table[K, list[T]]:
        """Each key's `k` records of largest score, the largest first."""
        return self._table(keeping_top(positive(k, "k"), checked(by)), name)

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
        return self._table(custom(checked(start), checked(add), merge, finish), name)

    def distinct(
        self, *, expire_after: Duration | None = None, name: str | None = None
    ) -> StatefulStream[K, bool, T]:
        """Each key's first record. A key is new again `expire_after` that one was processed."""
        distinct = Distinct(lifetime(expire_after, "expire_after"))
        return StatefulStream(self._graph, self._then("distinct", name, distinct))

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
        checked(function)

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
        operator = StatefulFlatMap(lifetime(expire_after, "expire_after"), checked(function))
        return StatefulStream(self._graph, self._then("stateful", name, operator))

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
        right: "KeyedStream[K, U]",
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
        right: "KeyedStream[K, U]",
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
        shape = Sliding(length_of(size, "A window's size"), length_of(every, "every"))
        if not 1 <= shape.size / shape.every <= MAX_WINDOWS_PER_RECORD:
            raise TopologyError(
                f"A window's size must be 1 to {MAX_WINDOWS_PER_RECORD:,} times `every`."
            )
        return WindowedStream(self, shape, time, lateness, self._graph.title("window", name))

    def sessions(
        self,
        gap: Duration,
        *,
        time: Callable[[T], Time] | None = None,
        lateness: Duration | None = None,
        name: str | None = None,
    ) -> WindowedStream[K, T]:
        """Windows that end when their key has had no record for `gap`. See `tumbling`."""
        shape = Sessions(length_of(gap, "gap"))
        return WindowedStream(self, shape, time, lateness, self._graph.title("window", name))

    def _table(self, aggregation: Aggregation, name: str | None) -> Table[K, Any]:
        return Table(self._graph, self._then(aggregation.kind, name, Aggregate(aggregation)))

    def _join(
        self,
        right: "KeyedStream[K, U]",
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
        reach, allowed = lifetime(within, "within"), lateness_of(lateness, time)
        if time and not reach:
            raise TopologyError("A join has no use for time= without within=: give both.")
        graph, title = self._graph, self._graph.title("join", name)
        left_time, right_time = time if isinstance(time, tuple) else (time, time)
        inputs = [
            graph.add(title, Side(time and checked(left_time), LEFT), self._step),
            graph.add(title, Side(time and checked(right_time), RIGHT), self._step_of(right)),
        ]
        if time and reach:
            inputs = [graph.add(title, JoinClock(allowed, reach), *inputs)]
        join = Join(keeps_unmatched, reach, bool(time), allowed is not None)
        return StatefulStream(graph, graph.add(title, join, *inputs))
