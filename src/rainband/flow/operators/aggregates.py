"""Aggregates by key, their combining before the shuffle, and aggregates across all keys."""

from abc import abstractmethod
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import repeat
from numbers import Number
from operator import add, itemgetter
from typing import Any, Self

from rainband.flow.operators.base import (
    BatchContext,
    ChangelogMode,
    KeyedState,
    PanelQuery,
    PlanContext,
    ShuffleBuffer,
    Stateful,
)
from rainband.flow.operators.by_key import sorted_by_key
from rainband.flow.operators.endpoints import Prepare
from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import AFTER_ALL_RECORDS, Rows
from rainband.flow.results import Entry, Window
from rainband.flow.source import DELETED
from rainband.flow.times import timestamp_micros
from rainband.state import plain

_CUSTOM = "aggregate"
_MAX_DEFERRED_KEYS = 100_000
"""More would hold memory, and leave too much work for the checkpoint."""


@dataclass(frozen=True)
class Aggregation:
    kind: str
    start: Callable[[], Any]
    add: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any] | None = None
    finish: Callable[[Any], Any] | None = None
    k: int | None = None

    def fold(self, error_handler: ErrorHandler, totals: dict[Any, Any], rows: Rows) -> list[Any]:
        return error_handler.fold(totals, rows, self.start, self.add)

    def single_totals(self, error_handler: ErrorHandler, rows: Rows) -> tuple[Rows, list[Any]]:
        """Return the rows that can be added to an empty total, and those totals."""
        if self.kind == COUNT.kind:
            return rows, [1] * len(rows)
        start, add = self.start, self.add
        return error_handler.apply(lambda record: add(start(), record), rows)

    def merge_into(
        self, totals: dict[Any, Any], keys: Iterable[Any], others: Iterable[Any]
    ) -> None:
        merge = self.merge
        assert merge is not None
        for key, other in zip(keys, others, strict=True):
            totals[key] = merge(totals[key], other) if key in totals else other

    def merged(self, totals: dict[Any, Any], others: dict[Any, Any]) -> dict[Any, Any]:
        """Like `merge_into`, but changes nothing. The result may share parts with the arguments."""
        if not (totals and others):
            return totals or others
        assert self.merge is not None
        shared = totals.keys() & others.keys()
        arguments = [list(map(side.__getitem__, shared)) for side in (totals, others)]
        if self.kind == _CUSTOM:  # Its `merge` may change one total, and adopt parts of the other.
            arguments = [
                own if plain.are_scalars(own) else list(map(plain.copy, own)) for own in arguments
            ]
        merged = totals | others
        merged.update(zip(shared, map(self.merge, *arguments), strict=True))
        return merged

    def result(self, total: Any) -> Any:
        return self.finish(plain.copy(total)) if self.finish else plain.copy(total)

    def peek(self, total: Any) -> Any:
        """Like `result`, but without the copy, for a caller that neither changes nor keeps it."""
        return self.result(total) if self.finish else total


# The lambdas and inner functions of these aggregations are fingerprinted. Changing their code,
# messages or the names that they use changes the digests in saved states.
COUNT = Aggregation("count", int, lambda count, _: count + 1, add)
LATEST = Aggregation("latest", lambda: None, lambda _, record: record)


def sum_aggregation(amount_of: Callable[[Any], Any]) -> Aggregation:
    def add_amount(total: Any, record: Any) -> Any:
        if not isinstance(amount := amount_of(record), int | float | Number) or amount != amount:
            raise TypeError(f"cannot add up {amount!r}, which is not a number")
        return total + amount

    return Aggregation("sum", int, add_amount, add)


def top_aggregation(k: int, score_of: Callable[[Any], Any]) -> Aggregation:
    """Keep the `k` best records. Ties are broken by `repr`, because combining loses the order."""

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

    return Aggregation(
        "top", list, add, merge, lambda best: [scored[2] for scored in best[::-1]], k
    )


def custom_aggregation(
    start: Callable[[], Any],
    add: Callable[[Any, Any], Any],
    merge: Callable[[Any, Any], Any] | None,
    finish: Callable[[Any], Any] | None,
) -> Aggregation:
    def checked_add(total: Any, record: Any) -> Any:
        if (new_total := add(total, record)) is None and isinstance(total, list | set | dict):
            raise TypeError("add must return the total, even if it changes it in place")
        return new_total

    return Aggregation(_CUSTOM, start, checked_add, merge, finish)


