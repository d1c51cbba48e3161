"""How strongly each post's bursts suggest that something has just happened.

People follow each other, so every stream has more surprise than chance would give. Surprise is
therefore measured in units of the stream's own mean, as a quasi-Poisson test does. It is then
weighed by the signals of the posts in the burst.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.containers import Saveable
from rainband.apps.stories.events.bursts import MIN_SURPRISE, Bursts, Spans
from rainband.apps.stories.events.features import (
    CALENDAR,
    FORMULAIC,
    HASHTAG,
    REPORT,
    SCHEDULED,
    SIGNALS,
    URGENT,
    RecentFeatures,
    count_signals,
)
from rainband.apps.stories.kernels import Floats, Ints, Records, inlined, kernel

ALERT_SURPRISE = 7.1
"""So many times the stream's mean surprise make a strength of 1."""
MIN_SOURCES = 3
SUPPORTING_TERMS, SUPPORT_WEIGHT = 3, 0.5
"""The terms of one event are correlated, so each further one counts for less than the first."""
LONE_TERM_DISCOUNT, MAX_LONE_DISCOUNT = 0.3, 8.0
"""A few posts with a single word in common are often chance. Many are not."""
SUDDEN_USES, SLOWNESS = 9, 0.7
"""Campaigns gather surprise slowly. So a burst of more uses is discounted, by this power."""
STRAY_ODDS = 1000
STRAY_SECS = 86400
"""Where posts are sparse, only so long a gap on the clock shows that two are far apart."""

URGENT_WEIGHT = 1.55
"""What urgent words in every post add to the weight, for each nat of their rarity in the stream."""
REPORT_WEIGHT = 0.5
CAMPAIGN_DISCOUNT = 0.9
"""What hashtags in every post take off the rest of the weight. So does posting on schedule."""
UNKNOWN_LANGUAGE_BONUS, KNOWN_LANGUAGE_SHARE = 0.7, 0.02
"""In a stream where hardly any post has a cue word, their absence says nothing against a burst."""
CALENDAR_SHARE = 0.35
AUTOMATED_SHARE = 0.5

_MAX_COUNTED = 12.0
"""A post adds no more to the mean surprise, so that real events do not raise it."""
_POSTS, _SURPRISE, _URGENT_POSTS, _CUED_POSTS = range(4)
_PRIOR = 100.0, 400.0, 10.0, 30.0
_CUES = 1 << CALENDAR | 1 << URGENT | 1 << REPORT


class Strengths(NamedTuple):
    """An entry for each post."""

    bursts: Ints
    """The index of its leading burst, or -1."""
    unweighted: Floats
    weights: Floats
    urgency: Floats
    """The rarity of urgent words in the stream by then, in nats."""


class Baseline(Saveable):
    """What is usual in this stream."""

    saved = ("_sums",)

    def __init__(self, spans: Spans) -> None:
        self._fading = 1 - 1 / spans.past
        self._sums = np.array(_PRIOR)

    def rate(self, bursts: Bursts, recent: RecentFeatures) -> Strengths:
        """Take in the next posts."""
        count = len(bursts.breaking_terms)
        found = Strengths(np.full(count, -1), np.zeros(count), np.zeros(count), np.zeros(count))
        _rate(bursts, recent.records, self._sums, self._fading, found)
        return found


@inlined
def is_calendar(signals: Ints, sources: int) -> bool:
    """Tributes after a death look back too, so urgent words can outweigh the calendar's."""
    is_common = signals[CALENDAR] >= CALENDAR_SHARE * sources
    return bool(is_common and 2 * signals[CALENDAR] > signals[URGENT])


@inlined
def is_automated(signals: Ints, sources: int) -> bool:
    return bool(signals[FORMULAIC] >= max(AUTOMATED_SHARE * sources, 1))


@inlined
def weight_of(signals: Ints, sources: int, urgency: float) -> float:
    """It is 1 for posts with no signals, and 0 for those that cannot be news."""
    if sources < MIN_SOURCES or is_calendar(signals, sources) or is_automated(signals, sources):
        return 0.0
    planned = (
        (1 + REPORT_WEIGHT * signals[REPORT] / (sources + 1))
        * (1 - CAMPAIGN_DISCOUNT * signals[HASHTAG] / sources)
        * (1 - CAMPAIGN_DISCOUNT * signals[SCHEDULED] / sources)
    )
    urgent = URGENT_WEIGHT * urgency * signals[URGENT] / (sources + 1)
    doubts = (1 - signals[CALENDAR] / sources) * (1 - signals[FORMULAIC] / sources)
    return float((planned + urgent) * doubts)


