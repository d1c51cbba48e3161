"""The method `semantic`: each post's neighbours by meaning and by words together.

The candidates are its neighbours by words, and the posts whose sketches are closest to its own.
A post that the model could not read is compared by words alone.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.indexing.candidates import keep
from rainband.apps.stories.indexing.query import QUERY_SHAPE, clear_query, dot, load_query
from rainband.apps.stories.indexing.search import Findings, holds, neighbours_of, rows_of
from rainband.apps.stories.indexing.weights import UNIT
from rainband.apps.stories.indexing.window import Visibility
from rainband.apps.stories.judging.linking import COPY_SIMILARITY
from rainband.apps.stories.semantic.centring import Centre
from rainband.apps.stories.semantic.embedding import LENGTH, Embeddings
from rainband.apps.stories.semantic.sketches import SKETCH_BITS, SKETCH_WORDS, shortlist, sketch
from rainband.apps.stories.support.kernels import Ints, Ragged, inlined, kernel
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.support.storage import Tape

SHORTLIST = 512
MEANING_SHARE = 3 / 4


class _Kept(NamedTuple):
    """The window's posts, in the three forms that are compared."""

    vectors: Ragged
    embeddings: Embeddings
    sketches: Ints


class Meanings(Saveable):
    saved = ("_centre", "_components", "_sketches")

    def __init__(self) -> None:
        self._centre = Centre()
        self._components = Tape(np.int8)
        """The embeddings end to end, since only the model knows their size."""
        self._sketches = Tape(np.int64, (SKETCH_WORDS,))

    def add(
        self,
        embeddings: Embeddings,
        vectors: Ragged,
        visibility: Visibility,
        find_by_words: Callable[[], Findings],
    ) -> Callable[[], Findings]:
        """Like `Search.add`. The `vectors` are the whole window's, these posts included."""
        centred, size = self._centre.subtract(embeddings), embeddings.shape[1]
        self._components.extend(centred.ravel())
        self._sketches.extend(sketch(centred))
        kept = _Kept(vectors, self._components.rows.reshape(-1, size), self._sketches.rows)
        return partial(_find, kept, visibility, find_by_words)

    def preview(
        self, embedding: Embeddings, vectors: Ragged, visibility: Visibility, by_words: Findings
    ) -> Findings:
        """What the job from `add` would find for one post. Nothing changes."""
        centred = self._centre.preview(embedding)
        embeddings = self._components.preview(centred.ravel()).reshape(-1, centred.size)
        kept = _Kept(vectors, embeddings, self._sketches.preview(sketch(centred)))
        return _find(kept, visibility, lambda: by_words)

    def drop_before(self, post: int) -> None:
        self._components.drop_before(post * self._centre.dimensions)
        self._sketches.drop_before(post)


def _find(kept: _Kept, visibility: Visibility, find_by_words: Callable[[], Findings]) -> Findings:
    by_words, history = find_by_words()
    found = np.zeros_like(by_words.posts)
    _search(kept, visibility, by_words.posts, found)
    return Findings(neighbours_of(found, visibility.first), history)


@kernel
def _search(kept: _Kept, visibility: Visibility, by_words: Ints, found: Ints) -> None:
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
            if score and match > nearest[-1] and not holds(nearest, match):
                keep(nearest, len(nearest), match)
        clear_query(query, vector)


@inlined
def _cosine(one: Embeddings, other: Embeddings) -> float:
    product = np.int32(0)
    for i in range(len(one)):  # Narrow sums let the processor take more at a time.
        product = np.int32(product + np.int32(one[i]) * np.int32(other[i]))
    return min(int(product) / LENGTH**2, 1.0)


@inlined
def _similarity(words: float, meaning: float) -> float:
    """One figure from two cosines, on the scale of the first."""
    # Squared, because posts on merely related subjects reach 0.4 by meaning.
    blend = (1 - MEANING_SHARE) * words + MEANING_SHARE * max(meaning, 0.0) ** 2
    # Either cosine alone can vouch for a post, so a paraphrase needs no word of its story.
    return max(blend, words, COPY_SIMILARITY) if max(words, meaning) >= COPY_SIMILARITY else blend
