"""Saves keyed state as a log of changes for each shard, and compacts it when half is waste."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from rainband.core.hashing import stable_hashes
from rainband.flow.layout import SHARDS
from rainband.flow.operators.base import KeyedState
from rainband.flow.runtime.journal import number_in, numbered, read_all
from rainband.state import plain
from rainband.state.store import Store

_WHOLE = ".all"
_ENTRY_OVERHEAD_BYTES = 200
_HARMLESS_WASTE_BYTES = 1 << 20


def owners_of(keys: list[Any], tasks: int) -> list[int]:
    owners = [shard % tasks for shard in range(SHARDS)]
    return [owners[each % SHARDS] for each in stable_hashes(keys)]


class StateLog:
    """One task's shards of one part of a step's state, as they were before the batch `first`."""

    def __init__(self, store: Store, name: str, task: int, tasks: int, first: int) -> None:
        self.state = KeyedState()
        self._prefix = f"state/{name}/"
        self._superseded: list[str] = []
        self._compacted_at = 0
        logs: dict[int, list[str]] = defaultdict(list)
        for each in store.names(self._prefix):
            if (shard := _shard_in(each)) % tasks == task and number_in(each) < first:
                if each.endswith(_WHOLE):
                    self._superseded += logs.pop(shard, [])
                logs[shard].append(each)
        self._names = [each for log in logs.values() for each in log]
        values, records, self._bytes = self.state.values, 0, 0
        for content in read_all(store, self._names):
            keys, changed, removed = plain.load(content)
            values.update(zip(keys, changed, strict=True))
            for key in removed:
                values.pop(key, None)
            records, self._bytes = records + len(keys) + len(removed), self._bytes + len(content)
        self._keys = len(values)
        self._waste = self._bytes * (1 - self._keys / max(records, 1))
        self._waste += _ENTRY_OVERHEAD_BYTES * (len(self._names) - len(logs))

    def save(self, batch: int, committed: int) -> tuple[dict[str, bytes], list[str]]:
        """Return the entries to write, and those to remove."""
        removable: list[str] = []
        if self._compacted_at <= committed:
            removable, self._superseded = self._superseded, []
        changed, self.state.changed = self.state.changed, set()
        keys = len(self.state.values)
        if self._waste > max(self._bytes / 2, _HARMLESS_WASTE_BYTES):
            entries = self._encode(
                self.state.values, batch, _WHOLE, set(map(_shard_in, self._names))
            )
            self._superseded += self._names
            self._compacted_at, self._names, self._bytes, self._waste = batch, [], 0, 0
        elif entries := self._encode(changed, batch):
            bytes_per_key = sum(map(len, entries.values())) / len(changed)
            outdated = len(changed) - (keys - self._keys)
            self._waste += outdated * bytes_per_key + _ENTRY_OVERHEAD_BYTES * len(entries)
            if keys < self._keys:  # A removal is small, unlike what it removes.
                self._waste += (self._bytes - self._waste) * (1 - keys / self._keys)
        self._keys = keys
        self._names += entries
        self._bytes += sum(map(len, entries.values()))
        return entries, removable

    def _encode(
        self, keys: Collection[Any], batch: int, suffix: str = "", also: Collection[int] = ()
    ) -> dict[str, bytes]:
        listed, values = list(keys), self.state.values
        shards = defaultdict[int, list[Any]](list, {shard: [] for shard in also})
        for key, key_hash in zip(listed, stable_hashes(listed), strict=True):
            shards[key_hash % SHARDS].append(key)
        entries = {}
        for shard, own in shards.items():
            held = list(filter(values.__contains__, own))
            removed = [key for key in own if key not in values] if len(held) < len(own) else []
            name = numbered(f"{self._prefix}{shard:03}/", batch) + suffix
            entries[name] = plain.dump((held, list(map(values.__getitem__, held)), removed))
        return entries


def _shard_in(name: str) -> int:
    return int(name.split("/")[-2])
