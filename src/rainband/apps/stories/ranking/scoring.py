"""Classifies and scores events, and writes the sentence that explains each score."""

import math
from typing import Any, get_args

import numpy as np

from rainband.apps.stories.events.features import CALENDAR, FORMULAIC, HASHTAG, URGENT
from rainband.apps.stories.events.strength import (
    MIN_SOURCES,
    is_automated,
    is_calendar,
    weight_of,
)
from rainband.apps.stories.kernels import Flags, Floats, Ints, Records, kernel
from rainband.apps.stories.results import Kind
from rainband.core.terminal import count_of

KINDS: tuple[Kind, ...] = get_args(Kind)
NEWS, ON_THE_CALENDAR, CHATTER, AUTOMATED = range(len(KINDS))

URGENCY = 1.0
"""Lower than for an alert: once many people have posted, their number says more than their tone."""
CORROBORATED_WEIGHT = 3
_HALF_SCORE = 1000
"""Kinds other than news score from 0 to 1, and score 0.5 with this much evidence."""
_NOTABLE_SHARE = 1 / 3


@kernel
def score_events(events: Records, is_corroborated: Flags) -> tuple[Ints, Floats]:
    """Return each event's kind, as an index into `KINDS`, and its score."""
    kinds, scores = np.empty(len(events), np.int64), np.empty(len(events))
    for i, event in enumerate(events):
        sources, evidence = max(event.sources, 1), event.evidence + event.growth
        if is_automated(event.signals, sources) or (event.reviewed_sources and not event.is_news):
            kinds[i] = AUTOMATED
        elif is_calendar(event.signals, sources):
            kinds[i] = ON_THE_CALENDAR
        else:
            kinds[i] = NEWS if event.is_news or is_corroborated[i] else CHATTER
        if kinds[i] == NEWS:
            weight = weight_of(event.signals, max(sources, MIN_SOURCES), URGENCY)
            scores[i] = max(evidence * weight, 1) * CORROBORATED_WEIGHT ** is_corroborated[i]
        else:
            scores[i] = evidence / (evidence + _HALF_SCORE)
    return kinds, scores


def reason_for(event: Any, kind: Kind, *, is_corroborated: bool) -> str:
    shares = event["signals"] / max(event["sources"], 1)
    if kind == "calendar":
        return f"Demoted because {shares[CALENDAR]:.0%} of its sources greet or mark a date."
    if kind == "automated" and shares[FORMULAIC] >= _NOTABLE_SHARE:
        habits = "advertise, repeat themselves or only reply"
        return f"Demoted because {shares[FORMULAIC]:.0%} of its sources {habits}."
    if kind == "automated":
        return (
            "Demoted because its posts are copies of one text, or share only numbers and tickers."
        )
    if kind == "chatter" and event["sources"] < MIN_SOURCES:
        return f"Demoted because fewer than {MIN_SOURCES} sources wrote about it independently."
    if kind == "chatter" and shares[HASHTAG] >= 2 * _NOTABLE_SHARE:
        return f"Demoted as a campaign, because {shares[HASHTAG]:.0%} of its sources use hashtags."
    if kind == "chatter":
        return "Demoted because its words did not rise suddenly enough above their usual rate."
    return _why_news(event, shares, is_corroborated=is_corroborated)


def _why_news(event: Any, shares: Floats, *, is_corroborated: bool) -> str:
    reason = f"It drew {count_of(int(event['growth']), 'author')} within an hour"
    if originals := int(event["originals"]):
        reason = f"It drew {count_of(originals, 'original post')}"
    if originals and (lift := math.exp(event["evidence"] / originals)) >= 2:
        reason += f", in words used about {float(f'{lift:.2g}'):,.0f} times as often as usual"
    if is_corroborated:
        return f"{reason}, and edits on Wikipedia triple its score."
    if shares[URGENT] >= _NOTABLE_SHARE:
        return f"{reason}, and {shares[URGENT]:.0%} of its sources use words of harm or alarm."
    if shares[HASHTAG] >= _NOTABLE_SHARE:
        return f"{reason}, but {shares[HASHTAG]:.0%} of its sources use hashtags, as campaigns do."
    return f"{reason}."
