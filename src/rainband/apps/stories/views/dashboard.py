"""Answers the dashboard's queries: the best stories, a search, a timeline and the latest posts."""

import dataclasses
import time
from collections import deque
from collections.abc import Iterable, Mapping

import msgspec

from rainband.apps.stories.clustering.clusterer import Clusterer, deletions_in
from rainband.apps.stories.options import StoriesOptions
from rainband.apps.stories.ranking.ranker import RankedEvent, as_time
from rainband.apps.stories.ranking.samples import SampleStore
from rainband.apps.stories.results import Corroboration, Story, Verdict, Verdicts
from rainband.apps.stories.search.index import SearchedBatch
from rainband.apps.stories.text.characters import searchable
from rainband.apps.stories.views.panel_schema import (
    Card,
    DeletionView,
    PostsPanel,
    PostView,
    StoriesPanel,
    StoryQuery,
    TimelineEntry,
    VerdictView,
)
from rainband.connectors.posts.post import Deletion, Post
from rainband.core.terminal import shortened

SHOWN_STORIES = 30
SHOWN_POSTS = 40
SHOWN_DELETIONS = 256
_TEXT_LENGTH, _NAME_LENGTH, _WORD_LENGTH = 1000, 300, 80
"""Keep a reply under its limit of one megabyte, whatever the posts contain."""
_SEARCH_NOTE = "Of each story, only the latest posts and a sample of the earlier ones are searched."


class DashboardPanels:
    def __init__(self, clusterer: Clusterer, options: StoriesOptions) -> None:
        self._clusterer, self._ranker, self._options = clusterer, clusterer.events.ranker, options
        self._search = StorySearch(self._ranker.samples)
        self._titles: dict[str, tuple[str, ...]] = {}
        self._posts: deque[tuple[int, Post, Verdict]] = deque(maxlen=SHOWN_POSTS)
        self._deleted: deque[DeletionView] = deque(maxlen=SHOWN_DELETIONS)

    def add(self, searched: SearchedBatch, verdicts: Verdicts) -> None:
        batch, admitted = searched.batch, searched.indexed.result().admitted
        positions, numbers = admitted.places[-SHOWN_POSTS:], admitted.numbers[-SHOWN_POSTS:]
        posts = (post for post in batch.take(positions).events if isinstance(post, Post))
        self._posts += zip(numbers.tolist(), posts, verdicts.latest(SHOWN_POSTS), strict=True)
        if admitted.withdrawals:
            first = self._clusterer.posts - len(verdicts)
            cutoffs = (first + deleted.position for deleted in admitted.withdrawals)
            self._apply_deletions(list(zip(cutoffs, deletions_in(batch), strict=True)))

    def latest(self, *, posts: int, alerts: int, deletions: int) -> PostsPanel:
        verdict_views = [
            VerdictView(
                _post_view(post, number),
                row.novelty,
                row.first,
                _short_name(row.story),
                _short_name(row.event),
            )
            for number, post, row in reversed(self._posts)
        ]
        return PostsPanel(posts, alerts, verdict_views, deletions, list(self._deleted))

    def cards(self, query: StoryQuery, corroborations: Mapping[str, Corroboration]) -> StoriesPanel:
        ranker, options = self._ranker, self._options
        now = time.time() if options.live.feeds else self._clusterer.events.now
        candidates = list(ranker.candidates(corroborations, now if options.is_live else None))
        is_ranking = query.story is None and not query.search.strip()
        kind = query.kind or (options.selection.kind if is_ranking else "all")
        selection = dataclasses.replace(options.selection, kind=kind, per=None)
        if query.story is not None:
            candidates = self._named(query.story, candidates)
        elif not is_ranking:
            candidates = self._search.matches(query.search, candidates)
        stories = ranker.select(candidates, selection, SHOWN_STORIES + 1)
        if is_ranking:
            note = ranker.note_on(stories, selection, SHOWN_STORIES)
        else:
            cut = f"More stories match than these {SHOWN_STORIES}. " * (
                len(stories) > SHOWN_STORIES
            )
            note = cut + _SEARCH_NOTE if query.story is None else None
        events = {event.id: event for event in candidates}
        cards = [self._card(story, events[story.id], query) for story in stories[:SHOWN_STORIES]]
        if query == StoryQuery():
            self._titles = {card.id: card.key_words for card in cards}
        return StoriesPanel(as_time(now), cards, note)

    def _named(self, name: str, candidates: list[RankedEvent]) -> list[RankedEvent]:
        def has_story(candidate: RankedEvent) -> bool:
            posts = self._ranker.samples.of(candidate.event).posts
            return any(_short_name(sampled.story) == name for sampled in posts)

        named = next((event for event in candidates if _short_name(event.id) == name), None)
        named = named or next(filter(has_story, candidates), None)
        return [named] if named else []

    def _apply_deletions(self, deletions: list[tuple[int, Deletion]]) -> None:
        """Each deletion affects only the posts numbered below its cutoff."""
        for cutoff, deletion in deletions[-SHOWN_DELETIONS:]:
            self._deleted.append(
                DeletionView(
                    _short_name(deletion.id),
                    deletion.author and _short_name(deletion.author),
                    cutoff,
                )
            )
        ids = {deletion.id: cutoff for cutoff, deletion in deletions if deletion.author is None}
        authors = {
            deletion.author: cutoff for cutoff, deletion in deletions if deletion.author is not None
        }
        remaining = [
            (number, post, row)
            for number, post, row in self._posts
            if number >= max(ids.get(post.id, 0), authors.get(post.author or "", 0))
        ]
        self._posts = deque(remaining, SHOWN_POSTS)

    def _card(self, story: Story, candidate: RankedEvent, query: StoryQuery) -> Card:
        sampled = self._ranker.samples.of(candidate.event).posts
        shown = {entry.post: _post_view(entry.post, entry.number) for entry in sampled}
        curve = [(post.time, size) for size, post in story.timeline if size < story.size]
        timeline = story.timeline if query.story is not None else ()
        return Card(
            id=_short_name(story.id),
            key_words=_in_order_of(self._titles.get(_short_name(story.id), ()), story.key_words),
            size=story.size,
            authors=story.authors,
            growth=int(story.growth),
            score=story.score,
            latest_time=story.latest_time,
            is_alerted=bool(candidate.event["alerts"]),
            feeds=tuple(_cut(feed, _WORD_LENGTH) for feed in story.feeds),
            corroboration=story.corroboration,
            first_post=shown[story.first_post],
            typical_post=shown[story.typical_post],
            curve=[*curve, (story.latest_time, story.size)],
            timeline=[TimelineEntry(size, shown[post]) for size, post in timeline],
            kind=story.kind,
            reason=story.reason,
        )


