"""Assigns linked posts to events, reviews the events that take off, and raises their alerts."""

import math
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.clustering.linker import Links
from rainband.apps.stories.containers import Saveable
from rainband.apps.stories.events.bursts import Bursts, Spans, TermHistory
from rainband.apps.stories.events.features import PostFeatures
from rainband.apps.stories.events.strength import Strengths
from rainband.apps.stories.events.templates import is_templated
from rainband.apps.stories.events.tracker import DEVELOPED, NOT_DUE, AssignmentBatch, EventTracker
from rainband.apps.stories.ranking.key_words import describe
from rainband.apps.stories.ranking.ranker import EventArchive, Ranker
from rainband.apps.stories.ranking.samples import Rarity, SampledPost, SampleStore
from rainband.apps.stories.results import Alert
from rainband.apps.stories.text.tokenizer import Tokenizer
from rainband.connectors.posts.post import Deletion, Post, seconds_of

_CLOCK_POSTS, _CLOCK_OUTLIERS = 64, 2


class AlertCandidate(NamedTuple):
    """An event that is due for review."""

    event: Any
    """The event's `EVENT` record, which `review` updates."""
    id: str
    raised_by: SampledPost
    posts: Sequence[SampledPost]
    """The event's sample, or only the posts of a development."""
    rarity: Rarity
    strength: float


class RaisedAlert(NamedTuple):
    alert: Alert
    posts: list[Post]
    """The posts that the alert was built from."""


class LinkedPosts(NamedTuple):
    """The bursts, strengths and stories of a batch: the input to event assignment."""

    bursts: Bursts
    strengths: Strengths
    links: Links


class EventDetector(Saveable):
    """Ends events and seals samples at fixed post numbers, so batching does not matter."""

    saved = ("_tracker", "_archive", "samples")

    def __init__(
        self,
        spans: Spans,
        features: PostFeatures,
        tokenizer: Tokenizer,
        terms: TermHistory,
        *,
        is_live: bool,
    ) -> None:
        self._span, self._features, self._tokenizer = spans.recent, features, tokenizer
        self._tracker = EventTracker(spans, features)
        self._archive, self.samples = EventArchive(is_live=is_live), SampleStore(features)
        self.ranker = Ranker(self._tracker, self._archive, self.samples, tokenizer, terms)

    @property
    def now(self) -> float:
        """The current event time in seconds, ignoring a few outliers, or NaN if unknown."""
        end = self.samples.end - self._features.first
        times = self._features.records["time"][max(end - _CLOCK_POSTS, 0) : end]
        known = np.sort(times[~np.isnan(times)])
        return float(known[-1 - _CLOCK_OUTLIERS :][0]) if len(known) else math.nan

    def detect(
        self,
        linked: LinkedPosts,
        deletions: Sequence[tuple[int, Deletion]],
        threshold: float,
    ) -> tuple[list[str], list[RaisedAlert]]:
        """Return the event id of each new post, and the alerts raised.

        The posts must already be in the features and the samples. Each deletion is paired with the
        number of the first post after it.
        """
        first, count, pending = self.samples.end, len(linked.links.rows), deque(deletions)
        batch = AssignmentBatch(first, *linked, threshold, np.empty(count, np.int64))
        event_ids: list[str] = []
        alerts: list[RaisedAlert] = []
        while (done := len(event_ids)) < count:
            end = min(done + self._span - (first + done) % self._span, count)
            stop, reason = self._tracker.assign(batch, done, end)
            event_ids += self.samples.ids_of(batch.events[done:stop])
            self.samples.end = first + stop
            self._erase(pending, before=first + stop)
            if reason != NOT_DUE and (raised := self._review(batch, stop - 1, reason)):
                alerts.append(raised)
            if stop > done and not self.samples.end % self._span:
                self._end_events()
        self._erase(pending, before=first + count + 1)
        return event_ids, alerts

    def _erase(self, pending: deque[tuple[int, Deletion]], before: int) -> None:
        deletions = []
        while pending and pending[0][0] < before:
            deletions.append(pending.popleft())
        self.samples.erase(deletions)

    def _review(self, batch: AssignmentBatch, index: int, reason: int) -> RaisedAlert | None:
        number, event = batch.first + index, self._tracker.event(batch.events[index])
        sample, (latest,) = self.samples.of(event), self.samples.among([number])
        posts, strength = sample.posts, float(event["strength"])
        if reason == DEVELOPED:
            strengths = batch.strengths
            burst = batch.bursts.records[strengths.bursts[index]]
            earlier = [number - age for age in burst["ages"][: burst["uses"]][::-1].tolist()]
            strength = float(strengths.unweighted[index] * strengths.weights[index])
            posts = self.samples.among([*earlier, number])
        candidate = AlertCandidate(
            event, sample.id, latest, posts, self.samples.weights_in([*posts, latest]), strength
        )
        return review(candidate, batch.threshold, self._tokenizer)

    def _end_events(self) -> None:
        oldest = self.samples.end - self._span
        ended, live_keys = self._tracker.end_before(oldest)
        self._archive.add(ended, self.now, self.samples.end)
        self.samples.seal_before(oldest, np.append(self._archive.events["key"], live_keys) - 1)


def review(candidate: AlertCandidate, threshold: float, tokenizer: Tokenizer) -> RaisedAlert | None:
    """Check that an event's posts are not templated, and return its alert if it raises one."""
    event, posts = candidate.event, [sampled.post for sampled in candidate.posts]
    passes = bool(posts) and not is_templated(posts, tokenizer)
    event["reviewed_sources"] = event["sources"]
    event["is_news"] |= passes
    if not event["is_news"] or candidate.strength < threshold:
        return None
    raised = RaisedAlert(_alert(candidate, tokenizer), posts) if passes else None
    if not event["alerts"]:
        event["alerted_at"] = event["latest_at"]
    event["alerts"] += 1
    event["alerted_post"], event["alerted_authors"] = candidate.raised_by.number, event["authors"]
    return raised


def _alert(candidate: AlertCandidate, tokenizer: Tokenizer) -> Alert:
    first, latest, event = candidate.posts[0].post, candidate.raised_by.post, candidate.event
    key_words, typical = describe(candidate.posts, tokenizer, candidate.rarity)
    began, now = seconds_of([first, latest])
    return Alert(
        story=candidate.raised_by.story,
        raised_by=latest.id,
        time=latest.time,
        age=None if isnan(now - began) else timedelta(seconds=max(now - began, 0)),
        size=int(event["posts"]),
        authors=int(min(event["authors"], event["posts"])),
        key_words=key_words,
        first_post=first,
        typical_post=typical.post,
        event=candidate.id,
        strength=round(candidate.strength, 2),
        is_update=bool(event["alerts"]),
    )
