"""Where a sampler keeps its candidates and its current round (see `rounds`).

In distributed sampling, the sites that read the input only read this store, and the coordinators
that keep the sample change it.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from rainband.flow.sampling.rounds import Round
from rainband.flow.times import NEVER


class SampleCandidate(NamedTuple):
    hash: int
    group: Any
    time: int
    """In microseconds, or 0 if there is no window."""
    place: Any
    """The sequence number by which the sample is sorted, or None if the row was withdrawn."""
    row: Any


class RoundChange(NamedTuple):
    group: Any
    old: Round
    new: Round
    dropped: list[int]
    """The hashes of the candidates that fail the new round."""


class Memory(ABC):
    """A sampler's store. Each method is atomic and idempotent."""

    @abstractmethod
    def rounds(self, groups: Sequence[Any]) -> list[Round]: ...

    @abstractmethod
    def latest(self) -> int:
        """Return the time at which the window ends."""

    @abstractmethod
    def add(self, candidates: Sequence[SampleCandidate], latest: int) -> dict[Any, int]:
        """Add the candidates that are new, and return how many each of their groups now has."""

    @abstractmethod
    def stamps(self, groups: Sequence[Any]) -> list[list[tuple[int, int]]]:
        """Return the (hash, time) of each candidate, for each group."""

    @abstractmethod
    def advance(self, advances: Sequence[RoundChange]) -> None:
        """Begin each new round, unless another coordinator has ended the old one meanwhile."""

    @abstractmethod
    def expire(self, time: int) -> None:
        """Delete the candidates up to this time, and the groups that have no others."""

    @abstractmethod
    def candidates(self, groups: Sequence[Any] | None = None) -> Iterable[SampleCandidate]:
        """Return the candidates of these groups, or of all groups."""


class LocalMemory(Memory):
    """Keeps everything in dicts. Not thread-safe."""

    def __init__(self) -> None:
        self._candidates: dict[Hashable, dict[int, SampleCandidate]] = {}
        self._rounds: dict[Hashable, Round] = {}
        self._latest = NEVER

    def rounds(self, groups: Sequence[Any]) -> list[Round]:
        return [self._rounds.get(group, ()) for group in groups]

    def latest(self) -> int:
        return self._latest

    def add(self, candidates: Sequence[SampleCandidate], latest: int) -> dict[Any, int]:
        self._latest = max(self._latest, latest)
        by_group = {
            group: self._candidates.setdefault(group, {})
            for group in {candidate.group for candidate in candidates}
        }
        for candidate in candidates:
            by_group[candidate.group].setdefault(candidate.hash, candidate)
        return {group: len(by_hash) for group, by_hash in by_group.items()}

    def stamps(self, groups: Sequence[Any]) -> list[list[tuple[int, int]]]:
        stamp = attrgetter("hash", "time")
        return [list(map(stamp, self._candidates.get(group, {}).values())) for group in groups]

    def advance(self, advances: Sequence[RoundChange]) -> None:
        for group, old, new, dropped in advances:
            if self._rounds.get(group, ()) == old:
                self._rounds[group] = new
                self._drop(group, dropped)

    def expire(self, time: int) -> None:
        for group, by_hash in list(self._candidates.items()):
            self._drop(
                group, [candidate.hash for candidate in by_hash.values() if candidate.time <= time]
            )
            if not by_hash:
                del self._candidates[group]
                self._rounds.pop(group, None)

    def candidates(self, groups: Sequence[Any] | None = None) -> Iterable[SampleCandidate]:
        for group in self._candidates if groups is None else groups:
            yield from self._candidates.get(group, {}).values()

    def _drop(self, group: Hashable, hashes: list[int]) -> None:
        by_hash = self._candidates[group]
        for hash_ in hashes:
            by_hash.pop(hash_, None)
