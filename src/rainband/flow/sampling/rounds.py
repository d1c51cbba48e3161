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


def round_of(hashes: Numbers, times: Numbers, size: int) -> Round:
    """The round that these rows have reached. Dropping those that fail it does not change it."""
    levels, cutoffs = levels_of(hashes), list[int]()
    while np.count_nonzero(is_upper := levels > len(cutoffs)) >= size:
        levels, times = levels[is_upper], times[is_upper]
        cutoffs.append(int(np.partition(times, -size)[-size]))
    return tuple(cutoffs)


def passes(
    hashes: Numbers, times: Numbers, rounds: Sequence[Round], groups: Numbers | int = 0
) -> NDArray[np.bool]:
    """Whether each row is still needed. `groups` says which of the rounds is each one's."""
    deepest = max(map(len, rounds))
    cutoffs = np.array([each + (NEVER,) * (deepest + 1 - len(each)) for each in rounds])
    is_later: NDArray[np.bool] = times > cutoffs[groups, np.minimum(levels_of(hashes), deepest)]
    return is_later


def largest_hash(round_number: int) -> int:
    """Of the rows whose level reaches that round."""
    return (1 << BITS - round_number) - 1
