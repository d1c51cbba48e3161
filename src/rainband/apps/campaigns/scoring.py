"""The flow steps that turn impressions into scores.

Every row is an impression. Within a campaign, a click counts once per cookie and product.
"""

import math

import polars as pl

from rainband.apps.campaigns import exact
from rainband.apps.campaigns.panels import show_totals
from rainband.apps.campaigns.results import Score, WindowScore
from rainband.apps.campaigns.sources import Impression
from rainband.flow import DataStream
from rainband.flow.times import DAY, SECOND, Duration, duration_micros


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
    if approximate:
        from rainband.apps.campaigns import estimates  # NumPy is slow to import.

    table = (estimates.totals if approximate else exact.totals)(impressions)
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
    """Return each campaign's score per tumbling window, when the window closes.

    The impressions must have times. See `tumbling` for `size` and `lateness`.
    """
    if approximate:
        from rainband.apps.campaigns import estimates

    # Times are rounded down so that rows can be pre-aggregated. If rows can be late, the rounding
    # is at most one second.
    tick = math.gcd(duration_micros(size, "A window's size"), DAY if lateness is None else SECOND)
    timed = impressions.map_polars(lambda df: _in_ticks(df, tick))
    return (estimates.windows if approximate else exact.windows)(timed, size, lateness, shows)


def _in_ticks(df: pl.DataFrame, tick: int) -> pl.DataFrame:
    instant = pl.col("time").dt.epoch("us")
    return df.with_columns((instant - instant % tick).cast(df["time"].dtype))
