"""A uniform sample, without replacement, of any number of streams."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import numpy as np

from rainband.core.errors import UsageError
from rainband.flow.operators.keys import sort_key
from rainband.flow.results import Sample
from rainband.flow.sampling.memory import LocalMemory, Memory, RoundChange, SampleCandidate
from rainband.flow.sampling.rounds import (
    BITS,
    IntArray,
    Round,
    hashes_of,
    largest_hash,
    passes,
    random_seed,
    rounds_of,
)
from rainband.flow.times import NEVER, Duration, Time, duration_micros, timestamp_micros

_SWEEPS_PER_WINDOW = 8


def min_retained(*, is_grouped: bool) -> int:
    """Return the fewest rows to keep. Spare rows improve the estimate, but add up over groups."""
    return 4 if is_grouped else 100


class Sampler:
    """Keeps the `size` rows with the smallest hashes in each group.

    The result does not depend on the order of the rows or on duplicates, so any number of samplers
    may share one `memory`: `screen` is a site's part of the work, and `admit` a coordinator's.

    Args:
        window: Sample only the rows within this duration of the latest time.
        fewest: The minimum number of rows that each group keeps for the estimate.
    """

    def __init__(
        self,
        size: int,
        *,
        window: Duration | None = None,
        seed: int | None = None,
        memory: Memory | None = None,
        fewest: int = 4,
    ) -> None:
        if type(size) is not int or size < 1:
            raise UsageError(f"A sample's size cannot be {size!r}: use a whole number from 1 up.")
        self.size, self.seed = size, random_seed() if seed is None else seed
        self._window = None if window is None else duration_micros(window, "The window")
        self._retained = max(size + 1, fewest)  # The extra one is for the estimate.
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
        """Add the next rows of a source, with the group and the time of each."""
        timestamps = None if times is None else list(map(timestamp_micros, times))
        if (timestamps is None) != (self._window is None):
            raise UsageError("Give the rows' times if the sampler has a window, and only then.")
        if any(column is not None and len(column) != len(rows) for column in (groups, timestamps)):
            raise UsageError("Give one group, and one time, for each row.")
        positions = range(self._added[source], self._added[source] + len(rows))
        self._added[source] = positions.stop
        hashes = hashes_of(self.seed, source, positions)
        source_index = list(self._added).index(source)
        candidates = [
            SampleCandidate(hash_, group, time, (source_index, positions[at]), rows[at])
            for at, hash_, group, time in self.screen(hashes, groups, timestamps)
        ]
        self.admit(candidates)

    def screen(
        self,
        hashes: IntArray,
        groups: Sequence[Any] | None = None,
        times: Sequence[int] | None = None,
    ) -> list[tuple[int, int, Any, int]]:
        """Return the index, hash, group and time of each row that passes the current round."""
        if not len(hashes):
            return []
        names, codes = ([None], _zeros(hashes)) if groups is None else _numbered(groups)
        rounds = self._memory.rounds(names)
        if times is None:
            largest = np.array([largest_hash(len(round_)) for round_ in rounds])
            timestamps = _zeros(hashes)
            is_needed = hashes <= largest[0 if groups is None else codes]
        else:
            timestamps = np.array(times, np.int64)
            is_recent = timestamps > self._start(max(self._memory.latest(), int(timestamps.max())))
            is_needed = is_recent & passes(hashes, timestamps, codes, rounds)
        indices = np.flatnonzero(is_needed)
        if len(indices) > 2 * self._retained:  # These rows alone may reach a later round.
            columns = hashes[indices], timestamps[indices], codes[indices]
            indices = indices[passes(*columns, rounds_of(*columns, self._retained))]
        labels = map(names.__getitem__, codes[indices].tolist())
        return list(
            zip(
                indices.tolist(),
                hashes[indices].tolist(),
                labels,
                timestamps[indices].tolist(),
                strict=True,
            )
        )

    def admit(self, candidates: Sequence[SampleCandidate], now: int = NEVER) -> None:
        """Store the candidates that still pass, and begin a new round for each full group.

        `now` moves the end of the window, even with no candidates.
        """
        memory, latest = self._memory, max([now, *map(attrgetter("time"), candidates)])
        rounds: dict[Any, Round] = {}
        if candidates:
            names, codes = _numbered([candidate.group for candidate in candidates])
            rounds = dict(zip(names, memory.rounds(names), strict=True))
            is_needed = passes(*_columns(candidates), codes, list(rounds.values()))
            candidates = list(compress(candidates, is_needed.tolist()))
        counts = memory.add(candidates, latest)
        if full := {
            group: rounds[group]
            for group, count in counts.items()
            if count >= self._capacity(rounds[group])
        }:
            self._advance(full)
        if self._window and latest > self._swept_at + self._window // _SWEEPS_PER_WINDOW:
            memory.expire(self._start(latest))
            self._swept_at = latest

    def samples(self, groups: Sequence[Any] | None = None) -> list[Sample[Any]]:
        """Return the samples of these groups, or of all that have rows, in order of group."""
        start = self._start(self._memory.latest())
        candidates = defaultdict[Any, list[SampleCandidate]](list)
        for candidate in self._memory.candidates(groups):
            if candidate.time > start:
                candidates[candidate.group].append(candidate)
        samples = (self._draw(candidates[group]) for group in sorted(candidates, key=sort_key))
        return [sample for sample in samples if sample.rows]

    def _start(self, latest: int) -> int:
        return NEVER if self._window is None else latest - self._window

    def _capacity(self, current: Round) -> int:
        """Return the count that ends a round. A window needs a lower set for each level."""
        return 2 * self._retained * (1 + len(current) if self._window else 1)

    def _advance(self, old: dict[Any, Round]) -> None:
        stamps = self._memory.stamps(list(old))
        codes = np.repeat(np.arange(len(old)), list(map(len, stamps)))
        flat = np.fromiter(chain.from_iterable(chain.from_iterable(stamps)), np.int64)
        hashes, times = flat.reshape(-1, 2).T
        new = rounds_of(hashes, times, codes, self._retained)
        advances = [
            RoundChange(group, old[group], round_, [])
            for group, round_ in zip(old, new, strict=False)
        ]
        fails = ~passes(hashes, times, codes, new)
        for code, hash_ in zip(codes[fails].tolist(), hashes[fails].tolist(), strict=True):
            advances[code].dropped.append(hash_)
        self._memory.advance(
            [change for change in advances if change.dropped or change.new != change.old]
        )

    def _draw(self, candidates: list[SampleCandidate]) -> Sample[Any]:
        """Return a group's sample. A hash's size estimates the share of rows with smaller ones."""
        candidates.sort(key=attrgetter("hash"))
        if len(candidates) > self._retained:
            # The stored round may lag. Applying the true round makes this independent of timing.
            bits = candidates[self._retained - 1].hash.bit_length()
            candidates = [
                candidate for candidate in candidates if candidate.hash.bit_length() <= bits
            ]
        present = [candidate for candidate in candidates if candidate.place is not None]
        estimate = len(present)
        if len(candidates) >= self._retained:
            limit = candidates[self._retained - 1].hash
            below = sum(candidate.hash < limit for candidate in present)
            estimate = max(round(below * 2**BITS / limit), min(estimate, self._retained))
        chosen = sorted(present[: self.size], key=attrgetter("place"))
        return Sample(candidates[0].group, [candidate.row for candidate in chosen], estimate)


def _zeros(like: IntArray) -> IntArray:
    """Return an array of zeros that takes no memory."""
    return np.broadcast_to(np.int64(0), like.shape)


def _numbered(groups: Sequence[Any]) -> tuple[list[Any], IntArray]:
    """Return the distinct groups, and the index of each row's group among them."""
    codes = {group: code for code, group in enumerate(dict.fromkeys(groups))}
    return list(codes), np.fromiter(map(codes.__getitem__, groups), np.int64, len(groups))


def _columns(candidates: Sequence[SampleCandidate]) -> tuple[IntArray, IntArray]:
    hashes = [candidate.hash for candidate in candidates]
    times = [candidate.time for candidate in candidates]
    return np.array(hashes, np.int64), np.array(times, np.int64)
