"""The steps that turn impressions into scores.

Every row is an impression. A click counts once for each cookie and product in a campaign.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import polars as pl

from rainband.apps.campaigns import sketch
from rainband.apps.campaigns.panels import Tallies, show_totals, show_windows
from rainband.apps.campaigns.reading import Impression
from rainband.apps.campaigns.scores import Score, WindowScore, figures
from rainband.flow import DataStream, Entry, Table, Window
from rainband.flow.operators.windows import Held
from rainband.flow.times import DAY, SECOND, Duration, length_of

_LONGEST_DEFAULT_LATENESS = 60 * SECOND

# The lengths keep "a" and "bc" apart from "ab" and "c". Saved states hold these keys.
_CLICK_KEY = pl.concat_str(
    pl.col("campaign").str.len_chars(),
    pl.lit(" "),
    pl.col("cookie").str.len_chars(),
    pl.lit(" "),
    "campaign",
    "cookie",
    "product",
).alias("key")

_first = itemgetter(0)


def score_campaigns(
    impressions: DataStream[Impression],
    *,
    approximate: bool = False,
    function: str | None = None,
    shows: bool = False,
) -> DataStream[Score]:
    """With `function`, `rainband call FUNCTION [CAMPAIGN]` asks for the scores so far.

    If it `shows`, they are on the dashboard.
    """
    table = (_sketched if approximate else _exact)(impressions)
    if function:
        table.expose(function)
    if shows:
        show_totals(table)
    return table.map(lambda entry: Score(entry.key, **entry.value))


def score_windows(
    impressions: DataStream[Impression],
    size: Duration,
    *,
    approximate: bool = False,
    lateness: Duration | None = None,
    shows: bool = False,
) -> DataStream[WindowScore]:
    """The impressions need times. A window's scores come when it closes: see `tumbling`."""
    length = length_of(size, "A window's size")
    # Rows are grouped first, but where they can be late, only within a second of one another.
    tick = math.gcd(length, DAY if lateness is None else SECOND)
    timed = impressions.map_polars(lambda frame: _in_ticks(frame, tick))
    if approximate:
        windows = timed.map_polars(lambda frame: _sketches(frame, "time")).key_by(_first)
        scores = windows.tumbling(
            size, time=itemgetter(3), lateness=lateness, name="window"
        ).aggregate(_no_sketch, _add_sketch, _unite, finish=_estimates, name="sketches")
        rows = scores.map(lambda each: WindowScore(each.start, each.end, each.key, **each.value))
        if shows:
            show_windows(rows, scores, _tally_sketches)
        return rows
    # A click is a key of its own, so that its window forgets it, and a checkpoint has only the new.
    keyed = timed.map_polars(_groups).key_by(lambda group: (group["campaign"], group["click"]))
    groups = keyed.tumbling(size, time=itemgetter("time"), lateness=lateness, name="window")
    counts = groups.sum(itemgetter("impressions"), name="impressions-by-click")
    rows = counts.across_keys(_scores_of_window, name="scores").flat_map(_as_window_scores)
    if shows:
        show_windows(rows, counts, _tally_groups)
    return rows


def default_lateness(size: Duration) -> float:
    return min(length_of(size, "A window's size"), _LONGEST_DEFAULT_LATENESS) / SECOND


# Exact scores. A tally is (campaign, clicks, impressions).


def _exact(impressions: DataStream[Impression]) -> Table[str, dict[str, Any]]:
    shown = impressions.map_polars(_tally_impressions)
    first_clicks = (
        impressions.map_polars(_click_keys).key_by(lambda key: key).distinct(name="clicks")
    )
    tallies = shown.merge(first_clicks.map_polars(_tally_clicks)).key_by(_first)
    return tallies.aggregate(
        lambda: (0, 0),
        lambda totals, tally: _add_pairs(totals, tally[1:]),
        _add_pairs,
        finish=lambda totals: figures(*totals),
        name="totals",
    )


def _tally_impressions(frame: pl.DataFrame) -> list[tuple[str, int, int]]:
    return [(campaign, 0, count) for campaign, count in frame["campaign"].value_counts().rows()]


def _click_keys(frame: pl.DataFrame) -> list[bytes]:
    """A large dict is much quicker with bytes than with text, whose hashes it does not keep."""
    keys = frame.lazy().filter("click").select(_CLICK_KEY.cast(pl.Binary))
    return keys.collect().to_series().to_list()


def _tally_clicks(keys: pl.DataFrame) -> list[tuple[str, int, int]]:
    parts = keys["value"].cast(pl.String).str.splitn(" ", 3).struct
    campaigns = parts[2].str.head(parts[0].cast(pl.Int64))
    return [(campaign, count, 0) for campaign, count in campaigns.value_counts().rows()]


def _add_pairs(one: tuple[int, int], other: tuple[int, int]) -> tuple[int, int]:
    return one[0] + other[0], one[1] + other[1]


# Approximate scores. A total is (sketch of clicks, impressions).

_Sketched = tuple[sketch.Sketch, int]


def _sketched(impressions: DataStream[Impression]) -> Table[str, dict[str, Any]]:
    keyed = impressions.map_polars(_sketches).key_by(_first)
    return keyed.aggregate(_no_sketch, _add_sketch, _unite, finish=_estimates, name="sketches")


def _sketches(frame: pl.DataFrame, *also_by: str) -> list[tuple[Any, ...]]:
    groups = frame.group_by("campaign", *also_by, maintain_order=True)
    summaries = groups.agg(_CLICK_KEY.filter("click"), pl.len())
    return summaries.select("campaign", "key", "len", *also_by).rows()


def _no_sketch() -> _Sketched:
    return sketch.EMPTY, 0


def _add_sketch(total: _Sketched, group: tuple[Any, ...]) -> _Sketched:
    return _unite(total, (sketch.sketch_of(group[1]), group[2]))


def _unite(one: _Sketched, other: _Sketched) -> _Sketched:
    return sketch.union(one[0], other[0]), one[1] + other[1]


def _estimates(total: _Sketched) -> dict[str, Any]:
    return figures(min(sketch.estimate(total[0]), total[1]), total[1])


# Windows.


def _in_ticks(frame: pl.DataFrame, tick: int) -> pl.DataFrame:
    instant = pl.col("time").dt.epoch("us")
    return frame.with_columns((instant - instant % tick).cast(frame["time"].dtype))


def _groups(frame: pl.DataFrame) -> pl.DataFrame:
    click = pl.when("click").then(_CLICK_KEY).alias("click")
    return frame.group_by("time", "campaign", click, maintain_order=True).len("impressions")


def _scores_of_window(entries: list[Entry[tuple[str, str | None], int]]) -> list[Score]:
    clicks, impressions = Counter[str](), Counter[str]()
    for (campaign, click), count in entries:
        clicks[campaign] += click is not None
        impressions[campaign] += count
    return [Score(each, **figures(clicks[each], count)) for each, count in impressions.items()]


def _as_window_scores(window: Window[None, list[Score]]) -> list[WindowScore]:
    return [WindowScore(window.start, window.end, *score) for score in window.value]


def _tally_groups(held: Iterable[Held]) -> Tallies:
    tallies: Tallies = defaultdict(lambda: [0, 0])
    for (campaign, click), start, end, count in held:
        tally = tallies[start, end, campaign]
        tally[0] += click is not None
        tally[1] += count
    return dict(tallies)


def _tally_sketches(held: Iterable[Held]) -> Tallies:
    return {
        (start, end, campaign): [_estimates(total)["clicks"], total[1]]
        for campaign, start, end, total in held
    }
