"""Where a sampler keeps its candidates and its current round (see `rounds`).

In distributed sampling, the sites that read the input only read this store, and the coordinators
that keep the sample change it.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, count, repeat
from typing import Any, NamedTuple

import numpy as np

from rainband.flow.sampling.candidates import Candidates, Labels, SampleCandidate
from rainband.flow.sampling.rounds import IntArray, Round, Rounds
from rainband.flow.times import NEVER


class Retention(NamedTuple):
    """Which candidates a sampler needs."""

    rows: int
    """The number of smallest hashes in each group."""
    has_window: bool

    def times(self, times: IntArray) -> IntArray | None:
        return times if self.has_window else None

    def capacity(self, round_number: int) -> int:
        """Return the count that ends a round. A window needs a lower set for each level."""
        return 2 * self.rows * (1 + round_number if self.has_window else 1)


class Memory(ABC):
    """A sampler's store. Each method is idempotent."""

    @abstractmethod
    def rounds(self, groups: Sequence[Any]) -> Rounds: ...

    @abstractmethod
    def latest(self) -> int:
        """Return the time at which the window ends."""

    @abstractmethod
    def admit(self, candidates: Candidates, latest: int, retention: Retention) -> None:
        """Add the candidates that are new, and begin new rounds where enough have gathered."""

    @abstractmethod
    def expire(self, time: int) -> None:
        """Delete the candidates up to this time, and the groups that have no others."""

    @abstractmethod
    def candidates(self, groups: Sequence[Any] | None = None) -> Candidates:
        """Return the candidates of these groups, or of all groups."""


class RoundChange(NamedTuple):
    group: Any
    old: Round
    new: Round
    dropped: list[int]
    """The hashes of the candidates that fail the new round."""


class KeyedMemory(Memory):
    """Stores each candidate under its hash, and advances each group's round by compare-and-set.

    Each abstract method is atomic, so several coordinators may share the store.
    """

    @abstractmethod
    def stored_rounds(self, groups: Sequence[Any]) -> list[Round]: ...

    @abstractmethod
    def add(self, candidates: Sequence[SampleCandidate], latest: int) -> dict[Any, int]:
        """Add the candidates that are new, and return how many each of their groups now has."""

    @abstractmethod
    def stamps(self, groups: Sequence[Any]) -> list[list[tuple[int, int]]]:
        """Return the (hash, time) of each candidate, for each group."""

    @abstractmethod
    def advance(self, advances: Sequence[RoundChange]) -> None:
        """Begin each new round, unless another coordinator has ended the old one meanwhile."""

    def rounds(self, groups: Sequence[Any]) -> Rounds:
        return Rounds.of(self.stored_rounds(groups))

    def admit(self, candidates: Candidates, latest: int, retention: Retention) -> None:
        groups, times = candidates.groups, retention.times(candidates.times)
        rounds = dict(zip(groups.names, self.stored_rounds(groups.names), strict=True))
        if candidates:
            current = Rounds.of(list(rounds.values()))
            candidates = candidates.take(current.passes(candidates.hashes, times, groups.codes))
        if full := {
            group: rounds[group]
            for group, held in self.add(list(candidates), latest).items()
            if held >= retention.capacity(len(rounds[group]))
        }:
            self._end_rounds(full, retention)

    def _end_rounds(self, old: dict[Any, Round], retention: Retention) -> None:
        stamps = self.stamps(list(old))
        codes = np.repeat(np.arange(len(old)), list(map(len, stamps)))
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(stamps)), np.int64)
        hashes, times = flat[::2], retention.times(flat[1::2])
        new = Rounds.reached(hashes, times, codes, retention.rows)
        advances = [
            RoundChange(group, old[group], round_, [])
            for group, round_ in zip(old, new.as_tuples(), strict=False)
        ]
        fails = ~new.passes(hashes, times, codes)
        for code, hash_ in zip(codes[fails].tolist(), hashes[fails].tolist(), strict=True):
            advances[code].dropped.append(hash_)
        self.advance([change for change in advances if change.dropped or change.new != change.old])


