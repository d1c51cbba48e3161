"""Python's own collections and functions, as sources and sinks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from multiprocessing import parent_process
from typing import Any, TypeVar

from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.flow.source import Chunk, Reading, Source

T = TypeVar("T")


def read_values(values: Iterable[T]) -> Source[T]:
    """A list or other collection. A run that resumes must be given the same, or a longer one."""
    if isinstance(values, Iterator):
        raise UsageError(
            "An iterator cannot be read again after a failure: make it a list, or use read_live()."
        )
    return _CollectionSource(values)


def read_live(values: Iterable[T]) -> Source[T]:
    """An endless source of values that come only once, such as a generator that waits for them.

    They are saved before use, so they must be plain data.
    """
    return _IteratorSource(values)


def write_list(rows: list[T]) -> Sink[T]:
    """Add each row to a list of this process, once. Rows must be plain data."""
    return _ListSink(rows)


def call_each(function: Callable[[T], object]) -> Sink[T]:
    """Call a function on each row at once. After a failure, rows may come again."""
    return _CallbackSink(function)


class _CollectionSource(Source[T]):
    kind = "values"
    may_block = False

    def __init__(self, values: Iterable[T]) -> None:
        self._values = sorted(values, key=repr) if isinstance(values, set | frozenset) else values

    def read(self, reading: Reading) -> Iterator[Chunk]:
        position = reading.position or 0
        remaining = islice(self._values, position, None)
        while records := list(islice(remaining, reading.length)):
            yield Chunk(records, position := position + len(records))


class _IteratorSource(Source[T]):
    is_endless = True
    can_rewind = False

    def __init__(self, values: Iterable[T]) -> None:
        self._values = values

    def read(self, reading: Reading) -> Iterator[Chunk]:
        return (Chunk([value], None) for value in self._values)


class _ListSink(Sink[T]):
    is_local = stays_in_process = True

    def __init__(self, rows: list[T]) -> None:
        self._rows = rows
        self._offered: set[tuple[str, int]] = set()

    def open(self, writing: Writing) -> None:
        if parent_process():
            raise UsageError("A worker cannot fill the caller's list: use one worker, or a file.")
        self._id = writing.id

    def write(self, parcel: Parcel) -> None:
        if (self._id, parcel.first) not in self._offered:
            self._offered.add((self._id, parcel.first))
            self._rows += parcel.rows


class _CallbackSink(Sink[Any]):
    is_immediate = True

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def write(self, parcel: Parcel) -> None:
        for row in parcel.rows:
            self._function(row)
