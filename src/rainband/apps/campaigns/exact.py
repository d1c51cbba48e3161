"""Exact scores, for which every distinct click is kept."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import polars as pl

from rainband.apps.campaigns.groups import CLICK_KEY, Group, groups_of
from rainband.apps.campaigns.panels import WindowCounts, show_windows
from rainband.apps.campaigns.results import Score, WindowScore, figures
from rainband.apps.campaigns.sources import Impression
from rainband.flow import DataStream, Entry, Model, Table, Window
from rainband.flow.operators.windows import WindowTotal
from rainband.flow.times import Duration

_BETWEEN_KEYS = b"\xfe"
_Tally = tuple[str, int, int]
"""A campaign, clicks and impressions."""


def totals(impressions: DataStream[Impression]) -> Table[str, dict[str, Any]]:
    batches = impressions.map_polars(lambda frame: [groups_of(frame)])
    tallies = batches.through(_Clicks, name="clicks").flat_map(lambda each: each)
    return tallies.key_by(itemgetter(0)).aggregate(
        lambda: (0, 0),
        lambda total, tally: _add_pairs(total, tally[1:]),
        _add_pairs,
        finish=lambda total: figures(*total),
        name="totals",
    )


class _Clicks(Model[list[Group], list[_Tally]]):
    """Tallies those that are new. `distinct` would spread them over tasks, but is far slower."""

    def __init__(self) -> None:
        self._seen = defaultdict[str, set[bytes]](set)

    def apply(self, record: list[Group]) -> list[_Tally]:
        return [(it.campaign, self._add(it.campaign, it.clicks), it.impressions) for it in record]

    def digest(self, record: list[Group]) -> dict[str, bytes]:
        return {each.campaign: _BETWEEN_KEYS.join(each.clicks) for each in record if each.clicks}

    def absorb(self, digest: dict[str, bytes]) -> None:
        for campaign, keys in digest.items():
            self._add(campaign, keys.split(_BETWEEN_KEYS))

    def save(self) -> dict[str, bytes]:
        return {campaign: _BETWEEN_KEYS.join(keys) for campaign, keys in self._seen.items() if keys}

    def restore(self, saved: dict[str, bytes]) -> None:
        self.absorb(saved)

    def _add(self, campaign: str, keys: list[bytes]) -> int:
        before = len(seen := self._seen[campaign])
        seen.update(keys)
        return len(seen) - before


def _add_pairs(one: tuple[int, int], other: tuple[int, int]) -> tuple[int, int]:
    return one[0] + other[0], one[1] + other[1]


def windows(
    impressions: DataStream[Impression], size: Duration, lateness: Duration | None, shows: bool
) -> DataStream[WindowScore]:
    # A click is a key of its own, so that its window forgets it, and a checkpoint has only the new.
    keyed = impressions.map_polars(_by_click).key_by(itemgetter("campaign", "click"))
    groups = keyed.tumbling(size, time=itemgetter("time"), lateness=lateness, name="window")
    counts = groups.sum(itemgetter("impressions"), name="impressions-by-click")
    scores = counts.across_keys(_scores_of_window, name="scores").flat_map(_as_window_scores)
    if shows:
        show_windows(scores, counts, _tally_held)
    return scores


def _by_click(frame: pl.DataFrame) -> pl.DataFrame:
    click = pl.when("click").then(CLICK_KEY).alias("click")
    return frame.group_by("time", "campaign", click, maintain_order=True).len("impressions")


def _scores_of_window(entries: list[Entry[tuple[str, bytes | None], int]]) -> list[Score]:
    clicks, impressions = Counter[str](), Counter[str]()
    for (campaign, click), count in entries:
        clicks[campaign] += click is not None
        impressions[campaign] += count
    return [Score(each, **figures(clicks[each], count)) for each, count in impressions.items()]


def _as_window_scores(window: Window[None, list[Score]]) -> list[WindowScore]:
    return [WindowScore(window.start, window.end, *score) for score in window.value]


def _tally_held(held: Iterable[WindowTotal]) -> WindowCounts:
    tallies: WindowCounts = defaultdict(lambda: [0, 0])
    for (campaign, click), start, end, count in held:
        tally = tallies[start, end, campaign]
        tally[0] += click is not None
        tally[1] += count
    return dict(tallies)
