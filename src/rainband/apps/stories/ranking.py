"""Stage 7: keeps a sample of the fastest-growing stories' posts, even after they have ended.

Most posts belong to no such story. So posts wait in a list, and those that matter are picked out
in a sweep, at fixed places in the stream so that batches make no difference.
"""

from bisect import insort
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np

from rainband.apps.stories.growth import PEAK, SIZE, Progress, Tally
from rainband.apps.stories.linking import Links
from rainband.apps.stories.saving import Saveable
from rainband.apps.stories.storage import Tape
from rainband.apps.stories.story import Dossier, is_sampled
from rainband.apps.stories.terms import Tokenizer
from rainband.apps.stories.window import Admitted, Withdrawal
from rainband.connectors.posts.post import Deletion, Event, Post

MAX_STORIES = 1000
"""How many can be asked for."""
_KEPT_STORIES = 3 * MAX_STORIES
"""More, because they are kept by growth alone, and some will turn out to be bots."""


_Held = tuple[list[Event], dict[int, Event], dict[str, int], dict[int, Dossier], dict[str, int]]


class Ranking(Saveable):
    saved = ("_stories", "_tallies", "_ended", "_least_peak")

    def __init__(self, window_posts: int, tokenizer: Tokenizer) -> None:
        self._sweep_posts = min(max(window_posts, 1024), 16_384)
        self._tokenizer = tokenizer
        self._unswept: list[Event] = []
        self._stories, self._tallies = Tape(np.int64), Tape(np.float64, (len(Tally._fields),))
        self._first_posts: dict[int, Event] = {}
        self._begun_by: dict[str, int] = {}
        self._ended: deque[tuple[int, list[int]]] = deque()
        """After which post these stories were found to have ended."""
        self._dossiers: dict[int, Dossier] = {}
        self._sampled_by: dict[str, int] = {}
        self._least_peak = 0.0

    def add(
        self,
        posts: list[Post],
        batch: Admitted,
        links: Links,
        progress: Progress,
        ended: list[int],
        review: Callable[[int], None],
    ) -> list[str]:
        """Take in the next posts, and return the id of each one's story.

        `review` is called with the place of each post that is due, before the next is taken in.
        """
        begin, count, stories = self._stories.end, len(posts), links.stories.tolist()
        self._stories.extend(links.stories)
        self._tallies.extend(progress.tallies)
        sweeps = range(-begin % self._sweep_posts, count, self._sweep_posts)
        due = np.flatnonzero(progress.is_due).tolist()
        pauses: list[tuple[int, Callable[[], None]]] = [
            *((place + 1, partial(review, place)) for place in due),
            *(
                (each.position, partial(self._withdraw, each, batch.oldest_after))
                for each in batch.withdrawals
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

    def best(self, count: int) -> list[tuple[float, Dossier]]:
        """The scores and dossiers of the highest ranked stories."""
        self._file_unswept()
        best: list[tuple[float, Dossier]] = []
        for _, dossier in self._by_growth():
            # Scoring reads the sample, and a score is never above the peak.
            to_beat = best[-1][0] if best and len(best) == count else -1.0
            if not count or to_beat >= dossier.tally.peak:
                break
            if dossier.sample and dossier.best_score > to_beat:
                insort(best, (dossier.score(self._tokenizer), dossier), key=lambda pair: -pair[0])
                del best[count:]
        return best

    def dossier_now(self, story: int) -> Dossier:
        """That of the latest post's story, without the cost of a sweep."""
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
        held = self._unswept, self._first_posts, self._begun_by, self._dossiers, self._sampled_by
        return super().save() | {"posts": msgspec.msgpack.encode(held)}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        held = msgspec.msgpack.decode(saved["posts"], type=_Held)
        self._unswept, self._first_posts, self._begun_by, self._dossiers, self._sampled_by = held

    def _take(self, posts: list[Post], stories: list[int]) -> list[str]:
        first_posts, begin = self._first_posts, self._stories.first + len(self._unswept)
        self._unswept += posts
        for story in filter(range(begin, begin + len(posts)).__contains__, set(stories)):
            first_posts[story] = post = posts[story - begin]
            self._begun_by[post.id] = story
        return [first_posts[story].id for story in stories]

    def _withdraw(self, withdrawal: Withdrawal, oldest_in_window: int) -> None:
        _, post_id, number = withdrawal
        unswept, offset = self._unswept, self._stories.first
        out_of_window = range(min(oldest_in_window - offset, len(unswept)))
        for place in out_of_window if number is None else [number - offset]:
            if place >= 0 and unswept[place].id == post_id:
                unswept[place] = Deletion(post_id)
        if (story := self._begun_by.pop(post_id, None)) in self._first_posts:
            self._first_posts[story] = Deletion(post_id)
        if dossier := self._dossiers.get(self._sampled_by.pop(post_id, -1)):
            dossier.sample = {n: post for n, post in dossier.sample.items() if post.id != post_id}

    def _sweep(self) -> None:
        self._file_unswept()
        swept = self._stories.first + len(self._unswept)
        self._unswept = []
        self._stories.drop_before(swept)
        self._tallies.drop_before(swept)
        while self._ended and self._ended[0][0] <= swept:
            for story in self._ended.popleft()[1]:
                if self._begun_by.get(post_id := self._first_posts.pop(story).id) == story:
                    del self._begun_by[post_id]
        if len(self._dossiers) > _KEPT_STORIES:
            ranked = self._by_growth()
            self._dossiers = dict(ranked[:_KEPT_STORIES])
            self._least_peak = ranked[_KEPT_STORIES - 1][1].tally.peak
            for story, dossier in ranked[_KEPT_STORIES:]:
                self._unlist(story, list(dossier.sample.values()))

    def _file_unswept(self) -> None:
        """Doing this early, or twice, changes nothing."""
        stories = self._stories.rows[: len(self._unswept)]
        tallies = self._tallies.rows[: len(self._unswept)]
        distinct, from_end, which = np.unique(stories[::-1], return_index=True, return_inverse=True)
        latest, which = tallies[::-1][from_end], which[::-1]
        is_rising = (latest[:, SIZE] > 1) & (latest[:, PEAK] > self._least_peak)
        matters = is_rising | np.isin(distinct, list(self._dossiers))
        for story, figures in zip(
            distinct[matters].tolist(), latest[matters].tolist(), strict=True
        ):
            if dossier := self._dossiers.get(story):
                self._unlist(story, dossier.update(Tally(*figures)))
            else:
                first = self._first_posts[story]
                self._dossiers[story] = Dossier(first.id, Tally(*figures), {})
                self._file(story, 0, first)
        ranks = tallies[:, SIZE].astype(np.int64) - 1
        sampled = np.flatnonzero(matters[which] & is_sampled(ranks, latest[which, SIZE]))
        for place, story, rank in zip(
            *np.stack([sampled, stories[sampled], ranks[sampled]]).tolist(), strict=True
        ):
            self._file(story, rank, self._unswept[place])

    def _file(self, story: int, rank: int, post: Event) -> None:
        if isinstance(post, Post):
            self._sampled_by[post.id] = story
            self._dossiers[story].sample[rank] = post

    def _unlist(self, story: int, posts: list[Post]) -> None:
        for post in posts:
            if self._sampled_by.get(post.id) == story:
                del self._sampled_by[post.id]

    def _by_growth(self) -> list[tuple[int, Dossier]]:
        def rank(entry: tuple[int, Dossier]) -> tuple[float, float, int]:
            return -entry[1].tally.peak, -entry[1].tally.size, entry[0]

        return sorted(self._dossiers.items(), key=rank)
