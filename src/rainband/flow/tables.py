"""The streams that aggregates give."""

from collections.abc import Callable
from heapq import nlargest
from typing import Any, Generic, NoReturn, TypeVar

from rainband.flow.operators.overviews import AcrossKeys, TopOfTable
from rainband.flow.panels.methods import ShowableTable, ShowableWindows
from rainband.flow.results import Entry, Window
from rainband.flow.stream_base import checked, itself, positive
from rainband.flow.streams import DataStream, StatefulStream

U = TypeVar("U")
K = TypeVar("K")
V = TypeVar("V")


class Table(ShowableTable[K, V], StatefulStream[K, V, Entry[K, V]], Generic[K, V]):
    """An aggregate for each key.

    On finite input, its rows are the final entries, in order of key. On endless input, and to keyed
    sinks, they are updates: after each batch, the entries that changed.
    """

    def top(
        self, k: int, by: Callable[[V], Any] | None = None, *, name: str | None = None
    ) -> DataStream[list[Entry[K, V]]]:
        """The `k` entries of largest value as one row: at the end, or whenever they change."""
        top = TopOfTable(positive(k, "k"), by or itself)
        return DataStream(self._graph, self._then("top", name, top))


class Windows(ShowableWindows[K, V], StatefulStream[K, NoReturn, Window[K, V]], Generic[K, V]):
    """An aggregate for each key and window, given once, when the window closes."""

    def top(
        self, k: int, by: Callable[[V], Any] | None = None, *, name: str | None = None
    ) -> DataStream[Window[None, list[Entry[K, V]]]]:
        """For each window, the `k` keys of largest value."""
        k = positive(k, "k")
        score_of: Callable[[V], Any] = by or itself
        return self.across_keys(
            lambda entries: nlargest(k, entries, lambda entry: score_of(entry.value)), name=name
        )

    def across_keys(
        self, function: Callable[[list[Entry[K, V]]], U], *, name: str | None = None
    ) -> DataStream[Window[None, U]]:
        """One row for each window, whose value `function` makes of its entries, in order of key."""
        return DataStream(
            self._graph, self._then("across_keys", name, AcrossKeys(checked(function)))
        )
