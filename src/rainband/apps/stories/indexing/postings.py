"""An inverted index that keeps the latest few postings of each key side by side in one pool.

Nothing in a pool is ever overwritten: a list that runs out of room is copied to the pool's end.
So what a post could see when it was indexed can be read later, on any thread.
"""

from typing import NamedTuple

import numpy as np

from rainband.apps.stories.support.kernels import Ints, Ragged, SmallInts, inlined, kernel, prefetch
from rainband.apps.stories.support.storage import KeyTable, home_of, slot_of

WEIGHT_BITS = 16
"""A posting is `post << WEIGHT_BITS | weight`."""

_KEY, _BEGIN, _END, _LIMIT = range(4)


class Lookups(NamedTuple):
    """For each key of each post, the (begin, end, weight) of the earlier postings in `pool`."""

    pool: Ints
    spans: Ragged


class Postings:
    def __init__(self, posts_per_key: int, first_post: int = 0) -> None:
        self._depth = posts_per_key
        self._lists = KeyTable(values_per_key=3)
        self._pool = np.empty(0, np.int64)
        self._used, self._oldest_post, self._next_post = 0, first_post, first_post

    def extend(self, keys: Ragged) -> Lookups:
        """Index the next posts under their (key, weight) rows."""
        lists = self._lists
        most_needed = 2 * (self._depth + 1) * len(keys.rows)
        if self._used + most_needed > len(self._pool) or not lists.has_room_for(len(keys.rows)):
            self._compact(len(keys.rows), most_needed)
        spans = np.empty((len(keys.rows), 3), np.int32)
        added, self._used = _post(
            *keys, self._next_post, lists.slots, self._pool, self._used, self._depth, spans
        )
        lists.size += added
        self._next_post += len(keys.starts) - 1
        return Lookups(self._pool, Ragged(keys.starts, spans))

    def preview(self, keys: Ragged) -> Lookups:
        """What `extend` would give for one post. Nothing changes."""
        lists = self._lists.get(keys.rows[:, 0])
        spans = np.stack([lists[:, _BEGIN], lists[:, _END], keys.rows[:, 1]], 1, dtype=np.int32)
        return Lookups(self._pool, Ragged(keys.starts, spans))

    def drop_before(self, post: int) -> None:
        self._oldest_post = post

    def _compact(self, new_keys: int, room: int) -> None:
        """Move to a new pool, leaving behind the postings that no later post can see."""
        slots = self._lists.slots
        kept = _trim(slots, self._pool, self._oldest_post)
        self._lists.rebuild(slots[:, _END] > slots[:, _BEGIN], new_keys)
        pool = np.empty(4 * kept + 2 * room, np.int64)  # Pages cost nothing until they are used.
        self._used = _move_all(self._lists.slots, self._pool, pool)
        self._pool = pool


@kernel
def _post(
    starts: Ints,
    keys: SmallInts,
    first_post: int,
    lists: Ints,
    pool: Ints,
    used: int,
    depth: int,
    spans: SmallInts,
) -> tuple[int, int]:
    """Fill `spans`. Return the number of keys added, and how much of the pool is now used."""
    added = 0
    for post in range(len(starts) - 1):
        for row in range(starts[post], starts[post + 1]):
            prefetch(lists, home_of(lists, keys[min(row + 16, len(keys) - 1), 0]))
            slot = slot_of(lists, keys[row, 0])
            added += lists[slot, _KEY] == 0
            lists[slot, _KEY] = keys[row, 0]
            if lists[slot, _END] == lists[slot, _LIMIT]:
                used = _move(lists, slot, pool, pool, used)
            begin, end = lists[slot, _BEGIN], lists[slot, _END]
            spans[row, 0], spans[row, 1], spans[row, 2] = begin, end, keys[row, 1]
            pool[end] = (first_post + post) << WEIGHT_BITS | keys[row, 1]
            lists[slot, _BEGIN], lists[slot, _END] = max(begin, end + 1 - depth), end + 1
    return added, used


@kernel
def _trim(lists: Ints, pool: Ints, oldest_post: int) -> int:
    """Drop the postings before `oldest_post`, and count the rest."""
    kept = 0
    for slot in range(len(lists)):
        begin, end = lists[slot, _BEGIN], lists[slot, _END]
        while begin < end and pool[begin] >> WEIGHT_BITS < oldest_post:
            begin += 1
        lists[slot, _BEGIN] = begin
        kept += end - begin
    return kept


@kernel
def _move_all(lists: Ints, old_pool: Ints, pool: Ints) -> int:
    used = 0
    for slot in range(len(lists)):
        if lists[slot, _KEY]:
            used = _move(lists, slot, old_pool, pool, used)
    return used


@inlined
def _move(lists: Ints, slot: int, old_pool: Ints, pool: Ints, to: int) -> int:
    """Copy a list, with as much room again after it. Return where that room ends."""
    begin, length = lists[slot, _BEGIN], lists[slot, _END] - lists[slot, _BEGIN]
    for i in range(length):
        pool[to + i] = old_pool[begin + i]
    limit: int = to + 2 * length + 1
    lists[slot, _BEGIN], lists[slot, _END], lists[slot, _LIMIT] = to, to + length, limit
    return limit
