"""Stage 3: each post's nearest earlier posts, for a bounded amount of work per post.

Both methods gather candidates from an inverted index, then score the best of them exactly.
`index` files a post under its terms, and `lsh` under its hash buckets.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.hyperplanes import Hyperplanes
from rainband.apps.stories.kernels import Floats, Ints, Ragged, SmallInts, inlined, kernel
from rainband.apps.stories.methods import Method
from rainband.apps.stories.postings import WEIGHT_BITS, Lookups, Postings
from rainband.apps.stories.storage import RaggedTape
from rainband.apps.stories.weights import UNIT
from rainband.apps.stories.window import Visibility

NEIGHBOURS = 16
_QUERY_SLOTS = 4096
_LEVELS = 512
_POST_MASK = 0xFFFFFFFF


class Neighbours(NamedTuple):
    """A row for each post, nearest first. Unused places hold post -1 and similarity 0."""

    posts: Ints
    similarities: Floats


class Search:
    def __init__(self, method: Method, seed: int) -> None:
        self._method = method
        self._hyperplanes = Hyperplanes(seed) if method.hashed else None
        self._vectors = RaggedTape(width=2)
        self._postings = Postings(method.posts_per_key)

    def add(self, vectors: Ragged, visibility: Visibility) -> Callable[[], Neighbours]:
        """Index the next posts, and return the job of finding their neighbours.

        The job may run on any thread, while later posts are added.
        """
        self._vectors.extend(vectors)
        keys = self._hyperplanes.buckets(vectors) if self._hyperplanes else vectors
        return partial(self._find, self._vectors.view(), self._postings.extend(keys), visibility)

    def drop_before(self, post: int) -> None:
        self._vectors.drop_before(post)
        self._postings.drop_before(post)

    def _find(self, vectors: Ragged, lookups: Lookups, visibility: Visibility) -> Neighbours:
        found = np.zeros((len(visibility.oldest), NEIGHBOURS), np.int64)
        _search(vectors, lookups, visibility, self._method, found)
        posts = np.where(found > 0, (found & _POST_MASK) + visibility.first, -1)
        return Neighbours(posts, np.minimum((found >> 32) / UNIT**2, 1.0))


# Below, a post is its index among those kept, and a match is `score << 32 | post`:
# one integer that orders by score, and then by recency.


@kernel
def _search(
    vectors: Ragged, lookups: Lookups, visibility: Visibility, method: Method, found: Ints
) -> None:
    """Fill `found` with the best matches of each of the newest posts."""
    kept = len(vectors.starts) - 1
    scores = np.zeros(kept, np.int32)
    matches = np.empty(method.keys * method.posts_per_key + 1, np.int64)
    levels = np.empty(_LEVELS + 1, np.int32)
    borderline = np.empty(method.candidates, np.int64)
    query = np.zeros((_QUERY_SLOTS, 2), np.int32)
    level_shift = 32 if method.hashed else 32 + 21  # A score is a count, or out of 2 ** 30.
    for row in range(len(found)):
        post, oldest, nearest = kept - len(found) + row, visibility.oldest[row], found[row]
        count = _gather(lookups, row, visibility.first, oldest, method.keys, scores, matches)
        count = _select(matches, count, level_shift, levels, borderline)

        _load_query(query, vectors, post)
        for i in range(count):
            matches[i] = _match(query, vectors, matches[i] & _POST_MASK)
        for match in matches[:count]:
            if match > nearest[-1] and _is_visible(visibility, match & _POST_MASK, post):
                _keep(nearest, len(nearest), match)
        if (nearest[0] >> 32) < method.close_enough * UNIT**2:
            for other in range(max(post - method.recent_posts, oldest), post):
                match = _match(query, vectors, other)
                is_new = match > nearest[-1] and not _holds(nearest, match)
                if is_new and _is_visible(visibility, other, post):
                    _keep(nearest, len(nearest), match)
        _clear_query(query, vectors, post)


@inlined
def _gather(
    lookups: Lookups, row: int, first: int, oldest: int, keys: int, scores: SmallInts, matches: Ints
) -> int:
    """List the posts that share a key, scored on those keys alone. Return how many there are."""
    pool, (starts, spans) = lookups
    count = 0
    for key in range(starts[row], starts[row + 1]):
        begin, end, weight = spans[key, 0], spans[key, 1], spans[key, 2]
        while begin < end and pool[begin] >> WEIGHT_BITS < first + oldest:
            begin += 1
        for posting in pool[begin:end]:
            other = np.uint32((posting >> WEIGHT_BITS) - first)  # Unsigned indexes are faster.
            matches[np.uint32(count)] = other
            count += scores[other] == 0
            scores[other] += weight * (posting & ((1 << WEIGHT_BITS) - 1))
        keys -= begin < end
        if not keys:
            break
    for i in range(count):
        other = np.uint32(matches[i])
        matches[i] |= np.int64(scores[other]) << 32
        scores[other] = 0
    return count


@inlined
def _select(matches: Ints, count: int, shift: int, levels: SmallInts, borderline: Ints) -> int:
    """Move the best `len(borderline)` matches to the front, and return how many those are.

    Counting the matches at each level of score leaves only one level to be sorted.
    """
    wanted = len(borderline)
    if count > wanted:
        levels[:] = 0
        for match in matches[:count]:
            levels[np.uint32(min(match >> shift, _LEVELS))] += 1
        level, places = _LEVELS, wanted
        while levels[level] < places:
            places -= levels[level]
            level -= 1
        borderline[:] = 0
        chosen = 0
        for match in matches[:count]:
            if match >> shift >= level:
                if min(match >> shift, _LEVELS) > level:
                    matches[chosen] = match
                    chosen += 1
                elif match > borderline[places - 1]:
                    _keep(borderline, places, match)
        for i in range(places):
            matches[chosen + i] = borderline[i]
    return min(count, wanted)


@inlined
def _is_visible(visibility: Visibility, other: int, post: int) -> bool:
    too_far = abs(visibility.times[post] - visibility.times[other]) > visibility.horizon_secs
    return not too_far and visibility.forgotten_at[other] > visibility.first + post


@inlined
def _keep(best: Ints, places: int, match: int) -> None:
    """Insert into the first places of a descending list, pushing the last one out."""
    for place in range(places):  # No branches: they would be mispredicted.
        best[place], match = max(best[place], match), min(best[place], match)


@inlined
def _holds(best: Ints, match: int) -> bool:
    known = False
    for each in best:
        known |= each == match
    return known


@inlined
def _query_slot(query: SmallInts, term: int) -> int:
    slot = term & (_QUERY_SLOTS - 1)
    while query[slot, 0] * (query[slot, 0] - term):  # Neither empty nor this term.
        slot = (slot + 1) & (_QUERY_SLOTS - 1)
    return slot


@inlined
def _load_query(query: SmallInts, vectors: Ragged, post: int) -> None:
    starts, rows = vectors
    for row in range(starts[post] - starts[0], starts[post + 1] - starts[0]):
        slot = _query_slot(query, rows[row, 0])
        query[slot, 0], query[slot, 1] = rows[row, 0], rows[row, 1]


@inlined
def _clear_query(query: SmallInts, vectors: Ragged, post: int) -> None:
    starts, rows = vectors
    # Backwards, or emptying one slot would hide a term that had been pushed past it.
    for row in range(starts[post + 1] - starts[0] - 1, starts[post] - starts[0] - 1, -1):
        slot = _query_slot(query, rows[row, 0])
        query[slot, 0], query[slot, 1] = 0, 0


@inlined
def _match(query: SmallInts, vectors: Ragged, other: int) -> int:
    """Score a post against the loaded query. Posts with no term in common give 0."""
    starts, rows = vectors
    product = 0
    for row in range(
        np.uint32(starts[other] - starts[0]), np.uint32(starts[other + 1] - starts[0])
    ):
        product += query[_query_slot(query, rows[row, 0]), 1] * rows[row, 1]
    return product << 32 | other if product else 0
