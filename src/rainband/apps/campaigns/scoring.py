"""The steps that turn impressions into scores.

Every row is an impression. A click counts once for each cookie and product in a campaign.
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
    """With `function`, `rainband call FUNCTION [CAMPAIGN]` asks for the scores so far.

    If it `shows`, they are on the dashboard.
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
    """The impressions need times. A window's scores come when it closes: see `tumbling`."""
    if approximate:
        from rainband.apps.campaigns import estimates

    # Rows are grouped first, but where they can be late, only within a second of one another.
    tick = math.gcd(duration_micros(size, "A window's size"), DAY if lateness is None else SECOND)
    timed = impressions.map_polars(lambda frame: _in_ticks(frame, tick))
    return (estimates.windows if approximate else exact.windows)(timed, size, lateness, shows)


def _in_ticks(frame: pl.DataFrame, tick: int) -> pl.DataFrame:
    instant = pl.col("time").dt.epoch("us")
    return frame.with_columns((instant - instant % tick).cast(frame["time"].dtype))
