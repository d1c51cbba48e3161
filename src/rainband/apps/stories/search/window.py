"""The posts that the detector remembers: so many of them, for so long."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rainband.apps.stories.containers import KeyTable, Saveable, SlidingBuffer, home_slot, slot_of
from rainband.apps.stories.kernels import Flags, Floats, Ints, inlined, kernel, prefetch
from rainband.apps.stories.text.characters import PackedTexts, hash_texts
from rainband.connectors.posts.post import RecordBatch, as_seconds

_NEVER = np.iinfo(np.int64).max
_BLOCK_POSTS = 64
"""Posts expire by the block, and by the newest block's earliest time: a wrong time is harmless."""
_OLDEST_IN_TIME, _NEXT_TO_EXPIRE = range(2)
"""Two posts' numbers. Between them are only blocks that have no times."""


class PostMetadata(NamedTuple):
    """Some events, without what they say."""

    ids: list[str]
    times: Floats
    authors: Ints
    """A hash of each name, or 0."""
    is_deletion: Flags

    @classmethod
    def of(cls, page: RecordBatch) -> "PostMetadata":
        ids, times, authors, _, is_deletion = page.columns
        names: list[Any] = authors if all(authors) else [author or "" for author in authors]
        return cls(
            ids,
            np.fromiter(as_seconds(times), np.float64, len(ids)),
            hash_texts(PackedTexts.of(names)),
            np.frombuffer(bytearray(is_deletion), np.bool_),
        )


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


class DeletedPost(NamedTuple):
    position: int
    """How many of the batch's posts came before it."""
    id: str
    number: int | None
    """None if the post is not in the window."""


class AdmittedPosts(NamedTuple):
    """A batch: the arrivals that are new posts."""

    places: Ints
    """Among the arrivals."""
    numbers: Ints
    times: Floats
    authors: Ints
    withdrawals: list[DeletedPost]
    repeats: int
    oldest_after: int
    """The number of the oldest post that any later batch may see."""


class WindowView(NamedTuple):
    """The window as one batch sees it."""

    visibility: Visibility
    ids: NDArray[Any]

    def ids_of(self, numbers: Ints) -> list[str | None]:
        """The id of each post, or None for the number -1."""
        ids = np.full(len(numbers), None)
        ids[numbers >= 0] = self.ids[numbers[numbers >= 0] - self.visibility.first]
        return list(ids.tolist())


class _WindowState(NamedTuple):
    numbers: Ints
    """The slots of a table, by the hash of an id."""
    times: Floats
    """From the post `first` on, with room for the arrivals."""
    first: int
    expiry: Ints
    max_posts: int
    kept_posts: int
    horizon_secs: float


