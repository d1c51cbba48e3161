"""Joins of two streams, across batches."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from rainband.flow.operators.base import KeyedState, Moment, Stateful
from rainband.flow.operators.rows import Rows, rank
from rainband.flow.operators.timers import Timers
from rainband.flow.results import Pair
from rainband.state import plain

_LEFT, _RIGHT = 0, 1


@dataclass
class Join(Stateful):
    """A key's state is [lefts, rights, answered].

    Each side is a list of (arrival, record), oldest first. A right record matches all the lefts
    that are held, so those that have had a row are always the first `answered`.
    """

    keeps_unmatched: bool
    lifetime: int | None
    takes_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"left join": self.keeps_unmatched}

    @property
    def is_timed(self) -> bool:
        return self.lifetime is not None

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._timers = Timers()
        for key in self.state.values:
            self._set_timer(key)

    def view(self, key: Any) -> Any:
        held = self.state.values.get(key)
        return held and plain.copy(Pair(*([record for _, record in side] for side in held[:2])))

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        alone = [
            each
            for key in self._timers.take_due(moment.time)
            for each in self._expire(key, moment.time)
        ]
        rows = Rows.gather(
            each.with_values([(side, record) for record in each.values])
            for side, each in enumerate(inputs)
        )
        arrivals = zip(rows.keys or (), rows.values, strict=True)
        pairs = rows.expand(
            [self._match(key, side, record, moment.time) for key, (side, record) in arrivals]
        )
        if moment.is_last:
            for key, held in self.state.values.items():
                alone += self._answer_alone(key, len(held[_LEFT]))
        return Rows.gather([pairs, Rows.announced(self.number, alone)])

    def _match(self, key: Any, side: int, record: Any, now: int) -> list[Pair[Any, Any]]:
        is_new = key not in self.state.values
        lefts, rights, _ = held = self.state.values.setdefault(key, [[], [], 0])
        held[side].append((now, record))
        self.state.touch([key])
        if is_new:
            self._set_timer(key)
        if rights:
            held[2] = len(lefts)
        if side == _RIGHT:
            return [Pair(left, record) for _, left in lefts]
        return [Pair(record, right) for _, right in rights]

    def _expire(self, key: Any, now: int) -> list[tuple[Any, Any]]:
        lefts, rights, _ = held = self.state.values[key]
        oldest = now - (self.lifetime or 0)
        old_lefts, old_rights = (
            bisect_right(side, oldest, key=itemgetter(0)) for side in (lefts, rights)
        )
        alone = list(self._answer_alone(key, old_lefts))
        del lefts[:old_lefts], rights[:old_rights]
        held[2] = max(held[2] - old_lefts, 0)
        self.state.touch([key])
        if lefts or rights:
            self._set_timer(key)
        else:
            self.state.pop(key)
        return alone

    def _answer_alone(self, key: Any, count: int) -> Iterator[tuple[Any, Any]]:
        """Yield, with their ranks, the rows of those among the first lefts that had no match."""
        lefts, _, answered = held = self.state.values[key]
        if self.keeps_unmatched and answered < count:
            held[2] = count
            self.state.touch([key])
            for number in range(answered, count):
                yield (rank(key), lefts[number][0], number), Pair(lefts[number][1], None)

    def _set_timer(self, key: Any) -> None:
        if self.lifetime:
            arrival = min(side[0][0] for side in self.state.values[key][:2] if side)
            self._timers.set(key, arrival + self.lifetime)
