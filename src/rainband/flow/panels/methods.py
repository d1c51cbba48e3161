"""The methods that put a stream on the dashboard."""

from collections.abc import Callable, Iterable
from datetime import date
from numbers import Number
from operator import attrgetter
from typing import Any, Generic, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow.operators.overviews import TopOfTable
from rainband.flow.operators.windows import Held
from rainband.flow.panels.digests import MAX_ROWS, Digest, Points, Rate, RowFunction, TopRows, Total
from rainband.flow.panels.showing import OpenWindows, Showing
from rainband.flow.results import Entry, Window
from rainband.flow.stream_base import BaseStream, checked, positive

T_co = TypeVar("T_co", covariant=True)
K = TypeVar("K")
V = TypeVar("V")

_key, _start, _value = attrgetter("key"), attrgetter("start"), attrgetter("value")


class Showable(BaseStream, Generic[T_co]):
    """A panel's `name` is its name in the API and the state. By default it is made of its title."""

    def show_counter(
        self, title: str, amount_of: Callable[[T_co], Any] | None = None, *, name: str | None = None
    ) -> None:
        """Show how many rows there are, or the sum of their amounts."""
        self._show(Showing(self._graph, title, name), Total(_optional(amount_of)))

    def show_table(
        self,
        title: str,
        *,
        by: Callable[[T_co], Any] | None = None,
        columns: Callable[[T_co], object] | None = None,
        rows: int = 20,
        name: str | None = None,
    ) -> None:
        """Show the newest rows, or those that are largest `by` some score.

        Args:
            columns: Gives what to show of a row, as a dict, a named tuple or a dataclass.
        """
        if positive(rows, "rows") > MAX_ROWS:
            raise TopologyError(f"A table shows at most {MAX_ROWS} rows: ask for fewer.")
        showing, step = Showing(self._graph, title, name), self._graph.steps[self._step]
        if isinstance(top := step.operator, TopOfTable):  # Each of its rows is a whole table.
            if by or columns:
                raise TopologyError("For by= or columns=, call show_table() in place of top().")
            leaders = TopRows(min(rows, top.k), lambda entry: top.score_of(entry.value), None)
            showing.table(step.inputs[0], leaders)
        else:
            self._show(showing, TopRows(rows, _optional(by) or self._score(), _optional(columns)))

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
            x: Gives a number or a time. By default it is the second when the row was processed.
            series: Gives the name of the row's line.
        """
        showing = Showing(self._graph, title, name)
        if y:
            self._show(showing, Points(checked(y), _optional(x), _optional(series), title))
        elif x or series:
            raise TopologyError("With x= or series=, show_line() needs y= too.")
        else:
            self._show(showing, Rate(title))

    def _score(self) -> RowFunction | None:
        return None

    def _show(self, showing: Showing, digest: Digest) -> None:
        showing.stream(self._step, digest)


class ShowableTable(Showable[Entry[K, V]]):
    """Its panels show the entries as they stand, and a table has the largest values first."""

    def show_line(
        self,
        title: str,
        y: Callable[[Entry[K, V]], Any] | None = None,
        *,
        x: Callable[[Entry[K, V]], float | date | str] | None = None,
        series: Callable[[Entry[K, V]], object] | None = None,
        by: Callable[[Entry[K, V]], Any] | None = None,
        name: str | None = None,
    ) -> None:
        """Chart how the values have changed, for the keys that are largest `by` some score.

        With `x`, each entry is a point instead.
        """
        y = _optional(y) or _value
        if (x and by) or (series and not x):
            raise TopologyError("On a table, series= goes with x=, and by= goes without.")
        if x:
            super().show_line(title, y, x=x, series=series, name=name)
        else:
            Showing(self._graph, title, name).history(self._step, y, _optional(by) or y)

    def _score(self) -> RowFunction:
        return _size

    def _show(self, showing: Showing, digest: Digest) -> None:
        showing.table(self._step, digest)


class ShowableWindows(Showable[Window[K, V]]):
    """Its panels include the windows that are still open, and a table has the newest first."""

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

    def _show(self, showing: Showing, digest: Digest) -> None:
        showing.windows(self._step, digest)


def show_with_open_windows(
    title: str,
    digest: Digest,
    closed: BaseStream,
    windows: ShowableWindows[Any, Any],
    tally: Callable[[Iterable[Held]], Any],
    rows: Callable[[list[Any]], Iterable[Any]],
) -> None:
    """For a stream that later steps have made of the `windows`. See `OpenWindows`."""
    source = OpenWindows(windows._step, tally, rows)
    Showing(closed._graph, title, None).windows(closed._step, digest, source)


def _size(row: Entry[Any, Any] | Window[Any, Any]) -> Any:
    value = row.value
    return value if isinstance(value, int | float | Number) and value == value else None


def _optional(function: RowFunction | None) -> RowFunction | None:
    return None if function is None else checked(function)
