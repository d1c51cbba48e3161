"""Marks the stories that a burst of edits on Wikipedia is about, whichever came first."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import msgspec

from rainband.apps.stories.ranking.ranker import Ranker
from rainband.apps.stories.results import Alert, Corroborated, Corroboration, Story
from rainband.apps.stories.selection import Selection
from rainband.apps.stories.text.tokenizer import Tokenizer
from rainband.connectors.feeds.edit import Edit

BURST_EDITS, BURST_EDITORS, BURST_SPAN = 5, 3, timedelta(hours=1)
_MAX_PAGES = 100_000
_MAX_EDITS = 500


class _PageEdits(msgspec.Struct, array_like=True):
    edits: list[tuple[datetime, int]] = []
    """The time of each, and a checksum in place of its editor."""
    told_at: int = 0
    """How many there were when its burst was last told."""


class EditBurstDetector:
    def __init__(self) -> None:
        self._pages: dict[str, _PageEdits] = {}
        """The one edited last comes last."""

    def add(self, edits: list[Edit]) -> Iterator[Corroboration]:
        """Yield each burst when it begins, and again whenever it has doubled."""
        for edit in edits:
            since = edit.time - BURST_SPAN
            self._drop_before(since)
            page = self._pages.pop(name := f"{edit.wiki} {edit.title}", None) or _PageEdits()
            self._pages[name] = page
            page.edits = [each for each in page.edits[1 - _MAX_EDITS :] if each[0] > since]
            page.edits.append((edit.time, crc32(edit.editor.encode())))
            count, editors = len(page.edits), len({editor for _, editor in page.edits})
            page.told_at = min(page.told_at, count) if count >= BURST_EDITS else 0
            if count >= max(BURST_EDITS, 2 * page.told_at) and editors >= BURST_EDITORS:
                page.told_at = count
                yield Corroboration(edit.title, edit.link, count, editors, edit.time)

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._pages)

    def restore(self, saved: bytes) -> None:
        self._pages = msgspec.msgpack.decode(saved, type=dict[str, _PageEdits])

    def _drop_before(self, time: datetime) -> None:
        while self._pages:
            name, page = next(iter(self._pages.items()))
            if page.edits[-1][0] > time and len(self._pages) < _MAX_PAGES:
                return
            del self._pages[name]


MAX_LAG, MAX_LEAD = timedelta(hours=24), timedelta(hours=2)
"""How far a burst may be from its story's latest post."""
_MAX_ENTRIES = 1000
_CANDIDATES = 5
_OPENING_POSTS = 3
_QUALIFIER = re.compile(r" \(.*\)$")

T = TypeVar("T")
_SavedState = tuple[dict[str, Corroboration], list[tuple[list[int], Corroboration]], dict[str, str]]


class _StoryTerms(NamedTuple):
    key_terms: list[int]
    terms: set[int]
    """Also those of its first and typical posts. Most posts use only part of a long name."""

    def matches(self, title: list[int]) -> bool:
        if len(title) == 1:  # One word says little, unless it leads the story.
            return title[0] in self.key_terms[:2]
        least = _min_shared_terms(title)
        has_key_terms = 2 * len(set(title).intersection(self.key_terms)) >= least
        return has_key_terms and len(self.terms.intersection(title)) >= least


class Corroborator:
    """Its methods return the news of stories that have both raised an alert and been marked."""

    def __init__(self, ranker: Ranker, tokenizer: Tokenizer) -> None:
        self.marks: dict[str, Corroboration] = {}
        """By the event's id."""
        self._ranker, self._tokenizer, self._bursts = ranker, tokenizer, EditBurstDetector()
        self._latest: deque[tuple[list[int], Corroboration]] = deque(maxlen=_MAX_ENTRIES)
        """Bursts, with the terms of their titles."""
        self._untold: dict[str, str] = {}
        """The events that have raised an alert and have no mark, with each alert's `story`."""

    def add_edits(self, edits: list[Edit]) -> list[Corroborated]:
        news = []
        for burst in self._bursts.add(edits):
            (title,) = self._tokenizer.terms_without_numbers([_QUALIFIER.sub("", burst.title)])
            self._latest.append((title, burst))
            for story in self._stories_about(title, burst):
                _put_bounded(self.marks, story.id, burst)
                if (alerted := self._untold.pop(story.id, None)) is not None:
                    news.append(Corroborated(alerted, story.key_words, burst, story.id))
        return news

    def add_alerts(self, alerts: Iterable[Alert]) -> list[Corroborated]:
        news = []
        for alert in (each for each in alerts if not each.is_update):
            if burst := self.marks.get(alert.event) or next(self._bursts_about(alert), None):
                _put_bounded(self.marks, alert.event, burst)
                news.append(Corroborated(alert.story, alert.key_words, burst, alert.event))
            else:
                _put_bounded(self._untold, alert.event, alert.story)
        return news

    def save(self) -> dict[str, Any]:
        held = self.marks, list(self._latest), self._untold
        return {"bursts": self._bursts.save(), "marks": msgspec.msgpack.encode(held)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._bursts.restore(saved["bursts"])
        self.marks, latest, self._untold = msgspec.msgpack.decode(saved["marks"], type=_SavedState)
        self._latest += latest

    def _stories_about(self, title: list[int], burst: Corroboration) -> Iterator[Story]:
        """Key words are slow to find, so only stories that begin with the title's are tried."""
        ranker = self._ranker
        timely = [c for c in ranker.candidates({}) if _is_timely(burst, c.event["latest_at"])]
        openings = (ranker.samples.of(each.event).posts[:_OPENING_POSTS] for each in timely)
        texts = [" ".join(held.post.text for held in each) for each in openings]
        starts, rows = self._tokenizer.terms(texts)
        terms, wanted = rows[:, 0].tolist(), set(title)
        likely = (
            candidate
            for candidate, (begin, end) in zip(timely, pairwise(starts.tolist()), strict=True)
            if len(wanted.intersection(terms[begin:end])) >= _min_shared_terms(title)
        )
        for story in ranker.select(likely, Selection("all"), _CANDIDATES):
            if self._subject_of(story).matches(title):
                yield story

    def _bursts_about(self, alert: Alert) -> Iterator[Corroboration]:
        time = alert.time.timestamp() if alert.time else math.nan
        subject = self._subject_of(alert)
        for title, burst in reversed(self._latest):
            if _is_timely(burst, time) and subject.matches(title):
                yield burst

    def _subject_of(self, story: Story | Alert) -> _StoryTerms:
        texts = [" ".join(story.key_words), story.first_post.text, story.typical_post.text]
        key_terms, first, typical = self._tokenizer.terms_without_numbers(texts)
        return _StoryTerms(key_terms, {*key_terms, *first, *typical})


def _put_bounded(latest: dict[str, T], event: str, value: T) -> None:
    latest[event] = value
    if len(latest) > _MAX_ENTRIES:
        del latest[next(iter(latest))]


def _is_timely(burst: Corroboration, story_time: float) -> bool:
    delay = burst.time.timestamp() - story_time
    span = -MAX_LEAD.total_seconds(), MAX_LAG.total_seconds()
    return math.isnan(delay) or span[0] <= delay <= span[1]


def _min_shared_terms(title: list[int]) -> int:
    return max(math.ceil(2 * len(title) / 3), 1)
