"""The result rows. Saved states refer to these classes by module, name and field."""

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
    """Return the numeric fields of a score."""
    return {
        "clicks": clicks,
        "impressions": impressions,
        "effectiveness": clicks / max(impressions, 1),
    }
