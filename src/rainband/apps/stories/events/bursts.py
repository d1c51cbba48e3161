"""Finds the terms of each post that many sources have suddenly begun to use.

If a term's latest n uses came in a span of posts that would usually have λ, their *surprise* is the
Poisson log-likelihood ratio n ln(n / λ) − n + λ. The n with the most surprise dates the burst.
Spans are counted in posts, which cancels the daily rhythm and suits a stream of any rate.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.events.features import PostFeatures
from rainband.apps.stories.support.kernels import Ints, Ragged, Records, inlined, kernel, prefetch
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.support.storage import KeyTable, as_records, home_of, slot_of, words_in

RECENT_POSTS = 10_000
"""The longest span of a burst. A term's recent count fades by a factor of e in so many posts."""
PAST_POSTS = 200_000
"""The same for its long-run count."""
KEPT_USES = 16
"""A term's latest uses are kept, each from another source."""
LEAST_SURPRISE = 3.0
BREAKING = 0.5
"""A term is breaking if over this share of all its uses are recent and above its usual rate."""

_PRIOR_USES = 0.5
"""Jeffreys' prior for a Poisson rate."""
_YOUTH = 0.1
"""Keeps terms from breaking while the stream is too young to have a past."""
_LONG_AGO = np.iinfo(np.uint16).max

