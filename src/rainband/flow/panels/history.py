"""How a table's leading values have changed, over the whole of its life, in bounded space."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest
from operator import itemgetter
from typing import Any

from rainband.flow.operators.aggregates import Aggregate
from rainband.flow.operators.base import KeyedState, Moment, Onlooker, Stateful
from rainband.flow.operators.rows import Rows
from rainband.flow.panels.cells import name_of, number_of
from rainband.flow.panels.digests import MAX_POINTS, MAX_SERIES, RowFunction, chart
from rainband.flow.times import NEVER, SECOND

Line = tuple[tuple[int, float | None], ...]

_SHORTEST_GAP = SECOND // 2
_GAP_PER_KEY = 100
"""In microseconds. Finding the leaders takes about a hundredth of that."""
_GAPS_PER_LIFE = MAX_POINTS // 2


@dataclass
class Trace(Onlooker):
    """It gives (score, name, line) for the leaders of each task."""

    part: str
    y_of: RowFunction
    score_of: RowFunction

    def follower(self, restore: Callable[[str], KeyedState]) -> "_History":
        return _History(self, restore(self.part))

    def visit(self, rows: Rows, host: Stateful) -> Rows:
        assert isinstance(host, Aggregate)
        (history,) = (
            each
            for each in host.followers
            if isinstance(each, _History) and each.trace.part == self.part
        )
        _, found = self.guard.apply(lambda _: history.lines(host), rows)
        return Rows([(score, name_of(key), line) for each in found for score, key, line in each])


def draw(leaders: Iterable[tuple[float, str, Line]]) -> dict[str, Any]:
    best = nlargest(MAX_SERIES, leaders, itemgetter(0, 1))
    return chart({name: line for _, name, line in best}, is_time=True)


class _History:
    """A key's line is saved in that key's shard, so it follows the key to another task."""

    def __init__(self, trace: Trace, state: KeyedState) -> None:
        self.trace, self._state = trace, state
        ends = (line[-1][0] for line in state.values.values())
        self._changed_at = max(ends, default=NEVER)
        self._due_at, self._has_news = NEVER, False

    def follow(self, table: Aggregate, moment: Moment, *, has_changed: bool) -> None:
        if has_changed or (self._changed_at == NEVER and table.state.values):
            self._changed_at, self._has_news = moment.time, True
        if self._has_news and (moment.time >= self._due_at or moment.is_last):
            with suppress(Exception):  # Whoever looks at the panel is told of it.
                self._sample(table)
            began = min((line[0][0] for line in self._state.values.values()), default=moment.time)
            self._has_news = False
            self._due_at = moment.time + max(
                _SHORTEST_GAP,
                _GAP_PER_KEY * len(table.state.values),
                (moment.time - began) // _GAPS_PER_LIFE,
            )

    def lines(self, table: Aggregate) -> list[tuple[float, Any, Line]]:
        """Each ends with its value as it is now."""
        score_of, now = self.trace.score_of, self._changed_at
        scored = ((number_of(score_of(entry)) or 0, entry) for entry in table.glance())
        lines = []
        for score, entry in nlargest(MAX_SERIES, scored, itemgetter(0)):
            before = (each for each in self._state.values.get(entry.key, ()) if each[0] < now)
            lines.append((score, entry.key, (*before, (now, number_of(self.trace.y_of(entry))))))
        return lines

    def _sample(self, table: Aggregate) -> None:
        lines = {key: line for _, key, line in self.lines(table)}
        for key in self._state.values.keys() - lines.keys():
            self._state.pop(key)
        for key, line in lines.items():
            self._state.put(key, _thinned(line) if len(line) >= MAX_POINTS else line)


def _thinned(line: Line) -> Line:
    gap = (line[-1][0] - line[0][0]) // _GAPS_PER_LIFE + 1
    return (line[0], *{(x - line[0][0]) // gap: (x, y) for x, y in line[1:]}.values())
