"""Answers the dashboard's questions: the best stories, a search, a timeline, the latest posts."""

import dataclasses
import time
from collections import deque
from collections.abc import Iterable, Mapping

from rainband.apps.stories.indexing.index import Searched
from rainband.apps.stories.judging.judge import Judge
from rainband.apps.stories.options import Options
from rainband.apps.stories.ranking.ranker import Candidate, as_time
from rainband.apps.stories.results import Corroboration, Story, Verdict, Verdicts
from rainband.apps.stories.showing.cards import (
    Card,
    Cards,
    Judged,
    Latest,
    Moment,
    Question,
    Shown,
    Withdrawn,
)
from rainband.apps.stories.showing.search import StorySearch
from rainband.connectors.posts.post import Deletion, Post
from rainband.core.printing import shortened

SHOWN_STORIES = 30
SHOWN_POSTS = 40
SHOWN_DELETIONS = 256
_TEXT_LENGTH, _NAME_LENGTH, _WORD_LENGTH = 1000, 300, 80
"""An answer may have only a megabyte, whatever the posts are like."""
_SAMPLED = "Of each story, only the latest posts and a sample of the earlier ones are searched."


class Board:
    def __init__(self, judge: Judge, options: Options) -> None:
        self._judge, self._ranker, self._options = judge, judge.events.ranker, options
        self._search = StorySearch(self._ranker.samples)
        self._titles: dict[str, tuple[str, ...]] = {}
        self._posts: deque[tuple[int, Post, Verdict]] = deque(maxlen=SHOWN_POSTS)
        self._deleted: deque[Withdrawn] = deque(maxlen=SHOWN_DELETIONS)

    def add(self, searched: Searched, verdicts: Verdicts) -> None:
        events, admitted = searched.page.events, searched.admitted
        places, numbers = admitted.places[-SHOWN_POSTS:], admitted.numbers[-SHOWN_POSTS:]
        posts = (post for post in map(events.__getitem__, places) if isinstance(post, Post))
        self._posts += zip(numbers.tolist(), posts, verdicts.latest(SHOWN_POSTS), strict=True)
        if admitted.withdrawals:
            first = self._judge.posts - len(verdicts)
            deletions = (event for event in events if isinstance(event, Deletion))
            afters = (first + each.position for each in admitted.withdrawals)
            self._withdraw(list(zip(afters, deletions, strict=True)))

    def latest(self, *, posts: int, alerts: int, deletions: int) -> Latest:
        judged = [
            Judged(_shown(post, number), row.novelty, row.first, _name(row.story), _name(row.event))
            for number, post, row in reversed(self._posts)
        ]
        return Latest(posts, alerts, judged, deletions, list(self._deleted))

    def cards(self, question: Question, marks: Mapping[str, Corroboration]) -> Cards:
        ranker, options = self._ranker, self._options
        now = time.time() if options.live.feeds else self._judge.events.now
        candidates = list(ranker.candidates(marks, now if options.is_live else None))
        is_ranking = question.story is None and not question.search.strip()
        kind = question.kind or (options.selection.kind if is_ranking else "all")
        selection = dataclasses.replace(options.selection, kind=kind, per=None)
        if question.story is not None:
            candidates = self._named(question.story, candidates)
        elif not is_ranking:
            candidates = self._search.matches(question.search, candidates)
        stories = ranker.select(candidates, selection, SHOWN_STORIES + 1)
        if is_ranking:
            note = ranker.note_on(stories, selection, SHOWN_STORIES)
        else:
            cut = f"More stories match than these {SHOWN_STORIES}. " * (
                len(stories) > SHOWN_STORIES
            )
            note = cut + _SAMPLED if question.story is None else None
        events = {each.id: each for each in candidates}
        cards = [self._card(each, events[each.id], question) for each in stories[:SHOWN_STORIES]]
        if question == Question():
            self._titles = {card.id: card.key_words for card in cards}
        return Cards(as_time(now), cards, note)

    def _named(self, name: str, candidates: list[Candidate]) -> list[Candidate]:
        def has_story(candidate: Candidate) -> bool:
            posts = self._ranker.samples.of(candidate.event).posts
            return any(_name(held.story) == name for held in posts)

        named = next((each for each in candidates if _name(each.id) == name), None)
        named = named or next(filter(has_story, candidates), None)
        return [named] if named else []

    def _withdraw(self, deletions: list[tuple[int, Deletion]]) -> None:
        for after, each in deletions[-SHOWN_DELETIONS:]:
            self._deleted.append(
                Withdrawn(_name(each.id), each.author and _name(each.author), after)
            )
        ids = {each.id: after for after, each in deletions if each.author is None}
        authors = {each.author: after for after, each in deletions if each.author is not None}
        kept = [
            (number, post, row)
            for number, post, row in self._posts
            if number >= max(ids.get(post.id, 0), authors.get(post.author or "", 0))
        ]
        self._posts = deque(kept, SHOWN_POSTS)

    def _card(self, story: Story, candidate: Candidate, question: Question) -> Card:
        held = self._ranker.samples.of(candidate.event).posts
        shown = {each.post: _shown(each.post, each.number) for each in held}
        curve = [(post.time, size) for size, post in story.timeline if size < story.size]
        moments = story.timeline if question.story is not None else ()
        return Card(
            id=_name(story.id),
            key_words=_in_order_of(self._titles.get(_name(story.id), ()), story.key_words),
            size=story.size,
            authors=story.authors,
            growth=int(story.growth),
            score=story.score,
            latest_time=story.latest_time,
            is_alerted=bool(candidate.event["alerts"]),
            feeds=tuple(shortened(feed, _WORD_LENGTH) for feed in story.feeds),
            corroboration=story.corroboration,
            first_post=shown[story.first_post],
            typical_post=shown[story.typical_post],
            curve=[*curve, (story.latest_time, story.size)],
            timeline=[Moment(size, shown[post]) for size, post in moments],
            kind=story.kind,
            reason=story.reason,
        )


def _in_order_of(earlier: tuple[str, ...], key_words: Iterable[str]) -> tuple[str, ...]:
    """A title is hard to read if its words keep changing places."""
    words = [shortened(word, _WORD_LENGTH) for word in key_words]
    return tuple(dict.fromkeys([*(word for word in earlier if word in words), *words]))


def _shown(post: Post, number: int) -> Shown:
    return Shown(
        id=_name(post.id),
        text=shortened(post.text, _TEXT_LENGTH),
        time=post.time,
        author=post.author and _name(post.author),
        link=post.link if len(post.link or "") <= _TEXT_LENGTH else None,
        feed=post.feed and shortened(post.feed, _WORD_LENGTH),
        number=number,
    )


def _name(text: str) -> str:
    return shortened(text, _NAME_LENGTH)
