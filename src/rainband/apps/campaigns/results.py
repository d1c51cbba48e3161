"""The rows of the results."""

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


def figures(clicks: int, impressions: int) -> dict[str, Any]:
    return {
        "clicks": clicks,
        "impressions": impressions,
        "effectiveness": clicks / max(impressions, 1),
    }
