"""The result rows. Saved states refer to these classes by module, name and field."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple


class Score(NamedTuple):
    campaign: str
    clicks: int
    impressions: int
    effectiveness: float


class WindowScore(NamedTuple):
    start: datetime
    end: datetime
    campaign: str
    clicks: int
    impressions: int
    effectiveness: float


def figures(counts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the numeric fields of a score, from the counts of clicks and impressions."""
    impressions = counts["impressions"]
    clicks = min(counts["clicks"], impressions)  # An estimate may be too high.
    return {"clicks": clicks, "impressions": impressions, "effectiveness": clicks / impressions}


def as_score(row: Mapping[str, Any]) -> Score:
    return Score(row["campaign"], **figures(row))


def as_window_score(row: Mapping[str, Any]) -> WindowScore:
    return WindowScore(row["start"], row["end"], *as_score(row))
