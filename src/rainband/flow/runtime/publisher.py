"""Hands committed rows from the store to their sink."""

from itertools import chain
from typing import Any
from zlib import crc32

from rainband.flow.graph import Step
from rainband.flow.operators.base import Nature
from rainband.flow.runtime.blame import blaming
from rainband.flow.runtime.journal import Register, number_in, numbered, read_all
from rainband.flow.runtime.surroundings import Surroundings
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.state import plain
from rainband.state.store import Store

DEAD_LETTERS = ".dead-letters"
_PARCEL_ROWS, _PARCEL_BYTES = 20_000, 4 << 20


def replaces(step: Step, sink: Sink[Any]) -> bool:
    return sink.can_replace and step.takes is Nature.FINAL


class Parcels:
    """One sink's rows on their way to the store. An entry has several lists of them, or None.

    None says that the input has ended.
    """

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


class Publisher:
    def __init__(
        self, store: Store, name: str, label: object, sink: Sink[Any], writing: Writing
    ) -> None:
        self._store, self._name, self._label, self._sink = store, name, label, sink
        self._writing = writing
        self._register = Register(store, f"sink/{name}")
        self._progress = self._register.value or {"rows": 0, "position": None, "parcel": (0, "")}

    @classmethod
    def of(
        cls, step: Step, sink: Sink[Any], store: Store, state: str, around: Surroundings
    ) -> "Publisher":
        name = step.title.name
        writing = Writing(
            f"{state}-{crc32(name.encode()):08x}",
            is_lasting=around.is_lasting,
            is_endless=around.layout.is_endless,
            replaces=replaces(step, sink),
        )
        return cls(store, name, step.title, sink, writing)

    @property
    def rows(self) -> int:
        """How many the sink has had, over all runs."""
        return int(self._progress["rows"])

    def open(self, attempt: int) -> None:
        with blaming(self._label):
            position = self._sink.open(self._writing._replace(position=self._progress["position"]))
            if position != self._progress["position"]:
                self._record(attempt, position=position)

    def publish(self, attempt: int, committed: int) -> None:
        parcels = sorted(
            (number_in(name), name) for name in self._store.names(f"out/{self._name}/")
        )
        for parcel in parcels:
            batch, name = parcel
            if parcel <= self._progress["parcel"]:  # Its write arrived again, after its publishing.
                self._store.write(attempt, {}, [name])
            elif batch <= committed:
                (lists,) = map(list, map(plain.load_each, read_all(self._store, [name])))
                rows = None if lists == [None] else list(chain.from_iterable(lists))
                with blaming(self._label):
                    if rows is None:
                        position = self._sink.finish(self._progress["position"])
                    else:
                        position = self._sink.write(Parcel(rows, self.rows))
                    total = self.rows + len(rows or ())
                    self._record(attempt, name, position=position, rows=total, parcel=parcel)

    def abandon(self) -> None:
        with blaming(self._label):
            self._sink.abandon(self._progress["position"])

    def close(self) -> None:
        with blaming(self._label):
            self._sink.close()

    def _record(self, attempt: int, *removed: str, **progress: Any) -> None:
        self._register.set(attempt, self._progress | progress, removed)
        self._progress = self._register.value
