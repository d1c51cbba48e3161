"""Records as they pass from step to step, and their order.

Where tasks or branches could reorder records, each record carries a sequence number: a tuple of
the position of the source record that it descends from, and then its index at each step that
branched or expanded it. Sorting by sequence number restores the order of a plain loop.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

SequenceNumber = tuple[Any, ...]

_AFTER_ALL_RECORDS = 2**62


@dataclass(slots=True)
class Rows:
    """Parallel lists for one batch. No step changes the lists that it gets, so they are shared."""

    values: Any
    """A list, or a Polars DataFrame, whose rows become dicts when a step needs records."""
    keys: list[Any] | None = None
    sequence_numbers: list[SequenceNumber] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def as_records(self) -> "Rows":
        return self if isinstance(self.values, list) else self.with_values(self.values.to_dicts())

    def with_values(self, values: Any) -> "Rows":
        return Rows(values, self.keys, self.sequence_numbers)

    def where(self, flags: Sequence[object]) -> "Rows":
        return Rows(*(column and list(compress(column, flags)) for column in self._columns()))

    def at(self, positions: Sequence[int]) -> "Rows":
        return Rows(
            *(column and list(map(column.__getitem__, positions)) for column in self._columns())
        )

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
        return Rows(values, None, sequence_numbers)

    def for_branch(self, number: int | None) -> "Rows":
        """Extend the sequence numbers, so that a record reaches its consumers in their order."""
        if number is None or not self.sequence_numbers:
            return self
        return Rows(
            self.values, self.keys, [(*sequence, number) for sequence in self.sequence_numbers]
        )

    @staticmethod
    def gather(pieces: Iterable["Rows"]) -> "Rows":
        """Concatenate the pieces, and sort them if they have sequence numbers."""
        nonempty = list(filter(None, pieces))
        if len(nonempty) <= 1:
            return nonempty[0] if nonempty else Rows([], [])
        columns = zip(*(piece.as_records()._columns() for piece in nonempty), strict=True)
        rows = Rows(
            *(list(chain.from_iterable(parts)) if all(parts) else None for parts in columns)
        )
        if rows.sequence_numbers:
            return rows.at(sorted(range(len(rows)), key=rows.sequence_numbers.__getitem__))
        return rows

    @staticmethod
    def generated(step: int, keyed: Iterable[tuple[Any, Any]]) -> "Rows":
        """Return rows that descend from no one record, such as totals, from (sort key, value)."""
        keys, values = map(list, zip(*keyed, strict=True)) if (keyed := list(keyed)) else ([], [])
        rows = Rows(values, None, [(_AFTER_ALL_RECORDS + step, key) for key in keys])
        return rows.at(sorted(range(len(keys)), key=keys.__getitem__))

    def _columns(self) -> tuple[Any, Any, Any]:
        return self.values, self.keys, self.sequence_numbers
