"""The posting lists of an inverted index: for each key, the latest posts that have it.

Each list is contiguous, in a block of one pool. A list that reaches the end of its block slides
back to the start, or moves to a larger block. The pool is therefore small enough to stay in cache.
"""

from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.containers import KeyTable, as_records, slot_of, words_in
from rainband.apps.stories.kernels import Ints, Records, inlined, kernel
from rainband.apps.stories.simd import count_true, load_first

WEIGHT_BITS = 16
"""A posting is `post << WEIGHT_BITS | weight`."""
_LANES = 16
_KEYS, _USED = range(2)

_LIST = np.dtype(
    [
        ("key", np.int64),
        ("begin", np.int64),  # The postings are `pool[begin:end]`, oldest first.
        ("end", np.int64),
        ("block_begin", np.uint32),
        ("block_end", np.uint32),
    ]
)


class PostingLists(NamedTuple):
    """A kernel's view of `Postings`."""

    slots: Ints
    records: Records
    """A view of `slots` as records."""
    pool: Ints
    depth: int
    """The most postings in a list."""
    totals: Ints
    """The number of lists, and the used length of the pool."""


class Postings:
    def __init__(self, posts_per_key: int) -> None:
        self._depth, self._oldest_post = posts_per_key, 0
        self._lists = KeyTable(values_per_key=words_in(_LIST) - 1)
        self._pool = np.empty(0, np.int64)
        self._totals = np.zeros(2, np.int64)

    def reserve(self, count: int) -> PostingLists:
        """Return the lists, with room for `count` calls of `append`."""
        self._lists.size = int(self._totals[_KEYS])
        room = (2 * self._depth + 1) * count
        if self._totals[_USED] + room > len(self._pool) or not self._lists.has_room_for(count):
            self._compact(count, room)
        return self._view()

    def drop_before(self, post: int) -> None:
        self._oldest_post = post

    def _view(self) -> PostingLists:
        slots = self._lists.slots
        return PostingLists(slots, as_records(slots, _LIST), self._pool, self._depth, self._totals)

    def _compact(self, new_keys: int, room: int) -> None:
        """Copy the lists to a new pool, without the postings that no later post can see."""
        old = self._view()
        live = _trim(old, self._oldest_post)
        self._lists.rebuild(old.records["end"] > old.records["begin"], new_keys)
        # Zeros, so that no freed text stays in the spare room. Untouched memory pages cost nothing.
        self._pool = np.zeros(4 * live + 2 * room, np.int64)
        self._totals[_KEYS], self._totals[_USED] = self._lists.size, 0
        _move_all(self._view(), old.pool)


@inlined
def list_of(lists: PostingLists, key: int) -> Any:
    """Return a key's list, which is empty if the key is new."""
    return lists.records[np.uint64(slot_of(lists.slots, key))]  # Unsigned indexes are faster.


@inlined
def append(lists: PostingLists, key: int, post: int, weight: int) -> None:
    own = list_of(lists, key)
    lists.totals[_KEYS] += own.key == 0
    own.key = key
    if own.end == own.block_end:
        if 2 * (own.end - own.begin) >= own.end - own.block_begin:
            _allocate(lists, own)
        _copy_to_block(own, lists.pool, lists.pool)
    lists.pool[np.uint64(own.end)] = post << WEIGHT_BITS | weight
    own.end += 1
    own.begin = max(own.begin, own.end - lists.depth)


@inlined
def expire(own: Any, pool: Ints, oldest_post: int) -> None:
    """Drop a list's postings of the posts before `oldest_post`."""
    expired = _LANES
    while expired == _LANES:
        postings = load_first(pool, own.begin, own.end - own.begin, _LANES)
        expired = count_true((postings > 0) & (postings < oldest_post << WEIGHT_BITS))
        own.begin += expired


@inlined
def count_since(own: Any, pool: Ints, post: int) -> int:
    """Return how many of a list's postings are of this post or a later one."""
    count, found, cutoff = 0, _LANES, max(post << WEIGHT_BITS, 1)
    while found == _LANES:
        at = max(own.end - count - _LANES, own.begin)
        found = count_true(load_first(pool, at, own.end - count - at, _LANES) >= cutoff)
        count += found
    return count


@kernel
def _trim(lists: PostingLists, oldest_post: int) -> int:
    """Drop the postings before `oldest_post`, and count the rest."""
    live = 0
    for own in lists.records:
        if own.key:
            expire(own, lists.pool, oldest_post)
            live += own.end - own.begin
    return live


@kernel
def _move_all(lists: PostingLists, old_pool: Ints) -> None:
    for own in lists.records:
        if own.key:
            _allocate(lists, own)
            _copy_to_block(own, old_pool, lists.pool)


@inlined
def _allocate(lists: PostingLists, own: Any) -> None:
    """Give a list a new block, with room for as many postings again."""
    own.block_begin = lists.totals[_USED]
    lists.totals[_USED] += 2 * (own.end - own.begin) + 1
    own.block_end = lists.totals[_USED]


@inlined
def _copy_to_block(own: Any, old_pool: Ints, pool: Ints) -> None:
    postings, block = old_pool[own.begin : own.end], pool[own.block_begin :]
    for i in range(len(postings)):
        block[i] = postings[i]
    own.begin, own.end = own.block_begin, own.block_begin + len(postings)
