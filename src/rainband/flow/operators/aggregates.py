"""Aggregates, and their combining before the shuffle."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from numbers import Number
from operator import add, itemgetter
from typing import Any

from rainband.flow.operators.base import (
    Collector,
    KeyedState,
    Moment,
    Nature,
    Onlooker,
    Operator,
    Setting,
    Stateful,
)
from rainband.flow.operators.ends import Prepare
from rainband.flow.operators.guard import Guard
from rainband.flow.operators.rows import Rows, rank
from rainband.flow.results import Entry
from rainband.state import plain


@dataclass(frozen=True)
class Aggregation:
    kind: str
    start: Callable[[], Any]
    add: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any] | None = None
    finish: Callable[[Any], Any] | None = None
    k: int | None = None

    def fold(self, guard: Guard, totals: dict[Any, Any], rows: Rows) -> list[Any]:
        add, records = self.add, rows.values
        return guard.fold(totals, rows, self.start, lambda total, at: add(total, records[at]))

    def result(self, total: Any) -> Any:
        return self.finish(plain.copy(total)) if self.finish else plain.copy(total)

    def glimpse(self, total: Any) -> Any:
        """As `result`, for one who will neither change it nor keep it."""
        return self.result(total) if self.finish else total


COUNTING = Aggregation("count", int, lambda count, _: count + 1, add)
LATEST = Aggregation("latest", lambda: None, lambda _, record: record)


def summing(amount_of: Callable[[Any], Any]) -> Aggregation:
    def add_amount(total: Any, record: Any) -> Any:
        if not isinstance(amount := amount_of(record), int | float | Number) or amount != amount:
            raise TypeError(f"cannot add up {amount!r}, which is not a number")
        return total + amount

    return Aggregation("sum", int, add_amount, add)


def keeping_top(k: int, score_of: Callable[[Any], Any]) -> Aggregation:
    """Ties go by the records' text, because combining loses their order."""

    merit = itemgetter(0, 1)

    def merge(best: list[Any], others: list[Any]) -> list[Any]:
        return sorted(best + others, key=merit)[-k:]

    def add(best: list[Any], record: Any) -> list[Any]:
        if (score := score_of(record)) is None or score != score:
            raise TypeError(f"cannot rank by {score!r}")
        if len(best) < k or score >= best[0][0]:
            insort(best, (score, repr(record), record), key=merit)
            del best[:-k]
        return best

    return Aggregation("top", list, add, merge, lambda best: [each[2] for each in best[::-1]], k)


def custom(
    start: Callable[[], Any],
    add: Callable[[Any, Any], Any],
    merge: Callable[[Any, Any], Any] | None,
    finish: Callable[[Any], Any] | None,
) -> Aggregation:
    def checked_add(total: Any, record: Any) -> Any:
        if (new_total := add(total, record)) is None and isinstance(total, list | set | dict):
            raise TypeError("add must return the total, even if it changes it in place")
        return new_total

    return Aggregation("aggregate", start, checked_add, merge, finish)


class _Combiner(Collector):
    """If nothing looks at the totals before the end, it combines from checkpoint to checkpoint."""

    def __init__(self, aggregation: Aggregation, guard: Guard, *, can_wait: bool) -> None:
        super().__init__()
        self._aggregation, self._guard, self._can_wait = aggregation, guard, can_wait
        self._totals = Counter[Any]()

    def add(self, rows: Rows) -> None:
        if self._aggregation is COUNTING:
            self._totals.update(rows.keys)
        else:
            super().add(rows)

    def take(self, *, is_checkpoint: bool) -> Rows:
        if rows := super().take(is_checkpoint=is_checkpoint):
            self._aggregation.fold(self._guard, self._totals, rows)
        if self._can_wait and not is_checkpoint:
            return Rows([])
        totals, self._totals = self._totals, Counter()
        return Rows(list(totals.values()), list(totals))


@dataclass
class Aggregating(Stateful):
    """Keeps a total for each key. With a `merge`, it is sent partial totals and not records."""

    aggregation: Aggregation
    can_wait: bool = field(default=False, kw_only=True)
    takes_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"aggregate": self.aggregation.kind, "k": self.aggregation.k}

    @property
    def minds_order(self) -> bool:
        return self.aggregation.merge is None

    def collector(self, guard: Guard) -> Collector:
        if self.minds_order:
            return Collector()
        return _Combiner(self.aggregation, guard, can_wait=self.can_wait)

    def view(self, key: Any) -> Any:
        totals = self.state.values
        return self.aggregation.result(totals[key]) if key in totals else None

    def _absorb(self, rows: Rows) -> list[Any]:
        totals, keys = self.state.values, rows.keys or []
        if (merge := self.aggregation.merge) is None:
            keys = self.aggregation.fold(self.guard, totals, rows)
            self.state.touch(keys)
            return keys
        touched = self.state.touched
        for key, partial in zip(keys, rows.values, strict=True):
            touched[key] = totals[key] = merge(totals[key], partial) if key in totals else partial
        return keys

    def _announce(self, ranked: Iterable[tuple[Any, Any]], row_of: Callable[[Any], Any]) -> Rows:
        rows, results = self.guard.apply(row_of, Rows.announced(self.number, ranked))
        return rows.with_values(results)


@dataclass
class Aggregate(Aggregating):
    gives_updates: bool = False
    is_read: bool = True
    onlookers: tuple[Onlooker, ...] = ()

    def __post_init__(self) -> None:
        self.takes_updates = self.aggregation is LATEST

    def fit(self, setting: Setting) -> Operator:
        feeds_keyed_sinks = all(
            isinstance(each, Prepare) and each.sink.is_keyed for each in setting.readers
        )
        gives_updates = setting.is_endless or feeds_keyed_sinks
        onlookers = tuple(each for each in setting.visitors if isinstance(each, Onlooker))
        is_visited = len(setting.visitors) > len(onlookers)
        return replace(
            self,
            gives_updates=gives_updates,
            is_read=bool(setting.readers),
            can_wait=not (gives_updates or is_visited or setting.is_call),
            onlookers=onlookers,
        )

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self.followers = list(filter(None, (each.follower(restore) for each in self.onlookers)))

    def glance(self) -> Iterator[Entry[Any, Any]]:
        """As `entries`, without the copies."""
        totals = self.state.values
        return map(Entry, totals, map(self.aggregation.glimpse, totals.values()))

    def nature(self, of_input: Nature) -> Nature:
        if of_input in (Nature.FINAL, Nature.CALL):
            return of_input
        return Nature.UPDATES if self.gives_updates else Nature.FINAL

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        changed = self._absorb(inputs[0])
        for follower in self.followers:
            follower.follow(self, moment, has_changed=bool(changed))
        if not self.is_read or not (self.gives_updates or moment.is_last):
            return Rows([])
        keys = set(changed) if self.gives_updates else self.state.values
        return self._announce(
            ((rank(key), key) for key in keys), lambda key: Entry(key, self.view(key))
        )
