"""Finds the terms of each post that many sources have suddenly begun to use.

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
    Singles,
    SmallInts,
    fast_log,
    inlined,
    kernel,
    prefetch,
)
from rainband.apps.stories.search.tfidf import PRIOR_POSTS

RECENT_POSTS = 10_000
"""The longest span of a burst. A term's recent count fades by a factor of e in so many posts."""
PAST_POSTS = 200_000
"""The same for its long-run count."""
MAX_USES = 16
"""A term's latest uses are kept, each from another source."""
MIN_SURPRISE = 3.0
BREAKING = 0.5
"""A term is breaking if over this share of all its uses are recent and above its usual rate."""

_WARM_UP_DAMPING = 0.1
"""Keeps terms from breaking while the stream is too young to have a past."""
_MAX_AGE = np.iinfo(np.uint16).max

TERM = np.dtype(
    [
        ("key", np.int64),
        # Nothing is faded in place. Each use counts for more than the last, until the next pruning.
        ("recent", np.float64),
        ("past", np.float64),
        ("latest", np.int64),  # The number of the post with its latest use.
        ("ages", np.uint16, MAX_USES),  # How many posts before that each kept use was.
    ]
)
BURST = np.dtype(
    [
        ("surprise", np.float64),  # Against the greater of the term's recent and long-run rates.
        ("log_lift", np.float64),  # ln(n / λ), against its long-run rate.
        ("is_new_source", np.bool_),  # Whether the present post counts as a use.
        ("uses", np.int64),  # How many earlier posts are in the burst.
        ("ages", np.uint16, MAX_USES),  # How many posts ago each of those came, latest first.
    ],
    align=True,
)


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
    """For each post, the term that is most breaking, or else 0."""

    @classmethod
    def for_posts(cls, vectors: Ragged) -> "Bursts":
        records, starts = np.empty(len(vectors.rows), BURST), np.zeros_like(vectors.starts)
        return cls(starts, records, starts[1:].copy())


class _PostSources(NamedTuple):
    first: int
    sources: NDArray[np.uint32]
    """From a span before the post `first` on."""
    is_original: Flags


class _DecayClock(NamedTuple):
    """One post's place in the stream, as the fading counts see it."""

    post: int
    recent_unit: float
    past_unit: float
    per_recent: float
    per_past: float
    recent_posts: float
    past_posts: float
    longest_span: np.int32
    """To tell what is usual, at least as many posts must have come before a burst."""


class TermHistory(Saveable):
    saved = ("_terms",)

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._terms = KeyTable(values_per_key=words_in(TERM) - 1)

    def read(self, vectors: Ragged, recent: RecentFeatures) -> Bursts:
        """Take in the next posts."""
        found, terms, done = Bursts.for_posts(vectors), self._terms, 0
        first_post, lead_in = recent.first_post, min(recent.begin, self._spans.recent)
        latest = recent.records[recent.begin - lead_in :]
        # Compact, since each use of a term is checked against its earlier ones.
        sources = np.pad(latest["source"], (self._spans.recent - lead_in, 0))
        posts = _PostSources(first_post, sources.astype(np.uint32), latest["copy_of"][lead_in:] < 0)
        while done < len(found.breaking_terms):
            until_pruning = self._spans.past - (first_post + done) % self._spans.past
            end = min(done + until_pruning, len(found.breaking_terms))
            if not terms.has_room_for(most_new := int(vectors.starts[end] - vectors.starts[done])):
                terms.fill(terms.slots, most_new)
            table = terms.slots, as_records(terms.slots, TERM)
            terms.size += _read(done, end, vectors, posts, *table, self._spans, found)
            if end - done == until_pruning:
                self._prune()
            done = end
        return found

    def preview(self, post: int, vector: Ragged) -> Ints:
        """The `breaking_terms` that one original post would get. Nothing changes."""
        terms = as_records(self._terms.get(vector.rows[:, 0]), TERM)
        return np.array([_most_breaking(terms, post, self._spans)])

    def rarity(self, posts: int, terms: Ints) -> Floats:
        """The inverse document frequency of each term, after so many posts."""
        span = self._spans.past
        uses = as_records(self._terms.get(terms), TERM)["past"] / math.exp(posts % span / span)
        remembered = PRIOR_POSTS - span * math.expm1(-posts / span)
        return np.asarray(np.log(remembered / np.maximum(uses, 1)))

    def _prune(self) -> None:
        rows = self._terms.slots[self._terms.slots[:, 0] != 0]
        terms = as_records(rows, TERM)
        terms["recent"] *= math.exp(-self._spans.past / self._spans.recent)
        terms["past"] /= math.e
        self._terms.fill(rows[terms["past"] > 0.5])


