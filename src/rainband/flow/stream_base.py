"""The base class of all streams, and the checks of their methods' arguments."""

import sys
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, NoReturn, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow.graph import Graph
from rainband.flow.operators.base import Operator
from rainband.flow.times import Duration, duration_micros

T = TypeVar("T")

_REMEDIES = {
    "group_by": "use key_by()",
    "drop": 'use select(pl.exclude("name"))',
    "rename": 'use select(pl.exclude("old"), new="old")',
    "unique": "use distinct(), or key_by(...).distinct()",
    "write": "aggregate the windows first, as with agg()",
    **dict.fromkeys(
        ("agg", "count", "tumbling", "sliding", "sessions"),
        "call it on the result of key_by(), which with no columns gives all rows one key",
    ),
}
"""For methods that users expect from Polars, or from another type of stream."""


class BaseStream:
    def __init__(self, graph: Graph, step: int) -> None:
        self._graph, self._step = graph, step

    def _add_step(
        self, kind: str, name: str | None, operator: Operator, *others: "BaseStream"
    ) -> int:
        inputs = map(self._step_of, (self, *others))
        return self._graph.add(self._graph.title(kind, name), operator, *inputs)

    def _step_of(self, other: "BaseStream") -> int:
        if other._graph is not self._graph:
            raise TopologyError("These streams belong to different flows: read both with one Flow.")
        return other._step

    def __iter__(self) -> NoReturn:
        raise TypeError("a stream has no rows until its flow runs: use write(write_list(rows))")

    if not TYPE_CHECKING:  # Type checkers would accept any name.

        def __getattr__(self, name):
            problem = f"{type(self).__name__!r} object has no attribute {name!r}"
            raise AttributeError(f"{problem}: {_REMEDIES[name]}." if name in _REMEDIES else problem)


# Fingerprinted: changing its code, or adding a docstring, changes the digests in saved states.
def identity(value: T) -> T:
    return value


def is_expression(given: object) -> bool:
    """Return whether it is a Polars expression, without importing Polars."""
    return "polars" in sys.modules and isinstance(given, sys.modules["polars"].Expr)


def checked_function(function: T) -> T:
    if not callable(function):
        message = f"Expected a function, not {function!r}: write one, as in lambda row: row['id']."
        if isinstance(function, str) or is_expression(function):
            message += " Steps such as select() and agg(total=agg.sum('price')) take columns."
        raise TopologyError(message)
    if iscoroutinefunction(function):
        raise TopologyError("That function is async, so only map_async() can take it.")
    return function


def checked_positive(number: int, what: str) -> int:
    if type(number) is not int or number < 1:
        raise TopologyError(f"{what} cannot be {number!r}: use a whole number from 1 up.")
    return number


def checked_lateness(lateness: Duration | None, time: object) -> int | None:
    if lateness is not None and not time:
        raise TopologyError("Only event time can be late: add time=, or leave out lateness=.")
    return None if lateness is None else duration_micros(lateness, "lateness", may_be_zero=True)


def optional_duration(duration: Duration | None, what: str) -> int | None:
    return None if duration is None else duration_micros(duration, what)
