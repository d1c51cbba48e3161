"""Pre-aggregates a DataFrame of impressions in Polars, so Python handles only groups and clicks."""

from datetime import datetime
from typing import NamedTuple

import polars as pl

# Saved states hold these keys. The separator byte never occurs in UTF-8.
CLICK_KEY = pl.col("cookie").cast(pl.Binary) + b"\xff" + pl.col("product").cast(pl.Binary)


class Group(NamedTuple):
    campaign: str
    impressions: int
    clicks: list[bytes]
    """The `CLICK_KEY` of every click, including duplicates."""
    time: datetime | None = None


# Returns one group per campaign, or with `by_time` per campaign and time. Leave the docstring as
# it is: it is part of stored operator fingerprints.
def groups_of(df: pl.DataFrame, *, by_time: bool = False) -> list[Group]:
    """Those `by_time` are in the order of the rows."""
    rows, by = df.lazy(), ["campaign", "time"] if by_time else ["campaign"]
    queries = [
        rows.group_by(by, maintain_order=by_time).len(),
        rows.filter("click").select(*by, CLICK_KEY).group_by(by).all(),
    ]
    impressions, clicked = (result.rows() for result in pl.collect_all(queries, engine="streaming"))
    clicks = {row[:-1]: row[-1] for row in clicked}
    return [Group(row[0], row[-1], clicks.get(row[:-1], []), *row[1:-1]) for row in impressions]
