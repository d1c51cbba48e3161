"""The sample of posts behind a story, and how it is scored and described."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress, pairwise
from statistics import median

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rainband.apps.stories.growth import GROWTH_POSTS, GROWTH_SECS, Tally
from rainband.apps.stories.kernels import Floats, Ints
from rainband.apps.stories.results import Story
from rainband.apps.stories.templates import dominance, has_stock_phrase, originality
from rainband.apps.stories.terms import Tokenizer
from rainband.connectors.posts.post import Post, seconds_of

SPREAD_POSTS = 32
OPENING_POSTS = 8
PEAK_POSTS = 16
STRAY_SECS = 86400
HEADLINE_SECS = 7 * 86400
"""A headline is no longer quoted after so long. The words of a form are."""
KEY_WORDS = 6
MOST_FEEDS = 12

TEMPLATE_WEIGHT = 0.02
UNPROVEN_WEIGHT = 0.3
"""For a story with one source, which may or may not be a bot's."""


def is_sampled(ranks: Ints, sizes: ArrayLike) -> NDArray[np.bool_]:
    """A story's opening posts are, and up to `SPREAD_POSTS` more at an even stride."""
    strides = 1 << np.frexp(np.floor_divide(sizes, SPREAD_POSTS))[1].astype(np.int64)
    return np.asarray((ranks < OPENING_POSTS) | (ranks % strides == 0))


@dataclass
class Dossier:
    id: str
    tally: Tally
    sample: dict[int, Post]
    """By their place in the story, in order."""
    feeds: list[str] = field(default_factory=list)

    def note_feed(self, feed: str | None) -> None:
        if feed and feed not in self.feeds and len(self.feeds) < MOST_FEEDS:
            self.feeds.append(feed)

    def seniority(self, story: int) -> tuple[float, float, int]:
        """It sorts the fastest-growing first, given the number of the story's first post."""
        return -self.tally.peak, -self.tally.size, story

    def hours_since_peak(self, now: float, posts_since_first: int) -> float:
        hours = abs(now - self.tally.peaked_at) / GROWTH_SECS
        return posts_since_first / GROWTH_POSTS if math.isnan(hours) else hours

    def update(self, tally: Tally) -> list[Post]:
        """Take the latest figures, and return the posts that have left the sample."""
        before, self.tally = self.tally.size // SPREAD_POSTS, tally
        if int(before).bit_length() == int(tally.size // SPREAD_POSTS).bit_length():
            return []
        ranks = np.array(list(self.sample), np.int64)
        return [self.sample.pop(rank) for rank in ranks[~is_sampled(ranks, tally.size)].tolist()]

    @property
    def best_score(self) -> float:
        """The most that `score` can be, without the cost of reading the sample."""
        return max(self.tally.fresh_peak, self.tally.rising_peak * UNPROVEN_WEIGHT)

    def score(self, tokenizer: Tokenizer) -> float:
        if (original := originality(self.sample.values(), tokenizer)) is None:
            # Reposts bring no words to compare, so the story is compared with its own past.
            return self.tally.rising_peak * UNPROVEN_WEIGHT
        return self.tally.fresh_peak * max(min(original**2, self._breadth()), TEMPLATE_WEIGHT)

    def _breadth(self) -> float:
        """From 0 to 1: whether many made it grow, judged by the posts nearest to its peak."""
        sample = list(self.sample.values())
        gaps = np.abs(np.array(seconds_of(sample)) - self.tally.peaked_at)
        at_peak = [sample[place] for place in sorted(gaps.argsort(kind="stable")[:PEAK_POSTS])]
        if has_stock_phrase(at_peak, compress(sample, gaps > HEADLINE_SECS)):
            return 0.0
        return min(max(2 * (1 - dominance(at_peak)), UNPROVEN_WEIGHT), 1)

    def describe(
        self, score: float, tokenizer: Tokenizer, rarity_of: Callable[[Ints], Floats]
    ) -> Story:
        sample = list(self.sample.values())
        texts = [post.text for post in sample]
        starts, rows = tokenizer.terms(texts)
        terms = rows[:, 0].tolist()
        posts, uses = [terms[begin:end] for begin, end in pairwise(starts.tolist())], Counter(terms)
        rarities = rarity_of(np.fromiter(uses, np.int64)).tolist()
        weight = {
            term: uses[term] ** 2 * rarity for term, rarity in zip(uses, rarities, strict=True)
        }
        key_terms = sorted(weight, key=weight.__getitem__, reverse=True)[:KEY_WORDS]
        fit = [sum(map(weight.__getitem__, words)) / math.sqrt(len(words) + 1) for words in posts]
        return Story(
            id=self.id,
            first_post=_first_post(sample, fit),
            typical_post=sample[fit.index(max(fit))],
            size=int(self.tally.size),
            authors=int(self.tally.authors),
            growth=self.tally.peak,
            peak_time=as_time(self.tally.peaked_at),
            score=score,
            key_words=tuple(tokenizer.usual_words(texts, key_terms)),
            latest_time=as_time(self.tally.latest_at),
            timeline=tuple((rank + 1, post) for rank, post in self.sample.items()),
            feeds=tuple(self.feeds),
        )


def as_time(seconds: float) -> datetime | None:
    return None if math.isnan(seconds) else datetime.fromtimestamp(seconds, UTC)


def _first_post(sample: Sequence[Post], fit: Sequence[float]) -> Post:
    """A burst can gather around an old post that merely has a phrase in common with it."""
    first, opening = 0, seconds_of(sample[: OPENING_POSTS + 1])
    for place in range(1, len(opening)):
        if fit[place - 1] >= median(fit) / 2:
            break
        if opening[place] - opening[place - 1] > STRAY_SECS:
            first = place
    return sample[first]
