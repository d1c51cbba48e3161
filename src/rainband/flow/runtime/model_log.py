"""A model in the store: its latest snapshot, and the digests of the records since."""

import math
from typing import Any

from rainband.flow.model import Model
from rainband.flow.operators.base import Moment
from rainband.flow.runtime.journal import (
    MODEL_PART,
    WHOLE,
    cleanup_request,
    live_entries,
    numbered,
    read_all,
)
from rainband.flow.times import SECOND
from rainband.state import plain
from rainband.state.store import Content, Store

_PIECE_BYTES = 8 << 20
_LOG_PER_SNAPSHOT = 3
"""A longer log is cheaper to keep, but slower to replay."""
_LEAST_LOG_BYTES = 1 << 20
_ENTRY_OVERHEAD_BYTES = 200
_ERASURE_TIME = 600 * SECOND
"""Only a new snapshot is rid of what was erased, and a feed may have deletions every second."""


class ModelLog:
    """Making it brings a new model to where it was before the batch `first`."""

    def __init__(self, store: Store, step: str, model: Model[Any, Any], first: int) -> None:
        self._model, self._step, self._prefix = model, step, f"state/{step}/{MODEL_PART}/"
        self._snapshot_bytes = self._log_bytes = 0
        self._unsaved = bytearray()
        self._saved_erasures = model.erasures
        names = live_entries(store.names(self._prefix), first - 1)
        if pieces := [name for name in names if name.endswith(WHOLE)]:
            self._snapshot_bytes = len(snapshot := b"".join(read_all(store, pieces)))
            model.restore(plain.load(snapshot))
        for content in read_all(store, [name for name in names if not name.endswith(WHOLE)]):
            self._log_bytes += len(content) + _ENTRY_OVERHEAD_BYTES
            for digest in plain.load_each(content):
                model.absorb(digest)
        # How long an erasure in the log has waited is not known.
        self._erase_by = math.inf if model.erasures == self._saved_erasures else -math.inf
        self._is_erasure_due = False

    def add(self, record: Any) -> None:
        if not self._is_snapshot_due:
            self._unsaved += plain.dump(self._model.digest(record))

    def end_batch(self, moment: Moment) -> None:
        if self._model.erasures != self._saved_erasures:
            self._erase_by = min(self._erase_by, moment.time + _ERASURE_TIME)
            self._is_erasure_due |= (
                moment.time >= self._erase_by or moment.is_last or moment.is_pause
            )

    def save(self, batch: int) -> dict[str, Content]:
        """Return the entries to write."""
        entries: dict[str, Content] = {}
        if self._is_snapshot_due:
            snapshot = memoryview(plain.dump(self._model.save()))
            for piece, begin in enumerate(range(0, len(snapshot), _PIECE_BYTES)):
                entries[self._name(piece, batch) + WHOLE] = snapshot[begin : begin + _PIECE_BYTES]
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
        """When the log is long, or one checkpoint would add more to it than a snapshot has."""
        weight = self._log_bytes / _LOG_PER_SNAPSHOT + len(self._unsaved)
        return self._is_erasure_due or weight > max(self._snapshot_bytes, _LEAST_LOG_BYTES)

    def _name(self, piece: int, batch: int) -> str:
        return numbered(f"{self._prefix}{piece:06}/", batch)
