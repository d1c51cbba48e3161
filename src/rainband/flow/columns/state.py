"""The state of a column operator: rows in a few frames, and the log of their changes.

The names of key columns begin with `KEY`. If rows expire, the column `DUE` says when.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import cast

import polars as pl

from rainband.flow.columns.rows import task_of_each
from rainband.flow.columns.schemas import concat
from rainband.flow.times import END_OF_TIME, NEVER
from rainband.state import plain

KEY, DUE = "rainband.key.", "rainband.due"
_PART = "rainband.part"

_SMALL_BYTES = 1 << 20
_ENTRY_BYTES = 4 << 20
_PART_BYTES = 4 << 20
"""The most that is combined at once, which takes several times as much memory."""
_MAX_PARTS, _MAX_SLICES = 128, 8
_MAX_GROWTH = 1.5
"""How far the state may grow beyond its combined size before it is combined again."""
_MIN_COMBINED_SEGMENTS = 2
_MIN_ROWS_PER_PROBE, _MIN_INDEXED_ROWS = 8, 4096
"""A frame gets an index only if it is large, and far larger than the batches that search it."""
_BYTES_PER_TEXT = 16
"""Polars leaves this part of each text value out of a frame's estimated size."""


def key_columns(df: pl.DataFrame) -> list[str]:
    return [name for name in df.columns if name.startswith(KEY)]


