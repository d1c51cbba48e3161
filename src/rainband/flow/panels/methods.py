"""The methods that put a stream on the dashboard."""

from collections.abc import Callable
from datetime import date
from numbers import Number
from operator import attrgetter, itemgetter
from typing import Any, Generic, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow.operators.aggregates import TopOfTable
from rainband.flow.panels.steps import PanelBuilder
from rainband.flow.panels.summarizers import (
    MAX_ROWS,
    Points,
    Rate,
    RowFunction,
    Summarizer,
    TopRows,
    Total,
)
from rainband.flow.results import Entry, Window
from rainband.flow.stream_base import BaseStream, checked_function, checked_positive

T_co = TypeVar("T_co", covariant=True)
K = TypeVar("K")
V = TypeVar("V")

_key, _start, _value = attrgetter("key"), attrgetter("start"), attrgetter("value")


class PanelMethods(BaseStream, Generic[T_co]):
    """A panel's `name` is its id in the API and the state. The default is made from the title."""

    def show_counter(
        self, title: str, amount_of: Callable[[T_co], Any] | None = None, *, name: str | None = None
    ) -> None:
        """Show how many rows there are, or the sum of their amounts."""
        self._show(PanelBuilder(self._graph, title, name), Total(_optional(amount_of)))

    def show_table(
        self,
        title: str,
        *,
        by: Callable[[T_co], Any] | None = None,
        columns: Callable[[T_co], object] | None = None,
        rows: int = 20,
        name: str | None = None,
    ) -> None:
        """Show the newest rows, or the rows with the largest score `by`.

        Args:
            columns: Returns what to show of a row, as a dict, a named tuple or a dataclass.
        """
        if checked_positive(rows, "rows") > MAX_ROWS:
            raise TopologyError(f"A table shows at most {MAX_ROWS} rows: ask for fewer.")
        builder, step = PanelBuilder(self._graph, title, name), self._graph.steps[self._step]
        if isinstance(top := step.operator, TopOfTable):  # Each of its rows is a whole table.
            if by or columns:
                raise TopologyError("For by= or columns=, call show_table() in place of top().")
            top_rows = TopRows(min(rows, top.k), lambda entry: top.score_of(entry.value), None)
            builder.table(step.inputs[0], top_rows)
        else:
            self._show(builder, TopRows(rows, _optional(by) or self._score(), _optional(columns)))

    def show_line(
        self,
        title: str,
        y: Callable[[T_co], Any] | None = None,
        *,
        x: Callable[[T_co], float | date | str] | None = None,
        series: Callable[[T_co], object] | None = None,
        name: str | None = None,
    ) -> None:
        """Chart the rows per second, or each row's `y`.

        Args:
            x: Returns a number or a time. The default is the second when the row was processed.
            series: Returns the name of the row's line.
        """
        builder = PanelBuilder(self._graph, title, name)
        if y:
            self._show(builder, Points(checked_function(y), _optional(x), _optional(series), title))
        elif x or series:
            raise TopologyError("With x= or series=, show_line() needs y= too.")
        else:
            self._show(builder, Rate(title))

    def _score(self) -> RowFunction | None:
        return None

    def _show(self, builder: PanelBuilder, summarizer: Summarizer) -> None:
        builder.stream(self._step, summarizer)


class _BaseTablePanelMethods(PanelMethods[T_co]):
    """A table's panels show its current rows. `show_table` has the largest values first."""

    def show_line(
        self,
        title: str,
        y: Callable[[T_co], Any] | None = None,
        *,
        x: Callable[[T_co], float | date | str] | None = None,
        series: Callable[[T_co], object] | None = None,
        by: Callable[[T_co], Any] | None = None,
        name: str | None = None,
    ) -> None:
        """Chart how `y` has changed, for the keys with the largest score `by`, or else `y`.

        With `x`, each row is a point instead.
        """
        y = _optional(y) or self._default_y()
        if (x and by) or (series and not x):
            raise TopologyError("On a table, series= needs x=, and by= cannot be used with x=.")
        if x:
            super().show_line(title, y, x=x, series=series, name=name)
        else:
            PanelBuilder(self._graph, title, name).history(self._step, y, _optional(by) or y)

    def _default_y(self) -> RowFunction:
        return _value

    def _show(self, builder: PanelBuilder, summarizer: Summarizer) -> None:
        builder.table(self._step, summarizer)


class TablePanelMethods(_BaseTablePanelMethods[Entry[K, V]]):
    """The panels of a table of entries."""

    def _score(self) -> RowFunction:
        return _size


class WindowPanelMethods(PanelMethods[Window[K, V]]):
    """These panels include the windows that are still open. `show_table` has the newest first."""

    def show_line(
        self,
        title: str,
        y: Callable[[Window[K, V]], Any] | None = None,
        *,
        x: Callable[[Window[K, V]], float | date | str] | None = None,
        series: Callable[[Window[K, V]], object] | None = None,
        name: str | None = None,
    ) -> None:
        """Chart each window's value at its start, with a line for each key."""
        super().show_line(title, y or _value, x=x or _start, series=series or _key, name=name)

    def _score(self) -> RowFunction:
        return lambda window: (window.end, _size(window))

    def _show(self, builder: PanelBuilder, summarizer: Summarizer) -> None:
        builder.windows(self._step, summarizer)


class FlatTablePanelMethods(_BaseTablePanelMethods[dict[str, Any]]):
    """The panels of the flat rows of `agg`. Its first aggregate is the default value."""

    _first_aggregate: str

    def _default_y(self) -> RowFunction:
        return itemgetter(self._first_aggregate)

    def _score(self) -> RowFunction:
        return lambda row: _number_or_none(row[self._first_aggregate])


class FlatWindowPanelMethods(PanelMethods[dict[str, Any]]):
    """Like the panels of windows, for the flat rows of `agg`."""

    _first_aggregate: str

    def show_line(
        self,
        title: str,
        y: RowFunction | None = None,
        *,
        x: RowFunction | None = None,
        series: RowFunction | None = None,
        by: RowFunction | None = None,
        name: str | None = None,
    ) -> None:
        """Chart each window's first aggregate at its start, with a line for each key.

        If there are too many lines, those with the largest score `by`, or else `y`, are kept.
        """
        points = Points(
            _optional(y) or itemgetter(self._first_aggregate),
            _optional(x) or itemgetter("start"),
            _optional(series) or _key_of_flat_window,
            title,
            _optional(by),
        )
        self._show(PanelBuilder(self._graph, title, name), points)

    def _score(self) -> RowFunction:
        return lambda row: (row["end"], _number_or_none(row[self._first_aggregate]))

    def _show(self, builder: PanelBuilder, summarizer: Summarizer) -> None:
        builder.windows(self._step, summarizer)


def _size(row: Entry[Any, Any] | Window[Any, Any]) -> Any:
    return _number_or_none(row.value)


def _key_of_flat_window(row: dict[str, Any]) -> Any:
    keys = tuple(row.values())[: list(row).index("start")]
    return keys[0] if len(keys) == 1 else keys or "all"


def _number_or_none(value: Any) -> Any:
    return value if isinstance(value, int | float | Number) and value == value else None


def _optional(function: RowFunction | None) -> RowFunction | None:
    return None if function is None else checked_function(function)
