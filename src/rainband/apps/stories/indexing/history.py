"""How much a post's terms have been used already, each taken alone.

The nearest neighbours miss a post that shares one hashtag with hundreds of others: the more posts
use a term, the less it weighs in each cosine.
"""

from typing import NamedTuple

import numpy as np

from rainband.apps.stories.indexing.postings import WEIGHT_BITS, Lookups
from rainband.apps.stories.indexing.weights import UNIT
from rainband.apps.stories.support.kernels import Floats, inlined

BURST_POSTS = 64
"""A term bursts if it is in more of this many latest posts than its usual share."""
BURST_DOUBT = 16
"""Uses assumed to be ordinary, since a few in a row are often chance."""


class History(NamedTuple):
    """Two numbers from 0 to 1 for each post."""

    familiarity: Floats
    """How full its terms' lists of postings are, averaged by squared weight."""
    burst: Floats
    """The greatest share of any term's latest uses that its usual rate does not account for."""


@inlined
def read_history(
    lookups: Lookups, shares: Floats, row: int, post: int, oldest: int, depth: int
) -> tuple[float, float]:
    """One post's familiarity and burst, from its terms' postings: at most `depth` a term."""
    pool, (starts, spans) = lookups
    least_kept, least_recent = oldest << WEIGHT_BITS, (post - BURST_POSTS) << WEIGHT_BITS
    familiarity, burst = 0, 0.0
    for index in range(starts[row], starts[row + 1]):
        key = np.uint32(index)  # Unsigned indexes are faster.
        begin, end, weight = spans[key, 0], spans[key, 1], spans[key, 2]
        while begin < end and pool[np.uint32(begin)] < least_kept:
            begin += 1
        familiarity += weight * weight * (end - begin)
        uses = 0
        while uses < end - begin and pool[np.uint32(end - uses - 1)] >= least_recent:
            uses += 1
        burst = max(burst, (uses - BURST_POSTS * shares[key]) / (uses + BURST_DOUBT))
    return min(familiarity / (depth * UNIT**2), 1.0), burst
