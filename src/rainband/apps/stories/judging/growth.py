"""How fast each story gains authors, and whether that is out of the ordinary."""

import math
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.indexing.window import Admitted
from rainband.apps.stories.judging.freshness import Spans, excess, usual_share
from rainband.apps.stories.judging.linking import Links
from rainband.apps.stories.support.kernels import (
    Flags,
    Floats,
    Ints,
    Ragged,
    inlined,
    kernel,
    prefetch,
    scattered,
)
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.support.storage import KeyTable, home_of, slot_of

GROWTH_SECS = 3600
"""An author counts towards growth in full at first, and e times less after each such span."""
GROWTH_POSTS = 5000
"""The span for posts that have no time."""

STEADY_WEIGHT = 0.005
"""What growth is worth if it is nothing out of the ordinary."""
_FULL_RISE = 0.25
"""A story that exceeds its own past by this much is not steady."""
_AUTHORS_PER_VOICE = 10
"""More than that is a ring of accounts that repost each other, as often as not."""
_OPENING_POSTS = 200
"""A stream's first posts have no past, so growth among them has the benefit of the doubt."""

TAKE_OFF = 0.06
"""The mean freshness of its voices at which a story takes off."""
_CHANCE = 0.6
"""Steady chatter reaches this share of that, when its rarer words happen to recur."""
CROWD = 10
"""So many voices in about an hour, far above its past, take a story off whatever their words."""
LEAST_VOICES = 2
LEAST_AUTHORS = 3
_DOUBT = 2
"""Stale voices that each story is assumed to have, so that two or three must be fresher."""
_REVIEW_GROWTH = 1.25
"""A story is reviewed again when its authors have grown by this factor."""


class Tally(NamedTuple):
    """A story's running figures."""

    size: float
    authors: float
    peak: float
    peaked_at: float
    latest_at: float
    fresh_peak: float
    """The peak of growth, discounted at each moment unless it was rising with fresh voices."""
    rising_peak: float
    """The same whatever the voices: rising is gaining authors faster than in its own past."""


SIZE, AUTHORS, PEAK, PEAKED_AT, LATEST_AT, FRESH_PEAK, RISING_PEAK = range(7)
_HEAT, _HEATED_AT, _HEATED_BY, _RECENT, _PAST = range(7, 12)
_VOICES, _RECENT_VOICES, _FRESH_VOICES, _VOICE_HEAT, _REVIEWED_AUTHORS = range(12, 17)
_COLUMNS = 17


class Progress(NamedTuple):
    """An entry for each post."""

    tallies: Floats
    """Its story's `Tally`, with the post counted."""
    is_due: Flags
    """Whether its story is taking off, and should be reviewed for an alert."""
    vectors: Ragged


class Growth(Saveable):
    saved = ("_by_row", "_latest_posts")

    def __init__(self, window_posts: int) -> None:
        self._spans = Spans.within(window_posts)
        self._window_posts = window_posts
        self._by_row = np.zeros((0, _COLUMNS))
        self._latest_posts = KeyTable(values_per_key=1)
        """By story and author."""

    def count(self, batch: Admitted, vectors: Ragged, fresh: Floats, links: Links) -> Progress:
        """Take in the next posts, given each one's freshness, which is NaN for an echo."""
        numbers = batch.numbers
        if (rows := links.rows.max(initial=0) + 1) > len(self._by_row):
            self._by_row = np.resize(self._by_row, (2 * rows, _COLUMNS))
        latest = self._latest_posts
        if not latest.has_room_for(len(numbers)):
            latest.rebuild(latest.slots[:, 1] >= numbers[0] - self._window_posts, len(numbers))
        is_new_author = np.ones(len(numbers), np.bool_)
        latest.size += _find_new_authors(
            numbers, batch.authors, links.stories, self._window_posts, latest.slots, is_new_author
        )
        tallies = np.empty((len(numbers), len(Tally._fields)))
        progress = Progress(tallies, np.zeros_like(is_new_author), vectors)
        _count(
            numbers, batch.times, is_new_author, fresh, links, self._spans, self._by_row, progress
        )
        return progress


