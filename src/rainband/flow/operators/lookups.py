"""The operators that read another step's state."""

import json
from contextlib import suppress
from typing import Any

from rainband.core.hashing import stable_hash
from rainband.flow.operators.base import Stateful, Visitor
from rainband.flow.operators.rows import Rows, rank
from rainband.flow.results import Entry, Pair


class Lookup(Visitor):
    def visit(self, rows: Rows, host: Stateful) -> Rows:
        keys = rows.keys or []
        found = {key: host.view(key) for key in set(keys)}
        return rows.with_values(
            [Pair(*each) for each in zip(rows.values, map(found.get, keys), strict=True)]
        )


class Query(Visitor):
    """Each task answers a call's arguments with the entries that it has."""

    is_broadcast = True

    def visit(self, rows: Rows, host: Stateful) -> Rows:
        entries = (each for args in rows.values for each in host.entries(keys_meant(args)))
        return Rows.announced(self.number, ((rank(entry.key), entry) for entry in entries))


def answer_query(args: str, entries: list[Any]) -> object:
    """One key's value alone, or else a list."""
    if args and len(entries) <= 1 and all(isinstance(each, Entry) for each in entries):
        return entries[0].value if entries else None
    return entries


def keys_meant(args: str) -> set[Any] | None:
    """The text 7 may mean the key "7" or the key 7. No text means every key."""
    keys: set[Any] = {args}
    with suppress(ValueError, TypeError, RecursionError):
        stable_hash(key := _as_key(json.loads(args)))
        keys.add(key)
    return keys if args else None


def _as_key(value: Any) -> Any:
    return tuple(map(_as_key, value)) if isinstance(value, list) else value
