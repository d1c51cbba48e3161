"""Marks the stories that a burst of edits on Wikipedia is about, whichever came first."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice, pairwise
from typing import Any, NamedTuple

import msgspec

from rainband.apps.stories.judging.bursts import Bursts
from rainband.apps.stories.judging.standings import Standings
from rainband.apps.stories.results import Alert, Corroborated, Corroboration, Story
from rainband.apps.stories.words.terms import Tokenizer
from rainband.connectors.feeds.edit import Edit

LATEST_AFTER, EARLIEST_BEFORE = timedelta(hours=24), timedelta(hours=2)
"""How far a burst may be from its story's latest post."""
_KEPT = 1000
_CANDIDATES = 5
_OPENING_POSTS = 3
_QUALIFIER = re.compile(r" \(.*\)$")

_Held = tuple[dict[str, Corroboration], list[tuple[list[int], Corroboration]], list[str]]


class _Subject(NamedTuple):
    key_terms: list[int]
    terms: set[int]
    """Also those of its first and typical posts. Most posts use only part of a long name."""

    def matches(self, title: list[int]) -> bool:
        if len(title) == 1:  # One word says little, unless it leads the story.
            return title[0] in self.key_terms[:2]
        least = _least_shared(title)
        has_key_terms = 2 * len(set(title).intersection(self.key_terms)) >= least
        return has_key_terms and len(self.terms.intersection(title)) >= least


class Corroborator:
    """Its methods return the news of stories that have both raised an alert and been marked."""

    def __init__(self, standings: Standings, tokenizer: Tokenizer) -> None:
        self.marks: dict[str, Corroboration] = {}
        self._standings, self._tokenizer, self._bursts = standings, tokenizer, Bursts()
        self._latest: deque[tuple[list[int], Corroboration]] = deque(maxlen=_KEPT)
        """Bursts, with the terms of their titles."""
        self._untold: deque[str] = deque(maxlen=_KEPT)
        """The stories that have raised an alert, and have no mark."""

    def add_edits(self, edits: list[Edit]) -> list[Corroborated]:
        news = []
        for burst in self._bursts.add(edits):
            (title,) = self._tokenizer.terms_without_numbers([_QUALIFIER.sub("", burst.title)])
            self._latest.append((title, burst))
            for story in self._stories_about(title, burst):
                self._mark(story.id, burst)
                if story.id in self._untold:
                    self._untold.remove(story.id)
                    news.append(Corroborated(story.id, story.key_words, burst))
        return news

    def add_alerts(self, alerts: Iterable[Alert]) -> list[Corroborated]:
        news = []
        for alert in alerts:
            if burst := self.marks.get(alert.story) or next(self._bursts_about(alert), None):
                self._mark(alert.story, burst)
                news.append(Corroborated(alert.story, alert.key_words, burst))
            else:
                self._untold.append(alert.story)
        return news

    def save(self) -> dict[str, Any]:
        held = self.marks, list(self._latest), list(self._untold)
        return {"bursts": self._bursts.save(), "marks": msgspec.msgpack.encode(held)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._bursts.restore(saved["bursts"])
        self.marks, latest, untold = msgspec.msgpack.decode(saved["marks"], type=_Held)
        self._latest += latest
        self._untold += untold

    def _stories_about(self, title: list[int], burst: Corroboration) -> Iterator[Story]:
        """Key words are slow to find, so only stories that begin with the title's are tried."""
        contenders = self._standings.ranking.contenders()
        dossiers = [
            dossier
            for dossier in map(contenders.dossier, range(len(contenders)))
            if _is_timely(burst, dossier.tally.latest_at)
        ]
        openings = (islice(each.sample.values(), _OPENING_POSTS) for each in dossiers)
        starts, rows = self._tokenizer.terms([" ".join(p.text for p in each) for each in openings])
        terms, wanted = rows[:, 0].tolist(), set(title)
        likely = {
            dossier.id
            for dossier, (begin, end) in zip(dossiers, pairwise(starts.tolist()), strict=True)
            if len(wanted.intersection(terms[begin:end])) >= _least_shared(title)
        }
        best = self._standings.best(_CANDIDATES, has_wanted_id=likely.__contains__)
        for story in map(self._standings.describe, best):
            if self._subject_of(story).matches(title):
                yield story

    def _bursts_about(self, alert: Alert) -> Iterator[Corroboration]:
        time = alert.time.timestamp() if alert.time else math.nan
        subject = self._subject_of(alert)
        for title, burst in reversed(self._latest):
            if _is_timely(burst, time) and subject.matches(title):
                yield burst

    def _subject_of(self, story: Story | Alert) -> _Subject:
        texts = [" ".join(story.key_words), story.first_post.text, story.typical_post.text]
        key_terms, first, typical = self._tokenizer.terms_without_numbers(texts)
        return _Subject(key_terms, {*key_terms, *first, *typical})

    def _mark(self, story: str, burst: Corroboration) -> None:
        self.marks[story] = burst
        if len(self.marks) > _KEPT:
            del self.marks[next(iter(self.marks))]


def _is_timely(burst: Corroboration, story_time: float) -> bool:
    delay = burst.time.timestamp() - story_time
    span = -EARLIEST_BEFORE.total_seconds(), LATEST_AFTER.total_seconds()
    return math.isnan(delay) or span[0] <= delay <= span[1]


def _least_shared(title: list[int]) -> int:
    return max(math.ceil(2 * len(title) / 3), 1)
