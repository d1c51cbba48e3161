"""Burst detection: finds the terms of each post that many sources have suddenly begun to use.

If a term's latest n uses came in a span of posts that would usually have λ, their *surprise* is the
Poisson log-likelihood ratio n ln(n / λ) − n + λ. The n with the most surprise dates the burst.
Spans are counted in posts, which cancels the daily rhythm and suits a stream of any rate.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rainband.apps.stories.containers import (
    KeyTable,
    Saveable,
    as_records,
    home_slot,
    slot_of,
    words_in,
)
from rainband.apps.stories.events.features import RecentFeatures
from rainband.apps.stories.kernels import (
    Flags,
    Floats,
    Ints,
    Ragged,
    Records,
    inlined,
    kernel,
    prefetch,
)
from rainband.apps.stories.search.tfidf import PRIOR_POSTS
from rainband.apps.stories.simd import (
    Lanes,
    convert,
    count_true,
    first_true,
    gather,
    highest,
    lane_numbers,
    load,
    store,
    view_as,
    where,
)
from rainband.apps.stories.text.tokenizer import MAX_TERMS

RECENT_POSTS = 10_000
"""The longest span of a burst. A term's recent count decays by a factor of e in this many posts."""
PAST_POSTS = 200_000
"""A term's long-run count decays by a factor of e in this many posts."""
MAX_USES = 16
"""How many of a term's latest uses are recorded, each from a different source."""
MIN_SURPRISE = 3.0
BREAKING = 0.5
"""A term is breaking if over this share of all its uses are recent and above its usual rate."""

_WARM_UP_DAMPING = 0.1
"""Stops terms from counting as breaking while the stream is too short to have a history."""
_MAX_AGE = np.iinfo(np.uint16).max

TERM = np.dtype(
    [
        ("key", np.int64),
        # Forward decay: each use adds more than the last, and pruning rescales the counts.
        ("recent", np.float64),
        ("past", np.float64),
        ("latest", np.int64),  # The number of the post with its latest use.
        ("ages", np.uint16, MAX_USES),  # Each recorded use's distance before `latest`, in posts.
    ]
)
BURST = np.dtype(
    [
        ("surprise", np.float64),  # Against the greater of the term's recent and long-run rates.
        ("log_lift", np.float64),  # ln(n / λ), against its long-run rate.
        ("is_new_source", np.bool_),  # Whether the present post counts as a use.
        ("uses", np.int64),  # How many earlier posts are in the burst.
        ("ages", np.uint16, MAX_USES),  # The age of each of those in posts, latest first.
    ],
    align=True,
)
_USE = np.dtype(
    [
        ("slot", np.uint64),  # The term's row in the table.
        ("is_new_source", np.bool_),
        ("burst_uses", np.int32),  # How many earlier posts are in the term's burst, or 0.
        ("ages", np.uint16, MAX_USES + 1),  # 0 for this use, and then as in `BURST`.
    ],
    align=True,
)
"""One post's use of one term."""


