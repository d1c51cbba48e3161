"""Streams, and the tuples that flow along them."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

DEFAULT_STREAM = "default"

Row = tuple[Any, ...]


@dataclass(frozen=True)
class Stream:
    """A named output of a component. On a `direct` stream, each emit names the receiving task."""

    fields: Sequence[str] = ()
    name: str = DEFAULT_STREAM
    direct: bool = False


class Tuple(NamedTuple):
    """One input of a bolt. `component` and `task` are its sender.

    `values` is a named tuple: `tup.values[0]` and `tup.values.word` are the same value.
    """

    id: int
    component: str
    stream: str
    task: int
    values: Any


TICK = Tuple(id=-1, component="__system", stream="__tick", task=-1, values=())


class _Plain(tuple[Any, ...]):
    """As a named tuple's first base, it lets a subclass be made as a tuple is: from one iterable.

    That runs no Python code, and every tuple that a bolt gets is made so.
    """

    __slots__ = ()


def _quick_to_make(named: Any, name: str, reduce: Callable[[Any], object]) -> Any:
    members = {"__slots__": (), "__new__": tuple.__new__, "__reduce__": reduce}
    return type(name, (_Plain, named), members)


tuple_from: Callable[[Row], Tuple] = _quick_to_make(Tuple, "Tuple", lambda tup: (Tuple, (*tup,)))


def values_class(stream: Stream) -> Any:
    """Makes named tuples of a stream's values. A field that is no identifier has only its index."""
    return _values_class(tuple(stream.fields))


@cache
def _values_class(fields: tuple[str, ...]) -> Any:
    # Pickle cannot import a class made at run time, and bolts do pass `tup.values` on.
    named = namedtuple("named", fields, rename=True)  # type: ignore[misc]
    return _quick_to_make(named, "Values", lambda values: (_rebuild_values, (fields, (*values,))))


def _rebuild_values(fields: tuple[str, ...], row: Row) -> Any:
    return _values_class(fields)(row)
