"""Corroborates stories with bursts of Wikipedia edits on the same subject, in either order."""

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
MAX_LAG, MAX_LEAD = timedelta(hours=24), timedelta(hours=2)
"""How long after, and how long before, a story's latest post a burst may occur."""
_MAX_ENTRIES = 1000
_CANDIDATES = 5
_OPENING_POSTS = 3
_QUALIFIER = re.compile(r" \(.*\)$")
T = TypeVar("T")
_SavedState = tuple[dict[str, Corroboration], list[tuple[list[int], Corroboration]], dict[str, str]]


class _StoryTerms(NamedTuple):
    key_terms: list[int]
    terms: set[int]
    """Key terms plus those of the first and typical posts. Most posts use only part of a name."""

    def matches(self, title: list[int]) -> bool:
        if len(title) == 1:  # One word is weak evidence, unless it is a top key term.
            return title[0] in self.key_terms[:2]
        minimum = _min_shared_terms(title)
        has_key_terms = 2 * len(set(title).intersection(self.key_terms)) >= minimum
        return has_key_terms and len(self.terms.intersection(title)) >= minimum


class Corroborator:
    """Matches edit bursts to stories.

    `add_edits` and `add_alerts` return the events that have now both raised an alert and been
    corroborated.
    """

    def __init__(self, ranker: Ranker, tokenizer: Tokenizer) -> None:
        self.corroborations: dict[str, Corroboration] = {}
        """By event id."""
        self._ranker, self._tokenizer, self._bursts = ranker, tokenizer, EditBurstDetector()
        self._latest: deque[tuple[list[int], Corroboration]] = deque(maxlen=_MAX_ENTRIES)
        """The latest bursts, with the terms of their page titles."""
        self._uncorroborated: dict[str, str] = {}
        """Maps each alerted, uncorroborated event to its alert's `story`."""

    def add_edits(self, edits: list[Edit]) -> list[Corroborated]:
        corroborated = []
        for burst in self._bursts.add(edits):
            (title,) = self._tokenizer.terms_without_numbers([_QUALIFIER.sub("", burst.title)])
            self._latest.append((title, burst))
            for story in self._stories_about(title, burst):
                _put_bounded(self.corroborations, story.id, burst)
                if (alerted := self._uncorroborated.pop(story.id, None)) is not None:
                    corroborated.append(Corroborated(alerted, story.key_words, burst, story.id))
        return corroborated

    def add_alerts(self, alerts: Iterable[Alert]) -> list[Corroborated]:
        corroborated = []
        for alert in (alert for alert in alerts if not alert.is_update):
            if burst := self.corroborations.get(alert.event) or next(
                self._bursts_about(alert), None
            ):
                _put_bounded(self.corroborations, alert.event, burst)
                corroborated.append(Corroborated(alert.story, alert.key_words, burst, alert.event))
            else:
                _put_bounded(self._uncorroborated, alert.event, alert.story)
        return corroborated

    def save(self) -> dict[str, Any]:
        state = self.corroborations, list(self._latest), self._uncorroborated
        return {"bursts": self._bursts.save(), "marks": msgspec.msgpack.encode(state)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._bursts.restore(saved["bursts"])
        self.corroborations, latest, self._uncorroborated = msgspec.msgpack.decode(
            saved["marks"], type=_SavedState
        )
        self._latest += latest

    def _stories_about(self, title: list[int], burst: Corroboration) -> Iterator[Story]:
        """Key words are slow to compute, so first filter by the terms of the opening posts."""
        ranker = self._ranker
        timely = [c for c in ranker.candidates({}) if _is_timely(burst, c.event["latest_at"])]
        openings = (ranker.samples.of(item.event).posts[:_OPENING_POSTS] for item in timely)
        texts = [" ".join(sampled.post.text for sampled in item) for item in openings]
        starts, rows = self._tokenizer.terms(texts)
        terms, wanted = rows[:, 0].tolist(), set(title)
        likely = (
            candidate
            for candidate, (begin, end) in zip(timely, pairwise(starts.tolist()), strict=True)
            if len(wanted.intersection(terms[begin:end])) >= _min_shared_terms(title)
        )
        for story in ranker.select(likely, Selection("all"), _CANDIDATES):
            if self._terms_of(story).matches(title):
                yield story

    def _bursts_about(self, alert: Alert) -> Iterator[Corroboration]:
        time = alert.time.timestamp() if alert.time else math.nan
        story_terms = self._terms_of(alert)
        for title, burst in reversed(self._latest):
            if _is_timely(burst, time) and story_terms.matches(title):
                yield burst

    def _terms_of(self, story: Story | Alert) -> _StoryTerms:
        texts = [" ".join(story.key_words), story.first_post.text, story.typical_post.text]
        key_terms, first, typical = self._tokenizer.terms_without_numbers(texts)
        return _StoryTerms(key_terms, {*key_terms, *first, *typical})


class _PageEdits(msgspec.Struct, array_like=True):
    edits: list[tuple[datetime, int]] = []
    """The time of each edit, and a checksum of its editor's name."""
    reported_edits: int = 0
    """The number of edits when the page's burst was last reported."""


class EditBurstDetector:
    """Detects when several people edit one Wikipedia page within a short time."""

    def __init__(self) -> None:
        self._pages: dict[str, _PageEdits] = {}
        """Ordered by latest edit, oldest first."""

    def add(self, edits: list[Edit]) -> Iterator[Corroboration]:
        """Yield each burst when it begins, and again whenever its edits have doubled."""
        for edit in edits:
            since = edit.time - BURST_SPAN
            self._drop_before(since)
            page = self._pages.pop(name := f"{edit.wiki} {edit.title}", None) or _PageEdits()
            self._pages[name] = page
            page.edits = [entry for entry in page.edits[1 - _MAX_EDITS :] if entry[0] > since]
            page.edits.append((edit.time, crc32(edit.editor.encode())))
            count, editors = len(page.edits), len({editor for _, editor in page.edits})
            page.reported_edits = min(page.reported_edits, count) if count >= BURST_EDITS else 0
            if count >= max(BURST_EDITS, 2 * page.reported_edits) and editors >= BURST_EDITORS:
                page.reported_edits = count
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


def _put_bounded(entries: dict[str, T], event: str, value: T) -> None:
    entries[event] = value
    if len(entries) > _MAX_ENTRIES:
        del entries[next(iter(entries))]


def _is_timely(burst: Corroboration, story_time: float) -> bool:
    delay = burst.time.timestamp() - story_time
    span = -MAX_LEAD.total_seconds(), MAX_LAG.total_seconds()
    return math.isnan(delay) or span[0] <= delay <= span[1]


def _min_shared_terms(title: list[int]) -> int:
    return max(math.ceil(2 * len(title) / 3), 1)
