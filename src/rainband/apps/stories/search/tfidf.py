"""One post's vector, spread over a small table, so that a dot product is a row of look-ups."""

import math
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.containers import KeyTable, Saveable, home_slot, slot_of
from rainband.apps.stories.kernels import Floats, Ints, Ragged, SmallInts, inlined, kernel, prefetch

UNIT = 1 << 15
"""Weights are whole numbers out of this, so that their sums are exact in any order."""

PRIOR_POSTS = 500
"""Posts assumed to precede the stream, so that its first words do not all look common."""


class WeightedVectors(NamedTuple):
    vectors: Ragged
    """Rows are (term, weight), heaviest first."""
    shares: Floats
    """For each row, the share of the posts so far that have its term."""


class Vocabulary(Saveable):
    """Counts the posts that each term occurs in, and weighs terms by their rarity.

    Every `memory` posts, all counts are halved. That forgets rare old terms and bounds the size.
    """

    saved = ("_counts", "_posts", "_until_halving")

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._counts = KeyTable(values_per_key=1)
        self._posts = 0
        self._until_halving = memory

    def weigh(self, terms: Ragged) -> WeightedVectors:
        """Count each post's terms, then weigh them."""
        frequencies = self.count(terms)
        return assemble(terms, frequencies, idf_of(frequencies))

    def count(self, terms: Ragged) -> Ints:
        """For each term of each post: how many posts so far have it, and out of how many."""
        frequencies = np.empty((len(terms.rows), 2), np.int64)
        done, posts = 0, len(terms.starts) - 1
        while done < posts:
            end = min(done + self._until_halving, posts)
            starts, counts = terms.starts[done : end + 1], self._counts
            if not counts.has_room_for(most_new := int(starts[-1] - starts[0])):
                counts.rebuild(keep=counts.slots[:, 1] > 0, new_keys=most_new)
            counts.size += _count(starts, terms.rows, counts.slots, self._posts, frequencies)
            self._posts += end - done
            self._until_halving -= end - done
            if not self._until_halving:
                self._halve()
            done = end
        return frequencies

    def preview(self, terms: Ragged) -> WeightedVectors:
        """What `weigh` would give for one post. Nothing changes."""
        scratch = Vocabulary(self._memory)
        scratch._posts = self._posts
        scratch._counts.fill(self._counts.get(terms.rows[:, 0]))
        return scratch.weigh(terms)

    def _halve(self) -> None:
        self._posts //= 2
        self._until_halving = self._memory
        self._counts.slots[:, 1] //= 2
        self._counts.rebuild(keep=self._counts.slots[:, 1] > 0, new_keys=0)


def assemble(terms: Ragged, frequencies: Ints, rarities: Floats) -> WeightedVectors:
    """Scale each post's rarities to unit length, and put its rarest terms first."""
    vectors, shares = np.empty((len(rarities), 2), np.int32), np.empty(len(rarities))
    _assemble(*terms, frequencies, rarities, vectors, shares)
    return WeightedVectors(Ragged(terms.starts, vectors), shares)


@kernel
def idf_of(frequencies: Ints) -> Floats:
    """The inverse document frequency of each row that `Vocabulary.count` gave."""
    rarities = np.empty(len(frequencies))
    for row in range(len(frequencies)):
        rarities[row] = math.log(frequencies[row, 1] / frequencies[row, 0])
    return rarities


@kernel
def _count(starts: Ints, terms: SmallInts, counts: Ints, posts: int, frequencies: Ints) -> int:
    """Fill `frequencies`. Return the number of terms added to `counts`."""
    added = 0
    for post in range(len(starts) - 1):
        for row in range(starts[post], starts[post + 1]):
            prefetch(counts, home_slot(counts, terms[min(row + 16, len(terms) - 1), 0]))
            slot = slot_of(counts, terms[row, 0])
            added += counts[slot, 0] == 0
            counts[slot, 0] = terms[row, 0]
            counts[slot, 1] += 1
            frequencies[row, 0] = counts[slot, 1]
            frequencies[row, 1] = posts + post + 1 + PRIOR_POSTS
    return added


@kernel
def _assemble(
    starts: Ints,
    terms: SmallInts,
    frequencies: Ints,
    rarities: Floats,
    vectors: SmallInts,
    shares: Floats,
) -> None:
    longest = 0
    for post in range(len(starts) - 1):
        longest = max(longest, starts[post + 1] - starts[post])
    ranks = np.empty(longest, np.int64)
    for post in range(len(starts) - 1):
        start, length = starts[post], starts[post + 1] - starts[post]
        squares = 0.0
        for i in range(length):
            ranks[i] = frequencies[start + i, 0] << 32 | i
            squares += rarities[start + i] ** 2
        for i in range(length):
            # Counting the rarer terms sorts a short list faster than moving them about.
            row, place = start + i, start
            for other in range(length):
                place += ranks[other] < ranks[i]
            vectors[place, 0] = terms[row, 0]
            vectors[place, 1] = math.ceil(UNIT * rarities[row] / math.sqrt(squares))
            shares[place] = frequencies[row, 0] / frequencies[row, 1]


QUERY_SHAPE = (4096, 2)
"""Rows of (term, weight). An empty row is all zeros."""
_MASK = QUERY_SHAPE[0] - 1


@inlined
def query_row(query: SmallInts, term: int) -> np.uint32:
    """The row that has this term, or else an empty one."""
    row = np.uint32(term & _MASK)
    while query[row, 0] * (query[row, 0] - term):  # One test, which is nearly always false.
        row = np.uint32((row + 1) & _MASK)
    return row


@inlined
def load_query(query: SmallInts, vector: SmallInts) -> None:
    for i in range(len(vector)):
        row = query_row(query, vector[i, 0])
        query[row, 0], query[row, 1] = vector[i, 0], vector[i, 1]


@inlined
def clear_query(query: SmallInts, vector: SmallInts) -> None:
    # Backwards, or emptying one row would hide a term that had been pushed past it.
    for i in range(len(vector) - 1, -1, -1):
        row = query_row(query, vector[i, 0])
        query[row, 0], query[row, 1] = 0, 0


@inlined
def dot(query: SmallInts, vector: SmallInts) -> int:
    product = 0
    for i in range(len(vector)):
        product += query[query_row(query, vector[i, 0]), 1] * vector[i, 1]
    return product
