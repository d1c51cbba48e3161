"""Answers the dashboard's questions: the best stories, a search, a timeline, the latest posts."""

from collections import deque
from collections.abc import Callable

from rainband.apps.stories.indexing.index import Searched
from rainband.apps.stories.judging.dossier import Dossier, as_time
from rainband.apps.stories.judging.standings import Marks, Standing, Standings
from rainband.apps.stories.results import Story, Verdict, Verdicts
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
from rainband.connectors.posts.post import Deletion, Post
from rainband.core.printing import shortened

SHOWN_STORIES = 30
SHOWN_POSTS = 40
SHOWN_DELETIONS = 256
_TEXT_LENGTH, _NAME_LENGTH, _WORD_LENGTH = 1000, 300, 80
"""An answer may have only a megabyte, whatever the posts are like."""
_RETELLING_GROWTH = 1.2
"""Key words are slow to find, and hard to read if they keep changing."""


class Board:
    def __init__(self, standings: Standings) -> None:
        self._standings = standings
        self._told: dict[int, Story] = {}
        self._posts: deque[tuple[Post, Verdict]] = deque(maxlen=SHOWN_POSTS)
        self._deleted: deque[Deletion] = deque(maxlen=SHOWN_DELETIONS)

    def add(self, searched: Searched, verdicts: Verdicts) -> None:
        events, admitted = searched.page.events, searched.admitted
        places = admitted.places[-SHOWN_POSTS:].tolist()
        posts = (post for post in map(events.__getitem__, places) if isinstance(post, Post))
        self._posts += zip(posts, verdicts.latest(SHOWN_POSTS), strict=True)
        if admitted.withdrawals:
            self._withdraw([event for event in events if isinstance(event, Deletion)])

    def latest(self, *, posts: int, alerts: int, deletions: int) -> Latest:
        judged = [
            Judged(_shown(post), verdict.novelty, verdict.first, _name(verdict.story))
            for post, verdict in reversed(self._posts)
        ]
        deleted = [Withdrawn(_name(d.id), d.author and _name(d.author)) for d in self._deleted]
        return Latest(posts, alerts, judged, deletions, deleted)

    def cards(self, question: Question, marks: Marks, alerted: set[str]) -> Cards:
        wanted = question.story
        best = self._standings.best(
            SHOWN_STORIES,
            marks,
            _test_for(question.search if wanted is None else ""),
            has_wanted_id=None if wanted is None else lambda story: _name(story) == wanted,
            as_of_now=self._standings.ranking.is_live,
        )
        told = {standing.story: self._tell(standing) for standing in best}
        if question == Question():
            self._told = told
        cards = [
            _card(each, told[each.story], marks, alerted, has_timeline=question.story is not None)
            for each in best
        ]
        return Cards(as_time(self._standings.ranking.now), cards)

    def _withdraw(self, deletions: list[Deletion]) -> None:
        self._deleted += deletions
        ids, authors = {each.id for each in deletions}, {each.author for each in deletions} - {None}
        kept = [(p, v) for p, v in self._posts if p.id not in ids and p.author not in authors]
        self._posts = deque(kept, SHOWN_POSTS)

    def _tell(self, standing: Standing) -> Story:
        dossier = standing.dossier
        if (story := self._told.get(standing.story)) is None:
            return self._standings.describe(standing)
        is_whole = {story.first_post, story.typical_post} <= set(dossier.sample.values())
        is_current = is_whole and dossier.tally.size < _RETELLING_GROWTH * story.size
        return story if is_current else self._standings.describe(standing)


def _test_for(search: str) -> Callable[[Dossier], bool]:
    words = search.casefold().split()

    def has_words(dossier: Dossier) -> bool:
        posts = dossier.sample.values()
        text = " ".join(f"{post.text} {post.author or ''}" for post in posts).casefold()
        return all(word in text for word in words)

    return has_words if words else lambda _: True


def _card(
    standing: Standing, told: Story, marks: Marks, alerted: set[str], *, has_timeline: bool
) -> Card:
    dossier = standing.dossier
    tally, sample = dossier.tally, dossier.sample.items()
    curve = [(post.time, rank + 1) for rank, post in sample if rank + 1 < tally.size]
    return Card(
        id=_name(dossier.id),
        key_words=tuple(shortened(word, _WORD_LENGTH) for word in told.key_words),
        size=int(tally.size),
        authors=int(tally.authors),
        growth=tally.peak,
        score=standing.score,
        latest_time=as_time(tally.latest_at),
        is_alerted=dossier.id in alerted,
        feeds=tuple(shortened(feed, _WORD_LENGTH) for feed in dossier.feeds),
        corroboration=marks.get(dossier.id),
        first_post=_shown(told.first_post),
        typical_post=_shown(told.typical_post),
        curve=[*curve, (as_time(tally.latest_at), int(tally.size))],
        timeline=[Moment(rank + 1, _shown(post)) for rank, post in sample if has_timeline],
    )


def _shown(post: Post) -> Shown:
    return Shown(
        id=_name(post.id),
        text=shortened(post.text, _TEXT_LENGTH),
        time=post.time,
        author=post.author and _name(post.author),
        link=post.link if len(post.link or "") <= _TEXT_LENGTH else None,
        feed=post.feed and shortened(post.feed, _WORD_LENGTH),
    )


def _name(text: str) -> str:
    return shortened(text, _NAME_LENGTH)
