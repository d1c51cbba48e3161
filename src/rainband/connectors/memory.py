"""Sources and sinks for Python collections, iterators and functions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from math import inf
from multiprocessing import parent_process
from typing import Any, TypeVar

from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.flow.source import Chunk, Reading, Source, checked_schema

T = TypeVar("T")


def read_values(values: Iterable[T], *, schema: Mapping[str, Any] | None = None) -> Source[T]:
    """Read a collection, or a Polars DataFrame's rows.

    A resumed run must be given the same values, and may add more.

    Args:
        schema: The types of some or all columns. A value that does not fit is a dead letter.
    """
    if isinstance(values, Iterator):
        raise UsageError(
            "An iterator cannot be read again after a failure: make it a list, or use read_live()."
        )
    if hasattr(values, "collect_schema") and hasattr(values, "collect"):
        raise UsageError("read_values() cannot read a LazyFrame: call its collect() first.")
    source: Source[T] = (_FrameSource if hasattr(values, "to_dicts") else _CollectionSource)(values)
    source.schema = checked_schema(schema)
    return source


def read_live(values: Iterable[T], *, schema: Mapping[str, Any] | None = None) -> Source[T]:
    """Read an unbounded iterable that cannot be replayed, such as a generator that blocks.

    The values are saved to the write-ahead log before use, so they must be plain data.

    Args:
        schema: The types of some or all columns. A value that does not fit is a dead letter.
    """
    source = _IteratorSource(values)
    source.schema = checked_schema(schema)
    return source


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


class _FrameSource(Source[Any]):
    kind = "values"
    may_block = False

    def __init__(self, df: Any) -> None:
        self._df = df.clone()

    def read(self, reading: Reading) -> Iterator[Chunk]:
        position = reading.position or 0
        row_bytes = int(self._df.estimated_size()) // (len(self._df) or 1) + 1
        while position < len(self._df):
            max_rows = reading.frames.max_chunk_bytes // row_bytes + 1 if reading.frames else inf
            rows = self._df.slice(position, min(reading.length, max_rows))
            yield Chunk(rows, position := position + len(rows), size_bytes=row_bytes * len(rows))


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