class _Combiner(ShuffleBuffer):
    """Pre-aggregates before the shuffle. With `can_defer`, it sends totals only at checkpoints."""

    def __init__(
        self, aggregation: Aggregation, error_handler: ErrorHandler, *, can_defer: bool
    ) -> None:
        super().__init__()
        self._aggregation, self._error_handler = aggregation, error_handler
        self._can_defer = can_defer
        self._totals = Counter[Any]()

    def add(self, rows: Rows) -> None:
        if self._aggregation is COUNT:
            self._totals.update(rows.keys)
        else:
            super().add(rows)

    def take(self, *, is_checkpoint: bool) -> Rows:
        if rows := super().take(is_checkpoint=is_checkpoint):
            totals: dict[Any, Any] = {}  # New totals need no snapshots.
            self._aggregation.fold(self._error_handler, totals, rows)
            self._aggregation.merge_into(self._totals, totals, totals.values())
        if self._can_defer and not is_checkpoint and len(self._totals) < _MAX_DEFERRED_KEYS:
            return Rows([])
        taken, self._totals = self._totals, Counter()
        return Rows(list(taken.values()), list(taken))


@dataclass
class BaseAggregate(Stateful):
    """Keeps a total for each key. With a `merge`, its input is partial totals, not records."""

    aggregation: Aggregation
    can_defer: bool = field(default=False, kw_only=True)
    """Whether nothing reads the totals before the input ends."""
    accepts_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"aggregate": self.aggregation.kind, "k": self.aggregation.k}

    @property
    def needs_order(self) -> bool:
        return self.aggregation.merge is None

    def shuffle_buffer(self, error_handler: ErrorHandler) -> ShuffleBuffer:
        if self.needs_order:
            return ShuffleBuffer()
        return _Combiner(self.aggregation, error_handler, can_defer=self.can_defer)

    def view(self, key: Any) -> Any:
        totals = self.state.values
        return self.aggregation.result(totals[key]) if key in totals else None

    def _absorb(self, rows: Rows) -> list[Any]:
        totals, keys = self.state.values, rows.keys or []
        if self.aggregation.merge is None:
            keys = self.aggregation.fold(self.error_handler, totals, rows)
        else:
            self.aggregation.merge_into(totals, keys, rows.values)
        self.state.touch(keys)
        return keys

    def _finish(
        self, subjects: list[Any], totals: list[Any], *order: Iterable[Any]
    ) -> tuple[Rows, list[Any]]:
        """Return the keys or windows whose totals have a result, as rows, and those results.

        They come sorted by the columns of `order`, by which those of several tasks are merged.
        """
        after_records = repeat(AFTER_ALL_RECORDS + self.number)
        rows = Rows(subjects, None, list(zip(after_records, *order, strict=False)))
        if self.aggregation.finish is None and plain.are_scalars(totals):
            if totals:
                self.error_handler.succeeded()
            return rows, totals
        return self.error_handler.apply(self._result_of, rows)

    @abstractmethod
    def _result_of(self, subject: Any) -> Any: ...


class TableOperator(Stateful):
    """The trigger of row and column tables, which emit updates or else their final rows."""

    emits_updates: bool
    has_consumers: bool
    panel_queries: tuple[PanelQuery, ...]

    def specialize(self, plan: PlanContext) -> Self:
        feeds_keyed_sinks = all(
            isinstance(consumer, Prepare) and consumer.sink.is_keyed for consumer in plan.consumers
        )
        table = copy(self)
        table.emits_updates = plan.is_unbounded or feeds_keyed_sinks
        table.has_consumers = bool(plan.consumers)
        table.panel_queries = tuple(
            query for query in plan.queries if isinstance(query, PanelQuery)
        )
        return table

    def output_mode(self, input_mode: ChangelogMode) -> ChangelogMode:
        if input_mode in (ChangelogMode.FINAL, ChangelogMode.CALL):
            return input_mode
        return ChangelogMode.UPDATES if self.emits_updates else ChangelogMode.FINAL

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self.listeners = list(
            filter(None, (query.listener(restore) for query in self.panel_queries))
        )

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        changed = self._add(inputs[0], batch)
        for listener in self.listeners:
            listener.on_batch(self, batch, has_changed=bool(len(changed)))
        if not self.has_consumers:
            return Rows([])
        if self.emits_updates or not batch.is_last:
            return self._results(changed if self.emits_updates else changed[:0])
        return self._results(None)

    @property
    @abstractmethod
    def key_count(self) -> int:
        """About how many keys the table has."""

    @abstractmethod
    def peek_entries(self) -> Iterator[Any]:
        """Return a row for each key, for a caller that does not keep them."""

    @abstractmethod
    def _add(self, rows: Rows, batch: BatchContext) -> Any:
        """Add the rows to the state, and return the keys that changed."""

    @abstractmethod
    def _results(self, keys: Any) -> Rows:
        """Return the rows of these keys, or of all keys if `keys` is None."""


