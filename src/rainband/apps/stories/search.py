"""Stage 3: each post's nearest earlier posts, for a bounded amount of work per post.

Both methods gather candidates from an inverted index, then score the best of them exactly.
`index` files a post under its terms, and `lsh` under its hash buckets.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.history import History, read_history
from rainband.apps.stories.hyperplanes import Hyperplanes
from rainband.apps.stories.kernels import Floats, Ints, Ragged, SmallInts, inlined, kernel, prefetch
from rainband.apps.stories.methods import Method
from rainband.apps.stories.postings import WEIGHT_BITS, Lookups, Postings
from rainband.apps.stories.query import QUERY_SHAPE, clear_query, dot, load_query
from rainband.apps.stories.saving import Saveable
from rainband.apps.stories.storage import RaggedTape
from rainband.apps.stories.weights import UNIT, Weighed
from rainband.apps.stories.window import Visibility

NEIGHBOURS = 16
_REFILED_POSTS = 2048
_LEVELS = 520
POST_MASK = 0xFFFFFFFF


class Neighbours(NamedTuple):
    """A row for each post, nearest first. Unused places hold post -1 and similarity 0."""

    posts: Ints
    similarities: Floats


class Findings(NamedTuple):
    neighbours: Neighbours
    history: History | None
    """None if posts are not filed under their terms."""


class Search(Saveable):
    saved = ("vectors",)

    def __init__(self, method: Method, seed: int) -> None:
        self._method = method
        self._hyperplanes = Hyperplanes(seed) if method.hashed else None
        self.vectors = RaggedTape(width=2)
        self._postings = Postings(method.posts_per_key)

    def add(self, weighed: Weighed, visibility: Visibility) -> Callable[[], Findings]:
        """Index the next posts, and return the job of finding their neighbours.

        The job may run on any thread, while later posts are added.
        """
        vectors, shares = weighed
        self.vectors.extend(vectors)
        lookups = self._postings.extend(self._keys_of(vectors))
        return partial(self._find, self.vectors.view(), lookups, shares, visibility)

    def preview(self, weighed: Weighed, visibility: Visibility) -> Findings:
        """What the job from `add` would find for one post. Nothing changes."""
        vectors, shares = weighed
        lookups = self._postings.preview(self._keys_of(vectors))
        return self._find(self.vectors.preview(vectors), lookups, shares, visibility)

    def drop_before(self, post: int) -> None:
        self.vectors.drop_before(post)
        self._postings.drop_before(post)

    def restore(self, saved: dict[str, Any]) -> None:
        """The postings follow from the vectors, so they are not saved."""
        super().restore(saved)
        self._postings = Postings(self._method.posts_per_key, self.vectors.first)
        starts, rows = self.vectors.view()
        for begin in range(0, len(starts) - 1, _REFILED_POSTS):
            some = starts[begin : begin + _REFILED_POSTS + 1] - starts[0]
            self._postings.extend(self._keys_of(Ragged(some - some[0], rows[some[0] : some[-1]])))

    def _keys_of(self, vectors: Ragged) -> Ragged:
        return self._hyperplanes.buckets(vectors) if self._hyperplanes else vectors

    def _find(
        self, vectors: Ragged, lookups: Lookups, shares: Floats, visibility: Visibility
    ) -> Findings:
        found = np.zeros((len(visibility.oldest), NEIGHBOURS), np.int64)
        history = History(np.zeros(len(found)), np.zeros(len(found)))
        _search(vectors, lookups, shares, visibility, self._method, found, history)
        neighbours = neighbours_of(found, visibility.first)
        return Findings(neighbours, None if self._method.hashed else history)


# Below, a post is its index among those kept, and a match is `score << 32 | post`:
# one integer that orders by score, and then by recency.


def neighbours_of(matches: Ints, first: int) -> Neighbours:
    posts = np.where(matches > 0, (matches & POST_MASK) + first, -1)
    return Neighbours(posts, similarities_of(matches))


def similarities_of(matches: Ints) -> Floats:
    return np.minimum((matches >> 32) / UNIT**2, 1.0)


@kernel
def _search(
    vectors: Ragged,
    lookups: Lookups,
    shares: Floats,
    visibility: Visibility,
    method: Method,
    found: Ints,
    history: History,
) -> None:
    """Fill `found` with the best matches of each of the newest posts, and their `history`."""
    first, kept = visibility.first, len(vectors.starts) - 1
    scores = np.zeros(kept, np.int32)
    matches = np.empty(method.postings + 1, np.int64)
    levels = np.empty(_LEVELS, np.int32)
    borderline = np.empty(method.candidates, np.int64)
    query = np.zeros(QUERY_SHAPE, np.int32)
    level_shift = 32 if method.hashed else 32 + 21  # A score is a count, or out of 2 ** 30.
    for row in range(len(found)):
        post, oldest, nearest = kept - len(found) + row, visibility.oldest[row], found[row]
        count = _gather(lookups, row, first, oldest, method.postings, scores, matches)
        count = select_best(matches, count, level_shift, levels, borderline)

        prefetch_vectors(vectors, matches[:count])
        if not method.hashed:  # Here the postings are in the cache, and the vectors on their way.
            history.familiarity[row], history.burst[row] = read_history(
                lookups, shares, row, first + post, first + oldest, method.posts_per_key
            )
        load_query(query, vectors.rows[rows_of(vectors, post)])
        for i in range(count):
            matches[i] = match_of(query, vectors, matches[i] & POST_MASK)
        for match in matches[:count]:
            if match > nearest[-1] and is_visible(visibility, match & POST_MASK, post):
                keep(nearest, len(nearest), match)
        if (nearest[0] >> 32) < method.close_enough * UNIT**2:
            for other in range(max(post - method.recent_posts, oldest), post):
                match = match_of(query, vectors, other)
                is_new = match > nearest[-1] and not holds(nearest, match)
                if is_new and is_visible(visibility, other, post):
                    keep(nearest, len(nearest), match)
        clear_query(query, vectors.rows[rows_of(vectors, post)])


@inlined
def _gather(
    lookups: Lookups,
    row: int,
    first: int,
    oldest: int,
    budget: int,
    scores: SmallInts,
    matches: Ints,
) -> int:
    """List the posts that share a key, scored on those keys alone. Return how many there are."""
    pool, (starts, spans) = lookups
    count = 0
    for key in range(starts[row], starts[row + 1]):
        begin, end, weight = spans[key, 0], spans[key, 1], spans[key, 2]
        soon = min(key + 2, len(spans) - 1)
        for posting in range(spans[soon, 0], spans[soon, 1], 8):
            prefetch(pool, posting)
        while begin < end and pool[begin] >> WEIGHT_BITS < first + oldest:
            begin += 1
        begin = max(begin, end - budget)
        for posting in pool[begin:end]:
            other = np.uint32((posting >> WEIGHT_BITS) - first)  # Unsigned indexes are faster.
            matches[np.uint32(count)] = other
            count += scores[other] == 0
            scores[other] += weight * (posting & ((1 << WEIGHT_BITS) - 1))
        budget -= end - begin
        if not budget:
            break
    for i in range(count):
        other = np.uint32(matches[i])
        matches[i] |= np.int64(scores[other]) << 32
        scores[other] = 0
    return count


@inlined
def select_best(matches: Ints, count: int, shift: int, levels: SmallInts, borderline: Ints) -> int:
    """Move the best `len(borderline)` matches to the front, and return how many those are.

    Counting the matches at each level of score leaves only one level to be sorted.
    """
    wanted = len(borderline)
    if count > wanted:
        levels[:] = 0
        level, places = 0, wanted
        for match in matches[:count]:
            levels[np.uint32(match >> shift)] += 1
            level = max(level, match >> shift)
        while levels[level] < places:
            places -= levels[level]
            level -= 1
        kept = 0
        for match in matches[:count]:
            matches[np.uint32(kept)] = match
            kept += match >> shift >= level
        borderline[:] = 0
        chosen = 0
        for match in matches[:kept]:
            if match >> shift > level:
                matches[chosen] = match
                chosen += 1
            else:
                keep(borderline, places, match)
        for i in range(places):
            matches[chosen + i] = borderline[i]
    return min(count, wanted)


@inlined
def is_visible(visibility: Visibility, other: int, post: int) -> bool:
    too_far = abs(visibility.times[post] - visibility.times[other]) > visibility.horizon_secs
    return not too_far and visibility.forgotten_at[other] > visibility.first + post


@inlined
def keep(best: Ints, places: int, match: int) -> None:
    """Insert into the first places of a descending list, pushing the last one out."""
    for place in range(places):  # No branches: they would be mispredicted.
        best[place], match = max(best[place], match), min(best[place], match)


@inlined
def holds(best: Ints, match: int) -> bool:
    known = False
    for each in best:
        known |= each == match
    return known


@inlined
def rows_of(vectors: Ragged, post: int) -> slice:
    return slice(
        vectors.starts[post] - vectors.starts[0], vectors.starts[post + 1] - vectors.starts[0]
    )


@inlined
def prefetch_vectors(vectors: Ragged, matches: Ints | SmallInts) -> None:
    starts, rows = vectors
    for match in matches:
        prefetch(starts, match & POST_MASK)
    for match in matches:
        for row in range(0, 32, 8):
            prefetch(rows, starts[match & POST_MASK] - starts[0] + row)


@inlined
def match_of(query: SmallInts, vectors: Ragged, other: int) -> int:
    """Score a post against the loaded query. Posts with no term in common give 0."""
    product = dot(query, vectors.rows[rows_of(vectors, other)])
    return product << 32 | other if product else 0
