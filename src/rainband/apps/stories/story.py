"""A story as it is reported, and the running tally behind it."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import median

import numpy as np

from rainband.apps.stories.terms import Tokenizer
from rainband.apps.stories.weights import Vocabulary
from rainband.connectors.posts.post import Post, seconds_of

GROWTH_SECS = 3600
"""An author counts towards growth in full at first, and e times less after each such span."""
GROWTH_POSTS = 5000
"""The span for posts that have no time."""
SAMPLE_POSTS = 40
OPENING_POSTS = 8
STRAY_SECS = 86400
KEY_WORDS = 6

FULL_VARIETY = 0.4
"""People who write about an event in their own words differ at least this much."""
TEMPLATE_WEIGHT = 0.02
UNPROVEN_WEIGHT = 0.3
"""For a story with one original post, which may or may not be a bot's."""


@dataclass(frozen=True)
class Story:
    id: str
    """The id of the post that began it."""
    first_post: Post
    """Its earliest post that is not deleted, nor a stray from long before it took shape."""
    typical_post: Post
    size: int
    authors: int
    """Distinct authors. A post that names none counts as one."""
    growth: float
    """The fastest that it gained authors, per hour."""
    peak_time: datetime | None
    score: float
    """Growth, less for copies of one text. Stories are ranked by this."""
    key_words: tuple[str, ...]


class Tally:
    __slots__ = (
        "authors",
        "heat",
        "heated_at",
        "heated_by",
        "id",
        "last_seen",
        "latest",
        "peak",
        "peaked_at",
        "sample",
        "size",
        "stride",
    )

    def __init__(self, story_id: str) -> None:
        self.id = story_id
        self.size = self.authors = 0
        self.latest = self.heated_by = -1
        """Post numbers."""
        self.last_seen: dict[str, int] = {}
        """The latest post of each recent author."""
        self.heat = self.peak = 0.0
        self.heated_at = self.peaked_at = math.nan
        self.sample: list[Post] = []
        """The opening posts, and then every `stride`-th."""
        self.stride = 1

    def count(self, number: int, author: str | None, time: float) -> None:
        self.size += 1
        self.latest = number
        if author is not None:
            known = author in self.last_seen
            self.last_seen[author] = number
            if known:
                return
        self.authors += 1
        spans = abs(time - self.heated_at) / GROWTH_SECS
        if math.isnan(spans):
            spans = (number - self.heated_by) / GROWTH_POSTS
        self.heat = self.heat * math.exp(-spans) + 1
        self.heated_at, self.heated_by = time, number
        if self.heat > self.peak:
            self.peak, self.peaked_at = self.heat, time

    def thin_sample(self) -> list[Post]:
        """Halve the sample, and return the posts that left it."""
        dropped = self.sample[OPENING_POSTS::2]
        del self.sample[OPENING_POSTS::2]
        self.stride *= 2
        return dropped

    def score(self, tokenizer: Tokenizer) -> float:
        originals = [post.text for post in self.sample if not post.is_repost]
        if len(originals) < 2:
            return self.peak * UNPROVEN_WEIGHT
        posts = tokenizer.terms_without_numbers(originals)
        return self.peak * max(min(variety(posts) / FULL_VARIETY, 1) ** 2, TEMPLATE_WEIGHT)

    def describe(self, score: float, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Story:
        posts = tokenizer.words([post.text for post in self.sample])
        uses = Counter(term for words in posts for term in words)
        rarities = vocabulary.rarity(np.fromiter(uses, np.int64)).tolist()
        weight = {
            term: uses[term] ** 2 * rarity for term, rarity in zip(uses, rarities, strict=True)
        }
        spellings = Counter(pair for words in posts for pair in words.items())
        usual_word = {term: word for (term, word), _ in reversed(spellings.most_common())}
        key_terms = sorted(weight, key=weight.__getitem__, reverse=True)[:KEY_WORDS]
        fit = [sum(map(weight.__getitem__, words)) / math.sqrt(len(words) + 1) for words in posts]
        return Story(
            id=self.id,
            first_post=self._first_post(fit),
            typical_post=self.sample[fit.index(max(fit))],
            size=self.size,
            authors=self.authors,
            growth=self.peak,
            peak_time=None
            if math.isnan(self.peaked_at)
            else datetime.fromtimestamp(self.peaked_at, UTC),
            score=score,
            key_words=tuple(usual_word[term] for term in key_terms),
        )

    def _first_post(self, fit: Sequence[float]) -> Post:
        """A burst can gather around an old post that merely has a phrase in common with it."""
        first, opening = 0, seconds_of(self.sample[: OPENING_POSTS + 1])
        for place in range(1, len(opening)):
            if fit[place - 1] >= median(fit) / 2:
                break
            if opening[place] - opening[place - 1] > STRAY_SECS:
                first = place
        return self.sample[first]


def variety(posts: Sequence[Collection[int]]) -> float:
    """The entropy of who uses which term: 0 for copies, and 1 if no two posts share a term."""
    uses = Counter(term for terms in posts for term in terms)
    surprise = sum(count * math.log(len(posts) / count) for count in uses.values())
    return surprise / max(uses.total(), 1) / math.log(len(posts))
