"""How far a live source is behind, as its metric "lag" gives it for each of its inputs."""

from typing import Any

_LIVE_SECS, _LIVE_RECORDS = 10, 10_000


def lag_of(secs: float | None, records: int | None, gaps: int, *, is_down: bool) -> dict[str, Any]:
    """None stands for what cannot be known."""
    is_behind = (secs or 0) > _LIVE_SECS or (records or 0) > _LIVE_RECORDS
    return {
        "behind_secs": None if secs is None else round(max(secs, 0.0), 3),
        "behind_records": records,
        "state": "reconnecting" if is_down else "catching up" if is_behind else "live",
        "gaps": gaps,
    }
