"""Keeps a sample of the fastest-growing stories' posts, even after they have ended.

Most posts belong to no such story. So posts wait in a list, and those that matter are picked out
in a sweep, at fixed places in the stream so that batches make no difference.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from rainband.apps.stories.indexing.window import Admitted, Withdrawal
from rainband.apps.stories.judging.contenders import Contenders, Recent
from rainband.apps.stories.judging.dossier import Dossier, is_sampled
from rainband.apps.stories.judging.growth import LATEST_AT, PEAK, SIZE, Progress, Tally
from rainband.apps.stories.judging.linking import Links
from rainband.apps.stories.support.kernels import Ints
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.support.storage import Tape
from rainband.connectors.posts.post import Deletion, Event, Post

MAX_STORIES = 1000
"""How many can be asked for."""
_KEPT_STORIES = 3 * MAX_STORIES
"""More, because they are kept by growth alone, and some will turn out to be bots."""
_KEEPING_HOURS = 12
"""In a live stream, a story's claim to be kept fades by a factor of e in so long."""
_CLOCK_POSTS, _CLOCK_DOUBTS = 64, 2


class _Held(msgspec.Struct, array_like=True):
    unswept: list[Event]
    first_posts: dict[int, Event]
    begun_by: dict[str, int]
    dossiers: dict[int, Dossier]


