"""Records as they pass from step to step, and their order.

Where tasks or branches could reorder records, each record carries a sequence number: a tuple of
the position of the source record that it descends from, and then its index at each step that
branched or expanded it. Sorting by sequence number restores the order of a plain loop.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, count, repeat
from operator import lt
from typing import Any, Self

from rainband.core.hashing import stable_hashes

SequenceNumber = tuple[Any, ...]

AFTER_ALL_RECORDS = 2**62
NO_POSITION = -1
"""Among the `positions` of rows, that of a row that descends from no record of this batch."""
KEY_GROUPS = 128
"""A key's group never changes, and a task owns whole groups. So this is also the most tasks."""


@dataclass(slots=True)
class Rows:
    """Parallel lists for one batch. No step changes the lists that it gets, so they are shared.

    The subclass `ColumnRows` has Polars frames and series in place of the lists.
    """

    values: Any
    keys: Any = None
    sequence_numbers: Any = None
    times: Any = None
    """Each record's timestamp, in microseconds."""
    watermarks: Any = None
    """The watermark at each record's arrival, or None if no record is behind the watermark."""
    positions: Any = None
    """The index, among the batch's source records, of the record that each descends from."""
    previous_times: Any = None
    """The timestamps that a step's own `time=` has just replaced."""
    typed: "Rows | None" = None
    """The records as columns, whose types dicts would lose. Kept while steps only route them."""

    def __len__(self) -> int:
        return len(self.values)

    def as_records(self) -> "Rows":
        return self

    def as_columns(self) -> "Rows":
        """Return the rows as columns if they came as columns, and otherwise as they are."""
        return self if self.typed is None else self.typed.with_context_of(self)

    def with_context_of(self, rows: "Rows") -> Self:
        """Return these values with the keys, order and times of as many other records."""
        return type(self)(self.values, *rows._lists()[1:])

    def without_types(self) -> Self:
        return self if self.typed is None else replace(self, typed=None)

    def with_values(self, values: Any) -> Self:
        return type(self)(values, *self._lists()[1:])

    def with_times(self, times: list[int]) -> Self:
        return replace(self, times=times, watermarks=None, previous_times=self.times)

    def with_positions(self, first: int) -> Self:
        return replace(self, positions=list(range(first, first + len(self))))

    def numbered(self, first: int) -> Self:
        """Give a source's records their sequence numbers."""
        return replace(self, sequence_numbers=list(zip(range(first, first + len(self)))))

    def where(self, flags: Sequence[object]) -> Self:
        lists: list[Any] = [column and list(compress(column, flags)) for column in self._lists()]
        return type(self)(*[*lists, self.typed and self.typed.at([*compress(count(), flags)])])

    def at(self, positions: Sequence[int]) -> Self:
        lists: list[Any] = [
            column and list(map(column.__getitem__, positions)) for column in self._lists()
        ]
        return type(self)(*[*lists, self.typed and self.typed.at(positions)])

    def without(self, positions: Iterable[int]) -> Self:
        flags = [True] * len(self)
        for position in positions:
            flags[position] = False
        return self.where(flags)

    def expand(self, children: Sequence[Sequence[Any]]) -> "Rows":
        """Replace each record by its children."""
        values: list[Any] = []
        for siblings in children:
            values += siblings
        sequence_numbers = self.sequence_numbers and [
            (*sequence, number)
            for sequence, siblings in zip(self.sequence_numbers, children, strict=True)
            for number in range(len(siblings))
        ]
        times, positions = (
            column and [*chain.from_iterable(map(repeat, column, map(len, children)))]
            for column in (self.times, self.positions)
        )
        return Rows(values, None, sequence_numbers, times, positions=positions)

    def replaced_by(self, results: "Rows") -> "Rows":
        """Give the results of a whole batch their place in the order of its records."""
        if self.positions is not None and len(results):
            length = len(results)
            own = self.positions if length == len(self) else [self.positions[0]] * length
            results = results.with_context_of(Rows([], positions=list(own)))
        if self.sequence_numbers is None or not len(results):
            return results
        if len(results) == len(self) and type(results) is type(self):
            return replace(results, sequence_numbers=self.sequence_numbers)
        order = self.sequence_tuples()
        if len(results) != len(self):
            order = [(*order[0], number) for number in range(len(results))]
        return replace(results, sequence_numbers=order)

    def sequence_tuples(self) -> list[SequenceNumber]:
        return self.sequence_numbers or []

    def for_branch(self, number: int | None) -> "Rows":
        """Extend the sequence numbers, so that a record reaches its consumers in their order."""
        if number is None or not self.sequence_numbers:
            return self
        extended = [(*sequence, number) for sequence in self.sequence_numbers]
        return replace(self, sequence_numbers=extended)

    def partition(self, tasks: int) -> list["Rows"]:
        """Return the rows of each task, by their keys."""
        positions: list[list[int]] = [[] for _ in range(tasks)]
        for position, owner in enumerate(owners_of(self.keys or [], tasks)):
            positions[owner].append(position)
        return list(map(self.at, positions))

    def only_times(self) -> "Rows":
        """Return what a task needs of these rows to follow the watermark. It has no keys."""
        return replace(self, values=self.times or [], keys=None, typed=None)

    def behind_watermark(self) -> list[int]:
        """Return the positions of the records whose time is before their watermark."""
        return list(compress(count(), map(lt, self.times or (), self.watermarks or ())))

    @staticmethod
    def gather(pieces: Iterable["Rows"]) -> "Rows":
        """Concatenate the pieces, and sort them if they have sequence numbers."""
        present = list(filter(None, pieces))
        if len(present) <= 1:
            return present[0] if present else Rows([], [])
        return present[0].concatenated(present)

    @staticmethod
    def generated(step: int, keyed: Iterable[tuple[Any, Any]]) -> "Rows":
        """Return rows that descend from no one record, such as totals, from (sort key, value)."""
        keys, values = map(list, zip(*keyed, strict=True)) if (keyed := list(keyed)) else ([], [])
        rows = Rows(values, None, [(AFTER_ALL_RECORDS + step, key) for key in keys])
        return rows.at(sorted(range(len(keys)), key=keys.__getitem__))

    @staticmethod
    def generated_at(step: int, keyed: Iterable[tuple[tuple[Any, ...], Any]]) -> "Rows":
        """Like `generated`. Each sort key begins with the row's timestamp."""
        rows = Rows.generated(step, keyed)
        return replace(rows, times=[key[0] for _, key in rows.sequence_numbers])

    @classmethod
    def concatenated(cls, pieces: Sequence["Rows"]) -> "Rows":
        records = [piece.as_records() for piece in pieces if len(piece)]
        columns = zip(*(piece._lists() for piece in records), strict=True)
        lists: list[Any] = [list(chain(*parts)) if all(parts) else None for parts in columns]
        rows = Rows(*lists)
        if rows.positions is None and any(piece.positions for piece in records):
            filled = (piece.positions or [NO_POSITION] * len(piece) for piece in records)
            rows.positions = list(chain.from_iterable(filled))
        if len(typed := [piece.typed for piece in records if piece.typed]) == len(records):
            rows.typed = typed[0].joined_values(typed)
        if rows.sequence_numbers:
            return rows.at(sorted(range(len(rows)), key=rows.sequence_numbers.__getitem__))
        return rows

    @classmethod
    def joined_values(cls, pieces: Sequence["Rows"]) -> "Rows | None":
        """Concatenate the pieces' values, or return None if they do not fit together."""
        return cls([value for piece in pieces for value in piece.values])

    def _lists(self) -> tuple[Any, ...]:
        return self.values, self.keys, self.sequence_numbers, *self._integer_lists()

    def _integer_lists(self) -> tuple[Any, ...]:
        return self.times, self.watermarks, self.positions, self.previous_times


def owners_of(keys: list[Any], tasks: int) -> list[int]:
    """Return the index of the task that owns each key."""
    owners = [key_group % tasks for key_group in range(KEY_GROUPS)]
    return [owners[key_hash % KEY_GROUPS] for key_hash in stable_hashes(keys)]
