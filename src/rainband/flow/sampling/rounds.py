"""The rounds of binary Bernoulli sampling (Cormode, Muthukrishnan, Yi and Zhang, PODS 2010).

A row can never be in the sample once `size` rows of higher level will last as long as it does. So
in round j, when `size` rows have reached level j, the rows of all lower levels are dropped.

In a window, later rows outlast earlier ones, so each level is dropped only up to a time. Without a
window all times are 0, and that is the protocol as it was published.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rainband.flow.sampling.hashes import BITS, Numbers, levels_of
from rainband.flow.times import NEVER

Round = tuple[int, ...]
"""For each level, the time up to which its rows are dropped. Its length is the round's number."""


def rounds_of(hashes: Numbers, times: Numbers, groups: Numbers, size: int) -> list[Round]:
    """The round that each group has reached. Dropping the rows that fail it does not change it.

    Groups are numbered from 0.
    """
    latest_first = np.lexsort((-times, groups))
    levels, times, groups = (each[latest_first] for each in (levels_of(hashes), times, groups))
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
    hashes: Numbers, times: Numbers, groups: Numbers, rounds: Sequence[Round]
) -> NDArray[np.bool]:
    """Whether each row is still needed in its group's round."""
    deepest = max(map(len, rounds))
    cutoffs = np.array([each + (NEVER,) * (deepest + 1 - len(each)) for each in rounds])
    is_later: NDArray[np.bool] = times > cutoffs[groups, np.minimum(levels_of(hashes), deepest)]
    return is_later


def largest_hash(round_number: int) -> int:
    """Of the rows whose level reaches that round."""
    return (1 << BITS - round_number) - 1