@kernel
def _read(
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
    ages, surprises = np.empty(MAX_USES, np.int32), np.empty(MAX_USES, np.float32)
    for i in range(begin, end):
        clock, most = _clock_at(posts.first + i, spans), BREAKING
        for row in range(vectors.starts[i], vectors.starts[i + 1]):
            later = home_slot(slots, keys[min(row + 16, len(keys) - 1)])
            prefetch(slots, later)
            prefetch(slots, later + 1)  # A row may lie across two cache lines.
            term = terms[slot_of(slots, keys[row])]
            kept = _load_ages(term, clock.post, spans.recent, ages)
            is_new = posts.is_original[i] & _is_new_source(
                posts.sources, i + spans.recent, ages, kept
            )
            if kept and _scan_spans(term, ages, is_new, clock, surprises):
                _describe(
                    term, ages, int(surprises.argmax()) + 1, is_new, clock, found.records[count]
                )
                count += 1
            if is_new:
                excess = _excess(term, clock)
                if excess > most:
                    most, found.breaking_terms[i] = excess, keys[row]
                added += term.key == 0
                term.key = keys[row]
                _record_use(term, ages, clock)
        found.starts[i + 1] = count
    return added


@kernel
def _most_breaking(terms: Records, post: int, spans: Spans) -> int:
    clock, most, key = _clock_at(post, spans), BREAKING, 0
    for term in terms:
        excess = _excess(term, clock)
        if excess > most:
            most, key = excess, term.key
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
def _load_ages(term: Any, post: int, span: int, ages: SmallInts) -> int:
    """Fill `ages` with how many posts ago each kept use was. Return how many are in the span."""
    gap, kept = np.int32(min(post - term.latest, _MAX_AGE) if term.key else _MAX_AGE), 0
    for use in range(MAX_USES):
        ages[use] = np.minimum(gap + np.int32(term.ages[use]), _MAX_AGE)
        kept += ages[use] <= span
    return kept


@inlined
def _is_new_source(sources: NDArray[np.uint32], here: int, ages: SmallInts, kept: int) -> bool:
    repeats = 0
    for use in range(kept):
        repeats += sources[np.uint32(here - ages[use])] == sources[np.uint32(here)]
    return repeats == 0


@inlined
def _scan_spans(
    term: Any, ages: SmallInts, is_new: bool, clock: _DecayClock, found: Singles
) -> bool:
    """Fill `found` with the surprise since each kept use. Return whether any has the least.

    With no branch, and in single precision, the loop is a few vector instructions.
    """
    past, posts = np.float32(term.past * clock.per_past), np.float32(clock.past_posts)
    one, has_any = np.float32(1), False
    for use in range(MAX_USES):
        # The earliest use only opens the span, and only that one counts towards the usual rate.
        age, seen = np.float32(ages[use]), np.float32(np.int32(use + is_new))
        expected = max(past - np.float32(np.int32(use)), one) * (age + one) / (posts - age)
        surprise = seen * fast_log(seen / expected) - seen + expected
        is_burst = (seen > expected) & (ages[use] <= clock.longest_span)
        found[use] = surprise if is_burst else np.float32(0)
        has_any |= found[use] > np.float32(MIN_SURPRISE)
    return has_any


@inlined
def _describe(
    term: Any, ages: SmallInts, uses: int, is_new: bool, clock: _DecayClock, burst: Any
) -> None:
    seen, age = uses - 1 + is_new, ages[uses - 1]
    usual = max(term.past * clock.per_past - uses + 1, 1) * (age + 1) / (clock.past_posts - age)
    lately = (term.recent * clock.per_recent - uses) * (age + 1) / clock.recent_posts
    expected = min(max(usual, lately), seen)
    burst.uses, burst.is_new_source, burst.log_lift = uses, is_new, math.log(seen / usual)
    log_ratio = math.log(seen / expected) if lately > usual else burst.log_lift
    burst.surprise = seen * log_ratio - seen + expected
    for use in range(MAX_USES):
        burst.ages[use] = ages[use]


@inlined
def _excess(term: Any, clock: _DecayClock) -> float:
    """From 0, for a steady rate or less, towards 1 if there were many uses and all just now."""
    recent, past = term.recent * clock.per_recent, term.past * clock.per_past
    usual = clock.recent_posts / clock.past_posts
    return float(max(recent - usual * past, 0.0) / ((past + 1) * (1 - usual + _WARM_UP_DAMPING)))


@inlined
def _record_use(term: Any, ages: SmallInts, clock: _DecayClock) -> None:
    term.recent += clock.recent_unit
    term.past += clock.past_unit
    term.latest, term.ages[0] = clock.post, 0
    for use in range(1, MAX_USES):
        term.ages[use] = ages[use - 1]
