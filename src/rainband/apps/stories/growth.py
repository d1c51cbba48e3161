"""Stage 5: how fast each story gains authors."""

import math
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.characters import Texts
from rainband.apps.stories.kernels import Floats, Ints, kernel
from rainband.apps.stories.linking import Links
from rainband.apps.stories.storage import KeyTable, slot_of

GROWTH_SECS = 3600
"""An author counts towards growth in full at first, and e times less after each such span."""
GROWTH_POSTS = 5000
"""The span for posts that have no time."""


class Tally(NamedTuple):
    """A story's running figures."""

    size: float
    authors: float
    peak: float
    peaked_at: float


SIZE, AUTHORS, PEAK, PEAKED_AT, _HEAT, _HEATED_AT, _HEATED_BY = range(7)


class Growth:
    def __init__(self, window_posts: int) -> None:
        self._window_posts = window_posts
        self._by_row = np.zeros((0, 7))
        self._latest_posts = KeyTable(values_per_key=1)
        """By story and author."""

    def count(self, numbers: Ints, times: Floats, authors: Texts, links: Links) -> Floats:
        """Return, for each of the next posts, its story's `Tally` with that post counted."""
        if (rows := links.rows.max(initial=0) + 1) > len(self._by_row):
            self._by_row = np.resize(self._by_row, (2 * rows, 7))
        latest = self._latest_posts
        if not latest.has_room_for(len(numbers)):
            latest.rebuild(latest.slots[:, 1] >= numbers[0] - self._window_posts, len(numbers))
        tallies = np.empty((len(numbers), len(Tally._fields)))
        latest.size += _count(
            numbers, times, authors, links, self._window_posts, latest.slots, self._by_row, tallies
        )
        return tallies


@kernel
def _count(
    numbers: Ints,
    times: Floats,
    authors: Texts,
    links: Links,
    window_posts: int,
    latest_posts: Ints,
    by_row: Floats,
    tallies: Floats,
) -> int:
    """Fill `tallies`. Return the number of keys added to `latest_posts`."""
    added = read = 0
    for i, number in enumerate(numbers):
        story, is_new_author = by_row[links.rows[i]], True
        if links.stories[i] == number:
            story[:] = 0
        if authors.lengths[i] > 1:
            key = (links.stories[i] + 1) * 0x2545F4914F6CDD1D
            for code in authors.codes[read : read + authors.lengths[i]]:
                key = (key ^ code) * 0x100000001B3
            slot = slot_of(latest_posts, key | 1)
            is_known = latest_posts[slot, 0] != 0
            is_new_author = not is_known or latest_posts[slot, 1] < number - window_posts
            latest_posts[slot, 0], latest_posts[slot, 1] = key | 1, number
            added += not is_known
        read += authors.lengths[i]

        story[SIZE] += 1
        if is_new_author:
            spans = abs(times[i] - story[_HEATED_AT]) / GROWTH_SECS
            if math.isnan(spans):
                spans = (number - story[_HEATED_BY]) / GROWTH_POSTS
            story[AUTHORS] += 1
            story[_HEAT] = story[_HEAT] * math.exp(-spans) + 1
            story[_HEATED_AT], story[_HEATED_BY] = times[i], number
            if story[_HEAT] > story[PEAK]:
                story[PEAK], story[PEAKED_AT] = story[_HEAT], times[i]
        for column in range(tallies.shape[1]):
            tallies[i, column] = story[column]
    return added
