"""Finds the logs from which a task restores its state, and takes over old ones after a rescale."""

from collections import defaultdict
from collections.abc import Iterator

from rainband.flow.runtime.checkpoints import SNAPSHOT_SUFFIX, live_entries, numbered, read_all
from rainband.state.store import Store

ENTRY_OVERHEAD_BYTES = 200

Entries = Iterator[tuple[str, bytes]]
"""The name and content of each entry that is not empty, oldest first."""


class TaskLogs:
    """The logs of one part of a step's state, as they were before the batch `first`.

    After a rescale, each task picks its keys from all the old logs, and the first checkpoint
    empties those. Format 1 has a log for each key group, which is taken over in the same way.
    """

    def __init__(self, store: Store, name: str, task: int, tasks: int, first: int) -> None:
        self._store, self._task = store, task
        layout = f"-of-{tasks:03}"
        self.own_prefix = f"state/{name}/{task:03}{layout}"
        by_owner = defaultdict(list)
        for entry in live_entries(store.names(f"state/{name}/"), first - 1):
            by_owner[log_in(entry).rstrip("-ab/")].append(entry)
        self._own = by_owner.pop(self.own_prefix, [])
        self._old = [names for owner, names in by_owner.items() if not owner.endswith(layout)]
        self.taken_over: set[str] = set()
        """The old logs that were read, and that no checkpoint has emptied yet."""

    def read_own(self) -> Entries:
        names, self._own = self._own, []
        return self._read(names)

    def read_old(self) -> Iterator[Entries]:
        """Yield the entries of each task that ran before a rescale."""
        old, self._old = self._old, []
        return map(self._take_over, old)

    def empty_old(self, batch: int) -> dict[str, bytes]:
        """Return the entries that empty the old logs. Only the first task writes any."""
        logs, self.taken_over = self.taken_over, set()
        return {} if self._task else {empty_snapshot(log, batch): b"" for log in logs}

    def _take_over(self, names: list[str]) -> Entries:
        for name, content in self._read(names):
            self.taken_over.add(log_in(name))
            yield name, content

    def _read(self, names: list[str]) -> Entries:
        return (pair for pair in zip(names, read_all(self._store, names), strict=True) if pair[1])


def log_in(name: str) -> str:
    return name[: name.rindex("/") + 1]


def piece_name(log: str, batch: int, piece: int) -> str:
    return f"{numbered(log, batch)}.{piece:06}"


def empty_snapshot(log: str, batch: int) -> str:
    """Return the name of an entry that outdates everything before it in the log."""
    return numbered(log, batch) + SNAPSHOT_SUFFIX
