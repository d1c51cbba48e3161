"""Ranks the open and the archived events, filters them, and converts them to stories."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.containers import Saveable, as_records, as_rows
from rainband.apps.stories.events.bursts import TermHistory
from rainband.apps.stories.events.counters import EVENT, HOUR_POSTS, HOUR_SECS
from rainband.apps.stories.events.templates import is_templated, source_of
from rainband.apps.stories.events.tracker import EventTracker
from rainband.apps.stories.kernels import Flags, Floats, Ints, Records
from rainband.apps.stories.ranking.key_words import describe
from rainband.apps.stories.ranking.samples import SampleStore, StorySample
from rainband.apps.stories.ranking.scoring import KINDS, NEWS, reason_for, score_events
from rainband.apps.stories.results import Corroboration, Kind, Story
from rainband.apps.stories.selection import SHORT_STREAM_POSTS, Selection
from rainband.apps.stories.text.characters import searchable
from rainband.apps.stories.text.tokenizer import Tokenizer
from rainband.connectors.posts.post import Post

DECAY_HOURS = 2
"""In a live stream, a story's score decays by a factor of e in this time after its peak."""
WORD_SHARE = 0.25
"""A story is about a word or phrase that is a key word, or is in this share of its posts."""
MUTED_ACCOUNT_SHARE = 0.5
"""A muted account hides a story only if it wrote this share of the posts."""
MAX_NEWS = 5000
MAX_OTHERS = 3000
RESERVED_PER_DAY = 3
"""This many of each day's best are evicted last, so that a quiet day can still be listed."""
DAY_SECS = 24 * HOUR_SECS
_RETENTION_DECAY_HOURS = 12
"""In a live stream, an event's priority in the archive decays by a factor of e in this time."""


class EventArchive(Saveable):
    """The counters of the best events that have ended."""

    saved = ("_rows",)

    def __init__(self, *, is_live: bool) -> None:
        self._is_live = is_live
        self._rows = as_rows(np.zeros(0, EVENT))

    @property
    def events(self) -> Records:
        return as_records(self._rows, EVENT)

    def add(self, ended: Records, now: float, next_post: int) -> None:
        rows = np.concatenate([self._rows, as_rows(ended)[ended["posts"] > 1]])
        events = as_records(rows, EVENT)
        kinds, scores = score_events(events, np.zeros(len(events), np.bool_))
        priorities = np.log(scores)
        if self._is_live:
            priorities -= hours_since_peak(events, now, next_post) / _RETENTION_DECAY_HOURS
        is_news = kinds == NEWS
        is_best_of_day = is_news & _are_best_of_day(events, scores)
        order = np.lexsort([events["key"], -priorities, ~is_best_of_day])
        retained = np.append(order[is_news[order]][:MAX_NEWS], order[~is_news[order]][:MAX_OTHERS])
        self._rows = rows[retained]


def hours_since_peak(events: Records, now: float, next_post: int) -> Floats:
    hours = abs(now - events["peaked_at"]) / HOUR_SECS
    untimed = (next_post - events["key"]) / HOUR_POSTS
    return np.asarray(np.where(np.isnan(hours), untimed, hours))


