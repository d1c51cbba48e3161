"""One alert for each story that takes off, unless it is a template or has been told already."""

from collections.abc import Callable
from datetime import datetime, timedelta
from math import isnan

import msgspec
import numpy as np

from rainband.apps.stories.growth import Progress
from rainband.apps.stories.kernels import Floats, Ints, SmallInts
from rainband.apps.stories.ranking import Ranking
from rainband.apps.stories.templates import has_own_words
from rainband.apps.stories.terms import Tokenizer
from rainband.apps.stories.window import Admitted
from rainband.connectors.posts.post import Post, seconds_of


class Alert(msgspec.Struct, frozen=True):
    """A story as it stood when it took off."""

    story: str
    """The id of the post that began it."""
    raised_by: str
    """The id of the post with which it took off."""
    time: datetime | None
    """That post's time."""
    age: timedelta | None
    """How long after `first_post` that was."""
    size: int
    authors: int
    key_words: tuple[str, ...]
    first_post: Post
    typical_post: Post


class Alerter:
    def __init__(self, recent_posts: int, tokenizer: Tokenizer, ranking: Ranking) -> None:
        self.raised: list[Alert] = []
        self._recent_posts = recent_posts
        self._tokenizer = tokenizer
        self._ranking = ranking
        self._told_stories: set[int] = set()
        self._told_terms: dict[int, int] = {}
        """The number of the latest post that each one led in a told story, oldest first."""

    def review(self, batch: Admitted, stories: Ints, progress: Progress, place: int) -> None:
        """Consider the story of a post that is due, once the ranking has taken that post in."""
        story, lead = int(stories[place]), int(progress.leads[place])
        number = int(batch.numbers[place])
        self._expire(number - self._recent_posts)
        if story not in self._told_stories and lead not in self._told_terms:
            dossier = self._ranking.dossier_now(story)
            if not has_own_words(dossier.sample.values(), self._tokenizer):
                return
            starts, rows = progress.vectors
            weights = _weights_in(rows[starts[place] : starts[place + 1]])
            told, post = dossier.describe(0, self._tokenizer, weights), batch.posts[place]
            began, now = seconds_of([told.first_post, post])
            alert = Alert(
                story=told.id,
                raised_by=post.id,
                time=post.time,
                age=None if isnan(now - began) else timedelta(seconds=max(now - began, 0)),
                size=told.size,
                authors=told.authors,
                key_words=told.key_words,
                first_post=told.first_post,
                typical_post=told.typical_post,
            )
            self.raised.append(alert)
        # One event often makes several stories, and they rise on the same word.
        self._told_stories.add(story)
        self._told_terms.pop(lead, None)
        self._told_terms[lead] = number

    def drop(self, ended_stories: list[int]) -> None:
        self._told_stories.difference_update(ended_stories)

    def _expire(self, before: int) -> None:
        told = self._told_terms
        while told and told[oldest := next(iter(told))] < before:
            del told[oldest]


def _weights_in(vector: SmallInts) -> Callable[[Ints], Floats]:
    """Rarity as one post saw it. The vocabulary itself may have read further, by a whole batch."""
    weights, least = dict(vector.tolist()), vector[:, 1].min()
    return lambda terms: np.array([weights.get(term, least) for term in terms.tolist()], float)
