"""The operators that keep state for each key, and those that look that state up."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from rainband.core.hashing import stable_hash
from rainband.flow.operators.base import BatchContext, KeyedState, Stateful, StateQuery
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import as_list
from rainband.flow.operators.timers import StateTtl
from rainband.flow.results import Entry, Pair
from rainband.flow.times import END_OF_TIME
from rainband.state import plain


@dataclass
class _ExpiringState(Stateful):
    """Keyed state whose entries expire after `ttl` microseconds, if that is given."""

    ttl: int | None
    keeps_times = keeps_positions = True
    by_event_time = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"expiry by event time": True} if self.by_event_time else {}

    @property
    def has_timers(self) -> bool:
        return self.ttl is not None

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        renewals = restore("renewals")
        self._ttl = StateTtl(renewals, self.ttl) if self.ttl else None
        # An earlier run may have had `expire_after` where this has none, or the other way round.
        self._without_ttl = self.state.values.keys() - renewals.values if self._ttl else set()
        for key in () if self._ttl else list(renewals.values):
            renewals.pop(key)

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        if not self.by_event_time:
            self._remove_expired(batch.time)
        rows = self._apply(inputs[0], batch.time)
        # The sources may have ended, but a later run may bring more.
        if self.by_event_time and batch.watermark != END_OF_TIME:
            self._remove_expired(batch.watermark)
        return rows

    def view(self, key: Any) -> Any:
        return plain.copy(self.state.values.get(key))

    @abstractmethod
    def _apply(self, rows: Rows, now: int) -> Rows: ...

    def _remove_expired(self, now: int) -> None:
        self._renew(self._without_ttl, now)
        self._without_ttl.clear()
        for key in self._ttl.take_expired(now) if self._ttl else ():
            self.state.pop(key)

    def _renew(self, keys: Iterable[Any], now: int) -> None:
        if self._ttl and not self.by_event_time:
            self._ttl.renew(keys, now)


class Distinct(_ExpiringState):
    only_routes = True

    def _apply(self, rows: Rows, now: int) -> Rows:
        seen = self.state.values
        if self._ttl and self.by_event_time:
            firsts = rows.where(self._ttl.renew_each(rows, only_expired=True))
            seen.update(dict.fromkeys(firsts.keys or (), True))
        else:
            firsts = rows.where(
                [key not in seen and seen.setdefault(key, True) for key in rows.keys or ()]
            )
        self.state.touched.update(dict.fromkeys(firsts.keys or (), True))
        self._renew(firsts.keys or (), now)
        return firsts


@dataclass
class StatefulFlatMap(_ExpiringState):
    function: Callable[[Any, Any], tuple[Any, Iterable[Any]]]

    def _apply(self, rows: Rows, now: int) -> Rows:
        states, function, records = self.state.values, self.function, rows.values
        outputs: list[Any] = [()] * len(rows)
        expired = (
            self._ttl and self.by_event_time and self._ttl.renew_each(rows, only_expired=False)
        )

        def add(state: Any, position: int) -> Any:
            outputs[position] = ()
            state = None if expired and expired[position] else state
            state, results = function(state, records[position])
            outputs[position] = results if type(results) is tuple else as_list(results)
            return state

        changed = self.error_handler.fold(states, rows, lambda: None, add, range(len(rows)))
        self.state.touch(changed)
        self._renew(changed, now)
        for key in changed:
            if states[key] is None:
                self.state.pop(key)
        return rows.expand(outputs)


class DistinctByEventTime(Distinct):
    by_event_time = True


class StatefulFlatMapByEventTime(StatefulFlatMap):
    by_event_time = True


class Lookup(StateQuery):
    keeps_times = reads_table = True

    def query(self, rows: Rows, host: Stateful) -> Rows:
        keys = rows.keys or []
        found = host.views(set(keys))
        return rows.with_values(
            [Pair(*pair) for pair in zip(rows.values, map(found.get, keys), strict=True)]
        )


class KeyQuery(StateQuery):
    """Answers a call: each task returns the entries that it has for the requested key."""

    is_broadcast = True

    def query(self, rows: Rows, host: Stateful) -> Rows:
        entries = (entry for args in rows.values for entry in host.entries(parse_keys(args)))
        return Rows.generated(self.number, ((sort_key(entry.key), entry) for entry in entries))


def answer_query(args: str, entries: list[Any]) -> object:
    """Return the value alone if one key was requested, or else the list of entries."""
    if args and len(entries) <= 1 and all(isinstance(entry, Entry) for entry in entries):
        return entries[0].value if entries else None
    return entries


def parse_keys(args: str) -> set[Any] | None:
    """Return the keys that the text may mean, such as "7" and 7, or None if it is empty."""
    keys: set[Any] = {args}
    with suppress(ValueError, TypeError, RecursionError):
        stable_hash(key := _as_key(json.loads(args)))
        keys.add(key)
    with suppress(ValueError):
        keys.add(UUID(args))
    return keys if args else None


def _as_key(value: Any) -> Any:
    return tuple(map(_as_key, value)) if isinstance(value, list) else value