def _are_best_of_day(events: Records, scores: Floats) -> Flags:
    days = np.nan_to_num(events["began_at"] // DAY_SECS)
    order: Ints = np.lexsort([events["key"], -scores, days])
    are_best = np.empty(len(events), np.bool_)
    are_best[order] = (
        np.arange(len(order)) - days[order].searchsorted(days[order]) < RESERVED_PER_DAY
    )
    return are_best


class RankedEvent(NamedTuple):
    event: Any
    """The `EVENT` record."""
    id: str
    kind: Kind
    """From the counters alone. The posts' wording may still show that chatter is automated."""
    score: float
    corroboration: Corroboration | None


class Ranker:
    """A read-only view of the events as ranked stories."""

    def __init__(
        self,
        tracker: EventTracker,
        archive: EventArchive,
        samples: SampleStore,
        tokenizer: Tokenizer,
        terms: TermHistory,
    ) -> None:
        self._tracker, self._archive, self._tokenizer = tracker, archive, tokenizer
        self.samples, self._terms = samples, terms

    def candidates(
        self, corroborations: Mapping[str, Corroboration], decay_to: float | None = None
    ) -> Iterator[RankedEvent]:
        """Yield the events with two posts or more, best first. Scores decay until `decay_to`."""
        live = self._tracker.live()
        events = np.concatenate([self._archive.events, live[live["posts"] > 1]])
        ids = self.samples.ids_of(events["key"] - 1)
        corroborated_at = np.array(
            [corroborations[n].time.timestamp() if n in corroborations else np.nan for n in ids]
        )
        kinds, scores = score_events(events, ~np.isnan(corroborated_at))
        logs, is_news = np.log(scores), scores >= 1
        if decay_to is not None:
            hours = hours_since_peak(events, decay_to, self.samples.end)
            # A corroboration restarts the decay.
            logs -= np.fmin(hours, abs(decay_to - corroborated_at) / HOUR_SECS) / DECAY_HOURS
            scores = np.exp(logs)
        for row in np.lexsort([events["key"], -events["posts"], -logs, ~is_news]).tolist():
            kind, score = KINDS[kinds[row]], float(scores[row])
            yield RankedEvent(events[row], ids[row], kind, score, corroborations.get(ids[row]))

    def select(
        self, candidates: Iterable[RankedEvent], selection: Selection, count: int | None
    ) -> list[Story]:
        """Return the first `count` stories that match the selection, or `count` per period."""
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
        """Return a sentence that explains a short or unusual list of stories, or None."""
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
            note = f"There is no story of any kind {selection.describe()}."
            if any(name[:1] != "@" and name[-1:] != "*" for name in selection.watch):
                note += " Only whole words match, unless they end in *, as in 'flood*'."
            return note
        if selection.kind or len(stories) >= (1 if selection.per else count):
            return None
        few = {0: "No story", 1: "Only 1 story"}
        found = few.get(len(stories), f"Only {len(stories):,} stories")
        verb = "look" if len(stories) > 1 else "looks"
        subject = f"{found} {selection.describe()}".strip()
        return f'{subject} {verb} like news. The kind "all" lists any others.'

    def _kind_of(self, candidate: RankedEvent, sample: StorySample) -> Kind:
        posts = [sampled.post for sampled in sample.posts]
        is_automated = candidate.kind == "chatter" and is_templated(posts, self._tokenizer)
        return "automated" if is_automated else candidate.kind

    def _story(
        self, candidate: RankedEvent, sample: StorySample, rank: int, period: date | None
    ) -> Story:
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
            timeline=tuple((sampled.rank + 1, sampled.post) for sampled in sample.posts),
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


def is_selected(selection: Selection, posts: Sequence[Post], key_words: Sequence[str]) -> bool:
    """Return whether a story passes the selection's `watch` and `mute` lists."""
    if not (selection.watch or selection.mute):
        return True
    texts, title = [searchable(post.text) for post in posts], list(map(searchable, key_words))
    accounts = [{_account(post.author or ""), _account(source_of(post))} for post in posts]

    def matches(name: str, account_share: float) -> bool:
        written = sum(_account(name) in names for names in accounts)
        if written >= max(account_share * len(posts), 1):
            return True
        if name.startswith("@") or (words := searchable(name)).isspace():
            return False
        is_key_word = words in title
        if name.endswith("*"):
            words = words.rstrip()
            is_key_word = any(key_word.startswith(words) for key_word in title)
        return is_key_word or sum(words in text for text in texts) >= WORD_SHARE * len(posts)

    is_watched = not selection.watch or any(matches(name, 0) for name in selection.watch)
    return is_watched and not any(matches(name, MUTED_ACCOUNT_SHARE) for name in selection.mute)


def _account(name: str) -> str:
    return name.removeprefix("@").casefold()
