"""Refuses new files that go back further than their reader remembers ids.

If they overlap earlier ones, as a rolling export does, their repeats would pass for new posts.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from datetime import UTC, datetime

from rainband.connectors.posts.post import Event, seconds_of
from rainband.core.errors import UsageError

Trail = list[tuple[int, float]]
"""Some moments, oldest first: how many events had moved time on, and to when."""

OPENING_EVENTS = 10
"""So many must be too old, since a few times are often wrong."""
_MOMENTS = 32


def extended(trail: Trail, events: Sequence[Event], memory: int) -> Trail:
    """Of the moments that are more than `memory` events ago, it keeps only the last."""
    count, latest = trail[-1] if trail else (0, 0.0)
    if (last := _seconds(events[-1])) <= latest or math.isnan(last):
        return trail
    count += len(events) - bisect_right(events, latest, key=_seconds)
    is_crowded = len(trail) > 1 and trail[-1][0] - trail[-2][0] < memory / _MOMENTS
    trail = [*trail[: len(trail) - is_crowded], (count, last)]
    while len(trail) > 1 and trail[1][0] < count - memory:
        del trail[0]
    return trail


def refuse_forgotten(trail: Trail, opening: Sequence[Event], memory: int) -> None:
    if not trail or trail[0][0] >= trail[-1][0] - memory:
        return
    if sum(secs < trail[0][1] for secs in seconds_of(opening)) == OPENING_EVENTS:
        reach = datetime.fromtimestamp(trail[0][1], UTC)
        raise UsageError(
            f"The new files go back to before {reach:%Y-%m-%d %H:%M} UTC, where this state can no "
            "longer tell which posts it has had: leave the older posts out, or use a new state."
        )


def _seconds(event: Event) -> float:
    return seconds_of([event])[0]
