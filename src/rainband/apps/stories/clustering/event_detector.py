"""Takes posts that have their stories to their events, and raises the alerts."""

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


class AlertCandidate(NamedTuple):
    event: Any
    """Its record, which the review changes."""
    id: str
    raised_by: SampledPost
    posts: Sequence[SampledPost]
    """The event's sample, or just the posts of a development."""
    rarity: Rarity
    strength: float


class RaisedAlert(NamedTuple):
    alert: Alert
    posts: list[Post]
    """Those that it was made from."""


def review(due: AlertCandidate, threshold: float, tokenizer: Tokenizer) -> RaisedAlert | None:
    event, posts = due.event, [held.post for held in due.posts]
    passes = bool(posts) and not is_templated(posts, tokenizer)
    event["reviewed_sources"] = event["sources"]
    event["is_news"] |= passes
    if not event["is_news"] or due.strength < threshold:
        return None
    raised = RaisedAlert(_alert(due, tokenizer), posts) if passes else None
    if not event["alerts"]:
        event["alerted_at"] = event["latest_at"]
    event["alerts"] += 1
    event["alerted_post"], event["alerted_authors"] = due.raised_by.number, event["authors"]
    return raised


def _alert(due: AlertCandidate, tokenizer: Tokenizer) -> Alert:
    first, latest, event = due.posts[0].post, due.raised_by.post, due.event
    key_words, typical = describe(due.posts, tokenizer, due.rarity)
    began, now = seconds_of([first, latest])
    return Alert(
        story=due.raised_by.story,
        raised_by=latest.id,
        time=latest.time,
        age=None if isnan(now - began) else timedelta(seconds=max(now - began, 0)),
        size=int(event["posts"]),
        authors=int(min(event["authors"], event["posts"])),
        key_words=key_words,
        first_post=first,
        typical_post=typical.post,
        event=due.id,
        strength=round(due.strength, 2),
        is_update=bool(event["alerts"]),
    )


_CLOCK_POSTS, _CLOCK_OUTLIERS = 64, 2


class LinkedPosts(NamedTuple):
    """What is known of some posts before they have events."""

    bursts: Bursts
    strengths: Strengths
    links: Links


class EventDetector(Saveable):
    """Events end, and samples are taken, at fixed posts, so that batches make no difference."""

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
        """The stream's time, which a few wrong ones do not move. NaN if it has none."""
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
        """Return the id of each new post's event. The features and samples have the posts already.

        Each deletion comes with the number of the first post after it.
        """
        first, count, waiting = self.samples.end, len(linked.links.rows), deque(deletions)
        batch = AssignmentBatch(first, *linked, threshold, np.empty(count, np.int64))
        event_ids: list[str] = []
        alerts: list[RaisedAlert] = []
        while (done := len(event_ids)) < count:
            end = min(done + self._span - (first + done) % self._span, count)
            stop, why = self._tracker.assign(batch, done, end)
            event_ids += self.samples.ids_of(batch.events[done:stop])
            self.samples.end = first + stop
            self._erase(waiting, before=first + stop)
            if why != NOT_DUE and (raised := self._review(batch, stop - 1, why)):
                alerts.append(raised)
            if stop > done and not self.samples.end % self._span:
                self._end_events()
        self._erase(waiting, before=first + count + 1)
        return event_ids, alerts

    def _erase(self, waiting: deque[tuple[int, Deletion]], before: int) -> None:
        deletions = []
        while waiting and waiting[0][0] < before:
            deletions.append(waiting.popleft())
        self.samples.erase(deletions)

    def _review(self, batch: AssignmentBatch, place: int, why: int) -> RaisedAlert | None:
        number, event = batch.first + place, self._tracker.event(batch.events[place])
        sample, (latest,) = self.samples.of(event), self.samples.among([number])
        posts, strength = sample.posts, float(event["strength"])
        if why == DEVELOPED:
            strengths = batch.strengths
            burst = batch.bursts.records[strengths.bursts[place]]
            earlier = [number - age for age in burst["ages"][: burst["uses"]][::-1].tolist()]
            strength = float(strengths.unweighted[place] * strengths.weights[place])
            posts = self.samples.among([*earlier, number])
        due = AlertCandidate(
            event, sample.id, latest, posts, self.samples.weights_in([*posts, latest]), strength
        )
        return review(due, batch.threshold, self._tokenizer)

    def _end_events(self) -> None:
        oldest = self.samples.end - self._span
        ended, live_keys = self._tracker.end_before(oldest)
        self._archive.add(ended, self.now, self.samples.end)
        self.samples.seal_before(oldest, np.append(self._archive.events["key"], live_keys) - 1)