class PostWindow(Saveable):
    """Numbers the posts from 0, drops repeats, and says which are still in reach.

    Ids and times are kept beyond the horizon, so that a post that comes again is still known.
    """

    saved = ("_ids", "_times", "_forgotten_at", "_expiry")

    def __init__(self, max_posts: int, horizon_secs: float) -> None:
        self._max_posts, self._horizon_secs = max_posts, horizon_secs
        self._kept_posts = (max_posts // _BLOCK_POSTS + 2) * _BLOCK_POSTS
        """All of every block that the window touches."""
        self._numbers = KeyTable(values_per_key=1)
        self._ids, self._times, self._forgotten_at = (
            SlidingBuffer(object),
            SlidingBuffer(np.float64),
            SlidingBuffer(np.int64),
        )
        self._expiry = np.zeros(2, np.int64)

    @property
    def end(self) -> int:
        """The number that the next post will get."""
        return self._ids.end

    def admit(self, metadata: PostMetadata) -> tuple[AdmittedPosts, WindowView]:
        begin, first = self.end, self._forgotten_at.first
        known, oldest = self._recognise(metadata)
        places = np.flatnonzero((known < 0) & ~metadata.is_deletion)
        ids, times = metadata.ids, metadata.times[places]
        self._ids.extend(ids if len(places) == len(ids) else [ids[at] for at in places.tolist()])
        self._times.extend(times)
        self._forgotten_at.extend(np.full(len(places), _NEVER))
        withdrawals, forgotten_at = [], self._forgotten_at.rows
        for place in np.flatnonzero(metadata.is_deletion).tolist():
            position, number = int(places.searchsorted(place)), int(known[place])
            withdrawals.append(DeletedPost(position, ids[place], None if number < 0 else number))
            if number >= 0:
                forgotten_at[number - first] = min(forgotten_at[number - first], begin + position)
        view = self._view(oldest[: len(places)] - first, self._times.rows, forgotten_at)
        oldest_after = max(self.end - self._max_posts, int(self._expiry[_OLDEST_IN_TIME]))
        self._drop_before(oldest_after)
        numbers, authors = np.arange(begin, self.end), metadata.authors[places]
        repeats = len(ids) - len(places) - len(withdrawals)
        return AdmittedPosts(
            places, numbers, times, authors, withdrawals, repeats, oldest_after
        ), view

    def preview(self) -> tuple[AdmittedPosts, WindowView]:
        """What `admit` would give for one post with no time or author. Nothing changes."""
        only, first = np.zeros(1, np.int64), self._forgotten_at.first
        times, forgotten_at = self._times.preview([np.nan]), self._forgotten_at.preview([_NEVER])
        admitted = AdmittedPosts(only, only + self.end, times[-1:], only, [], 0, first)
        return admitted, self._view(only, times, forgotten_at)

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        ids = self._ids.rows.tolist()
        numbers = dict(zip(_keys_of(ids).tolist(), range(self._ids.first, self.end), strict=True))
        self._numbers.fill(np.reshape(list(numbers.items()), (-1, 2)))

    def _recognise(self, metadata: PostMetadata) -> tuple[Ints, Ints]:
        """The post that each arrival names, or -1, and the oldest in each new one's reach."""
        numbers, count = self._numbers, len(metadata.ids)
        if not numbers.has_room_for(count):
            numbers.rebuild(numbers.slots[:, 1] >= self._ids.first, count)
        times, first = self._times.preview(metadata.times), self._times.first
        limits = self._max_posts, self._kept_posts, self._horizon_secs
        memory = _WindowState(numbers.slots, times, first, self._expiry, *limits)
        known, oldest = np.empty((2, count), np.int64)
        keys = _keys_of(metadata.ids)
        numbers.size += _assign_numbers(
            keys, metadata.times, metadata.is_deletion, memory, known, oldest
        )
        return known, oldest

    def _view(self, oldest: Ints, times: Floats, forgotten_at: Ints) -> WindowView:
        first = self._forgotten_at.first
        in_reach = slice(first - self._ids.first, None)
        visibility = Visibility(first, oldest, times[in_reach], forgotten_at, self._horizon_secs)
        return WindowView(visibility, self._ids.rows[in_reach])

    def _drop_before(self, post: int) -> None:
        self._forgotten_at.drop_before(post)
        remembered = max(self.end - self._kept_posts, 0)
        self._ids.drop_before(remembered)
        self._times.drop_before(remembered)


def _keys_of(ids: list[str]) -> Ints:
    """They differ from one process to the next, so nobody can choose two ids with one key."""
    return np.fromiter(map(hash, ids), np.int64, len(ids)) | 1


@kernel
def _assign_numbers(
    keys: Ints, times: Floats, is_deletion: Flags, memory: _WindowState, known: Ints, oldest: Ints
) -> int:
    """Fill `known` and `oldest`. Return the number of keys added to the table."""
    numbers, added = memory.numbers, 0
    begin = end = memory.first + len(memory.times) - len(keys)
    for place, key in enumerate(keys):
        prefetch(numbers, home_slot(numbers, keys[min(place + 16, len(keys) - 1)]))
        slot = slot_of(numbers, key)
        number = numbers[slot, 1] if numbers[slot, 0] else -1
        if number < max(end - memory.max_posts, 0):
            number = -1
        elif number < memory.expiry[_OLDEST_IN_TIME]:
            is_same = memory.times[number - memory.first] == times[place]
            number = number if is_same and not is_deletion[place] else -1
        known[place] = number
        if number < 0 and not is_deletion[place]:
            added += numbers[slot, 0] == 0
            numbers[slot, 0], numbers[slot, 1] = key, end
            memory.times[end - memory.first] = times[place]
            oldest[end - begin] = max(end - memory.max_posts, memory.expiry[_OLDEST_IN_TIME])
            end += 1
            if not end % _BLOCK_POSTS:
                _expire(memory, end)
    return added


@inlined
def _expire(memory: _WindowState, end: int) -> None:
    timed, clock, _ = _times_in(memory, end - _BLOCK_POSTS)
    if 2 * timed <= _BLOCK_POSTS:
        return
    block = max(memory.expiry[_NEXT_TO_EXPIRE], end - memory.kept_posts)
    while block < end:
        timed, _, latest = _times_in(memory, block)
        if latest >= clock - memory.horizon_secs:
            break
        block += _BLOCK_POSTS
        if timed:
            memory.expiry[_OLDEST_IN_TIME] = block
    memory.expiry[_NEXT_TO_EXPIRE] = block


@inlined
def _times_in(memory: _WindowState, block: int) -> tuple[int, float, float]:
    """How many of the block's posts have a time, the earliest, and the latest."""
    timed, earliest, latest = 0, math.inf, -math.inf
    for time in memory.times[block - memory.first :][:_BLOCK_POSTS]:
        if not math.isnan(time):
            timed, earliest, latest = timed + 1, min(earliest, time), max(latest, time)
    return timed, earliest, latest
