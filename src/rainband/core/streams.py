"""`Stream` and `Tuple`, and fast constructors for tuples and their values."""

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


class _FromIterable(tuple[Any, ...]):
    """As the first base of a named tuple's subclass, lets it be built from one iterable.

    That constructor runs no Python code. Every tuple that a bolt receives is built this way.
    """

    __slots__ = ()


def _with_fast_constructor(named: Any, name: str, reduce: Callable[[Any], object]) -> Any:
    members = {"__slots__": (), "__new__": tuple.__new__, "__reduce__": reduce}
    return type(name, (_FromIterable, named), members)


tuple_from: Callable[[Row], Tuple] = _with_fast_constructor(
    Tuple, "Tuple", lambda tup: (Tuple, (*tup,))
)


def values_class(stream: Stream) -> Any:
    """Return the named tuple class for a stream's values.

    A field whose name is not an identifier can be read only by index.
    """
    return _values_class(tuple(stream.fields))


@cache
def _values_class(fields: tuple[str, ...]) -> Any:
    # Pickle cannot import a class made at run time, and bolts do pass `tup.values` on.
    named = namedtuple("named", fields, rename=True)  # type: ignore[misc]
    return _with_fast_constructor(
        named, "Values", lambda values: (_rebuild_values, (fields, (*values,)))
    )


def _rebuild_values(fields: tuple[str, ...], row: Row) -> Any:
    return _values_class(fields)(row)
