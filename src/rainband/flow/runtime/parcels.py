"""One sink's rows as entries of the store.

An entry has several lists of rows, or else None, which says that the input has ended.
"""

from itertools import chain
from typing import Any

from rainband.flow.runtime.journal import numbered
from rainband.state import plain

_PARCEL_ROWS, _PARCEL_BYTES = 20_000, 4 << 20


class Parcels:
    def __init__(self, sink: str) -> None:
        self._sink = sink
        self._full: list[bytes] = []
        self._open: list[bytes] = []
        self._open_rows = self._open_bytes = 0

    def add(self, rows: list[Any]) -> None:
        for begin in range(0, len(rows), _PARCEL_ROWS):
            self._open.append(content := plain.dump(some := rows[begin : begin + _PARCEL_ROWS]))
            self._open_rows += len(some)
            self._open_bytes += len(content)
            if self._open_rows >= _PARCEL_ROWS or self._open_bytes >= _PARCEL_BYTES:
                self._close()

    def take(self, batch: int, *, is_checkpoint: bool, is_last: bool) -> dict[str, bytes]:
        """Full parcels need not wait for a checkpoint, though only a commit makes them count."""
        if is_checkpoint and self._open:
            self._close()
        full, self._full = self._full + [plain.dump(None)] * is_last, []
        return {
            numbered(f"out/{self._sink}/{piece:06}/", batch): content
            for piece, content in enumerate(full)
        }

    def _close(self) -> None:
        self._full.append(b"".join(self._open))
        self._open, self._open_rows, self._open_bytes = [], 0, 0


def rows_in(entry: bytes) -> list[Any] | None:
    lists = list(plain.load_each(entry))
    return None if lists == [None] else list(chain.from_iterable(lists))
