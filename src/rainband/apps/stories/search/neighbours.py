"""Each post's nearest earlier posts, for a bounded amount of work per post.

Both methods gather candidates from an inverted index, then score the best of them exactly.
`index` files a post under its terms, and `lsh` under its hash buckets.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.containers import RaggedBuffer, Saveable
from rainband.apps.stories.kernels import (
    Floats,
    Ints,
    Ragged,
    SmallInts,
    inlined,
    kernel,
    prefetch,
)
from rainband.apps.stories.search.inverted_index import (
    POST_MASK,
    CandidatePosts,
    PostingRanges,
    Postings,
    TermUsage,
    find_candidates,
    insert_match,
)
from rainband.apps.stories.search.lsh import Hyperplanes
from rainband.apps.stories.search.tfidf import (
    QUERY_SHAPE,
    UNIT,
    WeightedVectors,
    clear_query,
    dot,
    load_query,
)
from rainband.apps.stories.search.window import Visibility
from rainband.apps.stories.settings import Method

NEIGHBOURS = 16
_REINDEX_BATCH_POSTS = 2048


class Neighbours(NamedTuple):
    """A row for each post, nearest first. Unused places hold post -1 and similarity 0."""

    posts: Ints
    similarities: Floats


class Neighbourhood(NamedTuple):
    neighbours: Neighbours
    history: TermUsage | None
    """None if posts are not filed under their terms."""


class NeighbourSearch(Saveable):
    saved = ("vectors",)

    def __init__(self, method: Method, seed: int) -> None:
        self._method = method
        self._hyperplanes = Hyperplanes(seed) if method.hashed else None
        self.vectors = RaggedBuffer(width=2)
        self._postings = Postings(method.posts_per_key)

    def add(self, weighed: WeightedVectors, visibility: Visibility) -> Callable[[], Neighbourhood]:
        """Index the next posts, and return the job of finding their neighbours.

        The job may run on any thread, while later posts are added.
        """
        vectors, shares = weighed
        self.vectors.extend(vectors)
        lookups = self._postings.extend(self._keys_of(vectors))
        return partial(self._find, self.vectors.view(), lookups, shares, visibility)

    def preview(self, weighed: WeightedVectors, visibility: Visibility) -> Neighbourhood:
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
        for begin in range(0, len(starts) - 1, _REINDEX_BATCH_POSTS):
            some = starts[begin : begin + _REINDEX_BATCH_POSTS + 1] - starts[0]
            self._postings.extend(self._keys_of(Ragged(some - some[0], rows[some[0] : some[-1]])))

    def _keys_of(self, vectors: Ragged) -> Ragged:
        return self._hyperplanes.buckets(vectors) if self._hyperplanes else vectors

    def _find(
        self, vectors: Ragged, lookups: PostingRanges, shares: Floats, visibility: Visibility
    ) -> Neighbourhood:
        found = np.zeros((len(visibility.oldest), NEIGHBOURS), np.int64)
        history = TermUsage(np.zeros(len(found)), np.zeros(len(found)))
        candidates = find_candidates(lookups, shares, visibility, self._method, history)
        _search(vectors, candidates, visibility, self._method, found)
        neighbours = neighbours_of(found, visibility.first)
        return Neighbourhood(neighbours, None if self._method.hashed else history)


def neighbours_of(matches: Ints, first: int) -> Neighbours:
    posts = np.where(matches > 0, (matches & POST_MASK) + first, -1)
    return Neighbours(posts, similarities_of(matches))


def similarities_of(matches: Ints) -> Floats:
    return np.minimum((matches >> 32) / UNIT**2, 1.0)


@kernel
def _search(
    vectors: Ragged, candidates: CandidatePosts, visibility: Visibility, method: Method, found: Ints
) -> None:
    """Fill `found` with the best matches of each of the newest posts."""
    posts, counts = candidates
    begin, last = len(visibility.times) - len(found), len(found) - 1
    matches = np.empty(method.candidates, np.int64)
    query = np.zeros(QUERY_SHAPE, np.int32)
    for row, nearest in enumerate(found):
        post = begin + row
        for other in posts[min(row + 2, last)]:
            prefetch(vectors.starts, other)
        load_query(query, vectors.rows[rows_of(vectors, post)])
        for i in range(counts[row]):
            prefetch_post(vectors, visibility, posts[min(row + 1, last), i])
            other = posts[row, i]
            matches[i] = match_of(query, vectors, other) * is_visible(visibility, other, post)
        _rank(matches[: counts[row]], nearest)
        if (nearest[0] >> 32) < method.close_enough * UNIT**2:
            for other in range(max(post - method.recent_posts, visibility.oldest[row]), post):
                match = match_of(query, vectors, other)
                is_new = match > nearest[-1] and not contains(nearest, match)
                if is_new and is_visible(visibility, other, post):
                    insert_match(nearest, len(nearest), match)
        clear_query(query, vectors.rows[rows_of(vectors, post)])


@inlined
def prefetch_post(vectors: Ragged, visibility: Visibility, post: int) -> None:
    prefetch(visibility.times, post)
    prefetch(visibility.forgotten_at, post)
    for row in range(0, 32, 8):
        prefetch(vectors.rows, vectors.starts[post] - vectors.starts[0] + row)


@inlined
def _rank(matches: Ints, best: Ints) -> None:
    """Counting the better ones sorts a short list faster than moving them about."""
    for match in matches:
        better = 0
        for i in range(len(matches)):
            better += matches[i] > match
        if better < len(best):
            best[better] = match


@inlined
def is_visible(visibility: Visibility, other: int, post: int) -> bool:
    too_far = abs(visibility.times[post] - visibility.times[other]) > visibility.horizon_secs
    return not too_far and visibility.forgotten_at[other] > visibility.first + post


@inlined
def contains(best: Ints, match: int) -> bool:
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
def match_of(query: SmallInts, vectors: Ragged, other: int) -> int:
    """Score a post against the loaded query. Posts with no term in common give 0."""
    product = dot(query, vectors.rows[rows_of(vectors, other)])
    return product << 32 | other if product else 0
