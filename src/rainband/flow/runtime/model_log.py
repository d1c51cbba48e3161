"""A model in the store: its latest snapshot, and the digests of the records since."""

from itertools import groupby
from typing import Any

from rainband.flow.model import Model
from rainband.flow.runtime.journal import WHOLE, number_in, numbered, read_all
from rainband.state import plain
from rainband.state.store import Content, Store

_PIECE_BYTES = 8 << 20
_LOG_PER_SNAPSHOT = 3
"""A longer log is cheaper to keep, but slower to replay."""
_LEAST_LOG_BYTES = 1 << 20
_ENTRY_OVERHEAD_BYTES = 200


class ModelLog:
    """Making it brings a new model to where it was before the batch `first`."""

    def __init__(self, store: Store, step: str, model: Model[Any, Any], first: int) -> None:
        self._model, self._prefix = model, f"state/{step}/model/"
        stored = [name for name in store.names(self._prefix) if number_in(name) < first]
        since = max((number_in(name) for name in stored if name.endswith(WHOLE)), default=0)
        self._names = sorted((name for name in stored if number_in(name) >= since), key=number_in)
        self._superseded = [name for name in stored if number_in(name) < since]
        self._snapshot_at = self._snapshot_bytes = self._log_bytes = 0
        self._unsaved = bytearray()
        for is_snapshot, names in groupby(self._names, lambda name: name.endswith(WHOLE)):
            contents = read_all(store, list(names))
            if is_snapshot:
                self._snapshot_bytes = len(snapshot := b"".join(contents))
                model.restore(plain.load(snapshot))
            for content in contents:
                self._log_bytes += len(content) + _ENTRY_OVERHEAD_BYTES
                for digest in plain.load_each(content):
                    model.absorb(digest)

    def add(self, record: Any) -> None:
        if not self._is_snapshot_due:
            self._unsaved += plain.dump(self._model.digest(record))

    def save(self, batch: int, committed: int) -> tuple[dict[str, Content], list[str]]:
        """Return the entries to write, and those to remove."""
        removable: list[str] = []
        if self._snapshot_at <= committed:
            removable, self._superseded = self._superseded, []
        entries: dict[str, Content] = {}
        if self._is_snapshot_due:
            snapshot = memoryview(plain.dump(self._model.save()))
            for piece, begin in enumerate(range(0, len(snapshot), _PIECE_BYTES)):
                entries[self._name(piece, batch) + WHOLE] = snapshot[begin : begin + _PIECE_BYTES]
            self._superseded, self._names = self._superseded + self._names, []
            self._snapshot_at, self._snapshot_bytes, self._log_bytes = batch, len(snapshot), 0
        elif self._unsaved:
            entries[self._name(0, batch)] = memoryview(self._unsaved)
            self._log_bytes += len(self._unsaved) + _ENTRY_OVERHEAD_BYTES
        self._unsaved = bytearray()
        self._names += entries
        return entries, removable

    @property
    def _is_snapshot_due(self) -> bool:
        """When the log is long, or one checkpoint would add more to it than a snapshot has."""
        weight = self._log_bytes / _LOG_PER_SNAPSHOT + len(self._unsaved)
        return weight > max(self._snapshot_bytes, _LEAST_LOG_BYTES)

    def _name(self, piece: int, batch: int) -> str:
        return numbered(f"{self._prefix}{piece:06}/", batch)
