"""Sources and sinks for Python collections, iterators and functions."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from multiprocessing import parent_process
from typing import Any, TypeVar

from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.flow.source import Chunk, Reading, Source

T = TypeVar("T")


def read_values(values: Iterable[T]) -> Source[T]:
    """Read a collection. A resumed run must be given the same values, and may add more."""
    if isinstance(values, Iterator):
        raise UsageError(
            "An iterator cannot be read again after a failure: make it a list, or use read_live()."
        )
    return _CollectionSource(values)


def read_live(values: Iterable[T]) -> Source[T]:
    """Read an unbounded iterable that cannot be replayed, such as a generator that blocks.

    The values are saved to the write-ahead log before use, so they must be plain data.
    """
    return _IteratorSource(values)


def write_list(rows: list[T]) -> Sink[T]:
    """Append each row exactly once to a list in this process. Rows must be plain data."""
    return _ListSink(rows)


def call_each(function: Callable[[T], object]) -> Sink[T]:
    """Call a function on each row, without waiting for a checkpoint. Delivery is at least once."""
    return _CallEachSink(function)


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
        self._written: set[tuple[str, int]] = set()

    def open(self, writing: Writing) -> None:
        if parent_process():
            raise UsageError("A worker cannot fill the caller's list: use one worker, or a file.")
        self._id = writing.id

    def write(self, parcel: Parcel) -> None:
        if (self._id, parcel.first) not in self._written:
            self._written.add((self._id, parcel.first))
            self._rows += parcel.rows


class _CallEachSink(Sink[Any]):
    is_immediate = True

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def write(self, parcel: Parcel) -> None:
        for row in parcel.rows:
            self._function(row)
