"""A batch of records as a Polars frame, with their keys, order and times as columns beside it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self, cast

import polars as pl

from rainband.flow.columns.schemas import TypeConflictError, concat
from rainband.flow.operators.keys import normalized_key, sort_key
from rainband.flow.operators.rows import (
    AFTER_ALL_RECORDS,
    NO_POSITION,
    Rows,
    SequenceNumber,
    owners_of,
)

_SORT_KEY = "key "
"""Begins the name of a column of sequence numbers that may hold anything, not only integers."""


class ColumnRows(Rows):
    """`values` is a frame, and the columns of times and `positions` are series.

    `keys` and `sequence_numbers` are frames, or lists if Python functions made them.
    """

    __slots__ = ()
    values: pl.DataFrame

    @classmethod
    def sorted_results(cls, step: int, df: pl.DataFrame, by: Sequence[str]) -> Self:
        """Return rows that descend from no one record, such as totals, in the order `by`."""
        if by and len(df) > 1:
            # By position, since Polars would take a name such as "*" for a pattern.
            df = df.sort(pl.nth(df.get_column_index(name)) for name in by)
        order = [df.get_column(name).alias(f"{_SORT_KEY}{n}") for n, name in enumerate(by)]
        after_records = pl.Series("0", [AFTER_ALL_RECORDS + step]).new_from_index(0, len(df))
        return cls(df, None, pl.DataFrame([after_records, *order]))

    def __bool__(self) -> bool:
        """Even an empty frame goes on to the next steps, which learn its columns."""
        return True

    def as_records(self) -> Rows:
        integers = (None if own is None else own.to_list() for own in self._integer_lists())
        keys = keys_as_list(self.keys) if isinstance(self.keys, pl.DataFrame) else self.keys
        sequence_numbers = _as_tuples(self.sequence_numbers)
        rows = Rows(self.values.to_dicts(), keys, sequence_numbers, *integers)
        rows.typed = ColumnRows(self.values)
        return rows

    def with_times(self, times: list[int] | pl.Series) -> Self:
        series = pl.Series(times, dtype=pl.Int64)
        return replace(self, times=series, watermarks=None, previous_times=self.times)

    def with_positions(self, first: int) -> Self:
        return replace(self, positions=pl.int_range(first, first + len(self), eager=True))

    def with_context_of(self, rows: Rows) -> Self:
        integers: list[Any] = [
            None if column is None else pl.Series(column, dtype=pl.Int64)
            for column in rows._integer_lists()
        ]
        return type(self)(self.values, rows.keys, rows.sequence_numbers, *integers)

    def numbered(self, first: int) -> Self:
        positions = pl.int_range(first, first + len(self), eager=True)
        return replace(self, sequence_numbers=positions.to_frame("0"))

    def where(self, flags: Sequence[object] | pl.Series) -> Self:
        mask = flags if isinstance(flags, pl.Series) else pl.Series(flags, dtype=pl.Boolean)
        if isinstance(self.keys, list) or isinstance(self.sequence_numbers, list):
            return self.at(mask.arg_true())
        return type(self)(*(None if c is None else c.filter(mask) for c in self._lists()))

    def at(self, positions: Sequence[int] | pl.Series) -> Self:
        indices = pl.Series(positions, dtype=pl.get_index_type())
        return type(self)(*(_take(column, indices) for column in self._lists()))

    def sequence_tuples(self) -> list[SequenceNumber]:
        return _as_tuples(self.sequence_numbers) or []

    def for_branch(self, number: int | None) -> Rows:
        if number is None or not isinstance(self.sequence_numbers, pl.DataFrame):
            return super().for_branch(number)
        return self.with_sequence_suffix(pl.Series([number]).new_from_index(0, len(self)))

    def with_sequence_suffix(self, numbers: pl.Series) -> Self:
        before = extended = self.sequence_numbers
        if isinstance(before, pl.DataFrame):
            extended = before.hstack([numbers.alias(str(before.width))])
        elif before is not None:
            extended = [(*start, last) for start, last in zip(before, numbers, strict=True)]
        return replace(self, sequence_numbers=extended)

    def partition(self, tasks: int) -> list[Rows]:
        owners = task_of_each(self.keys, tasks)
        return [self.where(owners == task) for task in range(tasks)]

    def only_times(self) -> Rows:
        return replace(self, values=self.times.to_frame(), keys=None)

    def behind_watermark(self) -> list[int]:
        if self.watermarks is None:
            return []
        return list((self.times < self.watermarks).arg_true().to_list())

    @classmethod
    def concatenated(cls, pieces: Sequence[Rows]) -> Rows:
        if len(filled := list(filter(len, pieces))) <= 1:
            return (filled or pieces)[0]
        parts = [piece.as_columns() for piece in filled]
        if not all(isinstance(part, ColumnRows) for part in parts):
            return Rows.concatenated(parts)
        if (rows := cls.joined_values(parts)) is None:
            return Rows.concatenated(parts)
        rows.keys = _joined([part.keys for part in parts], keys_as_list)
        if all(part.times is not None for part in parts):
            rows.times = pl.concat([part.times for part in parts])
        if all(part.previous_times is not None for part in parts):
            rows.previous_times = pl.concat([part.previous_times for part in parts])
        if any(part.positions is not None for part in parts):
            rows.positions = pl.concat(list(map(positions_of, parts)))
        rows.sequence_numbers = order = _joined([p.sequence_numbers for p in parts], _as_tuples)
        if isinstance(order, pl.DataFrame):
            return rows.at(order.select(pl.arg_sort_by(order.columns)).to_series())
        return rows if order is None else rows.at(sorted(range(len(rows)), key=order.__getitem__))

    @classmethod
    def joined_values(cls, pieces: Sequence[Rows]) -> Self | None:
        # Rows with key columns are of one stream, whose later pieces may have learnt new columns.
        is_one_stream = all(isinstance(piece.keys, pl.DataFrame) for piece in pieces)
        df = _concat_alike([piece.values for piece in pieces], adds_columns=is_one_stream)
        return None if df is None else cls(df)


def positions_of(rows: Rows) -> pl.Series:
    if rows.positions is None:
        return pl.repeat(NO_POSITION, len(rows), dtype=pl.Int64, eager=True)
    return cast(pl.Series, rows.positions)


def _concat_alike(
    frames: Sequence[pl.DataFrame], *, adds_columns: bool = False
) -> pl.DataFrame | None:
    """Concatenate frames, or return None if that would change what their records hold."""
    if not adds_columns and any(df.columns != frames[0].columns for df in frames):
        return None
    try:
        return concat(frames)
    except TypeConflictError:
        return None


def keys_as_list(keys: pl.DataFrame) -> list[Any]:
    """Return the keys as a key function would: the value of one column, or a tuple of several."""
    listed = keys.to_series().to_list() if keys.width == 1 else keys.rows()
    return list(map(normalized_key, listed)) if pl.Datetime in keys.dtypes else listed


def task_of_each(keys: pl.DataFrame | list[Any], tasks: int) -> pl.Series:
    """Return the index of the task that owns each key, which is the same as for a Python key."""
    if isinstance(keys, list):
        return pl.Series(owners_of(keys, tasks), dtype=pl.Int16)
    if 2 * cast(int, keys.hash_rows().approx_n_unique()) > len(keys):  # As in partial totals.
        return task_of_each(keys_as_list(keys), tasks)
    # Python hashes each distinct key once.
    distinct = keys.unique()
    owners = distinct.with_columns(task_of_each(keys_as_list(distinct), tasks).alias("#owner"))
    return keys.join(owners, keys.columns, "left", nulls_equal=True, maintain_order="left")[
        "#owner"
    ]


def _take(column: Any, indices: pl.Series) -> Any:
    if isinstance(column, list):
        return list(map(column.__getitem__, indices.to_list()))
    return None if column is None else column.gather(indices)


def _joined(parts: list[Any], as_list: Any) -> Any:
    """Concatenate keys or sequence numbers: as a frame if possible, and otherwise as a list."""
    if any(part is None for part in parts):
        return None
    are_frames = all(isinstance(part, pl.DataFrame) for part in parts)
    if are_frames and (df := _concat_alike(parts)) is not None:
        return df
    return [item for part in parts for item in (part if isinstance(part, list) else as_list(part))]


def _as_tuples(sequence_numbers: Any) -> Any:
    if not isinstance(sequence_numbers, pl.DataFrame):
        return sequence_numbers
    columns = (
        map(sort_key, column.to_list()) if column.name.startswith(_SORT_KEY) else column.to_list()
        for column in sequence_numbers
    )
    return list(zip(*columns, strict=True))