@kernel
def _rate(bursts: Bursts, posts: Records, sums: Floats, fading: float, found: Strengths) -> None:
    signals, support = np.zeros(SIGNALS, np.int64), np.zeros(SUPPORTING_TERMS)
    for i in range(len(found.bursts)):
        here = len(posts) - len(found.bursts) + i
        urgency = found.urgency[i] = math.log(sums[_POSTS] / max(sums[_URGENT_POSTS], 1))
        if posts[here].copy_of >= 0:
            continue
        own = bursts.records[bursts.starts[i] : bursts.starts[i + 1]]
        leading, best, most = -1, 0.0, 0.0
        for place, burst in enumerate(own):
            if burst.is_new_source:
                most = max(most, burst.surprise)
                _trim_strays(burst, posts, here)
                weight = _weight_of_burst(burst, posts, here, urgency, signals)
                merit = burst.surprise * max(weight, 1)
                if merit > best and burst.uses + 1 >= MIN_SOURCES:
                    leading, best, found.weights[i] = place, merit, weight
        if leading >= 0:
            suddenness = min(SUDDEN_USES / own[leading].uses, 1) ** SLOWNESS
            surprise = _joint_surprise(own, leading, support) * suddenness
            unknown = max(1 - sums[_CUED_POSTS] / sums[_POSTS] / KNOWN_LANGUAGE_SHARE, 0)
            surprise *= 1 + UNKNOWN_LANGUAGE_BONUS * unknown
            found.unweighted[i] = surprise * sums[_POSTS] / sums[_SURPRISE] / ALERT_SURPRISE
            found.bursts[i] = bursts.starts[i] + leading
        counted = min(max(most, MIN_SURPRISE), _MAX_COUNTED)
        is_urgent, is_cued = posts[here].signals >> URGENT & 1, posts[here].signals & _CUES > 0
        for column, value in enumerate((1.0, counted, 1.0 * is_urgent, 1.0 * is_cued)):
            sums[column] = sums[column] * fading + value


@inlined
def _trim_strays(burst: Any, posts: Records, here: int) -> None:
    """A burst can gather after chance uses of its term, which must not pass for its first posts.

    At a steady rate, k uses all fall in the last r-th of the time since the one before with
    the probability r to the power of -k.
    """
    for later in range(burst.uses - 1, max(burst.uses // 2 - 1, 0), -1):
        before, after = burst.ages[later], burst.ages[later - 1]
        ratio, gap = before / after, posts[here - after].time - posts[here - before].time
        if gap > STRAY_SECS:
            ratio = max(ratio, 1 + gap / max(posts[here].time - posts[here - after].time, 1))
        if ratio**later > STRAY_ODDS:
            burst.uses = later


@inlined
def _weight_of_burst(burst: Any, posts: Records, here: int, urgency: float, signals: Ints) -> float:
    signals[:] = 0
    count_signals(signals, posts[here].signals)
    for use in range(burst.uses):
        count_signals(signals, posts[here - burst.ages[use]].signals)
    return weight_of(signals, burst.uses + 1, urgency)


@inlined
def _joint_surprise(bursts: Records, leading: int, support: Floats) -> float:
    """A further term counts as far as its burst is in the same posts."""
    lead = bursts[leading]
    support[:] = 0
    for place, burst in enumerate(bursts):
        if place != leading and burst.is_new_source and burst.surprise > support[-1]:
            shared = 0
            for ours in range(burst.uses):
                for theirs in range(lead.uses):
                    shared += burst.ages[ours] == lead.ages[theirs]
            value = burst.surprise * shared / burst.uses
            for rank in range(SUPPORTING_TERMS):
                support[rank], value = max(support[rank], value), min(support[rank], value)
    if not support[0]:
        return float(lead.surprise - min(LONE_TERM_DISCOUNT * lead.surprise, MAX_LONE_DISCOUNT))
    return float(lead.surprise + SUPPORT_WEIGHT * support.sum())
