"""The stories that matter as of the latest post: those that are kept, and those that have risen.

There are thousands, and few are ever looked at. So their figures are arrays, and a dossier is
brought up to date only when it is asked for. Nothing here changes what it was made from.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.judging.dossier import Dossier, best_scores, is_sampled
from rainband.apps.stories.judging.growth import (
    GROWTH_POSTS,
    GROWTH_SECS,
    PEAK,
    PEAKED_AT,
    SIZE,
    Tally,
)
from rainband.apps.stories.support.kernels import Floats, Ints
from rainband.connectors.posts.post import Event


class Recent(NamedTuple):
    """Posts that are in no dossier yet, with each one's story and its tally at that post."""

    posts: Sequence[Event]
    stories: Ints
    tallies: Floats


class Contenders:
    """A row for each story. It holds only until the ranking takes in another post."""

    def __init__(
        self,
        kept: Mapping[int, Dossier],
        recent: Recent,
        first_posts: Mapping[int, Event],
        least_peak: float,
    ) -> None:
        self._kept, self._recent, self._first_posts = kept, recent, first_posts
        order = recent.stories.argsort(kind="stable")
        active, begins, counts = np.unique(
            recent.stories[order], return_index=True, return_counts=True
        )
        latest = recent.tallies[order[begins + counts - 1]]
        known = np.fromiter(kept, np.int64, len(kept))
        is_rising = (latest[:, SIZE] > 1) & (latest[:, PEAK] > least_peak)
        matters, is_idle = is_rising | np.isin(active, known), ~np.isin(known, active)
        idle = chain.from_iterable(kept[story].tally for story in known[is_idle].tolist())

        self.stories: Ints = np.append(active[matters], known[is_idle])
        """The number of each one's first post."""
        self.tallies: Floats = np.append(latest[matters], np.fromiter(idle, float)).reshape(
            -1, len(Tally._fields)
        )
        ranks = recent.tallies[order, SIZE].astype(np.int64) - 1
        self._places = order
        self._ranks = np.where(is_sampled(ranks, latest[:, SIZE].repeat(counts)), ranks, -1)
        self._spans = np.stack([begins, begins + counts], 1)[matters]
        """For the stories that have recent posts, where those are in `_places` and `_ranks`."""

    def __len__(self) -> int:
        return len(self.stories)

    @cached_property
    def ids(self) -> list[str]:
        kept, first_posts = self._kept, self._first_posts
        return [(kept.get(story) or first_posts[story]).id for story in self.stories.tolist()]

    @property
    def best_scores(self) -> Floats:
        return best_scores(self.tallies)

    def hours_since_peak(self, now: float, next_post: int) -> Floats:
        hours = abs(now - self.tallies[:, PEAKED_AT]) / GROWTH_SECS
        return np.where(np.isnan(hours), (next_post - self.stories) / GROWTH_POSTS, hours)

    def dossier(self, row: int) -> Dossier:
        story = int(self.stories[row])
        if row >= len(self._spans):
            return self._kept[story]
        tally = Tally(*self.tallies[row].tolist())
        if kept := self._kept.get(story):
            dossier = kept.grown_to(tally)
        else:
            dossier = Dossier((first := self._first_posts[story]).id, tally, {})
            dossier.add([first], [0])
        begin, end = self._spans[row].tolist()
        posts = map(self._recent.posts.__getitem__, self._places[begin:end].tolist())
        dossier.add(posts, self._ranks[begin:end].tolist())
        return dossier
