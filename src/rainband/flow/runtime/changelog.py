"""Saves keyed state and models in the store, each as a snapshot and a log of later changes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from rainband.core.hashing import stable_hash, stable_hashes
from rainband.flow.model import Model
from rainband.flow.operators.base import BatchContext, KeyedState
from rainband.flow.operators.rows import KEY_GROUPS
from rainband.flow.runtime.checkpoints import (
    MODEL_PART,
    SNAPSHOT_SUFFIX,
    cleanup_request,
    live_entries,
    numbered,
    read_all,
)
from rainband.flow.times import SECOND
from rainband.state import plain
from rainband.state.store import Content, Store

_Changes = tuple[list[Any], list[Any], list[Any]]
"""Changed keys, their values, and the keys that were removed."""

_ENTRY_OVERHEAD_BYTES = 200
_MIN_WASTE_BYTES = 1 << 20


_PIECE_BYTES = 8 << 20
_LOG_PER_SNAPSHOT = 3
"""The log's size as a multiple of the snapshot's. More is cheaper, but slower to replay."""
_MIN_LOG_BYTES = 1 << 20
_ERASURE_TIME = 600 * SECOND
"""The longest delay of the snapshot that purges erased data. A feed may erase every second."""


class StateChangelog:
    """One task's key groups of one part of a step's state, restored to before the batch `first`.

    Each key group has its own log. The logs are compacted when half their bytes are outdated.
    """

    def __init__(self, store: Store, name: str, task: int, tasks: int, first: int) -> None:
        self.state = KeyedState()
        self._name, self._prefix = name, f"state/{name}/"
        owned = (
            entry for entry in store.names(self._prefix) if _key_group_in(entry) % tasks == task
        )
        # One key group after another, since the order of the keys can show in the output.
        names = sorted(live_entries(owned, first - 1), key=_key_group_in)
        self._key_groups = set(map(_key_group_in, names))
        """Those that have entries. A compaction snapshots each, even if it has no key left."""
        values, records, self._bytes = self.state.values, 0, 0
        for content in read_all(store, names):
            keys, changed, removed = plain.load(content)
            values.update(zip(keys, changed, strict=True))
            for key in removed:
                values.pop(key, None)
            records, self._bytes = records + len(keys) + len(removed), self._bytes + len(content)
        self._keys = len(values)
        self._waste = self._bytes * (1 - self._keys / max(records, 1))
        self._waste += _ENTRY_OVERHEAD_BYTES * (len(names) - len(self._key_groups))

    def save(self, batch: int) -> dict[str, bytes]:
        """Return the entries to write."""
        request: dict[str, bytes] = {}
        state, keys = self.state, len(self.state.values)
        touched, removed, state.touched, state.removed = state.touched, state.removed, {}, set()
        if self._waste > max(self._bytes / 2, _MIN_WASTE_BYTES):
            entries = self._encode(batch, state.values, (), self._key_groups)
            entries = {name + SNAPSHOT_SUFFIX: content for name, content in entries.items()}
            request, self._bytes, self._waste = cleanup_request(self._name, batch), 0, 0
        elif entries := self._encode(batch, touched, removed := removed.difference(touched)):
            records = len(touched) + len(removed)
            outdated_share = 1 - max(keys - self._keys, 0) / records
            self._waste += outdated_share * sum(map(len, entries.values()))
            self._waste += _ENTRY_OVERHEAD_BYTES * len(entries)
            if keys < self._keys:  # A removal is small, but the value that it outdates is not.
                self._waste += max(self._bytes - self._waste, 0) * (1 - keys / self._keys)
        self._keys = keys
        self._key_groups.update(map(_key_group_in, entries))
        self._bytes += sum(map(len, entries.values()))
        return entries | request

    def _encode(
        self,
        batch: int,
        changed: dict[Any, Any],
        removed: Iterable[Any],
        extra_groups: Collection[int] = (),
    ) -> dict[str, bytes]:
        key_groups = defaultdict[int, _Changes](
            lambda: ([], [], []), {n: ([], [], []) for n in extra_groups}
        )
        for (key, value), key_hash in zip(
            changed.items(), stable_hashes(list(changed)), strict=True
        ):
            keys, values, _ = key_groups[key_hash % KEY_GROUPS]
            keys.append(key)
            values.append(value)
        for key in removed:
            key_groups[stable_hash(key) % KEY_GROUPS][2].append(key)
        return {
            numbered(f"{self._prefix}{key_group:03}/", batch): plain.dump(changes)
            for key_group, changes in key_groups.items()
        }


class ModelChangelog:
    """A model's latest snapshot, and the digests of the records since.

    The constructor restores a new model to its state before the batch `first`.
    """

    def __init__(self, store: Store, step: str, model: Model[Any, Any], first: int) -> None:
        self._model, self._step, self._prefix = model, step, f"state/{step}/{MODEL_PART}/"
        self._snapshot_bytes = self._log_bytes = 0
        self._unsaved = bytearray()
        self._saved_erasures = model.erasures
        names = live_entries(store.names(self._prefix), first - 1)
        if pieces := [name for name in names if name.endswith(SNAPSHOT_SUFFIX)]:
            self._snapshot_bytes = len(snapshot := b"".join(read_all(store, pieces)))
            model.restore(plain.load(snapshot))
        for content in read_all(
            store, [name for name in names if not name.endswith(SNAPSHOT_SUFFIX)]
        ):
            self._log_bytes += len(content) + _ENTRY_OVERHEAD_BYTES
            for digest in plain.load_each(content):
                model.absorb(digest)
        # An erasure that was replayed from the log is of unknown age, so it is due at once.
        self._erase_by = math.inf if model.erasures == self._saved_erasures else -math.inf
        self._is_erasure_due = False

    def add(self, record: Any) -> None:
        if not self._is_snapshot_due:
            self._unsaved += plain.dump(self._model.digest(record))

    def end_batch(self, batch_context: BatchContext) -> None:
        if self._model.erasures != self._saved_erasures:
            self._erase_by = min(self._erase_by, batch_context.time + _ERASURE_TIME)
            self._is_erasure_due |= (
                batch_context.time >= self._erase_by
                or batch_context.is_last
                or batch_context.is_pause
            )

    def save(self, batch: int) -> dict[str, Content]:
        """Return the entries to write."""
        entries: dict[str, Content] = {}
        if self._is_snapshot_due:
            snapshot = memoryview(plain.dump(self._model.save()))
            for piece, begin in enumerate(range(0, len(snapshot), _PIECE_BYTES)):
                entries[self._name(piece, batch) + SNAPSHOT_SUFFIX] = snapshot[
                    begin : begin + _PIECE_BYTES
                ]
            entries |= cleanup_request(self._step, batch)
            self._snapshot_bytes, self._log_bytes = len(snapshot), 0
            self._saved_erasures, self._erase_by = self._model.erasures, math.inf
        elif self._unsaved:
            entries[self._name(0, batch)] = memoryview(self._unsaved)
            self._log_bytes += len(self._unsaved) + _ENTRY_OVERHEAD_BYTES
        self._unsaved, self._is_erasure_due = bytearray(), False
        return entries

    @property
    def _is_snapshot_due(self) -> bool:
        """True if the log is long, or one checkpoint would add more bytes than a snapshot has."""
        weight = self._log_bytes / _LOG_PER_SNAPSHOT + len(self._unsaved)
        return self._is_erasure_due or weight > max(self._snapshot_bytes, _MIN_LOG_BYTES)

    def _name(self, piece: int, batch: int) -> str:
        return numbered(f"{self._prefix}{piece:06}/", batch)


def _key_group_in(name: str) -> int:
    return int(name.split("/")[-2])
