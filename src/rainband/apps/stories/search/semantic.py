"""The method `semantic`: each post's neighbours by meaning and by words together.

The candidates are its neighbours by words, and the posts whose sketches are closest to its own.
A post that the model could not read is compared by words alone.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.clustering.linker import AUTO_LINK_SIMILARITY
from rainband.apps.stories.containers import Saveable, SlidingBuffer
from rainband.apps.stories.kernels import Floats, Ints, Ragged, count_bits, inlined, kernel
from rainband.apps.stories.search.inverted_index import POST_MASK, insert_match
from rainband.apps.stories.search.neighbours import (
    Neighbourhood,
    contains,
    is_visible,
    neighbours_of,
    rows_of,
)
from rainband.apps.stories.search.tfidf import (
    PRIOR_POSTS,
    QUERY_SHAPE,
    UNIT,
    clear_query,
    dot,
    load_query,
)
from rainband.apps.stories.search.window import Visibility
from rainband.apps.stories.text.embedder import EMBEDDING_NORM, Embeddings

MEMORY_POSTS = 100_000
"""The mean is that of about so many latest posts."""


class RunningMean(Saveable):
    saved = ("_mean", "_posts")

    def __init__(self) -> None:
        self._mean = np.zeros(0)
        self._posts = PRIOR_POSTS

    @property
    def dimensions(self) -> int:
        return len(self._mean)

    def subtract(self, embeddings: Embeddings) -> Embeddings:
        """Each embedding less the mean so far, at its full length again. Zeros stay zeros."""
        self._mean = np.resize(self._mean, embeddings.shape[1])  # The first call sets the size.
        centred = np.zeros_like(embeddings)
        self._posts = _subtract(embeddings, self._mean, self._posts, centred)
        return centred

    def preview(self, embeddings: Embeddings) -> Embeddings:
        """What `subtract` would give. Nothing changes."""
        return deepcopy(self).subtract(embeddings)


@kernel
def _subtract(embeddings: Embeddings, mean: Floats, posts: int, centred: Embeddings) -> int:
    """Fill `centred` and move `mean`. Return how many posts that now stands for."""
    for row, embedding in enumerate(embeddings):
        if not embedding.any():
            continue
        posts, squares = min(posts + 1, MEMORY_POSTS), 0.0
        for i in range(len(mean)):
            mean[i] += (embedding[i] - mean[i]) / posts
            squares += (embedding[i] - mean[i]) ** 2
        scale = EMBEDDING_NORM / max(math.sqrt(squares), 1.0)
        for i in range(len(mean)):
            centred[row, i] = round(scale * (embedding[i] - mean[i]))
    return posts


SKETCH_WORDS = 6
SKETCH_BITS = 64 * SKETCH_WORDS


def sketch(embeddings: Embeddings) -> Ints:
    signs = np.zeros((len(embeddings), SKETCH_BITS), np.bool_)
    signs[:, : embeddings.shape[1]] = embeddings[:, :SKETCH_BITS] > 0
    return np.packbits(signs, axis=1).view(np.int64)


@inlined
def shortlist(
    sketches: Ints,
    visibility: Visibility,
    oldest: int,
    post: int,
    wanted: int,
    room: Ints,
    counts: Ints,
) -> int:
    """Put the closest visible posts first in `room`, the latest among equals. Return how many.

    `room` needs a place for every post, and `counts` one for every distance.
    """
    counts[:] = 0
    own, listed, closer, limit = sketches[post], 0, 0, SKETCH_BITS + 1
    # The limit falls whenever enough posts are closer, and soon nearly all fail the first test.
    for other in range(post - 1, oldest - 1, -1):
        distance = 0
        for word in range(SKETCH_WORDS):
            distance += count_bits(own[word] ^ sketches[np.uint32(other), word])
        if distance < limit and is_visible(visibility, other, post):
            room[listed] = distance << 32 | other
            counts[distance] += 1
            listed, closer = listed + 1, closer + 1
            while closer >= wanted:
                limit -= 1
                closer -= counts[limit]
    kept, ties = 0, wanted - closer
    for entry in room[:listed]:
        ties -= entry >> 32 == limit
        if entry >> 32 < limit or (entry >> 32 == limit and ties >= 0):
            room[kept] = entry & POST_MASK
            kept += 1
    return kept


SHORTLIST = 512
EMBEDDING_WEIGHT = 3 / 4


class _WindowPosts(NamedTuple):
    """The window's posts, in the three forms that are compared."""

    vectors: Ragged
    embeddings: Embeddings
    sketches: Ints


