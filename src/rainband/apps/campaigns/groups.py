"""Sums up a frame of impressions in Polars, so that Python sees only groups and clicks."""

from datetime import datetime
from typing import NamedTuple

import polars as pl

# Saved states hold these keys. UTF-8 never has the byte between the two ids.
CLICK_KEY = pl.col("cookie").cast(pl.Binary) + b"\xff" + pl.col("product").cast(pl.Binary)


class Group(NamedTuple):
    campaign: str
    impressions: int
    clicks: list[bytes]
    """A key for each, repeats included."""
    time: datetime | None = None


def groups_of(frame: pl.DataFrame, *, by_time: bool = False) -> list[Group]:
    """Those `by_time` are in the order of the rows."""
    rows, by = frame.lazy(), ["campaign", "time"] if by_time else ["campaign"]
    queries = [
        rows.group_by(by, maintain_order=by_time).len(),
        rows.filter("click").select(*by, CLICK_KEY).group_by(by).all(),
    ]
    shown, clicked = (each.rows() for each in pl.collect_all(queries, engine="streaming"))
    clicks = {row[:-1]: row[-1] for row in clicked}
    return [Group(row[0], row[-1], clicks.get(row[:-1], []), *row[1:-1]) for row in shown]
