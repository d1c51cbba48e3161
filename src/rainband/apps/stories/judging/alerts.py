"""One alert for each story that takes off, unless it is a template or has been told already."""

from collections import deque
from collections.abc import Callable
from datetime import timedelta
from math import isnan

import numpy as np

from rainband.apps.stories.indexing.window import Admitted
from rainband.apps.stories.judging.growth import Progress
from rainband.apps.stories.judging.ranking import Ranking
from rainband.apps.stories.judging.templates import has_own_words
from rainband.apps.stories.results import Alert, Story
from rainband.apps.stories.support.kernels import Floats, Ints, SmallInts
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.words.terms import Tokenizer
from rainband.connectors.posts.post import Post, seconds_of

REPEAT_POSTS = 5000
"""For so long after an alert, another story on its subject is taken for the same event."""


class Alerter(Saveable):
    saved = ("_told_stories", "_told_lately")

    def __init__(self, tokenizer: Tokenizer, ranking: Ranking) -> None:
        self.raised: list[Alert] = []
        self._tokenizer = tokenizer
        self._ranking = ranking
        self._told_stories: set[int] = set()
        self._told_lately: deque[tuple[int, list[int]]] = deque()
        """The number of the post that raised each recent alert, and the alert's key terms."""

    def review(
        self, posts: list[Post], batch: Admitted, stories: Ints, progress: Progress, place: int
    ) -> None:
        """Consider the story of a post that is due, once the ranking has taken that post in."""
        if (story := int(stories[place])) in self._told_stories:
            return
        dossier = self._ranking.dossier_now(story)
        if not has_own_words(dossier.sample.values(), self._tokenizer):
            return
        self._told_stories.add(story)
        starts, rows = progress.vectors
        weights = _weights_in(rows[starts[place] : starts[place + 1]])
        told, number = dossier.describe(0, self._tokenizer, weights), int(batch.numbers[place])
        lately = self._told_lately
        while lately and lately[0][0] < number - REPEAT_POSTS:
            lately.popleft()
        key_terms = self._tokenizer.terms(told.key_words).rows[:, 0].tolist()
        if not any(_are_one_event(key_terms, theirs) for _, theirs in lately):
            lately.append((number, key_terms))
            self.raised.append(_alert(told, posts[place]))

    def drop(self, ended_stories: list[int]) -> None:
        self._told_stories.difference_update(ended_stories)


def _alert(story: Story, post: Post) -> Alert:
    began, now = seconds_of([story.first_post, post])
    return Alert(
        story=story.id,
        raised_by=post.id,
        time=post.time,
        age=None if isnan(now - began) else timedelta(seconds=max(now - began, 0)),
        size=story.size,
        authors=story.authors,
        key_words=story.key_words,
        first_post=story.first_post,
        typical_post=story.typical_post,
    )


def _are_one_event(ours: list[int], theirs: list[int]) -> bool:
    """One event often makes several stories. One word in common may be chance, unless it leads."""
    return ours[:1] == theirs[:1] or len(set(ours).intersection(theirs)) > 1


def _weights_in(vector: SmallInts) -> Callable[[Ints], Floats]:
    """Rarity as one post saw it. The vocabulary itself may have read further, by a whole batch."""
    weights, least = dict(vector.tolist()), min(vector[:, 1].tolist(), default=1)
    return lambda terms: np.array([weights.get(term, least) for term in terms.tolist()], float)
