"""Where the rounds and the candidates are kept. Coordinators change it, and sites only read it."""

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
    """The sample is in order of place. None if the row has been withdrawn."""
    row: Any


class RoundChange(NamedTuple):
    group: Any
    old: Round
    new: Round
    dropped: list[int]
    """The hashes of the candidates that fail the new round."""


class Memory(ABC):
    """Each method is one atomic step, and is safe to repeat."""

    @abstractmethod
    def rounds(self, groups: Sequence[Any]) -> list[Round]: ...

    @abstractmethod
    def latest(self) -> int:
        """The time at which the window ends."""

    @abstractmethod
    def add(self, candidates: Sequence[SampleCandidate], latest: int) -> dict[Any, int]:
        """Keep those that it has not yet, and return how many each of their groups now has."""

    @abstractmethod
    def stamps(self, groups: Sequence[Any]) -> list[list[tuple[int, int]]]:
        """For each group, the hash and time of each of its candidates."""

    @abstractmethod
    def advance(self, advances: Sequence[RoundChange]) -> None:
        """Begin each new round, unless another coordinator has ended the old one meanwhile."""

    @abstractmethod
    def expire(self, time: int) -> None:
        """Forget the candidates up to this time, and the groups that have no others."""

    @abstractmethod
    def candidates(self, groups: Sequence[Any] | None = None) -> Iterable[SampleCandidate]:
        """Those of these groups, or of all."""


class LocalMemory(Memory):
    """For one thread."""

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
        held = {
            it: self._candidates.setdefault(it, {}) for it in {each.group for each in candidates}
        }
        for each in candidates:
            held[each.group].setdefault(each.hash, each)
        return {group: len(own) for group, own in held.items()}

    def stamps(self, groups: Sequence[Any]) -> list[list[tuple[int, int]]]:
        stamp = attrgetter("hash", "time")
        return [list(map(stamp, self._candidates.get(group, {}).values())) for group in groups]

    def advance(self, advances: Sequence[RoundChange]) -> None:
        for group, old, new, dropped in advances:
            if self._rounds.get(group, ()) == old:
                self._rounds[group] = new
                self._drop(group, dropped)

    def expire(self, time: int) -> None:
        for group, held in list(self._candidates.items()):
            self._drop(group, [each.hash for each in held.values() if each.time <= time])
            if not held:
                del self._candidates[group]
                self._rounds.pop(group, None)

    def candidates(self, groups: Sequence[Any] | None = None) -> Iterable[SampleCandidate]:
        for group in self._candidates if groups is None else groups:
            yield from self._candidates.get(group, {}).values()

    def _drop(self, group: Hashable, hashes: list[int]) -> None:
        held = self._candidates[group]
        for each in hashes:
            held.pop(each, None)
