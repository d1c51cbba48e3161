"""A stream whose records are in windows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from rainband.core.errors import TopologyError
from rainband.flow.graph import Title
from rainband.flow.operators.aggregates import (
    COUNTING,
    Aggregation,
    custom,
    keeping_top,
    summing,
)
from rainband.flow.operators.clock import Clock, Late, Stamp
from rainband.flow.operators.shapes import Shape, Sliding
from rainband.flow.operators.windows import (
    AssignWindows,
    BeginSessions,
    SessionWindows,
    SlidingWindows,
)
from rainband.flow.stream_base import BaseStream, checked, lateness_of, positive
from rainband.flow.streams import DataStream
from rainband.flow.tables import Windows
from rainband.flow.times import Duration, Time

if TYPE_CHECKING:
    from rainband.flow.keyed_streams import KeyedStream

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")
A = TypeVar("A")
N = TypeVar("N")


class WindowedStream(BaseStream, Generic[K, T]):
    """Keyed records in windows. Its aggregates are those of `KeyedStream`."""

    late: DataStream[T]
    """Records that came after their windows closed. If no step reads it, they are dead letters."""

    def __init__(
        self,
        keyed: "KeyedStream[K, T]",
        shape: Shape,
        time_of: Callable[[T], Time] | None,
        lateness: Duration | None,
        title: Title,
    ) -> None:
        graph = keyed._graph
        step = graph.add(title, Stamp(time_of and checked(time_of)), keyed._step)
        allowed = lateness_of(lateness, time_of)
        if time_of:
            step = graph.add(title, Clock(allowed, shape), step)
        super().__init__(graph, step)
        self.late = DataStream(graph, graph.add(title, Late(shape), step))
        self._shape, self._by_event_time = shape, bool(time_of)
        self._closes = not time_of or lateness is not None

    def count(self, *, name: str | None = None) -> Windows[K, int]:
        return self._windows(COUNTING, name)

    def sum(self, amount_of: Callable[[T], N], *, name: str | None = None) -> Windows[K, N]:
        return self._windows(summing(checked(amount_of)), name)

    def top(
        self, k: int, by: Callable[[T], Any], *, name: str | None = None
    ) -> Windows[K, list[T]]:
        return self._windows(keeping_top(positive(k, "k"), checked(by)), name)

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
        return self._windows(custom(checked(start), checked(add), merge, finish), name)

    def _windows(self, aggregation: Aggregation, name: str | None) -> Windows[K, Any]:
        graph, shape, title = self._graph, self._shape, self._graph.title(aggregation.kind, name)
        timing = shape, self._by_event_time, self._closes
        if isinstance(shape, Sliding):
            step = graph.add(title, AssignWindows(shape, aggregation), self._step)
            return Windows(graph, graph.add(title, SlidingWindows(aggregation, *timing), step))
        if aggregation.merge is None:
            raise TopologyError(
                "One record can unite two sessions, so aggregate() needs merge= here."
            )
        step = graph.add(title, BeginSessions(shape, aggregation), self._step)
        return Windows(graph, graph.add(title, SessionWindows(aggregation, *timing), step))
