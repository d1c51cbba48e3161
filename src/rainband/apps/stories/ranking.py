"""Stage 5: follows each story's growth, and keeps the best stories after they have ended."""

from bisect import insort
from collections.abc import Iterable, Sequence

from rainband.apps.stories.storage import Tape
from rainband.apps.stories.story import SAMPLE_POSTS, Tally
from rainband.apps.stories.terms import Tokenizer
from rainband.apps.stories.window import Admitted, Withdrawal
from rainband.connectors.posts import Post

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

    def add(self, batch: Admitted, stories: Sequence[int]) -> list[str]:
        """Count the next posts, and return the id of each one's story."""
        begin, story_ids = self._posts.end, [post.id for post in batch.posts]
        self._posts.extend(batch.posts)
        withdrawals = list(reversed(batch.withdrawals))
        for row, (post, time, story) in enumerate(
            zip(batch.posts, batch.times.tolist(), stories, strict=True)
        ):
            number = begin + row
            while withdrawals and withdrawals[-1].position == row:
                self._withdraw(withdrawals.pop())
            if number % self._window_posts == 0:
                self._retire_before(number - self._window_posts)
            if story != number:
                tally = self._live.get(story) or self._open(story)
                story_ids[row] = tally.id
                self._count(tally, number, post, time)
        for withdrawal in reversed(withdrawals):
            self._withdraw(withdrawal)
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
            self._count(tally, story, first, first.seconds)
        return tally

    def _count(self, tally: Tally, number: int, post: Post, time: float) -> None:
        if tally.size % tally.stride == 0 or not tally.sample:
            if len(tally.sample) == SAMPLE_POSTS:
                self._unsample(tally.thin_sample())
            tally.sample.append(post)
            self._sampled_by[post.id] = tally
        tally.count(number, post.author, time)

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
