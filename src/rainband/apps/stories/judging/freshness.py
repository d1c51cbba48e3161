"""How much of each post is in words that others have only lately begun to use.

Each word is compared with its own past. So "thank you" is never fresh, however many say it, and
the name of a town that nobody mentioned yesterday is fresh by its second use.
"""

import math
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.indexing.weights import PRIOR_POSTS
from rainband.apps.stories.support.kernels import Floats, Ints, Ragged, kernel, prefetch
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.support.storage import KeyTable, home_of, slot_of

RECENT_POSTS = 10_000
"""A use is e times less recent after so many posts. Counting posts cancels the daily rhythm."""
PAST_POSTS = 200_000
"""The same for a word's past."""
ECHO_SIMILARITY = 0.85
"""A post this similar to an earlier one, as a repost is, spreads a story but adds no voice."""
BREAKING = 0.5
"""A term is breaking if over this share of all its uses are recent and above its usual rate."""
_YOUTH = 0.1
"""Damps freshness while the stream is too young to have a past."""
_STALE_WORDS = 2
"""Added to each post, since in a post of one or two words freshness is often chance."""

_RECENT, _PAST, _SPEAKERS = 1, 2, 3
_SPEAKER_BITS = 31
_SPEAKER = (1 << _SPEAKER_BITS) - 1


class Spans(NamedTuple):
    recent: int
    past: int

    @classmethod
    def within(cls, window_posts: int) -> "Spans":
        past = min(max(window_posts, 1024), PAST_POSTS)
        return cls(min(past // 4, RECENT_POSTS), past)


class Freshness(NamedTuple):
    """An entry for each post."""

    shares: Floats
    """From 0 to 1, or NaN if its nearest neighbour makes it an echo."""
    breaking_terms: Ints
    """Its freshest term if that is breaking, or else 0."""


class WordHistory(Saveable):
    """Two fading counts of each term's uses: a quick one and a slow one.

    Nothing is faded in place. Each use counts for more than the last, until the next pruning.
    """

    saved = ("_terms",)

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._terms = KeyTable(values_per_key=3)
        """The two counts, as the bits of floats, and the latest two authors."""

    def read(
        self, numbers: Ints, vectors: Ragged, authors: Ints, similarities: Floats
    ) -> Freshness:
        """Take in the next posts, given each one's similarity to its nearest neighbour."""
        found = Freshness(np.full(len(numbers), np.nan), np.zeros_like(numbers))
        terms, done = self._terms, 0
        while done < len(numbers):
            since_pruning = int(numbers[done]) % self._spans.past
            end = min(done + self._spans.past - since_pruning, len(numbers))
            if not terms.has_room_for(most_new := int(vectors.starts[end] - vectors.starts[done])):
                terms.fill(terms.slots, most_new)
            voices = done + np.flatnonzero(similarities[done:end] < ECHO_SIMILARITY)
            counts = terms.slots.view(np.float64)
            terms.size += _read(
                voices, numbers, vectors, authors, self._spans, terms.slots, counts, found
            )
            if since_pruning + end - done == self._spans.past:
                self._prune()
            done = end
        return found

    def preview(self, number: int, vector: Ragged, similarities: Floats) -> Freshness:
        """What `read` would make of one post with no author. Nothing changes."""
        scratch = WordHistory(self._spans)
        scratch._terms.fill(self._terms.get(vector.rows[:, 0].astype(np.int64)))
        return scratch.read(np.array([number]), vector, np.zeros(1, np.int64), similarities)

    def rarity(self, posts: int, terms: Ints) -> Floats:
        """The inverse document frequency of each term among the voices, after so many posts."""
        span = self._spans.past
        uses = self._terms.get(terms).view(np.float64)[:, _PAST] / math.exp(posts % span / span)
        return np.log((PRIOR_POSTS - span * math.expm1(-posts / span)) / np.maximum(uses, 1))

    def _prune(self) -> None:
        rows = self._terms.slots[self._terms.slots[:, 0] != 0]
        counts = rows.view(np.float64)
        counts[:, _RECENT] *= math.exp(-self._spans.past / self._spans.recent)
        counts[:, _PAST] /= math.e
        self._terms.fill(rows[counts[:, _PAST] > 0.5])


@kernel
def usual_share(posts: int, spans: Spans) -> float:
    """The quick count over the slow one, for anything that has kept a steady rate."""
    recent = spans.recent * math.expm1(-posts / spans.recent)
    return recent / (spans.past * math.expm1(-posts / spans.past))


@kernel
def excess(recent: float, past: float, usual: float) -> float:
    """From 0, for a steady rate or less, towards 1 if there were many uses and all just now."""
    return max(recent - usual * past, 0.0) / ((past + 1) * (1 - usual + _YOUTH))


@kernel
def _read(
    voices: Ints,
    numbers: Ints,
    vectors: Ragged,
    authors: Ints,
    spans: Spans,
    slots: Ints,
    counts: Floats,
    found: Freshness,
) -> int:
    """Fill `found` for the posts in `voices`. Return the number of terms added to `slots`."""
    added, terms = 0, vectors.rows[:, 0]
    for i in voices:
        age, author = numbers[i] % spans.past, authors[i]
        speaker = max((author ^ author >> 32) & _SPEAKER, 1) if author else -1
        recent_unit, past_unit = math.exp(age / spans.recent), math.exp(age / spans.past)
        per_recent, per_past = 1 / recent_unit, 1 / past_unit
        usual = usual_share(numbers[i] + 1, spans)
        total, known, freshest = 0.0, 0, BREAKING
        for at in range(vectors.starts[i], vectors.starts[i + 1]):
            prefetch(slots, home_of(slots, terms[min(at + 16, len(terms) - 1)]))
            slot = slot_of(slots, terms[at])
            is_known, latest = slots[slot, 0] != 0, slots[slot, _SPEAKERS]
            known += is_known
            added += not is_known
            if speaker in (latest & _SPEAKER, latest >> _SPEAKER_BITS):
                continue  # Nobody makes a word fresh by repeating it.
            recent, past = counts[slot, _RECENT] * per_recent, counts[slot, _PAST] * per_past
            fresh = excess(recent, past, usual)
            total += fresh
            if fresh > freshest:
                freshest, found.breaking_terms[i] = fresh, terms[at]
            slots[slot, 0] = terms[at]
            slots[slot, _SPEAKERS] = (latest & _SPEAKER) << _SPEAKER_BITS | max(speaker, 0)
            counts[slot, _RECENT] += recent_unit
            counts[slot, _PAST] += past_unit
        found.shares[i] = total / (known + _STALE_WORDS)
    return added