def _in_order_of(earlier: tuple[str, ...], key_words: Iterable[str]) -> tuple[str, ...]:
    """Keep key words in their earlier order, because a title that reshuffles is hard to read."""
    words = [_cut(word, _WORD_LENGTH) for word in key_words]
    return tuple(dict.fromkeys([*(word for word in earlier if word in words), *words]))


def _post_view(post: Post, number: int) -> PostView:
    return PostView(
        id=_short_name(post.id),
        text=_cut(post.text, _TEXT_LENGTH),
        time=post.time,
        author=post.author and _short_name(post.author),
        link=post.link if _fits(post.link or "", _TEXT_LENGTH) else None,
        feed=post.feed and _cut(post.feed, _WORD_LENGTH),
        number=number,
    )


def _short_name(text: str) -> str:
    return _cut(text, _NAME_LENGTH)


def _cut(text: str, length: int) -> str:
    return shortened(text, length if _fits(text[:length], length) else length * 2 // 3)


def _fits(text: str, length: int) -> bool:
    """In JSON, a control character takes six bytes, and any other at most four."""
    return len(text) <= length and len(msgspec.json.encode(text)) <= 4 * length + len('""')


class StorySearch:
    """Finds the stories whose retained posts contain all the words of a query."""

    def __init__(self, samples: SampleStore) -> None:
        self._samples = samples
        self._texts: dict[tuple[int, int], str] = {}
        """Folded texts, since folding is slow and the dashboard repeats searches.

        The key is the post's number and length, because a sampled text may be cut later.
        """

    def matches(self, query: str, candidates: Iterable[RankedEvent]) -> list[RankedEvent]:
        """Return the matching events, with whole-word matches before substring matches."""
        words = [word for word in map(searchable, query.split()) if not word.isspace()]
        # The "r d" of "R&D" must not be found in "for ducks".
        parts = [word if " " in word.strip() else word.strip() for word in words]
        earlier, self._texts = self._texts, {}
        whole: list[RankedEvent] = []
        partial: list[RankedEvent] = []
        for candidate in candidates if words else ():
            texts = {
                (key := (sampled.number, len(sampled.post.text))): earlier.get(key)
                or searchable(f"{sampled.post.text} {sampled.post.author or ''}")
                for sampled in self._samples.of(candidate.event, all_recent=True).posts
            }
            self._texts |= texts
            text = "".join(texts.values())
            if all(part in text for part in parts):
                (whole if all(word in text for word in words) else partial).append(candidate)
        return whole + partial
