"""Makes the totals of sliding windows from those of their panes."""

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from rainband.flow.operators.by_key import grouped
from rainband.flow.operators.timers import Timers
from rainband.flow.times import NEVER

Pane = tuple[Any, ...]
"""The records of one key that are in the same windows: the key, and the starts of the first and
the last of those windows. If a record can be in only one, the start is given once."""
Totals = dict[Any, Any]

_key_of, _first_of, _last_of = itemgetter(0), itemgetter(1), itemgetter(-1)


class PaneMerger:
    """Goes through the windows in order. A pane must be complete when its first window is reached.

    From then until its last window, a pane is in a leaf of a segment tree over time. A window
    merges about log(overlaps) nodes, earliest first, and shares them with its neighbours.
    """

    def __init__(
        self,
        totals: Mapping[Pane, Any],
        every: int,
        overlaps: int,
        merged: Callable[[Totals, Totals], Totals],
    ) -> None:
        """`merged` must change neither of its arguments."""
        self._totals, self._every, self._overlaps, self._merged = totals, every, overlaps, merged
        self._waiting = Timers()
        self._next_start = NEVER
        self._panes_by_leaf: dict[int, list[Pane]] = {}
        self._levels: list[dict[int, Totals]] = [{} for _ in range(overlaps.bit_length())]
        """Node n of level k has the totals of 2**k leaves, from the leaf n * 2**k."""
        self._finished: list[Pane] = []

    def add(self, panes: list[Pane], not_before: int = NEVER) -> None:
        """Take new panes, and leave them out of the windows that start before `not_before`."""
        firsts = list(map(_first_of, panes))
        if min(firsts, default=not_before) < not_before:
            firsts = [max(first, not_before) for first in firsts]
        self._waiting.set_all(panes, firsts)

    def windows_before(self, stop: int) -> Iterator[tuple[int, Totals]]:
        """Yield the start and the totals of each next window that starts before `stop`."""
        panes, firsts = self._waiting.take_due_with_times(stop - 1)
        for first, group in groupby(zip(panes, firsts, strict=True), itemgetter(1)):
            yield from self._advance(first)
            self._next_start = first
            self._plant([pane for pane, _ in group])
        yield from self._advance(stop)

    def take_finished(self) -> list[Pane]:
        """Return the panes whose last window has been yielded."""
        finished, self._finished = self._finished, []
        return finished

    def _plant(self, panes: list[Pane]) -> None:
        leaves = self._levels[0]
        for last, group in grouped(map(_last_of, panes), panes).items():
            leaf = last // self._every
            self._panes_by_leaf.setdefault(leaf, []).extend(group)
            totals = dict(zip(map(_key_of, group), map(self._totals.get, group), strict=True))
            if len(totals) < len(group):  # `not_before` gave panes of one key the same windows.
                totals = self._merged_by_first(group)
            leaves[leaf] = self._merged(leaves.get(leaf, {}), totals)
            for level, nodes in enumerate(self._levels[1:], 1):
                nodes.pop(leaf >> level, None)

    def _merged_by_first(self, panes: list[Pane]) -> Totals:
        totals: Totals = {}
        for _, group in sorted(grouped(map(_first_of, panes), panes).items()):
            totals = self._merged(totals, {pane[0]: self._totals[pane] for pane in group})
        return totals

    def _advance(self, stop: int) -> Iterator[tuple[int, Totals]]:
        while self._panes_by_leaf and (start := self._next_start) < stop:
            leaf = start // self._every
            yield start, self._range(leaf, leaf + self._overlaps)
            self._next_start += self._every
            self._finished += self._panes_by_leaf.pop(leaf, ())
            for level, nodes in enumerate(self._levels):
                nodes.pop(leaf >> level, None)
                if not self._panes_by_leaf:
                    nodes.clear()

    def _range(self, begin: int, end: int) -> Totals:
        totals: Totals = {}
        while begin < end:
            alignment = begin & -begin or end - begin
            level = min(alignment, end - begin).bit_length() - 1
            totals = self._merged(totals, self._node(level, begin >> level))
            begin += 1 << level
        return totals

    def _node(self, level: int, number: int) -> Totals:
        nodes = self._levels[level]
        if level and number not in nodes:
            halves = self._node(level - 1, 2 * number), self._node(level - 1, 2 * number + 1)
            nodes[number] = self._merged(*halves)
        return nodes.get(number, {})
