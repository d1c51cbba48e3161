"""The figures of the best events that have ended."""

import numpy as np

from rainband.apps.stories.events.counters import EVENT, HOUR_POSTS, HOUR_SECS
from rainband.apps.stories.ranking.scoring import NEWS, score_events
from rainband.apps.stories.support.kernels import Flags, Floats, Ints, Records
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.support.storage import as_records, as_rows

KEPT_NEWS = 5000
KEPT_OTHERS = 3000
KEPT_PER_DAY = 3
"""The best of each day are the last to go, so that a quiet day can still be listed."""
DAY_SECS = 24 * HOUR_SECS
_KEEPING_HOURS = 12
"""In a live stream, an event's claim to be kept fades by a factor of e in so long."""


class Archive(Saveable):
    saved = ("_rows",)

    def __init__(self, *, is_live: bool) -> None:
        self._is_live = is_live
        self._rows = as_rows(np.zeros(0, EVENT))

    @property
    def events(self) -> Records:
        return as_records(self._rows, EVENT)

    def add(self, ended: Records, now: float, next_post: int) -> None:
        rows = np.concatenate([self._rows, as_rows(ended)[ended["posts"] > 1]])
        events = as_records(rows, EVENT)
        kinds, scores = score_events(events, np.zeros(len(events), np.bool_))
        claims = np.log(scores)
        if self._is_live:
            claims -= hours_since_peak(events, now, next_post) / _KEEPING_HOURS
        is_news = kinds == NEWS
        is_best_of_day = is_news & _are_best_of_day(events, scores)
        order = np.lexsort([events["key"], -claims, ~is_best_of_day])
        kept = np.append(order[is_news[order]][:KEPT_NEWS], order[~is_news[order]][:KEPT_OTHERS])
        self._rows = rows[kept]


def hours_since_peak(events: Records, now: float, next_post: int) -> Floats:
    hours = abs(now - events["peaked_at"]) / HOUR_SECS
    untimed = (next_post - events["key"]) / HOUR_POSTS
    return np.asarray(np.where(np.isnan(hours), untimed, hours))


def _are_best_of_day(events: Records, scores: Floats) -> Flags:
    days = np.nan_to_num(events["began_at"] // DAY_SECS)
    order: Ints = np.lexsort([events["key"], -scores, days])
    are_best = np.empty(len(events), np.bool_)
    are_best[order] = np.arange(len(order)) - days[order].searchsorted(days[order]) < KEPT_PER_DAY
    return are_best
