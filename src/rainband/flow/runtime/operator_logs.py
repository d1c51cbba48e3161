"""Saves the state that is not kept by key group: frames, and the learnt types of columns."""

from collections.abc import Iterator
from zlib import crc32

from rainband.flow.fingerprints import fingerprints_of
from rainband.flow.graph import Step
from rainband.flow.operators.base import LoggedState
from rainband.flow.operators.endpoints import Read
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.checkpoints import (
    SNAPSHOT_SUFFIX,
    cleanup_request,
    live_entries,
    read_all,
)
from rainband.flow.runtime.task_logs import (
    ENTRY_OVERHEAD_BYTES,
    Entries,
    TaskLogs,
    empty_snapshot,
    piece_name,
)
from rainband.state.store import Store

_MIN_LOG_BYTES = 1 << 20
_LOG_PER_STATE = 3
"""The log is compacted when it is this many times as large as the state."""


class OperatorLog:
    """One task's log of a `LoggedState`, which is restored to before the batch `first`.

    A task has one log, so a checkpoint need not divide rows among key groups.
    """

    def __init__(
        self, store: Store, name: str, state: LoggedState, task: int, tasks: int, first: int
    ) -> None:
        self._name, self._state = name, state
        self._logs = TaskLogs(store, name, task, tasks, first)
        self._own = f"{self._logs.own_prefix}/"
        self._bytes = sum(map(_size_of, own := _newest_first(self._logs.read_own())))
        state.restore(own, 0, 1)
        for entries in self._logs.read_old():
            state.restore(_newest_first(entries), task, tasks)

    def save(self, batch: int) -> Iterator[tuple[str, bytes]]:
        """Yield the entries to write, one at a time, since together they may hold all the state."""
        pieces, suffix = self._state.take_changes(), ""
        is_long = self._bytes > _LOG_PER_STATE * self._state.size_bytes + _MIN_LOG_BYTES
        if pieces is None or is_long or self._logs.taken_over:
            pieces, suffix, self._bytes = self._state.snapshot(), SNAPSHOT_SUFFIX, 0
            yield empty_snapshot(self._own, batch), b""  # The state may have no pieces.
            yield from (self._logs.empty_old(batch) | cleanup_request(self._name, batch)).items()
        for number, piece in enumerate(pieces):
            self._bytes += _size_of(piece)
            yield piece_name(self._own, batch, number) + suffix, piece


class SchemaLog:
    """Makes a step's `learner` from what all tasks had learnt, and saves what this one learns."""

    def __init__(self, store: Store, step: Step, plan: FlowPlan, task: int, first: int) -> None:
        from rainband.flow.columns.schemas import SchemaLearner  # Polars is slow to import.

        if isinstance(step.operator, Read):
            self.learner, part = SchemaLearner(step.operator.source.schema), "schema"
        else:  # Edited code may give other types, so it learns them anew.
            code = crc32(repr(fingerprints_of(plan.steps)[step.number]).encode())
            self.learner, part = SchemaLearner(), f"schema-{code:08x}"
        self._name = f"{step.title.name}/{part}"
        self._own = f"state/{self._name}/{task:03}/"
        self._store = store
        self.adopt_saved(first)
        self._saved = self.learner.schema

    def adopt_saved(self, batch: int) -> None:
        """Learn the types that any task saved before this batch. The first task's win."""
        from rainband.flow.columns.state import load_frame

        names = live_entries(self._store.names(f"state/{self._name}/"), batch - 1)
        for content in read_all(self._store, sorted(names)):
            self.learner.adopt(load_frame(content).schema)

    def save(self, batch: int) -> dict[str, bytes]:
        """Return the entries to write."""
        from rainband.flow.columns.state import dump_schema

        if self.learner.schema is self._saved:
            return {}
        self._saved = self.learner.schema
        name = piece_name(self._own, batch, 0) + SNAPSHOT_SUFFIX
        return {name: dump_schema(self._saved)} | cleanup_request(self._name, batch)


def _newest_first(entries: Entries) -> list[bytes]:
    return [content for _, content in entries][::-1]


def _size_of(content: bytes) -> int:
    return len(content) + ENTRY_OVERHEAD_BYTES
