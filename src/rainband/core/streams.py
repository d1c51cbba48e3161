"""Streams, and the tuples that flow along them."""

from collections import namedtuple
from collections.abc import Sequence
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


def values_class(stream: Stream) -> Any:
    """The named tuple for a stream's values. A field that is no identifier has only its index."""
    return _values_class(tuple(stream.fields))


@cache
def _values_class(fields: tuple[str, ...]) -> Any:
    # Pickle cannot import a class made at run time, and bolts do pass `tup.values` on.
    def reduce(values: Row) -> object:
        return _rebuild_values, (fields, tuple(values))

    named = namedtuple("named", fields, rename=True)  # type: ignore[misc]
    return type("Values", (named,), {"__slots__": (), "__reduce__": reduce})


def _rebuild_values(fields: tuple[str, ...], row: Row) -> Any:
    return _values_class(fields)._make(row)
