"""Puts the stories that the ranking keeps in order."""

from bisect import insort
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.judging.contenders import Contenders
from rainband.apps.stories.judging.dossier import Dossier, Exhibits
from rainband.apps.stories.judging.ranking import Ranking
from rainband.apps.stories.results import Corroboration, Story
from rainband.apps.stories.support.kernels import Floats, Ints
from rainband.apps.stories.words.terms import Tokenizer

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
        self._merits: dict[int, tuple[Exhibits, float | None]] = {}
        """A merit is slow to find, and a large story's sample seldom changes."""

    def best(
        self,
        count: int,
        marks: Marks | None = None,
        is_wanted: Callable[[Dossier], bool] = lambda _: True,
        *,
        has_wanted_id: Callable[[str], bool] | None = None,
        as_of_now: bool = False,
    ) -> list[Standing]:
        """Of all time, or with each score faded since its peak."""
        contenders = self.ranking.contenders()
        if len(self._merits) > len(contenders):
            self._merits.clear()
        weights = self._weights(contenders, marks or {}, as_of_now=as_of_now)
        bounds = weights * contenders.best_scores
        rows: Iterable[int] = (-bounds).argsort().tolist() if count else []
        if has_wanted_id:
            rows = (row for row in rows if has_wanted_id(contenders.ids[row]))
        best: list[Standing] = []
        for row in rows:
            if len(best) == count and bounds[row] < best[-1].score:
                break
            if (dossier := contenders.dossier(row)).sample and is_wanted(dossier):
                story = int(contenders.stories[row])
                score = float(weights[row]) * self._score(story, dossier)
                insort(best, Standing(score, story, dossier), key=_order)
                del best[count:]
        return best

    def describe(self, standing: Standing) -> Story:
        return standing.dossier.describe(standing.score, self._tokenizer, self._rarity_of)

    def _weights(self, contenders: Contenders, marks: Marks, *, as_of_now: bool) -> Floats:
        marked_at = np.full(len(contenders), np.nan)
        for row, story in enumerate(contenders.ids if marks else ()):
            if story in marks:
                marked_at[row] = marks[story].time.timestamp()
        weights = np.where(np.isnan(marked_at), 1.0, CORROBORATED_WEIGHT)
        if not as_of_now:
            return weights
        now = self.ranking.now
        hours = contenders.hours_since_peak(now, self.ranking.end)
        hours = np.fmin(hours, abs(now - marked_at) / 3600)  # A mark makes it news again.
        return np.asarray(weights * np.exp(-hours / FADING_HOURS))

    def _score(self, story: int, dossier: Dossier) -> float:
        exhibits = dossier.exhibits()
        if story not in self._merits or self._merits[story][0] != exhibits:
            self._merits[story] = exhibits, dossier.merit(exhibits, self._tokenizer)
        return dossier.score(self._merits[story][1])


def _order(standing: Standing) -> tuple[float, ...]:
    return -standing.score, *standing.dossier.seniority(standing.story)
