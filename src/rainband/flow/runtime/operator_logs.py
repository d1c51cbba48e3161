"""Saves the state that is not kept by key group: frames, and the learnt types of columns."""

from collections import defaultdict
from collections.abc import Iterable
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
    numbered,
    read_all,
)
from rainband.state.store import Store

_ENTRY_OVERHEAD_BYTES = 200
_MIN_LOG_BYTES = 1 << 20
_LOG_PER_STATE = 3
"""The log is compacted when it is this many times as large as the state."""


class OperatorLog:
    """One task's log of a `LoggedState`, which is restored to before the batch `first`.

    A task has one log, so a checkpoint need not divide rows among key groups. After a rescale, each
    task picks its keys from all the old logs, and the first checkpoint replaces those.
    """

    def __init__(
        self, store: Store, name: str, state: LoggedState, task: int, tasks: int, first: int
    ) -> None:
        self._name, self._state, self._task = name, state, task
        layout = f"-of-{tasks:03}/"
        self._own = f"state/{name}/{task:03}{layout}"
        self._replaced: list[str] = []
        self._bytes = 0
        for log, names in _by_log(live_entries(store.names(f"state/{name}/"), first - 1)).items():
            if log != self._own and log.endswith(layout):
                continue
            if not (entries := list(filter(None, read_all(store, names[::-1])))):
                continue
            if log == self._own:
                self._bytes = _size_of(entries)
                state.restore(entries, 0, 1)
            else:
                self._replaced.append(log)
                state.restore(entries, task, tasks)

    def save(self, batch: int) -> dict[str, bytes]:
        """Return the entries to write."""
        changes = self._state.take_changes()
        self._bytes += _size_of(changes or [])
        limit = _LOG_PER_STATE * self._state.size_bytes + _MIN_LOG_BYTES
        if changes is not None and self._bytes <= limit and not self._replaced:
            return _entries(self._own, batch, changes, "")
        self._bytes = _size_of(snapshot := self._state.snapshot())
        entries = _entries(self._own, batch, snapshot or [b""], SNAPSHOT_SUFFIX)
        for log in () if self._task else self._replaced:
            entries |= _entries(log, batch, [b""], SNAPSHOT_SUFFIX)
        self._replaced = []
        return entries | cleanup_request(self._name, batch)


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
        entries = _entries(self._own, batch, [dump_schema(self._saved)], SNAPSHOT_SUFFIX)
        return entries | cleanup_request(self._name, batch)


def _by_log(names: Iterable[str]) -> dict[str, list[str]]:
    logs = defaultdict(list)
    for name in names:
        logs[f"{name.rpartition('/')[0]}/"].append(name)
    return logs


def _entries(log: str, batch: int, pieces: list[bytes], suffix: str) -> dict[str, bytes]:
    return {f"{numbered(log, batch)}.{n:06}{suffix}": piece for n, piece in enumerate(pieces)}


def _size_of(entries: list[bytes]) -> int:
    return sum(map(len, entries)) + _ENTRY_OVERHEAD_BYTES * len(entries)
