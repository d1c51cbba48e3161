"""The sample of posts behind a story, and how it is scored and described."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress, pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rainband.apps.stories.judging.growth import FRESH_PEAK, RISING_PEAK, Tally
from rainband.apps.stories.judging.templates import dominance, has_stock_phrase, originality
from rainband.apps.stories.results import Story
from rainband.apps.stories.support.kernels import Flags, Floats, Ints
from rainband.apps.stories.words.terms import Tokenizer
from rainband.connectors.posts.post import Event, Post, seconds_of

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


def is_sampled(ranks: Ints, sizes: ArrayLike) -> Flags:
    """A story's opening posts are, and up to `SPREAD_POSTS` more at an even stride."""
    strides = 1 << np.frexp(np.floor_divide(sizes, SPREAD_POSTS))[1].astype(np.int64)
    return np.asarray((ranks < OPENING_POSTS) | (ranks % strides == 0))


def best_scores(tallies: Floats) -> Floats:
    """The most that each `Dossier.score` can be, without the cost of reading its sample."""
    return np.maximum(tallies[:, FRESH_PEAK], tallies[:, RISING_PEAK] * UNPROVEN_WEIGHT)


class Exhibits(NamedTuple):
    """The ranks of the sampled posts that a story's merit depends on."""

    every: list[int]
    at_peak: list[int]
    distant: list[int]


@dataclass
class Dossier:
    id: str
    tally: Tally
    sample: dict[int, Post]
    """By their place in the story, in order."""
    feeds: list[str] = field(default_factory=list)

    def seniority(self, story: int) -> tuple[float, float, int]:
        """It sorts the fastest-growing first, given the number of the story's first post."""
        return -self.tally.peak, -self.tally.size, story

    def grown_to(self, tally: Tally) -> "Dossier":
        """A copy with the latest figures, without the posts that its sample has outgrown."""
        sample = self.sample.copy()
        if _stride_bits(tally) != _stride_bits(self.tally):
            ranks = np.array(list(sample), np.int64)
            sample = {rank: sample[rank] for rank in ranks[is_sampled(ranks, tally.size)].tolist()}
        return Dossier(self.id, tally, sample, self.feeds.copy())

    def add(self, posts: Iterable[Event], ranks: Iterable[int]) -> None:
        """Take in later posts. One that is not to be sampled has the rank -1."""
        feeds = self.feeds
        for post, rank in zip(posts, ranks, strict=True):
            if isinstance(post, Post):
                if rank >= 0:
                    self.sample[rank] = post
                if post.feed and post.feed not in feeds and len(feeds) < MOST_FEEDS:
                    feeds.append(post.feed)

    def exhibits(self) -> Exhibits:
        ranks = list(self.sample)
        gaps = np.abs(np.array(seconds_of(self.sample.values())) - self.tally.peaked_at)
        nearest = sorted(gaps.argsort(kind="stable")[:PEAK_POSTS].tolist())
        distant = list(compress(ranks, (gaps > HEADLINE_SECS).tolist()))
        return Exhibits(ranks, [ranks[place] for place in nearest], distant)

    def merit(self, exhibits: Exhibits, tokenizer: Tokenizer) -> float | None:
        """Up to 1, if many made it grow, and in their own words. None for a single source."""
        every, at_peak, distant = ([self.sample[rank] for rank in ranks] for ranks in exhibits)
        if (original := originality(every, tokenizer)) is None:
            return None
        if has_stock_phrase(at_peak, distant):
            return TEMPLATE_WEIGHT
        breadth = min(max(2 * (1 - dominance(at_peak)), UNPROVEN_WEIGHT), 1)
        return max(min(original**2, breadth), TEMPLATE_WEIGHT)

    def score(self, merit: float | None) -> float:
        if merit is None:
            # Reposts bring no words to compare, so the story is compared with its own past.
            return self.tally.rising_peak * UNPROVEN_WEIGHT
        return self.tally.fresh_peak * merit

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


def _stride_bits(tally: Tally) -> int:
    return int(tally.size // SPREAD_POSTS).bit_length()


def _first_post(sample: Sequence[Post], fit: Sequence[float]) -> Post:
    """A burst can gather around an old post that merely has a phrase in common with it."""
    first, opening = 0, seconds_of(sample[: OPENING_POSTS + 1])
    for place in range(1, len(opening)):
        if fit[place - 1] >= median(fit) / 2:
            break
        if opening[place] - opening[place - 1] > STRAY_SECS:
            first = place
    return sample[first]
