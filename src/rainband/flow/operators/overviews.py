"""The operators that see a whole table, or a whole window, in one task."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from heapq import nlargest
from typing import Any

from rainband.flow.operators.base import KeyedState, Moment, Stateful
from rainband.flow.operators.rows import Rows, rank
from rainband.flow.results import Entry, Window
from rainband.state import plain


@dataclass
class TopOfTable(Stateful):
    """It keeps (score, value) for every key, since a leader's value may fall."""

    k: int
    score_of: Callable[[Any], Any]
    is_single = True

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._leaders = self._best(self.state.values)

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        scored, leaders = self.state.values, {entry.key for entry in self._leaders}
        candidates, has_fallen = set(leaders), False
        rows, scores = self.guard.apply(lambda entry: self.score_of(entry.value), inputs[0])
        for (key, value), score in zip(rows.values, scores, strict=True):
            has_fallen |= key in leaders and score < scored[key][0]
            self.state.put(key, (score, value))
            candidates.add(key)
        before, self._leaders = self._leaders, self._best(scored if has_fallen else candidates)
        ranked = [] if self._leaders == before else [((), plain.copy(self._leaders))]
        return Rows.announced(self.number, ranked)

    def _best(self, keys: Collection[Any]) -> list[Entry[Any, Any]]:
        """Of equal scores, the lower key wins."""
        scored = self.state.values
        best = nlargest(self.k, sorted(keys, key=rank), lambda key: scored[key][0])
        return [Entry(key, scored[key][1]) for key in best]


@dataclass
class AcrossKeys(Stateful):
    """It keeps nothing, since all the rows of one window come in one batch."""

    function: Callable[[list[Entry[Any, Any]]], Any]
    is_single = True

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        entries: dict[Any, list[Entry[Any, Any]]] = defaultdict(list)
        for key, start, end, value in inputs[0].values:
            entries[end, start].append(Entry(key, value))
        ranked = (
            ((end, start), Window(None, start, end, own)) for (end, start), own in entries.items()
        )
        rows, results = self.guard.apply(
            lambda window: window._replace(value=self.function(window.value)),
            Rows.announced(self.number, ranked),
        )
        return rows.with_values(results)