@dataclass
class Aggregate(TableOperator, BaseAggregate):
    """The operator behind a `Table`."""

    emits_updates: bool = False
    has_consumers: bool = True
    panel_queries: tuple[PanelQuery, ...] = ()

    def __post_init__(self) -> None:
        self.accepts_updates = self.aggregation is LATEST

    def specialize(self, plan: PlanContext) -> Self:
        table = super().specialize(plan)
        is_queried = len(plan.queries) > len(table.panel_queries)
        table.can_defer = not (table.emits_updates or is_queried or plan.is_call)
        return table

    @property
    def key_count(self) -> int:
        return len(self.state.values)

    def peek_entries(self) -> Iterator[Entry[Any, Any]]:
        totals = self.state.values
        return map(Entry, totals, map(self.aggregation.peek, totals.values()))

    def _add(self, rows: Rows, batch: BatchContext) -> list[Any]:
        keys = self._absorb(rows)
        if self.aggregation is LATEST:
            for key in [key for key in keys if _is_tombstone(self.state.values[key])]:
                self.state.pop(key)
        return keys

    def _results(self, keys: list[Any] | None) -> Rows:
        totals = self.state.values
        keys = sorted_by_key(totals if keys is None else set(keys))
        rows, results = self._finish(keys, list(map(totals.get, keys)), map(sort_key, keys))
        return rows.with_values(named_tuples(Entry, rows.values, results))

    def _result_of(self, subject: Any) -> Any:
        return self.view(subject)


@dataclass
class TopOfTable(Stateful):
    """Finds a table's top `k`. It keeps (score, value) for every key, since a score may fall."""

    k: int
    score_of: Callable[[Any], Any]
    is_single = True

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._top = self._best(self.state.values)

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        scored, top_keys = self.state.values, {entry.key for entry in self._top}
        candidates, has_fallen = set(top_keys), False
        rows, scores = self.error_handler.apply(lambda entry: self.score_of(entry.value), inputs[0])
        for (key, value), score in zip(rows.values, scores, strict=True):
            has_fallen |= key in top_keys and score < scored[key][0]
            self.state.put(key, (score, value))
            candidates.add(key)
        before, self._top = self._top, self._best(scored if has_fallen else candidates)
        ranked = [] if self._top == before else [((), plain.copy(self._top))]
        return Rows.generated(self.number, ranked)

    def _best(self, keys: Collection[Any]) -> list[Entry[Any, Any]]:
        """Return the top entries among these keys. Of equal scores, the lower key wins."""
        scored = self.state.values
        best = nlargest(self.k, sorted_by_key(keys), lambda key: scored[key][0])
        return [Entry(key, scored[key][1]) for key in best]


@dataclass
class AcrossKeys(Stateful):
    """Combines all the keys of a window. It needs no state, as they all come in one batch."""

    function: Callable[[list[Entry[Any, Any]]], Any]
    is_single = keeps_times = True

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        entries: dict[Any, list[Entry[Any, Any]]] = defaultdict(list)
        for key, start, end, value in inputs[0].values:
            entries[end, start].append(Entry(key, value))
        keyed = (
            ((end, start), Window(None, start, end, window_entries))
            for (end, start), window_entries in entries.items()
        )
        windows = Rows.generated(self.number, keyed)
        if inputs[0].times:
            windows.times = [timestamp_micros(window.end) - 1 for window in windows.values]
        rows, results = self.error_handler.apply(
            lambda window: window._replace(value=self.function(window.value)), windows
        )
        return rows.with_values(results)


def _is_tombstone(record: object) -> bool:
    return isinstance(record, dict) and record.get(DELETED) is True


def named_tuples(kind: type[tuple[Any, ...]], *columns: Iterable[Any]) -> list[Any]:
    """Make one from each row of the columns, without its constructor, which is Python code."""
    return list(map(tuple.__new__, repeat(kind), zip(*columns, strict=True)))
