"""Saves keyed state and models in the store, as logs of their changes."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any, TypeVar

from rainband.flow.model import Model
from rainband.flow.operators.base import BatchContext, KeyedState
from rainband.flow.operators.keyed_state import BY_FIRST_FIELD, OF_EVERY_TASK
from rainband.flow.operators.keys import restored_keys
from rainband.flow.operators.rows import owners_of
from rainband.flow.runtime.checkpoints import (
    MODEL_PART,
    SNAPSHOT_SUFFIX,
    cleanup_request,
    live_entries,
    number_in,
    numbered,
    read_all,
)
from rainband.flow.runtime.full_collections import FullCollectionDelay
from rainband.flow.runtime.task_logs import (
    ENTRY_OVERHEAD_BYTES,
    Entries,
    TaskLogs,
    empty_snapshot,
    log_in,
    piece_name,
)
from rainband.flow.times import SECOND
from rainband.state import plain
from rainband.state.store import Content, Store

_Bytes = TypeVar("_Bytes", bytes, memoryview)

_PIECE_BYTES = 8 << 20

_MIN_WASTE_BYTES = _MIN_COPY_BYTES = 1 << 20
_KEYS_PER_PICKLE = 2048
"""A pickler remembers every object, and slows down when that table outgrows the cache."""

_LOG_PER_SNAPSHOT = 3
"""The log's size as a multiple of the snapshot's. More is cheaper, but slower to replay."""
_MIN_LOG_BYTES = 1 << 20
_ERASURE_TIME = 600 * SECOND
"""The longest delay of the snapshot that purges erased data. A feed may erase every second."""


class StateChangelog:
    """One task's keys of one part of a step's state, restored to before the batch `first`.

    A task appends to one of its two logs. When half the bytes are outdated it turns to the other,
    and each checkpoint copies some keys there, so that none pauses the job for long. The checkpoint
    that copies the last key empties the earlier log.
    """

    def __init__(self, store: Store, name: str, task: int, tasks: int, first: int) -> None:
        self.state = KeyedState()
        self._name = name.removesuffix(BY_FIRST_FIELD)
        self._logs = TaskLogs(store, self._name, task, tasks, first)
        self._log, self._spare = (f"{self._logs.own_prefix}-{turn}/" for turn in "ab")
        self._bytes, self._waste = 0, 0.0
        self._collection_delay = FullCollectionDelay()
        self._uncopied: list[Any] | None = None
        """During a compaction, the keys whose values may be only in the spare log."""
        self._restore(self._logs.read_own())
        self._keys = len(self.state.values)
        for entries in self._logs.read_old():
            values: dict[Any, Any] = {}
            for _, content in _checkpoints(entries):
                _replay(content, values)
            for key in _owned(list(values), task, tasks, by_first_field=name != self._name):
                self.state.put(key, values[key])

    def save(self, batch: int) -> dict[str, bytes]:
        """Return the entries to write."""
        state = self.state
        self._collection_delay.fit(len(state.values))
        touched, removed, state.touched, state.removed = state.touched, state.removed, {}, set()
        emptied = self._logs.empty_old(batch)
        if self._uncopied is None and self._waste > max(self._bytes / 2, _MIN_WASTE_BYTES):
            self._log, self._spare = self._spare, self._log
            self._uncopied = list(reversed(state.values))
            self._bytes, self._waste = 0, 0
        content = _encode(touched, removed := removed.difference(touched))
        self._count(len(content), len(touched) + len(removed))
        if self._uncopied is not None:
            content += self._copy_some(self._uncopied, touched, len(content))
            if not self._uncopied:
                self._uncopied = None
                emptied[empty_snapshot(self._spare, batch)] = b""
        entries = {
            piece_name(self._log, batch, number): piece
            for number, piece in enumerate(_pieces(content))
        }
        return entries | emptied | cleanup_request(self._name, batch) if emptied else entries

    def _restore(self, entries: Entries) -> None:
        values, records = self.state.values, 0
        uncopied: dict[Any, Any] | None = None
        for log, content in _checkpoints(entries):
            if log != self._log:
                self._log, self._spare = log, self._log
                uncopied = dict(values) if records else None
            records += _replay(content, values, uncopied)
            self._bytes += len(content)
            self._waste += ENTRY_OVERHEAD_BYTES
        self._waste += self._bytes * (1 - len(values) / max(records, 1))
        if uncopied is not None:
            self._uncopied = list(reversed(uncopied))
            self._bytes, self._waste = max(round(self._bytes - self._waste), 0), 0

    def _count(self, size: int, records: int) -> None:
        """Estimate how many bytes a checkpoint's changes have outdated."""
        before, self._keys = self._keys, len(self.state.values)
        if records:
            self._waste += size * (1 - max(self._keys - before, 0) / records)
            self._waste += ENTRY_OVERHEAD_BYTES
        if self._keys < before:  # A removal is small, but the value that it outdates is not.
            self._waste += max(self._bytes - self._waste, 0) * (1 - self._keys / before)
        self._bytes += size

    def _copy_some(self, uncopied: list[Any], touched: dict[Any, Any], changed_bytes: int) -> bytes:
        """Encode the next keys. Copying keeps pace with the changes, so that it comes to an end."""
        values, content, count = self.state.values, bytearray(), 1
        remaining = (uncopied.pop() for _ in range(len(uncopied)))
        keys = (key for key in remaining if key in values and key not in touched)
        while uncopied and len(content) < max(changed_bytes // 2, _MIN_COPY_BYTES):
            content += (copied := _encode({key: values[key] for key in islice(keys, count)}, ()))
            if len(copied) < _MIN_COPY_BYTES // 8:  # Only encoding tells how large the values are.
                count = min(2 * count, _KEYS_PER_PICKLE)
        self._bytes += len(content)
        return bytes(content)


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
            self._log_bytes += len(content) + ENTRY_OVERHEAD_BYTES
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
            for number, piece in enumerate(_pieces(snapshot)):
                entries[self._name(number, batch) + SNAPSHOT_SUFFIX] = piece
            entries |= cleanup_request(self._step, batch)
            self._snapshot_bytes, self._log_bytes = len(snapshot), 0
            self._saved_erasures, self._erase_by = self._model.erasures, math.inf
        elif self._unsaved:
            entries[self._name(0, batch)] = memoryview(self._unsaved)
            self._log_bytes += len(self._unsaved) + ENTRY_OVERHEAD_BYTES
        self._unsaved, self._is_erasure_due = bytearray(), False
        return entries

    @property
    def _is_snapshot_due(self) -> bool:
        """True if the log is long, or one checkpoint would add more bytes than a snapshot has."""
        weight = self._log_bytes / _LOG_PER_SNAPSHOT + len(self._unsaved)
        return self._is_erasure_due or weight > max(self._snapshot_bytes, _MIN_LOG_BYTES)

    def _name(self, piece: int, batch: int) -> str:
        return numbered(f"{self._prefix}{piece:06}/", batch)


def _encode(changed: dict[Any, Any], removed: Iterable[Any]) -> bytes:
    """Return concatenated triples of changed keys, their values, and removed keys."""
    keys, values, gone = iter(changed), iter(changed.values()), iter(removed)
    pickles = []
    while any(changes := [list(islice(items, _KEYS_PER_PICKLE)) for items in (keys, values, gone)]):
        pickles.append(plain.dump(tuple(changes)))
    return b"".join(pickles)


def _replay(content: bytes, values: dict[Any, Any], uncopied: dict[Any, Any] | None = None) -> int:
    """Apply a checkpoint's changes to the values, and return how many there were."""
    records = 0
    for keys, changed, removed in plain.load_each(content):
        keys, removed = restored_keys(keys), restored_keys(removed)
        values.update(zip(keys, changed, strict=True))
        for key in removed:
            values.pop(key, None)
        if uncopied:
            for key in keys:
                uncopied.pop(key, None)
        records += len(keys) + len(removed)
    return records


def _checkpoints(entries: Entries) -> Iterator[tuple[str, bytes]]:
    """Yield the log and the content of each checkpoint, from its pieces."""
    for (log, _), pieces in groupby(entries, lambda entry: (log_in(entry[0]), number_in(entry[0]))):
        yield log, b"".join(content for _, content in pieces)


def _owned(keys: list[Any], task: int, tasks: int, *, by_first_field: bool) -> list[Any]:
    if tasks == 1:
        return keys
    owners = owners_of([key and key[0] for key in keys] if by_first_field else keys, tasks)
    return [
        key
        for key, owner in zip(keys, owners, strict=True)
        if owner == task or (by_first_field and key == OF_EVERY_TASK)
    ]


def _pieces(content: _Bytes) -> list[_Bytes]:
    return [content[at : at + _PIECE_BYTES] for at in range(0, len(content), _PIECE_BYTES)]
