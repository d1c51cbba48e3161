"""The posts that the detector remembers: so many of them, for so long."""

import math
from collections import deque
from collections.abc import Iterable
from itertools import count, filterfalse, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rainband.apps.stories.kernels import Floats, Ints
from rainband.apps.stories.storage import Tape
from rainband.connectors.posts import Deletion, Event, Post
from rainband.connectors.posts.post import seconds_of

_NEVER = np.iinfo(np.int64).max
_BLOCK_POSTS = 64
"""Posts expire by the block, and by the newest block's earliest time: a wrong time is harmless."""


class Visibility(NamedTuple):
    """Which earlier posts each post of a batch may be compared with."""

    first: int
    """The number of the oldest post kept. The arrays below count from it."""
    oldest: Ints
    """For each post of the batch, the oldest post still in its window."""
    times: Floats
    """Seconds, or NaN where unknown."""
    forgotten_at: Ints
    """The number of the first post that may no longer see this one."""
    horizon_secs: float


class Withdrawal(NamedTuple):
    position: int
    """How many of the batch's posts came before it."""
    id: str
    number: int | None
    """None if the post is not in the window."""


class Admitted(NamedTuple):
    posts: list[Post]
    numbers: Ints
    times: Floats
    withdrawals: list[Withdrawal]
    visibility: Visibility
    visible_ids: NDArray[Any]
    oldest_after: int
    """The number of the oldest post that any later batch may see."""

    def ids_of(self, numbers: Ints) -> list[str | None]:
        """The id of each post, or None for the number -1."""
        ids = np.full(len(numbers), None)
        ids[numbers >= 0] = self.visible_ids[numbers[numbers >= 0] - self.visibility.first]
        return list(ids.tolist())


class Window:
    """Numbers the posts from 0, drops repeats, and says which are still in reach."""

    def __init__(self, max_posts: int, horizon_secs: float) -> None:
        self.repeats = 0
        self._max_posts = max_posts
        self._horizon_secs = horizon_secs
        self._numbers: dict[str, int] = {}
        self._ids, self._times, self._forgotten_at = Tape(object), Tape(np.float64), Tape(np.int64)
        self._oldest_in_time = 0
        self._open_block: list[float] = []
        self._blocks: deque[tuple[int, float]] = deque(maxlen=max_posts // _BLOCK_POSTS + 2)
        """Where each block ends, and its latest time."""

    @property
    def end(self) -> int:
        """The number that the next post will get."""
        return self._ids.end

    def admit(self, events: Iterable[Event]) -> Admitted:
        begin, first = self.end, self._ids.first
        posts: list[Post] = []
        times: list[float] = []
        oldest_in_time: list[int] = []
        withdrawals: list[Withdrawal] = []
        remaining = iter(events)
        # Posts expire only between blocks, so the rest of a block can be taken in at once.
        while some := list(islice(remaining, _BLOCK_POSTS - len(self._open_block))):
            fresh = self._number(some, len(posts), withdrawals)
            posts += fresh
            times += (seconds := seconds_of(fresh))
            oldest_in_time += [self._oldest_in_time] * len(fresh)
            self._open_block += seconds
            if len(self._open_block) == _BLOCK_POSTS:
                self._close_block(begin + len(posts))
        self._ids.extend([post.id for post in posts])
        self._times.extend(times)
        self._forgotten_at.extend(np.full(len(posts), _NEVER))
        forgotten_at = self._forgotten_at.rows
        for position, _, number in withdrawals:
            if number is not None:
                forgotten_at[number - first] = min(forgotten_at[number - first], begin + position)
        numbers = np.arange(begin, self.end)
        oldest = np.maximum(numbers - self._max_posts, np.array(oldest_in_time, np.int64)) - first
        admitted = Admitted(
            posts,
            numbers,
            self._times.rows[begin - first :],
            withdrawals,
            Visibility(first, oldest, self._times.rows, forgotten_at, self._horizon_secs),
            self._ids.rows,
            oldest_after=max(self.end - self._max_posts, self._oldest_in_time),
        )
        self._drop_before(admitted.oldest_after)
        return admitted

    def _number(
        self, events: list[Any], position: int, withdrawals: list[Withdrawal]
    ) -> list[Post]:
        """Return the new posts, and add the deletions to `withdrawals`."""
        numbers, begin = self._numbers, self.end + position
        all_new = dict(zip([event.id for event in events], count(begin)))
        is_plain = len(all_new) == len(events) and Deletion not in map(type, events)
        if is_plain and numbers.keys().isdisjoint(all_new):
            numbers |= all_new
            return events
        posts: list[Post] = []
        for event in events:
            number, known = begin + len(posts), numbers.get(event.id)
            if known is not None and known < max(number - self._max_posts, self._oldest_in_time):
                known = None
            if isinstance(event, Deletion):
                withdrawals.append(Withdrawal(position + len(posts), event.id, known))
            elif known is not None:
                self.repeats += 1
            else:
                numbers[event.id] = number
                posts.append(event)
        return posts

    def _close_block(self, end: int) -> None:
        if known := sorted(filterfalse(math.isnan, self._open_block)):
            self._blocks.append((end, known[-1]))
            clock = known[0] if 2 * len(known) > _BLOCK_POSTS else -math.inf
            while self._blocks[0][1] < clock - self._horizon_secs:
                self._oldest_in_time = self._blocks.popleft()[0]
        self._open_block.clear()

    def _drop_before(self, post: int) -> None:
        numbers = self._numbers
        for old_id in self._ids.rows[: post - self._ids.first].tolist():
            if numbers.get(old_id, post) < post:
                del numbers[old_id]
        for tape in (self._ids, self._times, self._forgotten_at):
            tape.drop_before(post)
