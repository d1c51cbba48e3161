"""Puts the live and the archived events in order, and turns the chosen ones into stories."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.events.bursts import TermHistory
from rainband.apps.stories.events.counters import HOUR_SECS
from rainband.apps.stories.events.templates import is_templated
from rainband.apps.stories.events.tracker import EventTracker
from rainband.apps.stories.ranking.archive import Archive, hours_since_peak
from rainband.apps.stories.ranking.describing import describe
from rainband.apps.stories.ranking.matching import is_selected
from rainband.apps.stories.ranking.samples import Sample, Samples
from rainband.apps.stories.ranking.scoring import KINDS, reason_for, score_events
from rainband.apps.stories.results import Corroboration, Kind, Story
from rainband.apps.stories.selection import SHORT_STREAM_POSTS, Selection
from rainband.apps.stories.words.terms import Tokenizer

FADING_HOURS = 2
"""In a live stream, a story's score fades by a factor of e in so long after its peak."""


class Candidate(NamedTuple):
    event: Any
    """Its record."""
    id: str
    kind: Kind
    """By its figures alone. Its wording may yet show that chatter is automated."""
    score: float
    corroboration: Corroboration | None


class Ranker:
    """Asking changes nothing."""

    def __init__(
        self,
        tracker: EventTracker,
        archive: Archive,
        samples: Samples,
        tokenizer: Tokenizer,
        terms: TermHistory,
    ) -> None:
        self._tracker, self._archive, self._tokenizer = tracker, archive, tokenizer
        self.samples, self._terms = samples, terms

    def candidates(
        self, marks: Mapping[str, Corroboration], faded_to: float | None = None
    ) -> Iterator[Candidate]:
        """All events with two posts or more, best first. Given a time, scores fade until then."""
        live = self._tracker.live()
        events = np.concatenate([self._archive.events, live[live["posts"] > 1]])
        ids = self.samples.ids_of(events["key"] - 1)
        marked_at = np.array([marks[n].time.timestamp() if n in marks else np.nan for n in ids])
        kinds, scores = score_events(events, ~np.isnan(marked_at))
        logs, is_news = np.log(scores), scores >= 1
        if faded_to is not None:
            hours = hours_since_peak(events, faded_to, self.samples.end)
            # A corroboration makes it news again.
            logs -= np.fmin(hours, abs(faded_to - marked_at) / HOUR_SECS) / FADING_HOURS
            scores = np.exp(logs)
        for row in np.lexsort([events["key"], -events["posts"], -logs, ~is_news]).tolist():
            kind, score = KINDS[kinds[row]], float(scores[row])
            yield Candidate(events[row], ids[row], kind, score, marks.get(ids[row]))

    def select(
        self, candidates: Iterable[Candidate], selection: Selection, count: int | None
    ) -> list[Story]:
        """The first so many that the selection admits, or so many for each period."""
        kinds = selection.kinds_in(self.samples.end)
        may_be_wanted = {*kinds, "chatter"} if "automated" in kinds else set(kinds)
        stories: list[Story] = []
        ranks: Counter[date | None] = Counter()
        for candidate in candidates:
            began = candidate.event["began_at"]
            if not selection.per and len(stories) == count:
                break
            has_period = not (selection.per and math.isnan(began))
            if not (candidate.kind in may_be_wanted and has_period and selection.spans(began)):
                continue
            if ranks[period := selection.period_of(began)] == count:
                continue
            sample = self.samples.of(candidate.event)
            if not sample.posts or (kind := self._kind_of(candidate, sample)) not in kinds:
                continue
            story = self._story(candidate._replace(kind=kind), sample, ranks[period] + 1, period)
            if is_selected(selection, [post for _, post in story.timeline], story.key_words):
                ranks[period] += 1
                stories.append(story)
        return sorted(stories, key=lambda story: (story.period or date.min, story.rank))

    def note_on(self, stories: list[Story], selection: Selection, count: int) -> str | None:
        """A sentence for a list that is not simply the best so many stories of news."""
        if not self.samples.end or not count:
            return None
        events = self._tracker.live()
        if selection.needs_times and np.isnan(events["began_at"]).all():
            return "The posts have no times, so no story belongs to a period."
        if selection.kind is None and self.samples.end < SHORT_STREAM_POSTS:
            short = f"Under {SHORT_STREAM_POSTS:,} posts are too few to tell news from chatter"
            return f"{short}, so every kind of story is listed." if stories else None
        any_kind = replace(selection, kind="all")
        if selection.is_narrow and not (stories or self.select(self.candidates({}), any_kind, 1)):
            return f"There is no story of any kind {selection.describe()}."
        if selection.kind or len(stories) >= (1 if selection.per else count):
            return None
        few = {0: "No story", 1: "Only 1 story"}
        found = few.get(len(stories), f"Only {len(stories):,} stories")
        verb = "look" if len(stories) > 1 else "looks"
        subject = f"{found} {selection.describe()}".strip()
        return f'{subject} {verb} like news. The kind "all" lists any others.'

    def _kind_of(self, candidate: Candidate, sample: Sample) -> Kind:
        posts = [held.post for held in sample.posts]
        is_automated = candidate.kind == "chatter" and is_templated(posts, self._tokenizer)
        return "automated" if is_automated else candidate.kind

    def _story(self, candidate: Candidate, sample: Sample, rank: int, period: date | None) -> Story:
        event, _, kind, score, corroboration = candidate
        rarity = partial(self._terms.rarity, self.samples.end)
        key_words, typical = describe(sample.posts, self._tokenizer, rarity)
        authors = min(int(event["authors"]), sample.size)
        return Story(
            id=sample.id,
            first_post=sample.posts[0].post,
            typical_post=typical.post,
            size=sample.size,
            authors=authors,
            growth=float(min(event["growth"], authors)),
            peak_time=as_time(event["peaked_at"]),
            score=score,
            key_words=key_words,
            latest_time=as_time(event["latest_at"]),
            timeline=tuple((held.rank + 1, held.post) for held in sample.posts),
            feeds=tuple(sample.feeds),
            corroboration=corroboration,
            kind=kind,
            reason=reason_for(event, kind, is_corroborated=corroboration is not None),
            story=typical.story,
            alert_time=as_time(event["alerted_at"]),
            rank=rank,
            period=period,
        )


def as_time(seconds: float) -> datetime | None:
    return None if math.isnan(seconds) else datetime.fromtimestamp(seconds, UTC)
