"""The rows that aggregates, windows, joins, lookups, learning and samples make.

Saved state may name these classes, so they must keep their names and their module.
"""

from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

K_co = TypeVar("K_co", covariant=True)
V_co = TypeVar("V_co", covariant=True)


class Entry(NamedTuple, Generic[K_co, V_co]):
    key: K_co
    value: V_co


class Window(NamedTuple, Generic[K_co, V_co]):
    """It has the records from `start` up to, but not at, `end`. Both are in UTC."""

    key: K_co
    start: datetime
    end: datetime
    value: V_co


class Pair(NamedTuple, Generic[K_co, V_co]):
    left: K_co
    right: V_co


class Prediction(NamedTuple, Generic[V_co]):
    """What a River model made of a record, before it had learned from it."""

    record: V_co
    value: Any
    """None if the model cannot tell yet."""
    probabilities: dict[Any, Any] | None = None
    """A classifier's, by class."""
    score: float | None = None
    """An anomaly detector's or filter's."""


class Sample(NamedTuple, Generic[V_co]):
    group: Any
    rows: list[V_co]
    estimate: int
    """About how many rows it was drawn from. It is exact if it has all of them."""
