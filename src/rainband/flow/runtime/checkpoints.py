"""How a flow's entries in the store are named, and the record of its last commit.

docs/state-format.md lists the entries.

What has a batch beyond the committed one counts for nothing, and recovery removes it. No entry is
overwritten, since a write that was retried may yet arrive a second time: the highest number counts.

Such a write can also bring back entries that were removed. So the names alone decide what is
outdated, for reading and for removal alike: in a log, every entry before the latest snapshot.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rainband.state import plain
from rainband.state.store import Content, FencedError, Store

SNAPSHOT_SUFFIX = ".all"
MODEL_PART = "model"
_OUTDATED = "out/.outdated/"
_MAX_WRITE_BYTES = 16 << 20
_MAX_NAMES_PER_READ = 128


def numbered(prefix: str, number: int) -> str:
    return f"{prefix}{number:012}"


def number_in(name: str) -> int:
    return int(name.rpartition("/")[2].partition(".")[0])


def decline_marker(batch: int) -> str:
    return numbered("out/.doubt/", batch)


def cleanup_request(path: str, batch: int) -> dict[str, bytes]:
    """An entry that has the batch's commit remove what is outdated under `state/PATH/`."""
    # Format 1 has a list of names here, so an earlier release needs a list.
    return {numbered(f"{_OUTDATED}{path}/", batch): plain.dump([])}


def live_entries(names: Iterable[str], last: int) -> list[str]:
    """Each log's latest snapshot and the changes since, as of the batch `last`, oldest first."""
    entries = sorted((batch, name) for name in names if (batch := number_in(name)) <= last)
    snapshots = {_log_of(name): batch for batch, name in entries if name.endswith(SNAPSHOT_SUFFIX)}
    return [name for batch, name in entries if batch >= snapshots.get(_log_of(name), 0)]


def _log_of(name: str) -> str:
    """Each shard of keyed state is a log, but all the pieces of a model belong to one."""
    path, key_group, _ = name.rsplit("/", 2)
    return path if path.endswith(f"/{MODEL_PART}") else f"{path}/{key_group}"


def _outdated_entries(names: Iterable[str], last: int) -> set[str]:
    committed = {name for name in names if number_in(name) <= last}
    return committed.difference(live_entries(committed, last))


def read_all(store: Store, names: Sequence[str]) -> Iterator[bytes]:
    for begin in range(0, len(names), _MAX_NAMES_PER_READ):
        for content in store.read(names[begin : begin + _MAX_NAMES_PER_READ]):
            if content is None:  # Only a later attempt could have removed it.
                raise FencedError
            yield content


def write_all(store: Store, epoch: int, values: Mapping[str, Content]) -> int:
    """For entries that count only once committed, and so may arrive apart. Return their size."""
    some, size = dict[str, Content](), 0
    for name, content in values.items():
        some[name], size = content, size + len(content)
        if size >= _MAX_WRITE_BYTES:
            store.write(epoch, some)
            some, size = {}, 0
    if some:
        store.write(epoch, some)
    return sum(map(len, values.values()))


class StoredValue:
    """One value in the store, which only the coordinator changes."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._prefix = store, f"{name}/"
        self._names = store.names(self._prefix)
        self.value: Any = next(map(plain.load, read_all(store, self._names[-1:])), None)

    def set(self, epoch: int, value: object, removed: Collection[str] = ()) -> None:
        name = numbered(self._prefix, number_in(self._names[-1]) + 1 if self._names else 0)
        self._store.write(epoch, {name: plain.dump(value)}, [*self._names, *removed])
        self._names, self.value = [name], value


class CommitRecord(NamedTuple):
    batch: int = 0
    time: int = 0
    is_complete: bool = False
    """Whether the input had ended, and nothing has been read since."""
    positions: Mapping[str, Any] = {}
    spooled: Mapping[str, int] = {}
    """By source, the number of the last chunk that was taken from its spool."""
    records: int = 0
    """About how many have been read, over all runs."""
    silence: int = 0
    """For how many microseconds event time has gone on by itself since the last of them."""


class CheckpointLog:
    def __init__(self, store: Store) -> None:
        self._store, self._stored = store, StoredValue(store, "commit")
        self.last = CommitRecord(**self._stored.value or {})

    def recover(self, epoch: int) -> int:
        """Remove the entries that are uncommitted or outdated.

        Return a batch number beyond them all, since their removal too may arrive again.
        """
        state, output = self._store.names("state/"), self._store.names("out/")
        uncommitted = [name for name in (*state, *output) if number_in(name) > self.last.batch]
        if stale := [*uncommitted, *_outdated_entries(state, self.last.batch)]:
            self._store.write(epoch, {}, stale)
        return max(map(number_in, uncommitted), default=self.last.batch) + 1

    def take_decline(self, epoch: int, batch: int) -> bool:
        if is_declined := self._store.read([decline_marker(batch)]) != [None]:
            self._store.write(epoch, {}, [decline_marker(batch)])
        return is_declined

    def commit(self, epoch: int, commit: CommitRecord, removed: Collection[str] = ()) -> None:
        store = self._store
        requests = [name for name in store.names(_OUTDATED) if number_in(name) <= commit.batch]
        # Listing all the state at every commit would cost more than a small checkpoint does.
        paths = {name.removeprefix(_OUTDATED).rpartition("/")[0] for name in requests}
        names = (name for path in paths for name in store.names(f"state/{path}/"))
        outdated = _outdated_entries(names, commit.batch)
        self._stored.set(epoch, commit._asdict(), [*removed, *requests, *outdated])
        self.last = commit
