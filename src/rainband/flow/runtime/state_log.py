"""Saves keyed state as a log of changes for each shard, and compacts it when half is waste."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from rainband.core.hashing import stable_hash, stable_hashes
from rainband.flow.layout import SHARDS
from rainband.flow.operators.base import KeyedState
from rainband.flow.runtime.journal import WHOLE, cleanup_request, live_entries, numbered, read_all
from rainband.state import plain
from rainband.state.store import Store

Segment = tuple[list[Any], list[Any], list[Any]]
"""Keys, their values, and the keys that were removed."""

_ENTRY_OVERHEAD_BYTES = 200
_HARMLESS_WASTE_BYTES = 1 << 20


def owners_of(keys: list[Any], tasks: int) -> list[int]:
    owners = [shard % tasks for shard in range(SHARDS)]
    return [owners[each % SHARDS] for each in stable_hashes(keys)]


class StateLog:
    """One task's shards of one part of a step's state, as they were before the batch `first`."""

    def __init__(self, store: Store, name: str, task: int, tasks: int, first: int) -> None:
        self.state = KeyedState()
        self._name, self._prefix = name, f"state/{name}/"
        own = (each for each in store.names(self._prefix) if _shard_in(each) % tasks == task)
        # Shard by shard, since the order of the keys can show in the output.
        names = sorted(live_entries(own, first - 1), key=_shard_in)
        self._shards = set(map(_shard_in, names))
        """Those with entries. Each needs a snapshot at a compaction, even if it has no key left."""
        values, records, self._bytes = self.state.values, 0, 0
        for content in read_all(store, names):
            keys, changed, removed = plain.load(content)
            values.update(zip(keys, changed, strict=True))
            for key in removed:
                values.pop(key, None)
            records, self._bytes = records + len(keys) + len(removed), self._bytes + len(content)
        self._keys = len(values)
        self._waste = self._bytes * (1 - self._keys / max(records, 1))
        self._waste += _ENTRY_OVERHEAD_BYTES * (len(names) - len(self._shards))

    def save(self, batch: int) -> dict[str, bytes]:
        """Return the entries to write."""
        request: dict[str, bytes] = {}
        state, keys = self.state, len(self.state.values)
        touched, removed, state.touched, state.removed = state.touched, state.removed, {}, set()
        if self._waste > max(self._bytes / 2, _HARMLESS_WASTE_BYTES):
            entries = self._encode(batch, state.values, (), self._shards)
            entries = {name + WHOLE: content for name, content in entries.items()}
            request, self._bytes, self._waste = cleanup_request(self._name, batch), 0, 0
        elif entries := self._encode(batch, touched, removed := removed.difference(touched)):
            records = len(touched) + len(removed)
            outdated_share = 1 - max(keys - self._keys, 0) / records
            self._waste += outdated_share * sum(map(len, entries.values()))
            self._waste += _ENTRY_OVERHEAD_BYTES * len(entries)
            if keys < self._keys:  # A removal is small, unlike what it removes.
                self._waste += max(self._bytes - self._waste, 0) * (1 - keys / self._keys)
        self._keys = keys
        self._shards.update(map(_shard_in, entries))
        self._bytes += sum(map(len, entries.values()))
        return entries | request

    def _encode(
        self, batch: int, held: dict[Any, Any], removed: Iterable[Any], also: Collection[int] = ()
    ) -> dict[str, bytes]:
        shards = defaultdict[int, Segment](lambda: ([], [], []), {n: ([], [], []) for n in also})
        for (key, value), key_hash in zip(held.items(), stable_hashes(list(held)), strict=True):
            keys, values, _ = shards[key_hash % SHARDS]
            keys.append(key)
            values.append(value)
        for key in removed:
            shards[stable_hash(key) % SHARDS][2].append(key)
        return {
            numbered(f"{self._prefix}{shard:03}/", batch): plain.dump(segment)
            for shard, segment in shards.items()
        }


def _shard_in(name: str) -> int:
    return int(name.split("/")[-2])
