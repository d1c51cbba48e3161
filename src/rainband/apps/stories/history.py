"""How much a post's terms have been used already, each taken alone.

The nearest neighbours miss a post that shares one hashtag with hundreds of others: the more posts
use a term, the less it weighs in each cosine.
"""

from typing import NamedTuple

import numpy as np

from rainband.apps.stories.kernels import Floats, Ints, kernel, prefetch
from rainband.apps.stories.postings import WEIGHT_BITS, Lookups
from rainband.apps.stories.weights import UNIT
from rainband.apps.stories.window import Visibility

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


def history_of(lookups: Lookups, shares: Floats, visibility: Visibility, depth: int) -> History:
    """Read the history of the newest posts off their terms' postings, at most `depth` a term."""
    posts = len(visibility.oldest)
    history = History(np.zeros(posts), np.zeros(posts))
    first_post = visibility.first + len(visibility.times) - posts
    _read(lookups, shares, first_post, visibility.first + visibility.oldest, depth, history)
    return history


@kernel
def _read(
    lookups: Lookups, shares: Floats, first_post: int, oldest: Ints, depth: int, history: History
) -> None:
    pool, (starts, spans) = lookups
    for row in range(len(oldest)):
        oldest_recent = first_post + row - BURST_POSTS
        familiarity, burst = 0, 0.0
        for key in range(starts[row], starts[row + 1]):
            begin, end, weight = spans[key, 0], spans[key, 1], spans[key, 2]
            soon = min(key + 16, len(spans) - 1)
            prefetch(pool, spans[soon, 0])
            prefetch(pool, spans[soon, 1] - 1)
            while begin < end and pool[begin] >> WEIGHT_BITS < oldest[row]:
                begin += 1
            familiarity += weight * weight * (end - begin)
            uses = 0
            while uses < end - begin and pool[end - uses - 1] >> WEIGHT_BITS >= oldest_recent:
                uses += 1
            burst = max(burst, (uses - BURST_POSTS * shares[key]) / (uses + BURST_DOUBT))
        history.familiarity[row] = min(familiarity / (depth * UNIT**2), 1.0)
        history.burst[row] = burst
