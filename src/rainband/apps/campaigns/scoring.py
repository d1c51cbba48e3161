"""The flow steps that turn impressions into scores.

Every row is an impression. Within a campaign, a click counts once per cookie and product.
"""

import polars as pl

from rainband import agg
from rainband.apps.campaigns import format_1
from rainband.apps.campaigns.panels import expose_totals, show_totals, show_windows
from rainband.apps.campaigns.results import Score, WindowScore, as_score, as_window_score
from rainband.apps.campaigns.sources import Impression
from rainband.flow import DataStream
from rainband.flow.times import Duration

# Saved states hold these values, or their hashes. The separator byte never occurs in UTF-8.
_CLICK = pl.when("click").then(
    pl.col("cookie").cast(pl.Binary) + b"\xff" + pl.col("product").cast(pl.Binary)
)


def score_campaigns(
    impressions: DataStream[Impression],
    *,
    approximate: bool = False,
    function: str | None = None,
    shows: bool = False,
) -> DataStream[Score]:
    """Return each campaign's score over the whole stream.

    Args:
        approximate: Estimate the distinct clicks with HyperLogLog.
        function: Expose the current scores to `rainband call FUNCTION [CAMPAIGN]`.
        shows: Show the scores on the dashboard.
    """
    name = "sketches" if approximate else "totals"
    totals = impressions.key_by("campaign").agg(**_counts(approximate), name=name)
    format_1.migrate_to(totals, name)
    if function:
        expose_totals(totals, function)
    if shows:
        show_totals(totals)
    return totals.map(as_score)


def score_windows(
    impressions: DataStream[Impression],
    size: Duration,
    *,
    approximate: bool = False,
    lateness: Duration | None = None,
    shows: bool = False,
) -> DataStream[WindowScore]:
    """Return each campaign's score per tumbling window, when the window closes.

    The impressions must have times. See `tumbling` for `size` and `lateness`.
    """
    name = "sketches" if approximate else "scores"
    by_campaign = impressions.key_by("campaign")
    windows = by_campaign.tumbling(size, time="time", lateness=lateness, name="window")
    totals = windows.agg(**_counts(approximate), name=name)
    format_1.migrate_to(totals, name)
    if shows:
        show_windows(totals)
    return totals.map(as_window_score)


def _counts(approximate: bool) -> dict[str, agg.Aggregation]:
    count_distinct = agg.approx_count_distinct if approximate else agg.count_distinct
    return {"clicks": count_distinct(_CLICK), "impressions": agg.count()}
