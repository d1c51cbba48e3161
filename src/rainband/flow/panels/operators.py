"""The operators that keep a panel's summary, and that look into steps to answer for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rainband.core.errors import TopologyError
from rainband.flow.operators.base import (
    Collector,
    KeyedState,
    Moment,
    Nature,
    Onlooker,
    Stateful,
)
from rainband.flow.operators.guard import Guard
from rainband.flow.operators.rows import Rows
from rainband.flow.panels.digests import Digest, Rate, Total

_SUMMARY = "summary"


@dataclass
class KeepSummary(Stateful):
    """Each sender boils its own rows down, so only summaries travel and are saved."""

    digest: Digest
    form: str
    """What its summary means. One that was saved in another form is dropped."""
    is_single = True

    @property
    def settings(self) -> dict[str, Any]:
        return {"form": self.form}

    @property
    def minds_order(self) -> bool:
        return False

    @property
    def summary(self) -> Any:
        return self.state.values[_SUMMARY]

    def nature(self, of_input: Nature) -> Nature:
        if of_input is Nature.CALL:
            raise TopologyError("A function's stream cannot be shown: only reply() can end it.")
        if of_input is Nature.UPDATES and isinstance(self.digest, Total):
            raise TopologyError(
                "A counter would take each update of an endless aggregate as a new record: "
                "call show_counter() on the aggregate itself."
            )
        return of_input

    def collector(self, guard: Guard) -> Collector:
        return _Summariser(self.digest, guard)

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self.state.values.setdefault(_SUMMARY, self.digest.summarise([]))
        self._has_ended = False

    def step(self, inputs: list[Rows], moment: Moment) -> Rows:
        digest, parts = self.digest, inputs[0].values
        if parts or (isinstance(digest, Rate) and not self._has_ended):
            news = digest.stamp(digest.merge_all(parts), moment.time)
            self.state.values[_SUMMARY] = digest.merge(self.summary, news)
        if parts:
            self.state.touch([_SUMMARY])
        self._has_ended |= moment.is_last
        return Rows([])


class _Summariser(Collector):
    def __init__(self, digest: Digest, guard: Guard) -> None:
        super().__init__()
        self._digest, self._guard, self._note = digest, guard, digest.note
        self._notes: list[Any] = []

    def add(self, rows: Rows) -> None:
        self._notes += self._guard.apply(self._note, rows)[1] if self._note else rows.values

    def take(self, *, is_checkpoint: bool) -> Rows:
        notes, self._notes = self._notes, []
        return Rows([self._digest.summarise(notes)] if notes else [])


@dataclass
class Survey(Onlooker):
    """Each task of the host gives one row, which `look` makes of what that task holds."""

    look: Callable[[Any], Any]

    def visit(self, rows: Rows, host: Stateful) -> Rows:
        _, found = self.guard.apply(lambda _: self.look(host), rows)
        return Rows(found)