class _Dictionary:
    """Gives the values of many `Labels` the same codes."""

    def __init__(self, names: Iterable[Any] = ()) -> None:
        counter = count()
        self._codes = defaultdict(counter.__next__, zip(names, counter, strict=False))

    def encode(self, labels: Labels) -> Labels:
        """Return the column with this dictionary's codes, and without names."""
        codes = np.fromiter(map(self._codes.__getitem__, labels.names), np.int32)
        return Labels([], codes[labels.codes])

    def look_up(self, names: Sequence[Any]) -> IntArray:
        """Return the code of each name. An unknown name gets a code that no row has."""
        return np.fromiter(map(self._codes.get, names, repeat(len(self._codes))), np.int32)

    def join(self, columns: Iterable[Labels]) -> Labels:
        return Labels(list(self._codes), np.concatenate([column.codes for column in columns]))


class LocalMemory(Memory):
    """Keeps the candidates as columns. Not thread-safe.

    New candidates are only appended. When their number has grown by half, the rounds of all groups
    advance at once, so the work for each candidate does not depend on the number of groups.
    """

    def __init__(self) -> None:
        self._latest, self._rounds = NEVER, Rounds.of([()])
        self._groups, self._origins = _Dictionary(), _Dictionary()
        self._chunks, self._length, self._compacted_length = [Candidates.of([])], 0, 0

    def rounds(self, groups: Sequence[Any]) -> Rounds:
        return self._rounds.take(self._groups.look_up(groups))

    def latest(self) -> int:
        return self._latest

    def admit(self, candidates: Candidates, latest: int, retention: Retention) -> None:
        self._latest = max(self._latest, latest)
        if not candidates:
            return
        groups = self._groups.encode(candidates.groups)
        origins = self._origins.encode(candidates.origins)
        self._chunks.append(replace(candidates, groups=groups, origins=origins))
        self._length += len(candidates)
        # At exactly the capacity, only every other attempt would reach the next round.
        if self._length >= max(retention.capacity(0) * 17 // 16, self._compacted_length * 3 // 2):
            held = self.candidates()
            columns = held.hashes, retention.times(held.times), held.groups.codes
            self._rounds = Rounds.reached(*columns, retention.rows)
            if not (is_needed := self._rounds.passes(*columns)).all():
                self._chunks = [held := held.take(np.flatnonzero(is_needed))]
            self._length = self._compacted_length = len(held)

    def expire(self, time: int) -> None:
        held = self.candidates()
        held = held.take(held.times > time)
        held.groups = held.groups.without_unused()
        self._rounds = self.rounds(held.groups.names) if held else Rounds.of([()])
        self._groups, self._chunks = _Dictionary(held.groups.names), [held]
        self._length, self._compacted_length = len(held), min(self._compacted_length, len(held))

    def candidates(self, groups: Sequence[Any] | None = None) -> Candidates:
        if len(chunks := self._chunks) > 1:
            joined = Candidates(
                np.concatenate([chunk.hashes for chunk in chunks]),
                self._groups.join(chunk.groups for chunk in chunks),
                np.concatenate([chunk.times for chunk in chunks]),
                self._origins.join(chunk.origins for chunk in chunks),
                np.concatenate([chunk.positions for chunk in chunks]),
                np.concatenate([chunk.rows for chunk in chunks]),
            )
            chunks[:] = [_without_repeats(joined)]
        if groups is None:
            return chunks[0]
        return chunks[0].take(np.isin(chunks[0].groups.codes, self._groups.look_up(groups)))


def _without_repeats(candidates: Candidates) -> Candidates:
    """Keep the first row of each hash. Repeats are rare, and a plain sort finds them fastest."""
    hashes = np.sort(candidates.hashes)
    if (hashes[1:] != hashes[:-1]).all():
        return candidates
    return candidates.take(np.unique(candidates.hashes, return_index=True)[1])
