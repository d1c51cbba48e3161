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
    """An aggregate of the records from `start`, inclusive, to `end`, exclusive.

    Both are in the window's `zone`, or else in UTC.
    """

    key: K_co
    start: datetime
    end: datetime
    value: V_co


class Pair(NamedTuple, Generic[K_co, V_co]):
    left: K_co
    right: V_co


class Prediction(NamedTuple, Generic[V_co]):
    """A River model's output for a record, from before the model learned from that record."""

    record: V_co
    value: Any
    """None if the model cannot predict yet."""
    probabilities: dict[Any, Any] | None = None
    """A classifier's probability for each class."""
    score: float | None = None
    """The score of an anomaly detector or filter."""


class Sample(NamedTuple, Generic[V_co]):
    group: Any
    rows: list[V_co]
    estimate: int
    """About how many rows the sample was drawn from. It is exact if the sample has them all."""
