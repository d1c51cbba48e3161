"""The posts that the detector remembers: so many of them, for so long."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import count, filterfalse
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rainband.apps.stories.kernels import Floats, Ints
from rainband.apps.stories.saving import Saveable
from rainband.apps.stories.storage import Tape
from rainband.connectors.posts import Deletion, Event
from rainband.connectors.posts.post import seconds_of

_NEVER = np.iinfo(np.int64).max
_BLOCK_POSTS = 64
"""Posts expire by the block, and by the newest block's earliest time: a wrong time is harmless."""


class Arrivals(NamedTuple):
    """Some events, without what they say."""

    ids: list[str]
    times: Floats
    is_deletion: NDArray[np.bool_]

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Arrivals":
        is_deletion = np.array([isinstance(event, Deletion) for event in events], np.bool_)
        return cls([event.id for event in events], np.array(seconds_of(events)), is_deletion)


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
    """A batch: the arrivals that are new posts."""

    places: Ints
    """Among the arrivals."""
    numbers: Ints
    times: Floats
    withdrawals: list[Withdrawal]
    repeats: int
    oldest_after: int
    """The number of the oldest post that any later batch may see."""


class View(NamedTuple):
    """The window as one batch sees it."""

    visibility: Visibility
    ids: NDArray[Any]

    def ids_of(self, numbers: Ints) -> list[str | None]:
        """The id of each post, or None for the number -1."""
        ids = np.full(len(numbers), None)
        ids[numbers >= 0] = self.ids[numbers[numbers >= 0] - self.visibility.first]
        return list(ids.tolist())


class Window(Saveable):
    """Numbers the posts from 0, drops repeats, and says which are still in reach.

    Ids and times are kept beyond the horizon, so that a post that comes again is still known.
    """

    saved = ("_ids", "_times", "_forgotten_at", "_oldest_in_time", "_open_block", "_blocks")

    def __init__(self, max_posts: int, horizon_secs: float) -> None:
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

    def admit(self, arrivals: Arrivals) -> tuple[Admitted, View]:
        begin, first, done = self.end, self._forgotten_at.first, 0
        ids, times = arrivals.ids, arrivals.times.tolist()
        places: list[int] = []
        oldest_in_time: list[int] = []
        withdrawals: list[Withdrawal] = []
        # Posts expire only between blocks, so the rest of a block can be taken in at once.
        while some := range(done, min(done + _BLOCK_POSTS - len(self._open_block), len(ids))):
            fresh, done = self._number(arrivals, some, places, withdrawals), some.stop
            places += fresh
            oldest_in_time += [self._oldest_in_time] * len(fresh)
            self._open_block += map(times.__getitem__, fresh)
            if len(self._open_block) == _BLOCK_POSTS:
                self._close_block(begin + len(places))
        self._ids.extend(list(map(ids.__getitem__, places)))
        self._times.extend(new_times := arrivals.times[places])
        self._forgotten_at.extend(np.full(len(places), _NEVER))
        forgotten_at = self._forgotten_at.rows
        for position, _, number in withdrawals:
            if number is not None:
                forgotten_at[number - first] = min(forgotten_at[number - first], begin + position)
        numbers = np.arange(begin, self.end)
        oldest = np.maximum(numbers - self._max_posts, np.array(oldest_in_time, np.int64)) - first
        view = self._view(oldest, self._times.rows, forgotten_at)
        self._drop_before(oldest_after := max(self.end - self._max_posts, self._oldest_in_time))
        repeats = len(ids) - len(places) - len(withdrawals)
        kept = np.array(places, np.int64)
        return Admitted(kept, numbers, new_times, withdrawals, repeats, oldest_after), view

    def preview(self) -> tuple[Admitted, View]:
        """What `admit` would give for one untimed post. Nothing changes."""
        only = np.zeros(1, np.int64)
        times, forgotten_at = self._times.preview([np.nan]), self._forgotten_at.preview([_NEVER])
        admitted = Admitted(only, only + self.end, times[-1:], [], 0, self._forgotten_at.first)
        return admitted, self._view(only, times, forgotten_at)

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._numbers = dict(zip(self._ids.rows.tolist(), count(self._ids.first)))

    def _view(self, oldest: Ints, times: Floats, forgotten_at: Ints) -> View:
        first = self._forgotten_at.first
        in_reach = slice(first - self._ids.first, None)
        visibility = Visibility(first, oldest, times[in_reach], forgotten_at, self._horizon_secs)
        return View(visibility, self._ids.rows[in_reach])

    def _number(
        self, arrivals: Arrivals, places: range, taken: list[int], withdrawals: list[Withdrawal]
    ) -> Sequence[int]:
        """Return the places of the new posts, and add the deletions to `withdrawals`."""
        numbers, position, some = self._numbers, len(taken), slice(places.start, places.stop)
        begin = self.end + position
        ids, is_deletion = arrivals.ids[some], arrivals.is_deletion[some].tolist()
        all_new = dict(zip(ids, count(begin)))
        if len(all_new) == len(ids) and not any(is_deletion) and numbers.keys().isdisjoint(all_new):
            numbers |= all_new
            return places
        fresh: list[int] = []
        for place, event_id, withdraws in zip(places, ids, is_deletion, strict=True):
            number, known = begin + len(fresh), numbers.get(event_id)
            if known is not None and known < number - self._max_posts:
                known = None
            elif known is not None and known < self._oldest_in_time:
                times, at = self._times.rows, known - self._times.first
                then = times[at] if at < len(times) else arrivals.times[taken[at - len(times)]]
                known = known if then == arrivals.times[place] and not withdraws else None
            if withdraws:
                withdrawals.append(Withdrawal(position + len(fresh), event_id, known))
            elif known is None:
                numbers[event_id] = number
                fresh.append(place)
        return fresh

    def _close_block(self, end: int) -> None:
        if known := sorted(filterfalse(math.isnan, self._open_block)):
            self._blocks.append((end, known[-1]))
            clock = known[0] if 2 * len(known) > _BLOCK_POSTS else -math.inf
            while self._blocks[0][1] < clock - self._horizon_secs:
                self._oldest_in_time = self._blocks.popleft()[0]
        self._open_block.clear()

    def _drop_before(self, post: int) -> None:
        self._forgotten_at.drop_before(post)
        numbers, remembered = self._numbers, max(self.end - self._max_posts, 0)
        for old_id in self._ids.rows[: remembered - self._ids.first].tolist():
            if numbers.get(old_id, remembered) < remembered:
                del numbers[old_id]
        self._ids.drop_before(remembered)
        self._times.drop_before(remembered)
