"""Takes each page through freshness, linking, growth, ranking and alerts, to its verdicts.

Each post's story depends on those of the posts before it, so this work cannot be shared.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.indexing.index import Found, Searched
from rainband.apps.stories.indexing.search import Neighbours
from rainband.apps.stories.indexing.window import Admitted
from rainband.apps.stories.judging.alerts import Alerter
from rainband.apps.stories.judging.freshness import Spans, WordHistory
from rainband.apps.stories.judging.growth import Growth
from rainband.apps.stories.judging.linking import Linker
from rainband.apps.stories.judging.novelty import novelty_of
from rainband.apps.stories.judging.ranking import Ranking
from rainband.apps.stories.judging.standings import Standings
from rainband.apps.stories.methods import METHODS
from rainband.apps.stories.results import Alert, Story, Verdict, Verdicts
from rainband.apps.stories.settings import Settings
from rainband.apps.stories.support.kernels import Flags, Floats, Ints, Ragged
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.words.terms import Tokenizer
from rainband.connectors.posts.page import Page
from rainband.connectors.posts.post import Deletion


class Filed(NamedTuple):
    """A page of new posts, with the id of each one's story, and whether it began that."""

    page: Page
    stories: list[str]
    begins_story: Flags
    alerts: list[Alert]


class Judge(Saveable):
    saved = (
        *("posts", "repeats", "deletions"),
        *("_words", "_linker", "_growth", "_ranking", "_alerter"),
    )

    def __init__(self, settings: Settings, *, is_live: bool = False) -> None:
        self.posts = self.repeats = self.deletions = 0
        self._method = METHODS[settings.method]
        self.tokenizer = Tokenizer(settings.spellings)
        self._words = WordHistory(Spans.within(settings.window))
        self._linker = Linker()
        self._growth = Growth(settings.window)
        self._ranking = Ranking(settings.window, is_live=is_live)
        self._alerter = Alerter(self.tokenizer, self._ranking)
        self.standings = Standings(self._ranking, self.tokenizer, self._rarity)

    def file(self, page: Page, batch: Admitted, vectors: Ragged, neighbours: Neighbours) -> Filed:
        """Put the next posts in their stories."""
        deletions: list[Deletion] = []
        if len(batch.places) < len(events := page.events):
            deletions = [each for each in events if isinstance(each, Deletion)]
            page = Page([events[place] for place in batch.places.tolist()])
        posts: list[Any] = page.events
        nearest = neighbours.similarities[:, 0]
        fresh = self._words.read(batch.numbers, vectors, batch.authors, nearest)
        links = self._linker.link(vectors, batch.times, neighbours, fresh.breaking_terms)
        progress = self._growth.count(batch, vectors, fresh.shares, links)
        ended = self._linker.drop_before(batch.oldest_after)
        self._alerter.raised = []
        review = partial(self._alerter.review, posts, batch, links.stories, progress)
        stories = self._ranking.add(posts, deletions, batch, links, progress, ended, review)
        self._alerter.drop(ended)
        self.posts, self.repeats = self.posts + len(posts), self.repeats + batch.repeats
        self.deletions += len(deletions)
        return Filed(page, stories, links.stories == batch.numbers, self._alerter.raised)

    def judge(self, searched: Searched) -> tuple[Verdicts, list[Alert]]:
        page, batch, vectors, later = searched
        filed = self.file(page, batch, vectors, (found := later.result()).findings.neighbours)
        return self._verdicts(filed, vectors, found), filed.alerts

    def preview(self, searched: Searched) -> Verdict:
        """What `judge` would make of a page of one untimed post. Nothing changes."""
        page, found = searched.page, searched.found.result()
        neighbours = found.findings.neighbours
        fresh = self._words.preview(self.posts, searched.vectors, neighbours.similarities[:, 0])
        story = self._linker.preview(searched.vectors, neighbours, fresh.breaking_terms)
        story_id = page.events[0].id if story is None else self._ranking.id_of(story)
        filed = Filed(page, [story_id], np.array([story is None]), [])
        return next(iter(self._verdicts(filed, searched.vectors, found)))

    def top(self, count: int) -> list[Story]:
        return list(map(self.standings.describe, self.standings.best(count)))

    def _rarity(self, terms: Ints) -> Floats:
        return self._words.rarity(self.posts, terms)

    def _verdicts(self, filed: Filed, vectors: Ragged, found: Found) -> Verdicts:
        has_terms = np.diff(vectors.starts) > 0
        scores, flags = novelty_of(found.findings, has_terms, filed.begins_story, self._method)
        ids, times, authors, texts, _ = filed.page.columns
        judged = scores.tolist(), flags.tolist(), found.nearest_ids, filed.stories
        return Verdicts(ids, *judged, times, authors, texts)