def keys_of(df: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(list(map(df.get_column, key_columns(df))))


def by_key_hash(frames: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """Divide many rows into parts, each with all the rows of its keys.

    It empties the list, and takes a slice at a time, so that the rows are never in memory twice.
    """
    df = concat(frames)
    frames.clear()
    if (count := min(-(-_size_of(df) // _PART_BYTES), _MAX_PARTS)) <= 1:
        return [df]
    slices = list(df.iter_slices(-(-len(df) // min(count, _MAX_SLICES))))
    number = pl.struct(key_columns(df)).hash() % count
    del df
    parts: dict[object, list[pl.DataFrame]] = defaultdict(list)
    while slices:
        numbered = slices.pop().with_columns(number.alias(_PART))
        for key, piece in numbered.partition_by(_PART, include_key=False, as_dict=True).items():
            parts[key].append(piece)
    return list(map(concat, parts.values()))


def with_own_buffers(df: pl.DataFrame) -> pl.DataFrame:
    """Copy the text in a frame. A few values would otherwise keep a whole batch's in memory."""
    return pl.DataFrame(list(map(_with_own_buffer, df)))


def _with_own_buffer(column: pl.Series) -> pl.Series:
    match column.dtype:
        case pl.String() | pl.Binary() as dtype:
            return column + pl.Series([""]).cast(dtype)
        case pl.List(inner=inner) if inner in (pl.String, pl.Binary):
            return column.list.eval(pl.element() + pl.lit("").cast(inner))
    return column


def _not_due(df: pl.DataFrame, time: int) -> pl.DataFrame:
    return df.filter(pl.col(DUE) > time)


class FrameState:
    """Rows that are only added, and removed when they are due. The cost follows what changes.

    New rows form a segment, and segments of similar size are merged, so there are few of them.

    Args:
        combine: Merges rows that belong together, such as partial totals of one key.
        expire: Returns what is left of rows once the time has come. By default, those not yet due.
        index_by: What `matching` searches by, beside the keys.
    """

    def __init__(
        self,
        combine: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
        expire: Callable[[pl.DataFrame, int], pl.DataFrame] = _not_due,
        index_by: Sequence[pl.Expr] = (),
    ) -> None:
        self._combine, self._expire, self._index_by = combine, expire, index_by
        self._segments: list[_Segment] = []
        self._combined_bytes = self._changed_bytes = 0
        self._changes: list[tuple[int, pl.DataFrame | None]] | None = []
        """In order: a time by which all earlier rows were due, and then rows that were added.

        None once they outweigh the state, so that a snapshot is cheaper.
        """

    def __len__(self) -> int:
        return sum(len(segment.df) for segment in self._segments)

    @property
    def size_bytes(self) -> int:
        return sum(segment.size_bytes for segment in self._segments)

    def add(self, df: pl.DataFrame) -> None:
        if len(df):
            self._insert(df)
            self._changed_bytes += _size_of(df)
            if self._changes is not None:
                self._changes.append((NEVER, df))
            if self._changed_bytes > max(self.size_bytes, _PART_BYTES):
                self._changes = None

    def rows(self) -> pl.DataFrame | None:
        """Return all the rows, not yet combined, or None if there are none."""
        return concat([segment.df for segment in self._segments]) if self._segments else None

    def matching(self, probes: pl.DataFrame) -> pl.DataFrame | None:
        """Return the rows with these keys and values of `index_by`, and perhaps others too."""
        if not self._segments:
            return None
        return concat([segment.matching(probes, self._index_by) for segment in self._segments])

    def take_due(self, time: int) -> pl.DataFrame | None:
        """Return the rows that are due by this time, and keep only what `expire` leaves of them."""
        if not (due := [s.take_due(time) for s in self._segments if s.earliest <= time]):
            return None
        self._note_removal(time)
        if len(rest := self._expire(taken := concat(due), time)):
            self._insert(rest)
        return taken

    def discard_due(self, time: int) -> None:
        """Remove rows that are due, but only from segments where there are many."""
        segments = self._segments
        if stale := [n for n, s in enumerate(segments) if (s.earliest + s.latest) // 2 <= time]:
            for n in stale:
                segments[n] = _Segment(self._expire(segments[n].df, time))
            self._note_removal(time)

    def take_changes(self) -> Iterable[bytes] | None:
        changes, self._changes, self._changed_bytes = self._changes, [], 0
        if changes is None:
            return None
        time, frames = self._surviving(reversed(changes))
        if self._combine and len(frames) > 1 and sum(map(_size_of, frames)) <= _PART_BYTES:
            frames = [self._combine(concat(frames))]
        removal = [] if time == NEVER else [plain.dump((time, None))]
        return chain(removal, _entries(concat(frames)) if frames else [])

    def snapshot(self) -> Iterable[bytes]:
        return [] if (df := self.rows()) is None else _entries(df)

    def restore(self, entries: Iterable[bytes], task: int, tasks: int) -> None:
        changes = ((time, rows and load_frame(rows)) for time, rows in map(plain.load, entries))
        for df in self._surviving(changes)[1]:
            if tasks > 1:
                df = df.filter(task_of_each(keys_of(df), tasks) == task)
            if len(df):
                self._insert(df)

    def _surviving(
        self, newest_first: Iterable[tuple[int, pl.DataFrame | None]]
    ) -> tuple[int, list[pl.DataFrame]]:
        """Return the latest time of a removal, and what the removals leave of the added rows."""
        latest, frames = NEVER, []
        for time, df in newest_first:
            if df is not None and len(df := df if latest == NEVER else self._expire(df, latest)):
                frames.append(df)
            latest = max(latest, time)
        return latest, frames[::-1]

    def _note_removal(self, time: int) -> None:
        self._segments = [segment for segment in self._segments if len(segment.df)]
        self._combined_bytes = min(self._combined_bytes, self.size_bytes)
        if self._changes is not None:
            self._changes.append((time, None))

    def _insert(self, df: pl.DataFrame) -> None:
        segments = self._segments
        frames, size = [df], _size_of(df)
        while (
            segments and segments[-1].size_bytes <= 2 * size and not segments[-1].awaits_combining
        ):
            frames.insert(0, segments[-1].df)
            size += segments.pop().size_bytes
        # Combining has a fixed cost, so tiny segments wait until they are worth it.
        if len(frames) > _MIN_COMBINED_SEGMENTS and size <= _SMALL_BYTES:
            segments.append(_Segment((self._combine or pl.DataFrame.rechunk)(concat(frames))))
        else:
            segments.append(_Segment(concat(frames)))
        if self._combine:
            frames.clear()  # Combining frees the rows as it goes.
            self._combine_some(self._combine, 2 * _size_of(df))

    def _combine_some(self, combine: Callable[[pl.DataFrame], pl.DataFrame], budget: int) -> None:
        """Combine a state that has grown, a few parts for each batch, so that no pause is long."""
        segments = self._segments
        if not any(segment.awaits_combining for segment in segments):
            if self.size_bytes <= _MAX_GROWTH * max(self._combined_bytes, _SMALL_BYTES):
                return
            frames, segments[:] = [segment.df for segment in segments], []
            segments += (_Segment(part, awaits_combining=True) for part in by_key_hash(frames))
            self._combined_bytes = 0
        for number, segment in enumerate(segments):
            if segment.awaits_combining and budget > 0:
                segments[number] = _Segment(combine(segment.df))
                self._combined_bytes += segments[number].size_bytes
                budget -= segment.size_bytes


class _Segment:
    """A frame. It is sorted by `DUE` when some of it is first due, and indexed when searched."""

    def __init__(self, df: pl.DataFrame, *, awaits_combining: bool = False) -> None:
        self.df, self.size_bytes = df, _size_of(df)
        self.awaits_combining = awaits_combining
        self._is_sorted = False
        self._index: pl.DataFrame | None = None
        self._taken = 0
        """How many rows have gone from the front since the index was made."""

    @cached_property
    def earliest(self) -> int:
        return cast(int, self.df[DUE].min())

    @cached_property
    def latest(self) -> int:
        return cast(int, self.df[DUE].max())

    def take_due(self, time: int) -> pl.DataFrame:
        if self.latest > time and not self._is_sorted:
            self.df, self._is_sorted, self._index = self.df.sort(DUE), True, None
        df = self.df
        count = len(df) if self.latest <= time else df[DUE].search_sorted(time, "right")
        self.df, self._taken = df[count:], self._taken + count
        self.size_bytes = self.size_bytes * len(self.df) // len(df)
        self.earliest = self.df[DUE][0] if len(self.df) else END_OF_TIME
        return df[:count]

    def matching(self, probes: pl.DataFrame, index_by: Sequence[pl.Expr]) -> pl.DataFrame:
        if len(self.df) < max(_MIN_ROWS_PER_PROBE * len(probes), _MIN_INDEXED_ROWS):
            return self.df
        indexed = [*key_columns(self.df), *index_by]
        if self.df.clear().select(indexed).dtypes != probes.dtypes:  # Their hashes would differ.
            return self.df
        if self._index is None:
            hashes = self.df.select(indexed).hash_rows().to_frame("hash")
            self._index, self._taken = hashes.with_row_index("position").sort("hash"), 0
        wanted = pl.lit(probes.hash_rows().unique().sort())
        begins, ends = (pl.col("hash").search_sorted(wanted, side) for side in ("left", "right"))
        slots = pl.int_ranges(begins, ends).explode(empty_as_null=False)
        positions = self._index.select(pl.col("position").gather(slots)).to_series()
        return self.df.gather(positions.filter(positions >= self._taken) - self._taken)


def dump_schema(schema: Mapping[str, pl.DataType]) -> bytes:
    return _dump_frame(pl.DataFrame(schema=schema))


def load_frame(content: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(content)


def _dump_frame(df: pl.DataFrame) -> bytes:
    df.write_ipc_stream(content := io.BytesIO())
    return content.getvalue()


def _entries(df: pl.DataFrame) -> Iterable[bytes]:
    length = max(len(df) * _ENTRY_BYTES // max(_size_of(df), 1), 1)
    return (plain.dump((NEVER, _dump_frame(piece))) for piece in df.iter_slices(length))


def _size_of(df: pl.DataFrame) -> int:
    texts = sum(type(dtype) in (pl.String, pl.Binary) for dtype in df.dtypes)
    return int(df.estimated_size()) + _BYTES_PER_TEXT * texts * len(df)
