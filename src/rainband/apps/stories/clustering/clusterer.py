"""Takes each page through bursts, linking and event detection, to its rows and alerts.

Each post's story and event depend on those of the posts before it, so this work cannot be shared.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.clustering.event_detector import EventDetector, LinkedPosts, RaisedAlert
from rainband.apps.stories.clustering.linker import Linker
from rainband.apps.stories.clustering.novelty import novelty_of
from rainband.apps.stories.containers import Saveable
from rainband.apps.stories.events.bursts import Spans, TermHistory
from rainband.apps.stories.events.features import COPY_SIMILARITY, PostFeatures
from rainband.apps.stories.events.strength import Baseline
from rainband.apps.stories.kernels import Flags, Ints, Ragged
from rainband.apps.stories.results import Verdict, Verdicts
from rainband.apps.stories.search.index import SearchedBatch, SearchResult
from rainband.apps.stories.search.neighbours import Neighbours
from rainband.apps.stories.search.window import AdmittedPosts
from rainband.apps.stories.settings import METHODS, DetectorSettings
from rainband.apps.stories.text.tokenizer import Tokenizer
from rainband.apps.stories.threads import Deferred, submit
from rainband.connectors.posts.post import Deletion, RecordBatch


class AssignedBatch(NamedTuple):
    """A page of new posts, with the ids of each one's story and event."""

    page: RecordBatch
    stories: list[str]
    begins_story: Flags
    events: list[str]
    alerts: list[RaisedAlert]


class ClusteredBatch(NamedTuple):
    verdicts: Verdicts
    alerts: list[RaisedAlert]


class _PendingBatch(NamedTuple):
    page: RecordBatch
    """Only its new posts."""
    batch: AdmittedPosts
    vectors: Ragged
    deletions: list[Deletion]
    linked: Deferred[tuple[LinkedPosts, list[int]]]
    """With the stories that have ended."""


class Clusterer(Saveable):
    saved = (
        *("posts", "repeats", "deletions"),
        *("_features", "_terms", "_linker", "_baseline", "_story_ids", "events"),
    )

    def __init__(self, settings: DetectorSettings, *, is_live: bool = False) -> None:
        self.posts = self.repeats = self.deletions = 0
        self._method, self._sensitivity = METHODS[settings.method], settings.sensitivity
        self.tokenizer, self._spans = Tokenizer(settings.spellings), Spans.within(settings.window)
        self._features, self._terms = PostFeatures(self.tokenizer), TermHistory(self._spans)
        self._linker, self._baseline = Linker(), Baseline(self._spans)
        self._story_ids: dict[int, str] = {}
        """By the number of the story's first post."""
        self.events = EventDetector(
            self._spans, self._features, self.tokenizer, self._terms, is_live=is_live
        )

    def cluster(self, pages: Iterable[SearchedBatch], threads: int) -> Iterator[ClusteredBatch]:
        """Another thread links each page, while this one detects the events of the page before."""
        previous: tuple[_PendingBatch, SearchResult] | None = None
        for page, batch, vectors, later in pages:
            found = later.result()
            if previous:
                previous[0].linked.result()  # Linking keeps state, so pages take turns.
            linking = self._link(page, batch, vectors, found.neighbourhood.neighbours, threads)
            if previous:
                yield self._judged(*previous)
            previous = linking, found
        if previous:
            yield self._judged(*previous)

    def assign(
        self,
        page: RecordBatch,
        batch: AdmittedPosts,
        vectors: Ragged,
        neighbours: Neighbours,
        sensitivity: float,
    ) -> AssignedBatch:
        """Put the next posts in their stories and events."""
        return self._finish(self._link(page, batch, vectors, neighbours, 1), sensitivity)

    def preview(self, searched: SearchedBatch) -> Verdict:
        """What `cluster` would make of a page of one untimed post, but for its event."""
        page, found = searched.page, searched.found.result()
        neighbours = found.neighbourhood.neighbours
        is_original = neighbours.similarities[0, 0] < COPY_SIMILARITY
        breaking_terms = self._terms.preview(self.posts, searched.vectors) * is_original
        story = self._linker.preview(searched.vectors, neighbours, breaking_terms)
        story_id = page.events[0].id if story is None else self._story_ids[story]
        filed = AssignedBatch(page, [story_id], np.array([story is None]), [""], [])
        return next(iter(self._verdicts(filed, searched.vectors, found)))

    def _link(
        self,
        page: RecordBatch,
        batch: AdmittedPosts,
        vectors: Ragged,
        neighbours: Neighbours,
        threads: int,
    ) -> _PendingBatch:
        deletions: list[Deletion] = []
        if len(batch.places) < len(page.events):
            deletions = [each for each in page.events if isinstance(each, Deletion)]
            page = RecordBatch([page.events[place] for place in batch.places.tolist()])
        recent = self._features.add(page, batch, vectors, neighbours)

        def link() -> tuple[LinkedPosts, list[int]]:
            bursts = self._terms.read(vectors, recent)
            links = self._linker.link(vectors, batch.times, neighbours, bursts.breaking_terms)
            linked = LinkedPosts(bursts, self._baseline.rate(bursts, recent), links)
            return linked, self._linker.drop_before(batch.oldest_after)

        linked = submit(link, threads, len(batch.places), queue="linking")
        return _PendingBatch(page, batch, vectors, deletions, linked)

    def _finish(self, linking: _PendingBatch, sensitivity: float) -> AssignedBatch:
        page, batch, vectors, notices, later = linking
        (linked, ended_stories), positions = later.result(), batch.withdrawals
        deletions = [
            (self.posts + at.position, n) for at, n in zip(positions, notices, strict=True)
        ]
        posts: list[Any] = page.events
        stories = self._name_stories(page.columns.ids, linked.links.stories)
        self.events.samples.add(posts, stories, vectors)
        events, alerts = self.events.detect(linked, deletions, 1 / sensitivity)
        self.posts, self.repeats = self.posts + len(posts), self.repeats + batch.repeats
        self.deletions += len(deletions)
        for story in ended_stories:
            del self._story_ids[story]
        self._features.drop_before(min(batch.oldest_after, self.posts - 2 * self._spans.recent))
        return AssignedBatch(page, stories, linked.links.stories == batch.numbers, events, alerts)

    def _judged(self, linking: _PendingBatch, found: SearchResult) -> ClusteredBatch:
        filed = self._finish(linking, self._sensitivity)
        return ClusteredBatch(self._verdicts(filed, linking.vectors, found), filed.alerts)

    def _name_stories(self, ids: list[str], stories: Ints) -> list[str]:
        places = np.flatnonzero(stories == np.arange(self.posts, self.posts + len(ids)))
        begun = zip(stories[places].tolist(), map(ids.__getitem__, places.tolist()), strict=True)
        self._story_ids.update(begun)
        return list(map(self._story_ids.__getitem__, stories.tolist()))

    def _verdicts(self, filed: AssignedBatch, vectors: Ragged, found: SearchResult) -> Verdicts:
        has_terms = np.diff(vectors.starts) > 0
        scores, flags = novelty_of(found.neighbourhood, has_terms, filed.begins_story, self._method)
        ids, times, authors, texts, _ = filed.page.columns
        judged = scores.tolist(), flags.tolist(), found.nearest_ids, filed.stories
        return Verdicts(ids, *judged, times, authors, texts, filed.events)
