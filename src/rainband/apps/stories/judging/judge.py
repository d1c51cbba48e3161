"""Takes each page through bursts, linking and event detection, to its rows and alerts.

Each post's story and event depend on those of the posts before it, so this work cannot be shared.
"""

from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.events.bursts import Spans, TermHistory
from rainband.apps.stories.events.features import COPY_SIMILARITY, PostFeatures
from rainband.apps.stories.indexing.index import Found, Searched
from rainband.apps.stories.indexing.search import Neighbours
from rainband.apps.stories.indexing.window import Admitted
from rainband.apps.stories.judging.event_detector import EventDetector
from rainband.apps.stories.judging.linking import Linker
from rainband.apps.stories.judging.novelty import novelty_of
from rainband.apps.stories.methods import METHODS
from rainband.apps.stories.ranking.alerts import Raised
from rainband.apps.stories.results import Verdict, Verdicts
from rainband.apps.stories.settings import Settings
from rainband.apps.stories.support.kernels import Flags, Ints, Ragged
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.words.terms import Tokenizer
from rainband.connectors.posts.page import Page
from rainband.connectors.posts.post import Deletion, Post


class Filed(NamedTuple):
    """A page of new posts, with the ids of each one's story and event."""

    page: Page
    stories: list[str]
    begins_story: Flags
    events: list[str]
    alerts: list[Raised]


class Judge(Saveable):
    saved = (
        *("posts", "repeats", "deletions"),
        *("_features", "_terms", "_linker", "_story_ids", "events"),
    )

    def __init__(self, settings: Settings, *, is_live: bool = False) -> None:
        self.posts = self.repeats = self.deletions = 0
        self._method, self._sensitivity = METHODS[settings.method], settings.sensitivity
        self.tokenizer, self._spans = Tokenizer(settings.spellings), Spans.within(settings.window)
        self._features, self._terms = PostFeatures(self.tokenizer), TermHistory(self._spans)
        self._linker = Linker()
        self._story_ids: dict[int, str] = {}
        """By the number of the story's first post."""
        self.events = EventDetector(self._spans, self._features, self.tokenizer, is_live=is_live)

    def file(
        self,
        page: Page,
        batch: Admitted,
        vectors: Ragged,
        neighbours: Neighbours,
        sensitivity: float,
    ) -> Filed:
        """Put the next posts in their stories and events."""
        deletions: list[tuple[int, Deletion]] = []
        if len(batch.places) < len(page.events):
            notices = [each for each in page.events if isinstance(each, Deletion)]
            positions = [self.posts + each.position for each in batch.withdrawals]
            deletions = list(zip(positions, notices, strict=True))
            page = Page([page.events[place] for place in batch.places.tolist()])
        posts: list[Any] = page.events
        self._features.add(posts, batch, vectors, neighbours)
        bursts = self._terms.read(self.posts, vectors, self._features)
        links = self._linker.link(vectors, batch.times, neighbours, bursts.breaking_terms)
        stories = self._name_stories(posts, links.stories)
        self.events.samples.add(posts, stories, vectors)
        events, alerts = self.events.detect(bursts, links, deletions, 1 / sensitivity)
        self.posts, self.repeats = self.posts + len(posts), self.repeats + batch.repeats
        self.deletions += len(deletions)
        for ended in self._linker.drop_before(batch.oldest_after):
            del self._story_ids[ended]
        self._features.drop_before(min(batch.oldest_after, self.posts - 2 * self._spans.recent))
        return Filed(page, stories, links.stories == batch.numbers, events, alerts)

    def judge(self, searched: Searched) -> tuple[Verdicts, list[Raised]]:
        page, batch, vectors, later = searched
        found = later.result()
        filed = self.file(page, batch, vectors, found.findings.neighbours, self._sensitivity)
        return self._verdicts(filed, vectors, found), filed.alerts

    def preview(self, searched: Searched) -> Verdict:
        """What `judge` would make of a page of one untimed post, but for its event."""
        page, found = searched.page, searched.found.result()
        neighbours = found.findings.neighbours
        is_original = neighbours.similarities[0, 0] < COPY_SIMILARITY
        breaking_terms = self._terms.preview(self.posts, searched.vectors) * is_original
        story = self._linker.preview(searched.vectors, neighbours, breaking_terms)
        story_id = page.events[0].id if story is None else self._story_ids[story]
        filed = Filed(page, [story_id], np.array([story is None]), [""], [])
        return next(iter(self._verdicts(filed, searched.vectors, found)))

    def _name_stories(self, posts: list[Post], stories: Ints) -> list[str]:
        for story in stories[stories == np.arange(self.posts, self.posts + len(posts))].tolist():
            self._story_ids[story] = posts[story - self.posts].id
        return list(map(self._story_ids.__getitem__, stories.tolist()))

    def _verdicts(self, filed: Filed, vectors: Ragged, found: Found) -> Verdicts:
        has_terms = np.diff(vectors.starts) > 0
        scores, flags = novelty_of(found.findings, has_terms, filed.begins_story, self._method)
        ids, times, authors, texts, _ = filed.page.columns
        judged = scores.tolist(), flags.tolist(), found.nearest_ids, filed.stories
        return Verdicts(ids, *judged, times, authors, texts, filed.events)
