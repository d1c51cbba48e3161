"""Stage 5: follows each story's growth, and keeps the best stories after they have ended."""

from bisect import insort
from collections.abc import Iterable
from functools import partial
from operator import itemgetter

import numpy as np

from rainband.apps.stories.kernels import Ints
from rainband.apps.stories.storage import Tape
from rainband.apps.stories.story import SAMPLE_POSTS, Tally
from rainband.apps.stories.terms import Tokenizer
from rainband.apps.stories.window import Admitted, Withdrawal
from rainband.connectors.posts.post import Post, seconds_of

MAX_STORIES = 1000
"""How many can be asked for, and so how many ended stories are kept."""


class Ranking:
    """A story gets a tally with its second post. Most never have one."""

    def __init__(self, window_posts: int, tokenizer: Tokenizer) -> None:
        self._window_posts = window_posts
        self._tokenizer = tokenizer
        self._posts = Tape(object)
        self._live: dict[int, Tally] = {}
        self._ended: list[Tally] = []
        self._sampled_by: dict[str, Tally] = {}

    def add(self, batch: Admitted, stories: Ints) -> list[str]:
        """Count the next posts, and return the id of each one's story."""
        begin, posts = self._posts.end, batch.posts
        self._posts.extend(posts)
        story_ids = [post.id for post in posts]
        chores = [(each.position, partial(self._withdraw, each)) for each in batch.withdrawals]
        for row in np.flatnonzero(batch.numbers % self._window_posts == 0).tolist():
            chores.append((row, partial(self._retire_before, begin + row - self._window_posts)))
        chores = sorted(chores, key=itemgetter(0))[::-1]

        rows = np.flatnonzero(stories != batch.numbers)
        for row, story, time in zip(
            *(each.tolist() for each in (rows, stories[rows], batch.times[rows])), strict=True
        ):
            while chores and chores[-1][0] <= row:
                chores.pop()[1]()
            tally = self._live.get(story) or self._open(story)
            story_ids[row] = tally.id
            if tally.size % tally.stride == 0 or not tally.sample:
                self._sample(tally, posts[row])
            tally.count(begin + row, posts[row].author, time)
        while chores:
            chores.pop()[1]()
        return story_ids

    def best(self, count: int) -> list[tuple[float, Tally]]:
        """The scores and tallies of the highest ranked stories."""
        return self._best_of([*self._ended, *self._live.values()], count)

    def drop_before(self, post: int) -> None:
        self._posts.drop_before(post)

    def _open(self, story: int) -> Tally:
        first: Post | str = self._posts.rows[story - self._posts.first]
        tally = self._live[story] = Tally(first if isinstance(first, str) else first.id)
        if isinstance(first, Post):
            self._sample(tally, first)
            tally.count(story, first.author, *seconds_of([first]))
        return tally

    def _sample(self, tally: Tally, post: Post) -> None:
        if len(tally.sample) == SAMPLE_POSTS:
            self._unsample(tally.thin_sample())
        tally.sample.append(post)
        self._sampled_by[post.id] = tally

    def _withdraw(self, withdrawal: Withdrawal) -> None:
        if withdrawal.number is not None:
            self._posts.rows[withdrawal.number - self._posts.first] = withdrawal.id
        if tally := self._sampled_by.pop(withdrawal.id, None):
            tally.sample = [post for post in tally.sample if post.id != withdrawal.id]

    def _retire_before(self, oldest: int) -> None:
        """End the stories, and forget the authors, that have no post from `oldest` on."""
        ended = self._ended + [each for each in self._live.values() if each.latest < oldest]
        self._live = {story: each for story, each in self._live.items() if each.latest >= oldest}
        self._ended = [tally for _, tally in self._best_of(ended, MAX_STORIES)]
        for tally in set(ended).difference(self._ended):
            self._unsample(tally.sample)
        for tally in (*self._ended, *self._live.values()):
            tally.last_seen = {author: n for author, n in tally.last_seen.items() if n >= oldest}

    def _unsample(self, posts: Iterable[Post]) -> None:
        for post in posts:
            self._sampled_by.pop(post.id, None)

    def _best_of(self, tallies: Iterable[Tally], count: int) -> list[tuple[float, Tally]]:
        best: list[tuple[float, Tally]] = []
        for tally in sorted(tallies, key=lambda each: (-each.peak, -each.size)):
            # Scoring reads the sample, and a score is never above the peak.
            if len(best) == count and (not best or best[-1][0] >= tally.peak):
                break
            if tally.sample:
                insort(best, (tally.score(self._tokenizer), tally), key=lambda pair: -pair[0])
                del best[count:]
        return best
