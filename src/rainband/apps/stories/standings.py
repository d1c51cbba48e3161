"""Puts the stories that the ranking keeps in order."""

import math
from bisect import insort
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rainband.apps.stories.growth import Tally
from rainband.apps.stories.kernels import Floats, Ints
from rainband.apps.stories.ranking import Ranking
from rainband.apps.stories.results import Corroboration, Story
from rainband.apps.stories.story import Dossier
from rainband.apps.stories.terms import Tokenizer

FADING_HOURS = 2
"""In a live stream, a story's score fades by a factor of e in so long after its peak."""
CORROBORATED_WEIGHT = 3

Marks = Mapping[str, Corroboration]
"""By the story's id."""


class Standing(NamedTuple):
    score: float
    story: int
    dossier: Dossier


class Standings:
    """Asking changes nothing."""

    def __init__(
        self, ranking: Ranking, tokenizer: Tokenizer, rarity_of: Callable[[Ints], Floats]
    ) -> None:
        self.ranking = ranking
        self._tokenizer, self._rarity_of = tokenizer, rarity_of
        self._scores: dict[int, tuple[Tally, int, float]] = {}
        """Scoring reads the sample, so a score is kept with the tally and sample size it is for."""

    def best(
        self,
        count: int,
        marks: Marks | None = None,
        is_wanted: Callable[[Dossier], bool] = lambda _: True,
        *,
        as_of_now: bool = False,
    ) -> list[Standing]:
        """Of all time, or with each score faded since its peak."""
        dossiers, now = self.ranking.dossiers(), self.ranking.now if as_of_now else None
        self._scores = {story: self._scores[story] for story in self._scores.keys() & dossiers}
        weights = {
            story: self._weight(story, dossier, (marks or {}).get(dossier.id), now)
            for story, dossier in dossiers.items()
        }
        bounds = {story: weights[story] * each.best_score for story, each in dossiers.items()}
        best: list[Standing] = []
        for story in sorted(bounds, key=bounds.__getitem__, reverse=True) if count else ():
            if len(best) == count and bounds[story] < best[-1].score:
                break
            if (dossier := dossiers[story]).sample and is_wanted(dossier):
                score = weights[story] * self._score(story, dossier)
                insort(best, Standing(score, story, dossier), key=_order)
                del best[count:]
        return best

    def describe(self, standing: Standing) -> Story:
        return standing.dossier.describe(standing.score, self._tokenizer, self._rarity_of)

    def _weight(
        self, story: int, dossier: Dossier, mark: Corroboration | None, now: float | None
    ) -> float:
        if now is None:
            return CORROBORATED_WEIGHT if mark else 1
        hours = dossier.hours_since_peak(now, self.ranking.end - story)
        if mark:  # It is news again.
            hours = min(hours, abs(now - mark.time.timestamp()) / 3600)
        return math.exp(-hours / FADING_HOURS) * (CORROBORATED_WEIGHT if mark else 1)

    def _score(self, story: int, dossier: Dossier) -> float:
        tally, sampled, score = self._scores.get(story, (None, 0, 0.0))
        if tally is not dossier.tally or sampled != len(dossier.sample):
            score = dossier.score(self._tokenizer)
            self._scores[story] = dossier.tally, len(dossier.sample), score
        return score


def _order(standing: Standing) -> tuple[float, ...]:
    return -standing.score, *standing.dossier.seniority(standing.story)