TERM = np.dtype(
    [
        ("key", np.int64),
        # Nothing is faded in place. Each use counts for more than the last, until the next pruning.
        ("recent", np.float64),
        ("past", np.float64),
        ("latest", np.int64),  # The number of the post with its latest use.
        ("ages", np.uint16, KEPT_USES),  # How many posts before that each kept use was.
    ]
)
BURST = np.dtype(
    [
        ("surprise", np.float64),  # Against the greater of the term's recent and long-run rates.
        ("log_lift", np.float64),  # ln(n / λ), against its long-run rate.
        ("is_new_source", np.bool_),  # Whether the present post counts as a use.
        ("uses", np.int64),  # How many earlier posts are in the burst.
        ("ages", np.uint16, KEPT_USES),  # How many posts ago each of those came, latest first.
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


class _Clock(NamedTuple):
    """One post's place in the stream, as the fading counts see it."""

    post: int
    recent_unit: float
    past_unit: float
    recent_posts: float
    past_posts: float


class TermHistory(Saveable):
    saved = ("_terms",)

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._terms = KeyTable(values_per_key=words_in(TERM) - 1)

    def read(self, first_post: int, vectors: Ragged, features: PostFeatures) -> Bursts:
        """Take in the next posts, which `features` already has."""
        found, terms, done = Bursts.for_posts(vectors), self._terms, 0
        while done < len(found.breaking_terms):
            until_pruning = self._spans.past - (first_post + done) % self._spans.past
            end = min(done + until_pruning, len(found.breaking_terms))
            if not terms.has_room_for(most_new := int(vectors.starts[end] - vectors.starts[done])):
                terms.fill(terms.slots, most_new)
            table = terms.slots, as_records(terms.slots, TERM)
            posts = features.records, features.first, first_post
            terms.size += _read(done, end, vectors, *posts, *table, self._spans, found)
            if end - done == until_pruning:
                self._prune()
            done = end
        return found

    def preview(self, post: int, vector: Ragged) -> Ints:
        """The `breaking_terms` that one original post would get. Nothing changes."""
        terms = as_records(self._terms.get(vector.rows[:, 0]), TERM)
        return np.array([_most_breaking(terms, post, self._spans)])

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
    posts: Records,
    first_kept: int,
    first_post: int,
    slots: Ints,
    terms: Records,
    spans: Spans,
    found: Bursts,
) -> int:
    """Fill `found` for these posts of the batch. Return the number of terms added to `slots`."""
    added, count, keys = 0, found.starts[begin], vectors.rows[:, 0]
    for i in range(begin, end):
        clock, here, most = _clock_at(first_post + i, spans), first_post + i - first_kept, BREAKING
        for row in range(vectors.starts[i], vectors.starts[i + 1]):
            prefetch(slots, home_of(slots, keys[min(row + 16, len(keys) - 1)]))
            term, burst = terms[slot_of(slots, keys[row])], found.records[count]
            kept = _recall(term, burst, clock.post, spans.recent, posts, here)
            count += _measure(term, burst, kept, clock)
            if burst.is_new_source:
                excess = _excess(term, clock)
                if excess > most:
                    most, found.breaking_terms[i] = excess, keys[row]
                added += term.key == 0
                term.key = keys[row]
                _record_use(term, burst, kept, clock)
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
def _clock_at(post: int, spans: Spans) -> _Clock:
    age = post % spans.past
    return _Clock(
        post,
        math.exp(age / spans.recent),
        math.exp(age / spans.past),
        -spans.recent * math.expm1(-(post + 1) / spans.recent),
        -spans.past * math.expm1(-(post + 1) / spans.past),
    )


@inlined
def _recall(term: Any, burst: Any, post: int, span: int, posts: Records, here: int) -> int:
    """Fill the burst's `ages` and `is_new_source`. Return how many uses are within the span."""
    source, is_new = posts[here].source, posts[here].copy_of < 0
    gap, kept = post - term.latest if term.key else _LONG_AGO, 0
    while kept < KEPT_USES and gap + term.ages[kept] <= span:
        burst.ages[kept] = age = gap + term.ages[kept]
        is_new &= posts[here - age].source != source
        kept += 1
    burst.is_new_source = is_new
    return kept


@inlined
def _measure(term: Any, burst: Any, kept: int, clock: _Clock) -> bool:
    """Fill the rest of the burst. Return whether it has the least surprise."""
    past, best, uses, usual = term.past / clock.past_unit, LEAST_SURPRISE, 0, 0.0
    for earlier in range(kept, 0, -1):
        # The earliest use only opens the span, and the usual rate leaves the burst itself out.
        seen, age = earlier - 1 + burst.is_new_source, burst.ages[earlier - 1]
        if 2 * age > clock.past_posts:  # Too little came before it to tell what is usual.
            continue
        rate = (max(past - earlier, 0) + _PRIOR_USES) / (clock.past_posts - age)
        expected = rate * (age + 1)
        # Half of Pearson's statistic is an upper bound, which spares most of the logarithms.
        if seen > expected and (seen - expected) ** 2 > 2 * expected * best:
            surprise = _surprise(seen, expected)
            if surprise > best:
                best, uses, usual = surprise, earlier, expected
    if uses:
        seen = uses - 1 + burst.is_new_source
        rate = (term.recent / clock.recent_unit - uses) / clock.recent_posts
        burst.surprise = _surprise(seen, min(max(usual, rate * (burst.ages[uses - 1] + 1)), seen))
        burst.uses, burst.log_lift = uses, math.log(seen / usual)
    return uses > 0


@inlined
def _surprise(seen: int, expected: float) -> float:
    return seen * math.log(seen / expected) - seen + expected


@inlined
def _excess(term: Any, clock: _Clock) -> float:
    """From 0, for a steady rate or less, towards 1 if there were many uses and all just now."""
    recent, past = term.recent / clock.recent_unit, term.past / clock.past_unit
    usual = clock.recent_posts / clock.past_posts
    return float(max(recent - usual * past, 0.0) / ((past + 1) * (1 - usual + _YOUTH)))


@inlined
def _record_use(term: Any, burst: Any, kept: int, clock: _Clock) -> None:
    term.recent += clock.recent_unit
    term.past += clock.past_unit
    term.latest, term.ages[0] = clock.post, 0
    for use in range(1, KEPT_USES):
        term.ages[use] = burst.ages[use - 1] if use <= kept else _LONG_AGO