@kernel
def _find_new_authors(
    numbers: Ints,
    authors: Ints,
    stories: Ints,
    window_posts: int,
    latest_posts: Ints,
    is_new_author: Flags,
) -> int:
    """Fill `is_new_author`. Return the number of keys added to `latest_posts`."""
    added, keys = 0, np.empty_like(stories)
    for i in range(len(keys)):
        keys[i] = scattered(2 * stories[i]) ^ authors[i]  # Odd, as an author's hash is.
    for i, number in enumerate(numbers):
        prefetch(latest_posts, home_of(latest_posts, keys[min(i + 16, len(keys) - 1)]))
        if authors[i]:
            slot = slot_of(latest_posts, keys[i])
            is_known = latest_posts[slot, 0] != 0
            is_new_author[i] = not is_known or latest_posts[slot, 1] < number - window_posts
            latest_posts[slot, 0], latest_posts[slot, 1] = keys[i], number
            added += not is_known
    return added


@kernel
def _count(
    numbers: Ints,
    times: Floats,
    is_new_author: Flags,
    fresh: Floats,
    links: Links,
    spans: Spans,
    by_row: Floats,
    progress: Progress,
) -> None:
    """Fill `progress`."""
    for i, number in enumerate(numbers):
        story = by_row[links.rows[i]]
        if links.stories[i] == number:
            story[:] = 0
        story[SIZE] += 1
        story[LATEST_AT] = times[i]
        if is_new_author[i]:
            story[AUTHORS] += 1
            surge = _surge(story, number, fresh[i], spans)
            rise = _rise(story, number, spans)
            _heat(story, number, times[i], not math.isnan(fresh[i]))
            surge = max(surge, story[_VOICE_HEAT] * rise**2 / CROWD)
            _discount(story, number, surge, rise)
            has_grown = story[AUTHORS] >= max(
                LEAST_AUTHORS, _REVIEW_GROWTH * story[_REVIEWED_AUTHORS]
            )
            if surge >= 1 and has_grown:
                story[_REVIEWED_AUTHORS] = story[AUTHORS]
                progress.is_due[i] = True
        for column in range(progress.tallies.shape[1]):
            progress.tallies[i, column] = story[column]


@inlined
def _heat(story: Floats, number: int, time: float, is_voice: bool) -> None:
    spans = abs(time - story[_HEATED_AT]) / GROWTH_SECS
    if math.isnan(spans):
        spans = (number - story[_HEATED_BY]) / GROWTH_POSTS
    fading = math.exp(-spans)
    story[_HEAT] = story[_HEAT] * fading + 1
    story[_VOICE_HEAT] = story[_VOICE_HEAT] * fading + is_voice
    story[_HEATED_AT], story[_HEATED_BY] = time, number
    if story[_HEAT] > story[PEAK]:
        story[PEAK], story[PEAKED_AT] = story[_HEAT], time


@inlined
def _discount(story: Floats, number: int, surge: float, rise: float) -> None:
    rising = min(rise / _FULL_RISE, 1) ** 2
    least = min(STEADY_WEIGHT + math.exp(-number / _OPENING_POSTS), 1)
    vouched_for = min(story[_HEAT], 1 + _AUTHORS_PER_VOICE * story[_VOICE_HEAT])
    beyond_chance = min(max(surge - _CHANCE, 0) / (1 - _CHANCE), 1)
    fresh = max(vouched_for * rising * beyond_chance**2, story[_HEAT] * least)
    story[FRESH_PEAK] = max(story[FRESH_PEAK], fresh)
    story[RISING_PEAK] = max(story[RISING_PEAK], story[_HEAT] * max(rise**2, least))


@inlined
def _rise(story: Floats, number: int, spans: Spans) -> float:
    """Count a new author, and return how far their rate exceeds the story's past: 0 to 1."""
    gap = number - story[_HEATED_BY]
    story[_RECENT] = story[_RECENT] * math.exp(-gap / spans.recent) + 1
    story[_PAST] = story[_PAST] * math.exp(-gap / spans.past) + 1
    return excess(story[_RECENT], story[_PAST], usual_share(number + 1, spans))


@inlined
def _surge(story: Floats, number: int, share: float, spans: Spans) -> float:
    """Count a new author's post, and return the freshness of the voices over `TAKE_OFF`."""
    fading = math.exp((story[_HEATED_BY] - number) / spans.recent)
    story[_RECENT_VOICES] *= fading
    story[_FRESH_VOICES] *= fading
    if not math.isnan(share):
        story[_VOICES] += 1
        story[_RECENT_VOICES] += 1
        story[_FRESH_VOICES] += share
    if story[_VOICES] < LEAST_VOICES:
        return 0.0
    return float(story[_FRESH_VOICES] / (story[_RECENT_VOICES] + _DOUBT) / TAKE_OFF)