class Spans(NamedTuple):
    recent: int
    past: int

    @classmethod
    def within(cls, window_posts: int) -> "Spans":
        past = min(max(window_posts, 1024), PAST_POSTS)
        return cls(min(past // 4, RECENT_POSTS), past)


class Bursts(NamedTuple):
    """Post `i` has the bursts `records[starts[i] : starts[i + 1]]`."""

    starts: Ints
    records: Records
    breaking_terms: Ints
    """For each post, its most strongly breaking term, or 0 if it has none."""

    @classmethod
    def for_posts(cls, vectors: Ragged) -> "Bursts":
        records, starts = np.zeros(len(vectors.rows), BURST), np.zeros_like(vectors.starts)
        return cls(starts, records, starts[1:].copy())


class _PostSources(NamedTuple):
    first: int
    sources: NDArray[np.uint32]
    """Starts one recent span before the post `first`."""
    is_original: Flags


class _DecayClock(NamedTuple):
    """The decay factors and effective post counts at one post's position in the stream."""

    post: int
    recent_unit: float
    past_unit: float
    per_recent: float
    per_past: float
    recent_posts: float
    past_posts: float
    longest_span: np.int32
    """A burst needs at least as many posts before it as in it, to estimate the usual rate."""


class TermHistory(Saveable):
    """Each term's decayed counts and latest uses."""

    saved = ("_terms",)

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._terms = KeyTable(values_per_key=words_in(TERM) - 1)

    def update(self, vectors: Ragged, recent: RecentFeatures) -> Bursts:
        """Record the terms of the next posts, and return each post's bursts."""
        found, terms, done = Bursts.for_posts(vectors), self._terms, 0
        first_post, lead_in = recent.first_post, min(recent.begin, self._spans.recent)
        latest = recent.records[recent.begin - lead_in :]
        # A compact copy, because each use of a term is checked against its earlier uses.
        sources = np.pad(latest["source"], (self._spans.recent - lead_in, 0))
        posts = _PostSources(first_post, sources.astype(np.uint32), latest["copy_of"][lead_in:] < 0)
        while done < len(found.breaking_terms):
            until_pruning = self._spans.past - (first_post + done) % self._spans.past
            end = min(done + until_pruning, len(found.breaking_terms))
            if not terms.has_room_for(max_new := int(vectors.starts[end] - vectors.starts[done])):
                terms.fill(terms.slots, max_new)
            table = terms.slots, as_records(terms.slots, TERM)
            terms.size += _update(done, end, vectors, posts, *table, self._spans, found)
            if end - done == until_pruning:
                self._prune()
            done = end
        return found

    def preview(self, post: int, vector: Ragged) -> Ints:
        """Return the `breaking_terms` that one original post would get. Changes no state."""
        terms = as_records(self._terms.get(vector.rows[:, 0]), TERM)
        return np.array([_most_breaking(terms, post, self._spans)])

    def rarity(self, posts: int, terms: Ints) -> Floats:
        """Return each term's inverse document frequency, at the stream position `posts`."""
        span = self._spans.past
        uses = as_records(self._terms.get(terms), TERM)["past"] / math.exp(posts % span / span)
        remembered = PRIOR_POSTS - span * math.expm1(-posts / span)
        return np.asarray(np.log(remembered / np.maximum(uses, 1)))

    def _prune(self) -> None:
        rows = self._terms.slots.compress(self._terms.slots[:, 0] != 0, axis=0)
        terms = as_records(rows, TERM)
        terms["recent"] *= math.exp(-self._spans.past / self._spans.recent)
        terms["past"] /= math.e
        self._terms.fill(rows, keep=terms["past"] > 0.5)


@kernel
def _update(
    begin: int,
    end: int,
    vectors: Ragged,
    posts: _PostSources,
    slots: Ints,
    terms: Records,
    spans: Spans,
    found: Bursts,
) -> int:
    """Fill `found` for these posts of the batch. Return the number of terms added to `slots`."""
    added, count, keys = 0, found.starts[begin], vectors.rows[:, 0]
    scratch = np.zeros(MAX_TERMS, _USE)
    for i in range(begin, end):
        clock, max_excess = _clock_at(posts.first + i, spans), BREAKING
        first_row, is_original = vectors.starts[i], posts.is_original[i]
        uses = scratch[: vectors.starts[i + 1] - first_row]
        # The slow arithmetic has a loop of its own, where no mispredicted branch waits for it.
        for index, use in enumerate(uses):
            prefetch(slots, home_slot(slots, keys[min(first_row + index + 16, len(keys) - 1)]))
            use.slot = slot_of(slots, keys[first_row + index])
            term = terms[use.slot]
            ages = _ages_of(term, clock.post)
            store(use.ages, 1, convert(ages, np.uint16))
            use.is_new_source = is_original & _is_new_source(posts.sources, i, ages, spans.recent)
            use.burst_uses = _most_surprising(term, ages, use.is_new_source, clock)
            if is_original & (term.key == 0):
                term.key, added = keys[first_row + index], added + 1
        for use in uses:
            term = terms[use.slot]
            if use.burst_uses:
                _fill_burst(term, use, clock, found.records[count])
                count += 1
            if use.is_new_source:
                excess = _excess(term, clock)
                if excess > max_excess:
                    max_excess, found.breaking_terms[i] = excess, term.key
                _record_use(term, use, clock)
        found.starts[i + 1] = count
    return added


@kernel
def _most_breaking(terms: Records, post: int, spans: Spans) -> int:
    clock, max_excess, key = _clock_at(post, spans), BREAKING, 0
    for term in terms:
        excess = _excess(term, clock)
        if excess > max_excess:
            max_excess, key = excess, term.key
    return key


@inlined
def _clock_at(post: int, spans: Spans) -> _DecayClock:
    age = post % spans.past
    return _DecayClock(
        post,
        math.exp(age / spans.recent),
        math.exp(age / spans.past),
        math.exp(-age / spans.recent),
        math.exp(-age / spans.past),
        -spans.recent * math.expm1(-(post + 1) / spans.recent),
        -spans.past * math.expm1(-(post + 1) / spans.past),
        np.int32(min(spans.recent, post // 2)),
    )


@inlined
def _ages_of(term: Any, post: int) -> Lanes:
    """Return each recorded use's age in posts."""
    gap = min(post - term.latest, _MAX_AGE) if term.key else _MAX_AGE
    ages = convert(load(term.ages, 0, MAX_USES), np.int32) + gap
    return where(ages < _MAX_AGE, ages, _MAX_AGE)


@inlined
def _is_new_source(sources: NDArray[np.uint32], index: int, ages: Lanes, span: int) -> bool:
    is_recent = ages <= span
    earlier = gather(sources, ages * -1 + (index + span), is_recent)
    return not count_true(is_recent & (earlier == sources[index + span]))


@inlined
def _most_surprising(term: Any, ages: Lanes, is_new: bool, clock: _DecayClock) -> int:
    """Return how many of the latest uses are the most surprising, or 0 if none are enough so."""
    # The earliest use only opens the span. It alone counts towards the usual rate.
    later, spans = convert(lane_numbers(MAX_USES), np.float32), convert(ages, np.float32)
    usual, seen = later * -1 + term.past * clock.per_past, later + is_new
    expected = where(usual > 1, usual, 1) * (spans + 1) / (spans * -1 + clock.past_posts)
    surprises = seen * _fast_log(seen / expected) - seen + expected
    is_burst = (seen > expected) & (ages <= clock.longest_span) & (surprises > MIN_SURPRISE)
    ordered = where(is_burst, view_as(surprises, np.int32), 0)  # Positive floats sort as integers.
    return (first_true(is_burst & (ordered == highest(ordered))) + 1) % (MAX_USES + 1)


@inlined
def _fast_log(numbers: Lanes) -> Lanes:
    """Return natural logarithms, to within 0.0001."""
    bits = view_as(numbers, np.int32)
    mantissa = view_as(bits & 0x7FFFFF | 0x3F800000, np.float32)
    z = (mantissa - 1) / (mantissa + 1)
    series = z * (z * z * (z * z * 0.43 + 2 / 3) + 2)
    return convert((bits >> 23) - 127, np.float32) * 0.6931472 + series


@inlined
def _fill_burst(term: Any, use: Any, clock: _DecayClock, burst: Any) -> None:
    uses, is_new = use.burst_uses, use.is_new_source
    seen, age = uses - 1 + is_new, np.int64(use.ages[uses])
    usual = max(term.past * clock.per_past - uses + 1, 1) * (age + 1) / (clock.past_posts - age)
    lately = (term.recent * clock.per_recent - uses) * (age + 1) / clock.recent_posts
    expected = min(max(usual, lately), seen)
    burst.uses, burst.is_new_source, burst.log_lift = uses, is_new, math.log(seen / usual)
    log_ratio = math.log(seen / expected) if lately > usual else burst.log_lift
    burst.surprise = seen * log_ratio - seen + expected
    store(burst.ages, 0, load(use.ages, 1, MAX_USES))


@inlined
def _excess(term: Any, clock: _DecayClock) -> float:
    """Return 0 for a steady or falling rate, and nearly 1 for many uses that are all recent."""
    recent, past = term.recent * clock.per_recent, term.past * clock.per_past
    usual = clock.recent_posts / clock.past_posts
    return float(max(recent - usual * past, 0.0) / ((past + 1) * (1 - usual + _WARM_UP_DAMPING)))


@inlined
def _record_use(term: Any, use: Any, clock: _DecayClock) -> None:
    term.recent += clock.recent_unit
    term.past += clock.past_unit
    term.latest = clock.post
    store(term.ages, 0, load(use.ages, 0, MAX_USES))
