"""Approximate scores: each campaign's distinct clicks are counted with a HyperLogLog sketch.

The functions given to operators here are part of stored operator fingerprints. Changing their
constants, docstrings or the global names that they use changes the fingerprints.
"""

from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from typing import Any

from rainband.apps.campaigns.groups import Group, groups_of
from rainband.apps.campaigns.panels import WindowCounts, show_windows
from rainband.apps.campaigns.results import WindowScore, figures
from rainband.apps.campaigns.sources import Impression
from rainband.flow import DataStream, Table
from rainband.flow.columns import sketch
from rainband.flow.operators.windows import WindowTotal
from rainband.flow.times import Duration

_Total = tuple[sketch.Sketch, int]
"""A sketch of the distinct clicks, and the number of impressions."""


def totals(impressions: DataStream[Impression]) -> Table[str, dict[str, Any]]:
    keyed = impressions.map_polars(groups_of).key_by(attrgetter("campaign"))
    return keyed.aggregate(_empty, _add, _unite, finish=_figures, name="sketches")


def windows(
    impressions: DataStream[Impression], size: Duration, lateness: Duration | None, shows: bool
) -> DataStream[WindowScore]:
    keyed = impressions.map_polars(partial(groups_of, by_time=True)).key_by(attrgetter("campaign"))
    groups = keyed.tumbling(size, time=attrgetter("time"), lateness=lateness, name="window")
    sketches = groups.aggregate(_empty, _add, _unite, finish=_figures, name="sketches")
    scores = sketches.map(
        lambda window: WindowScore(window.start, window.end, window.key, **window.value)
    )
    if shows:
        show_windows(scores, sketches, _count_open_windows)
    return scores


def _empty() -> _Total:
    return sketch.EMPTY, 0


def _add(total: _Total, group: Group) -> _Total:
    return _unite(total, (sketch.sketch_of(group.clicks), group.impressions))


def _unite(left: _Total, right: _Total) -> _Total:
    return sketch.union(left[0], right[0]), left[1] + right[1]


def _figures(total: _Total) -> dict[str, Any]:
    return figures(min(sketch.estimate(total[0]), total[1]), total[1])


def _count_open_windows(open_windows: Iterable[WindowTotal]) -> WindowCounts:
    return {
        (start, end, campaign): [_figures(total)["clicks"], total[1]]
        for campaign, start, end, total in open_windows
    }
