"""Row hashes, and the rounds of binary Bernoulli sampling.

The protocol is that of Cormode, Muthukrishnan, Yi and Zhang (PODS 2010). A row's level is the
number of leading zeros in its hash. A row can never be in the sample once `size` rows of higher
level will last as long as it does. So in round j, when `size` rows have reached level j, the rows
of all lower levels are dropped.

In a window, later rows outlast earlier ones, so each level is dropped only up to a time. Without a
window all times are 0, and that is the protocol as it was published.
"""

import secrets
from collections.abc import Sequence
from hashlib import blake2b
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rainband.flow.times import NEVER

IntArray: TypeAlias = NDArray[np.int64]

BITS = 63
"""The length of a hash, which must fit the signed integers of SQLite."""

_POWERS = 1 << np.arange(BITS)


Round = tuple[int, ...]
"""For each level, the time up to which its rows are dropped. Its length is the round's number."""


def random_seed() -> int:
    return secrets.randbits(48)


def hash_text(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()) >> 1


def hashes_of(seed: int, source: str, positions: Sequence[int]) -> IntArray:
    """Return the outputs at these positions of a SplitMix64 generator seeded for the source.

    A row's hash depends only on its position, so a replay draws the same one. Changing this
    function would invalidate every saved sample.
    """
    if isinstance(positions, range):
        bits = np.arange(positions.start, positions.stop, positions.step, dtype=np.uint64)
    else:
        bits = np.array(positions, np.uint64)
    bits *= 0x9E3779B97F4A7C15
    bits += hash_text(f"{seed} {source}")
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> 31
    bits >>= 64 - BITS
    return bits.view(np.int64)


def levels_of(hashes: IntArray) -> IntArray:
    """Return each hash's number of leading zeros. One row in 2**j has level j or more."""
    return BITS - np.searchsorted(_POWERS, hashes, side="right")


def rounds_of(hashes: IntArray, times: IntArray, groups: IntArray, size: int) -> list[Round]:
    """Return the round that each group has reached. Groups are numbered from 0.

    Dropping the rows that fail a round does not change the result.
    """
    latest_first = np.lexsort((-times, groups))
    levels, times, groups = (column[latest_first] for column in (levels_of(hashes), times, groups))
    rounds: list[Round] = [()] * int(groups.max(initial=0) + 1)
    for level in range(BITS):
        is_upper = levels > level
        levels, times, groups = levels[is_upper], times[is_upper], groups[is_upper]
        counts = np.bincount(groups)
        if not len(full := np.flatnonzero(counts >= size)):
            break
        cutoffs = times[(counts.cumsum() - counts)[full] + size - 1]
        for group, cutoff in zip(full.tolist(), cutoffs.tolist(), strict=True):
            rounds[group] += (cutoff,)
    return rounds


def passes(
    hashes: IntArray, times: IntArray, groups: IntArray, rounds: Sequence[Round]
) -> NDArray[np.bool]:
    """Return whether each row is still needed in its group's round."""
    deepest = max(map(len, rounds))
    cutoffs = np.array([round_ + (NEVER,) * (deepest + 1 - len(round_)) for round_ in rounds])
    is_later: NDArray[np.bool] = times > cutoffs[groups, np.minimum(levels_of(hashes), deepest)]
    return is_later


def largest_hash(round_number: int) -> int:
    """Return the largest hash whose level reaches that round."""
    return (1 << BITS - round_number) - 1