class Ranking(Saveable):
    saved = ("_stories", "_tallies", "_ended", "_least_peak", "_swept_at")

    def __init__(self, window_posts: int, *, is_live: bool) -> None:
        self.is_live = is_live
        """Whether recent stories matter more than the greatest of all time."""
        self._sweep_posts = min(max(window_posts, 1024), 16_384)
        self._unswept: list[Event] = []
        self._stories, self._tallies = Tape(np.int64), Tape(np.float64, (len(Tally._fields),))
        self._first_posts: dict[int, Event] = {}
        self._begun_by: dict[str, int] = {}
        self._ended: deque[tuple[int, list[int]]] = deque()
        """After which post these stories were found to have ended."""
        self._dossiers: dict[int, Dossier] = {}
        self._sampled_by: dict[str, Dossier] | None = None
        """By a post's id. The first deletion after a sweep makes it."""
        self._least_peak, self._swept_at = 0.0, math.nan
        self._gone_authors: set[str] = set()
        """Their posts take a long search to find, so that waits until some post is needed."""

    @property
    def now(self) -> float:
        """The stream's time, which a few wrong ones do not move. NaN if it has none."""
        if not self._unswept:
            return self._swept_at
        times = self._tallies.rows[: len(self._unswept), LATEST_AT][-_CLOCK_POSTS:]
        known = np.sort(times[~np.isnan(times)])
        return float(known[-1 - _CLOCK_DOUBTS :][0]) if len(known) else math.nan

    @property
    def end(self) -> int:
        """The number that the next post will get."""
        return self._stories.first + len(self._unswept)

    def add(
        self,
        posts: list[Post],
        deletions: Sequence[Deletion],
        batch: Admitted,
        links: Links,
        progress: Progress,
        ended: list[int],
        review: Callable[[int], None],
    ) -> list[str]:
        """Take in the next posts, and return the id of each one's story.

        `review` is called with the place of each post that is due, before the next is taken in.
        """
        begin, count, stories = self._stories.end, len(posts), links.stories
        self._stories.extend(links.stories)
        self._tallies.extend(progress.tallies)
        sweeps = range(-begin % self._sweep_posts, count, self._sweep_posts)
        due = np.flatnonzero(progress.is_due).tolist()
        pauses: list[tuple[int, Callable[[], None]]] = [
            *((place + 1, partial(review, place)) for place in due),
            *(
                (each.position, partial(self._withdraw, each, notice.author, batch.oldest_after))
                for each, notice in zip(batch.withdrawals, deletions, strict=True)
            ),
            *((position, self._sweep) for position in sweeps),
        ]
        done = 0
        story_ids: list[str] = []
        for position, act in sorted(pauses, key=lambda each: each[0]):
            story_ids += self._take(posts[done:position], stories[done:position])
            done = position
            act()
        story_ids += self._take(posts[done:], stories[done:])
        if ended:
            self._ended.append((self._stories.end, ended))
        return story_ids

    def contenders(self) -> Contenders:
        self._erase_gone_authors()
        return self._contenders()

    def dossier_now(self, story: int) -> Dossier:
        """That of the latest post's story, without the cost of a sweep."""
        self._erase_gone_authors()
        places = np.flatnonzero(self._stories.rows[: len(self._unswept)] == story)
        tallies, first = self._tallies.rows[places], self._first_posts[story]
        filed = self._dossiers[story].sample if story in self._dossiers else {}
        posts: dict[int, Event] = {0: first, **filed}
        for size, place in zip(tallies[:, SIZE].tolist(), places.tolist(), strict=True):
            posts[int(size) - 1] = self._unswept[place]
        tally, ranks = Tally(*tallies[-1].tolist()), np.array(sorted(posts))
        sampled = ((rank, posts[rank]) for rank in ranks[is_sampled(ranks, tally.size)].tolist())
        return Dossier(first.id, tally, {n: post for n, post in sampled if isinstance(post, Post)})

    def id_of(self, story: int) -> str:
        """For one that has not ended."""
        return self._first_posts[story].id

    def save(self) -> dict[str, Any]:
        self._erase_gone_authors()
        held = _Held(self._unswept, self._first_posts, self._begun_by, self._dossiers)
        return super().save() | {"posts": msgspec.msgpack.encode(held)}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        held = msgspec.msgpack.decode(saved["posts"], type=_Held)
        self._unswept, self._first_posts, self._begun_by, self._dossiers = astuple(held)
        if self.is_live:  # A run on files may have raised the bar for new stories.
            self._least_peak = 0.0

    def _take(self, posts: list[Post], stories: Ints) -> list[str]:
        first_posts, begin = self._first_posts, self.end
        self._unswept += posts
        for story in stories[stories == np.arange(begin, self.end)].tolist():
            first_posts[story] = post = posts[story - begin]
            self._begun_by[post.id] = story
        return [first_posts[story].id for story in stories.tolist()]

    def _withdraw(self, withdrawal: Withdrawal, author: str | None, oldest_in_window: int) -> None:
        if author is not None:
            self._gone_authors.add(author)
            return
        _, post_id, number = withdrawal
        unswept, offset = self._unswept, self._stories.first
        out_of_window = range(min(oldest_in_window - offset, len(unswept)))
        for place in out_of_window if number is None else [number - offset]:
            if place >= 0 and unswept[place].id == post_id:
                unswept[place] = Deletion(post_id)
        if (story := self._begun_by.pop(post_id, None)) in self._first_posts:
            self._first_posts[story] = Deletion(post_id)
        if self._sampled_by is None:
            dossiers = self._dossiers.values()
            self._sampled_by = {post.id: each for each in dossiers for post in each.sample.values()}
        if dossier := self._sampled_by.pop(post_id, None):
            dossier.sample = {n: post for n, post in dossier.sample.items() if post.id != post_id}

    def _erase_gone_authors(self) -> None:
        if not (gone := self._gone_authors):
            return

        def erased(post: Event) -> Event:
            return Deletion(post.id) if post.author in gone else post

        self._unswept = list(map(erased, self._unswept))
        self._first_posts = {story: erased(post) for story, post in self._first_posts.items()}
        for dossier in self._dossiers.values():
            dossier.sample = {n: p for n, p in dossier.sample.items() if p.author not in gone}
        self._sampled_by = None
        gone.clear()

    def _contenders(self) -> Contenders:
        count = len(self._unswept)
        recent = Recent(self._unswept, self._stories.rows[:count], self._tallies.rows[:count])
        return Contenders(self._dossiers, recent, self._first_posts, self._least_peak)

    def _sweep(self) -> None:
        contenders, swept, self._swept_at = self._contenders(), self.end, self.now
        rows = self._by_claim_to_be_kept(contenders)[:_KEPT_STORIES]
        if len(contenders) > _KEPT_STORIES and not self.is_live:
            self._least_peak = float(contenders.tallies[rows[-1], PEAK])
        dossiers = map(contenders.dossier, rows.tolist())
        self._dossiers = dict(zip(contenders.stories[rows].tolist(), dossiers, strict=True))
        self._sampled_by = None
        self._unswept = []
        self._stories.drop_before(swept)
        self._tallies.drop_before(swept)
        while self._ended and self._ended[0][0] <= swept:
            for story in self._ended.popleft()[1]:
                if self._begun_by.get(post_id := self._first_posts.pop(story).id) == story:
                    del self._begun_by[post_id]

    def _by_claim_to_be_kept(self, contenders: Contenders) -> Ints:
        stories, tallies = contenders.stories, contenders.tallies
        if not self.is_live:
            return np.lexsort([stories, -tallies[:, SIZE], -tallies[:, PEAK]])
        hours = contenders.hours_since_peak(self._swept_at, self.end)
        return np.lexsort([stories, -contenders.best_scores * np.exp(-hours / _KEEPING_HOURS)])
