"""Hands committed rows from the store to their sink."""

from collections.abc import Collection
from typing import Any
from zlib import crc32

from rainband.flow.graph import Step
from rainband.flow.operators.base import Nature
from rainband.flow.runtime.blame import blaming
from rainband.flow.runtime.journal import Register, number_in, numbered, read_all
from rainband.flow.runtime.parcels import rows_in
from rainband.flow.runtime.surroundings import Surroundings
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.state import plain
from rainband.state.store import Store

DEAD_LETTERS = ".dead-letters"


def replaces(step: Step, sink: Sink[Any]) -> bool:
    return sink.can_replace and step.takes is Nature.FINAL


def writing_for(step: Step, sink: Sink[Any], state: str, around: Surroundings) -> Writing:
    return Writing(
        f"{state}-{crc32(step.title.name.encode()):08x}",
        is_lasting=around.is_lasting,
        is_endless=around.layout.is_endless,
        replaces=replaces(step, sink),
    )


class Publisher:
    def __init__(
        self, store: Store, name: str, label: object, sink: Sink[Any], writing: Writing
    ) -> None:
        self._store, self.name, self._label, self._sink = store, name, label, sink
        self._writing = writing
        self._register = Register(store, f"sink/{name}")
        self._progress = self._register.value or {"rows": 0, "position": None, "parcel": (0, "")}

    @classmethod
    def of(
        cls, step: Step, sink: Sink[Any], store: Store, state: str, around: Surroundings
    ) -> "Publisher":
        return cls(store, step.title.name, step.title, sink, writing_for(step, sink, state, around))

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
        parcels = sorted((number_in(name), name) for name in self._store.names(f"out/{self.name}/"))
        for parcel in parcels:
            batch, name = parcel
            if parcel <= self._progress["parcel"]:  # Its write arrived again, after its publishing.
                self._store.write(attempt, {}, [name])
            elif batch <= committed:
                (rows,) = map(rows_in, read_all(self._store, [name]))
                with blaming(self._label):
                    position = self._give(attempt, rows)
                    total = self.rows + len(rows or ())
                    self._record(attempt, name, position=position, rows=total, parcel=parcel)

    def publish_more(
        self, attempt: int, committed: int, rows: list[Any], removed: Collection[str]
    ) -> None:
        """Rows that no batch made. One write adds them, and removes the entries that had them."""
        # Its name sorts after those of the batch's own parcels, and of earlier ones like it.
        name = numbered(f"out/{self.name}/more-{self.rows:012}/", committed)
        self._store.write(attempt, {name: plain.dump(rows)}, removed)
        self.publish(attempt, committed)

    def abandon(self) -> None:
        with blaming(self._label):
            self._sink.abandon(self._progress["position"])

    def hand_over(self) -> None:
        self._sink.hand_over()

    def close(self) -> None:
        with blaming(self._label):
            self._sink.close()

    def _give(self, attempt: int, rows: list[Any] | None) -> Any:
        if rows is None:
            return self._sink.finish(self._progress["position"])
        return self._sink.write(Parcel(rows, self.rows))

    def _record(self, attempt: int, *removed: str, **progress: Any) -> None:
        self._register.set(attempt, self._progress | progress, removed)
        self._progress = self._register.value
