"""Exact scores: the state holds every distinct click.

The functions and classes given to operators here are part of stored operator fingerprints.
Moving a class, or changing a function's constants, docstring or the global names that it uses,
changes the fingerprints.
"""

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

_KEY_SEPARATOR = b"\xfe"
_Increment = tuple[str, int, int]
"""A campaign, its new distinct clicks, and its new impressions."""


def totals(impressions: DataStream[Impression]) -> Table[str, dict[str, Any]]:
    batches = impressions.map_polars(lambda df: [groups_of(df)])
    increments = batches.through(_Clicks, name="clicks").flat_map(lambda batch: batch)
    return increments.key_by(itemgetter(0)).aggregate(
        lambda: (0, 0),
        lambda total, increment: _add_pairs(total, increment[1:]),
        _add_pairs,
        finish=lambda total: figures(*total),
        name="totals",
    )


class _Clicks(Model[list[Group], list[_Increment]]):
    """Counts the clicks not seen before. `distinct` would use all tasks, but is far slower."""

    def __init__(self) -> None:
        self._seen = defaultdict[str, set[bytes]](set)

    def apply(self, record: list[Group]) -> list[_Increment]:
        return [
            (group.campaign, self._add(group.campaign, group.clicks), group.impressions)
            for group in record
        ]

    def digest(self, record: list[Group]) -> dict[str, bytes]:
        return {
            group.campaign: _KEY_SEPARATOR.join(group.clicks) for group in record if group.clicks
        }

    def absorb(self, digest: dict[str, bytes]) -> None:
        for campaign, keys in digest.items():
            self._add(campaign, keys.split(_KEY_SEPARATOR))

    def save(self) -> dict[str, bytes]:
        return {
            campaign: _KEY_SEPARATOR.join(keys) for campaign, keys in self._seen.items() if keys
        }

    def restore(self, saved: dict[str, bytes]) -> None:
        self.absorb(saved)

    def _add(self, campaign: str, keys: list[bytes]) -> int:
        before = len(seen := self._seen[campaign])
        seen.update(keys)
        return len(seen) - before


def _add_pairs(left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
    return left[0] + right[0], left[1] + right[1]


def windows(
    impressions: DataStream[Impression], size: Duration, lateness: Duration | None, shows: bool
) -> DataStream[WindowScore]:
    # Each click is its own key, so it expires with its window and is checkpointed only once.
    keyed = impressions.map_polars(_by_click).key_by(itemgetter("campaign", "click"))
    groups = keyed.tumbling(size, time=itemgetter("time"), lateness=lateness, name="window")
    counts = groups.sum(itemgetter("impressions"), name="impressions-by-click")
    scores = counts.across_keys(_scores_of_window, name="scores").flat_map(_as_window_scores)
    if shows:
        show_windows(scores, counts, _count_open_windows)
    return scores


def _by_click(df: pl.DataFrame) -> pl.DataFrame:
    click = pl.when("click").then(CLICK_KEY).alias("click")
    return df.group_by("time", "campaign", click, maintain_order=True).len("impressions")


def _scores_of_window(entries: list[Entry[tuple[str, bytes | None], int]]) -> list[Score]:
    clicks, impressions = Counter[str](), Counter[str]()
    for (campaign, click), count in entries:
        clicks[campaign] += click is not None
        impressions[campaign] += count
    return [Score(name, **figures(clicks[name], count)) for name, count in impressions.items()]


def _as_window_scores(window: Window[None, list[Score]]) -> list[WindowScore]:
    return [WindowScore(window.start, window.end, *score) for score in window.value]


def _count_open_windows(open_windows: Iterable[WindowTotal]) -> WindowCounts:
    counts: WindowCounts = defaultdict(lambda: [0, 0])
    for (campaign, click), start, end, count in open_windows:
        pair = counts[start, end, campaign]
        pair[0] += click is not None
        pair[1] += count
    return dict(counts)