class SemanticIndex(Saveable):
    saved = ("_centre", "_components", "_sketches")

    def __init__(self) -> None:
        self._centre = RunningMean()
        self._components = SlidingBuffer(np.int8)
        """The embeddings end to end, since only the model knows their size."""
        self._sketches = SlidingBuffer(np.int64, (SKETCH_WORDS,))

    def add(
        self,
        embeddings: Embeddings,
        vectors: Ragged,
        visibility: Visibility,
        find_by_words: Callable[[], Neighbourhood],
    ) -> Callable[[], Neighbourhood]:
        """Like `Search.add`. The `vectors` are the whole window's, these posts included."""
        centred, size = self._centre.subtract(embeddings), embeddings.shape[1]
        self._components.extend(centred.ravel())
        self._sketches.extend(sketch(centred))
        kept = _WindowPosts(vectors, self._components.rows.reshape(-1, size), self._sketches.rows)
        return partial(_find, kept, visibility, find_by_words)

    def preview(
        self,
        embedding: Embeddings,
        vectors: Ragged,
        visibility: Visibility,
        by_words: Neighbourhood,
    ) -> Neighbourhood:
        """What the job from `add` would find for one post. Nothing changes."""
        centred = self._centre.preview(embedding)
        embeddings = self._components.preview(centred.ravel()).reshape(-1, centred.size)
        kept = _WindowPosts(vectors, embeddings, self._sketches.preview(sketch(centred)))
        return _find(kept, visibility, lambda: by_words)

    def drop_before(self, post: int) -> None:
        self._components.drop_before(post * self._centre.dimensions)
        self._sketches.drop_before(post)


def _find(
    kept: _WindowPosts, visibility: Visibility, find_by_words: Callable[[], Neighbourhood]
) -> Neighbourhood:
    by_words, history = find_by_words()
    found = np.zeros_like(by_words.posts)
    _search(kept, visibility, by_words.posts, found)
    return Neighbourhood(neighbours_of(found, visibility.first), history)


@kernel
def _search(kept: _WindowPosts, visibility: Visibility, by_words: Ints, found: Ints) -> None:
    """Fill `found` with the best matches of each of the newest posts."""
    vectors, embeddings, sketches = kept
    candidates = np.empty(len(sketches) + by_words.shape[1], np.int64)
    counts = np.empty(SKETCH_BITS + 1, np.int64)
    query = np.zeros(QUERY_SHAPE, np.int32)
    for row, nearest in enumerate(found):
        post, oldest = len(sketches) - len(found) + row, visibility.oldest[row]
        vector, is_read, count = vectors.rows[rows_of(vectors, post)], embeddings[post].any(), 0
        if is_read:
            count = shortlist(sketches, visibility, oldest, post, SHORTLIST, candidates, counts)
        for number in by_words[row]:
            candidates[count] = number - visibility.first
            count += number >= 0
        load_query(query, vector)
        for other in candidates[:count]:
            score = dot(query, vectors.rows[rows_of(vectors, other)])
            if is_read and embeddings[other].any():
                meaning = _cosine(embeddings[post], embeddings[other])
                score = math.ceil(_similarity(score / UNIT**2, meaning) * UNIT**2)
            match = score << 32 | other
            if score and match > nearest[-1] and not contains(nearest, match):
                insert_match(nearest, len(nearest), match)
        clear_query(query, vector)


@inlined
def _cosine(one: Embeddings, other: Embeddings) -> float:
    product = np.int32(0)
    for i in range(len(one)):  # Narrow sums let the processor take more at a time.
        product = np.int32(product + np.int32(one[i]) * np.int32(other[i]))
    return min(int(product) / EMBEDDING_NORM**2, 1.0)


@inlined
def _similarity(words: float, meaning: float) -> float:
    """One figure from two cosines, on the scale of the first."""
    # Squared, because posts on merely related subjects reach 0.4 by meaning.
    blend = (1 - EMBEDDING_WEIGHT) * words + EMBEDDING_WEIGHT * max(meaning, 0.0) ** 2
    # Either cosine alone can vouch for a post, so a paraphrase needs no word of its story.
    return (
        max(blend, words, AUTO_LINK_SIMILARITY)
        if max(words, meaning) >= AUTO_LINK_SIMILARITY
        else blend
    )
