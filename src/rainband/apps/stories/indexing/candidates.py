"""The few earlier posts that are worth comparing with each new one, by the keys that they share.

Here a post is its index among those kept, and a match is `score << 32 | post`: one integer that
orders by score, and then by recency.
"""

from typing import NamedTuple

import numpy as np

from rainband.apps.stories.indexing.history import History, read_history
from rainband.apps.stories.indexing.postings import WEIGHT_BITS, Lookups
from rainband.apps.stories.indexing.window import Visibility
from rainband.apps.stories.methods import Method
from rainband.apps.stories.support.kernels import Floats, Ints, SmallInts, inlined, kernel, prefetch

POST_MASK = 0xFFFFFFFF
_LEVELS = 520


class Candidates(NamedTuple):
    """A row for each new post."""

    posts: SmallInts
    counts: Ints


@kernel
def find_candidates(
    lookups: Lookups, shares: Floats, visibility: Visibility, method: Method, history: History
) -> Candidates:
    """It also fills `history`, while the postings are in the cache."""
    first, kept, new = visibility.first, len(visibility.times), len(visibility.oldest)
    posts, counts = np.zeros((new, method.candidates), np.int32), np.zeros(new, np.int64)
    scores = np.zeros(kept, np.int32)
    matches = np.empty(method.postings + 1, np.int64)
    levels = np.empty(_LEVELS, np.int32)
    borderline = np.empty(method.candidates, np.int64)
    level_shift = 32 if method.hashed else 32 + 21  # A score is a count, or out of 2 ** 30.
    for row, oldest in enumerate(visibility.oldest):
        count = _gather(lookups, row, first, oldest, method.postings, scores, matches)
        counts[row] = select_best(matches, count, level_shift, levels, borderline)
        for i in range(counts[row]):
            posts[row, i] = matches[i] & POST_MASK
        if not method.hashed:
            history.familiarity[row], history.burst[row] = read_history(
                lookups, shares, row, first + kept - new + row, first + oldest, method.posts_per_key
            )
    return Candidates(posts, counts)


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
        soon = min(key + 6, len(spans) - 1)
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
        for match in matches[:kept][::-1]:  # The latest come last, and they win ties.
            if (match >> shift == level) & (match > borderline[places - 1]):
                keep(borderline, places, match)
        chosen = 0
        for match in matches[:kept]:
            matches[np.uint32(chosen)] = match
            chosen += match >> shift > level
        for i in range(places):
            matches[chosen + i] = borderline[i]
    return min(count, wanted)


@inlined
def keep(best: Ints, places: int, match: int) -> None:
    """Insert into the first places of a descending list, pushing the last one out."""
    for place in range(places):  # No branches: they would be mispredicted.
        best[place], match = max(best[place], match), min(best[place], match)
