"""Records as they pass from step to step, and the order that they stand in.

Where tasks or branches could mix records up, each carries its *place*: the position of the source
record that it descends from, and then each turn on the way down. Sorting by place restores the
order that a plain loop would have had.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import chain, compress
from typing import Any

SequenceNumber = tuple[Any, ...]

_AFTER_ALL_RECORDS = 2**62


@dataclass(slots=True)
class Rows:
    """No step changes the lists of another's rows, so they are freely shared."""

    values: Any
    """A list, or a Polars frame, whose rows become dicts when a step needs records."""
    keys: list[Any] | None = None
    sequence_numbers: list[SequenceNumber] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def as_records(self) -> "Rows":
        return self if isinstance(self.values, list) else self.with_values(self.values.to_dicts())

    def with_values(self, values: Any) -> "Rows":
        return Rows(values, self.keys, self.sequence_numbers)

    def where(self, flags: Sequence[object]) -> "Rows":
        return Rows(*(each and list(compress(each, flags)) for each in self._columns()))

    def at(self, positions: Sequence[int]) -> "Rows":
        return Rows(*(each and list(map(each.__getitem__, positions)) for each in self._columns()))

    def expand(self, children: Sequence[Sequence[Any]]) -> "Rows":
        """Replace each record by its children."""
        values: list[Any] = []
        for each in children:
            values += each
        sequence_numbers = self.sequence_numbers and [
            (*sequence, number)
            for sequence, each in zip(self.sequence_numbers, children, strict=True)
            for number in range(len(each))
        ]
        return Rows(values, None, sequence_numbers)

    def for_branch(self, number: int | None) -> "Rows":
        """Where several steps read one stream, a record goes to the first of them first."""
        if number is None or not self.sequence_numbers:
            return self
        return Rows(
            self.values, self.keys, [(*sequence, number) for sequence in self.sequence_numbers]
        )

    @staticmethod
    def gather(pieces: Iterable["Rows"]) -> "Rows":
        """Join them up, in order of place if they have places."""
        filled = list(filter(None, pieces))
        if len(filled) <= 1:
            return filled[0] if filled else Rows([], [])
        columns = zip(*(each.as_records()._columns() for each in filled), strict=True)
        rows = Rows(*(list(chain.from_iterable(each)) if all(each) else None for each in columns))
        if rows.sequence_numbers:
            return rows.at(sorted(range(len(rows)), key=rows.sequence_numbers.__getitem__))
        return rows

    @staticmethod
    def generated(step: int, ranked: Iterable[tuple[Any, Any]]) -> "Rows":
        """Rows that no one record caused, such as totals. Each value comes with its rank."""
        ranks, values = (
            map(list, zip(*ranked, strict=True)) if (ranked := list(ranked)) else ([], [])
        )
        rows = Rows(values, None, [(_AFTER_ALL_RECORDS + step, each) for each in ranks])
        return rows.at(sorted(range(len(ranks)), key=ranks.__getitem__))

    def _columns(self) -> tuple[Any, Any, Any]:
        return self.values, self.keys, self.sequence_numbers


def sort_key(key: Any) -> tuple[Any, ...]:
    """Sorts keys of one type in their own order, and keys of mixed types in a fixed one."""
    if isinstance(key, str):
        return 2, key
    if isinstance(key, tuple):
        return 4, tuple(map(sort_key, key))
    if isinstance(key, bytes):
        return 3, key
    if isinstance(key, date):
        return 5, isinstance(key, datetime), bool(getattr(key, "tzinfo", None)), key
    return (0,) if key is None else (1, key.real, key.imag)
