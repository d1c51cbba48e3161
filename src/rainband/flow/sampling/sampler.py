"""A uniform sample, without replacement, of any number of streams."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import numpy as np

from rainband.core.errors import UsageError
from rainband.flow.operators.rows import rank
from rainband.flow.results import Sample
from rainband.flow.sampling.hashes import Numbers, hashes_of, random_seed
from rainband.flow.sampling.memory import Advance, Candidate, LocalMemory, Memory
from rainband.flow.sampling.rounds import Round, largest_hash, passes, round_of
from rainband.flow.times import NEVER, Duration, Time, instant_of, length_of

_SWEEPS_PER_WINDOW = 8


class Sampler:
    """Keeps, of each group, the `size` rows whose hashes are smallest.

    That depends on neither the order of the rows nor repeats, so any number of samplers may share
    one `memory`: `screen` is a site's part of the work, and `admit` a coordinator's.

    Args:
        window: Only the rows within so long of the latest time are sampled.
    """

    def __init__(
        self,
        size: int,
        *,
        window: Duration | None = None,
        seed: int | None = None,
        memory: Memory | None = None,
    ) -> None:
        if type(size) is not int or size < 1:
            raise UsageError(f"A sample's size cannot be {size!r}: use a whole number from 1 up.")
        self.size, self.seed = size, random_seed() if seed is None else seed
        self._window = None if window is None else length_of(window, "The window")
        self._memory = memory or LocalMemory()
        self._added = Counter[str]()
        self._swept_at = NEVER

    def add(
        self,
        rows: Sequence[Any],
        *,
        source: str = "0",
        groups: Sequence[Any] | None = None,
        times: Iterable[Time] | None = None,
    ) -> None:
        """Take in the next rows of a source, with the group and the time of each."""
        instants = None if times is None else list(map(instant_of, times))
        if (instants is None) != (self._window is None):
            raise UsageError("Give the rows' times if the sampler has a window, and only then.")
        if any(each is not None and len(each) != len(rows) for each in (groups, instants)):
            raise UsageError("Give one group, and one time, for each row.")
        positions = range(self._added[source], self._added[source] + len(rows))
        self._added[source] = positions.stop
        hashes, lane = hashes_of(self.seed, source, positions), list(self._added).index(source)
        candidates = [
            Candidate(hash_, group, time, (lane, positions[at]), rows[at])
            for at, hash_, group, time in self.screen(hashes, groups, instants)
        ]
        self.admit(candidates)

    def screen(
        self,
        hashes: Numbers,
        groups: Sequence[Any] | None = None,
        times: Sequence[int] | None = None,
    ) -> list[tuple[int, int, Any, int]]:
        """The index, hash, group and time of each row that passes the round as it is now."""
        if not len(hashes):
            return []
        names, codes = ([None], None) if groups is None else _numbered(groups)
        rounds = self._memory.rounds(names)
        if times is None:
            largest = np.array([largest_hash(len(each)) for each in rounds])
            at = np.flatnonzero(hashes <= largest[0 if codes is None else codes])
            instants = np.zeros_like(at)
        else:
            instants = np.array(times, np.int64)
            is_recent = instants > self._start(max(self._memory.latest(), int(instants.max())))
            is_needed = passes(hashes, instants, rounds, 0 if codes is None else codes)
            instants = instants[at := np.flatnonzero(is_recent & is_needed)]
        hashes, codes = hashes[at], np.zeros_like(at) if codes is None else codes[at]
        kept = self._pass_own_rounds(hashes, codes, instants)
        columns = (each[kept].tolist() for each in (at, hashes, codes, instants))
        return [
            (n, hash_, names[code], time) for n, hash_, code, time in zip(*columns, strict=True)
        ]

    def admit(self, candidates: Sequence[Candidate], now: int = NEVER) -> None:
        """Keep those that still pass, and begin the next round wherever the upper set has filled.

        `now` moves the end of the window, even with no candidates.
        """
        memory, latest = self._memory, max([now, *map(attrgetter("time"), candidates)])
        rounds: dict[Any, Round] = {}
        if candidates:
            names, codes = _numbered([each.group for each in candidates])
            rounds = dict(zip(names, memory.rounds(names), strict=True))
            is_needed = passes(*_columns(candidates), list(rounds.values()), codes)
            candidates = list(compress(candidates, is_needed.tolist()))
        counts = memory.add(candidates, latest)
        if full := [group for group, count in counts.items() if count >= self._room(rounds[group])]:
            advances = map(self._advance, full, map(rounds.__getitem__, full), memory.stamps(full))
            memory.advance([each for each in advances if each.dropped or each.new != each.old])
        if self._window and latest > self._swept_at + self._window // _SWEEPS_PER_WINDOW:
            memory.expire(self._start(latest))
            self._swept_at = latest

    def samples(self, groups: Sequence[Any] | None = None) -> list[Sample[Any]]:
        """Those of these groups, or of all that have rows, in order of group."""
        candidates, held = list(self._memory.candidates(groups)), defaultdict(list)
        start = self._start(self._memory.latest())
        for each in candidates:
            if each.time > start:
                held[each.group].append(each)
        samples = (self._draw(group, held[group]) for group in sorted(held, key=rank))
        return [each for each in samples if each.rows]

    def _start(self, latest: int) -> int:
        return NEVER if self._window is None else latest - self._window

    def _room(self, current: Round) -> int:
        """The upper and the lower set fill alike. A window also has a lower set for each level."""
        return 2 * self.size * (1 + len(current) if self._window else 1)

    def _pass_own_rounds(self, hashes: Numbers, codes: Numbers, times: Numbers) -> Any:
        """Many rows that come together reach a round by themselves, whatever the others are."""
        is_kept, counts = np.ones(len(hashes), bool), np.bincount(codes)
        by_group, ends = np.argsort(codes, kind="stable"), counts.cumsum()
        for code in np.flatnonzero(counts > 2 * self.size):
            own = by_group[ends[code] - counts[code] : ends[code]]
            reached = round_of(hashes[own], times[own], self.size)
            is_kept[own] = passes(hashes[own], times[own], [reached])
        return is_kept

    def _advance(self, group: Any, old: Round, stamps: list[tuple[int, int]]) -> Advance:
        hashes, times = np.fromiter(chain.from_iterable(stamps), np.int64).reshape(-1, 2).T
        new = round_of(hashes, times, self.size)
        return Advance(group, old, new, hashes[~passes(hashes, times, [new])].tolist())

    def _draw(self, group: Any, held: list[Candidate]) -> Sample[Any]:
        """The memory's round may lag, so the true one is worked out. Then timing cannot matter."""
        number = len(round_of(*_columns(held), self.size)) if len(held) >= self.size else 0
        largest = largest_hash(number)
        both_sets = [each for each in held if each.hash <= largest and each.place is not None]
        chosen = sorted(
            sorted(both_sets, key=attrgetter("hash"))[: self.size], key=attrgetter("place")
        )
        return Sample(group, [each.row for each in chosen], len(both_sets) << number)


def _numbered(groups: Sequence[Any]) -> tuple[list[Any], Numbers]:
    """The distinct ones, and where each row's is among them."""
    codes = {group: code for code, group in enumerate(dict.fromkeys(groups))}
    return list(codes), np.fromiter(map(codes.__getitem__, groups), np.int64, len(groups))


def _columns(candidates: Sequence[Candidate]) -> tuple[Numbers, Numbers]:
    hashes, times = [each.hash for each in candidates], [each.time for each in candidates]
    return np.array(hashes, np.int64), np.array(times, np.int64)
