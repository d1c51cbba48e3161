"""The one record of what an archive has, which several jobs may try to extend at once.

Each *entry* is a file that never changes, with some rows and the state of the archive after them.
The folder `head` has one empty file, named after the latest entry. To commit is to rename that
file, which works only for a writer that knew its name. So nothing is ever locked, and a process
that hung can do no harm.
"""

import secrets
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from rainband.core.errors import RainbandError, UsageError
from rainband.fs import Location, sync
from rainband.state import plain

FORMAT = 1
_HEAD_RETRIES, _HEAD_RETRY_SECS = 20, 0.05


class JournalEntry(NamedTuple):
    archive: str
    """An id. Another archive in the same place has another."""
    source: str | None
    """The kind of source that `position` belongs to, if the archive keeps one."""
    has_messages: bool
    """Whether its rows are Kafka's messages, or else records."""
    position: Any = None
    writer: tuple[str, int] = ("", 0)
    """The id of the sink that last added anything, and how many rows it had been given by then."""
    total: int = 0
    """How many rows the archive has."""
    filed: int = 0
    """How many of them are in Parquet files. The others are in this entry and its ancestors."""
    name: str = ""
    parent: str | None = None
    rows: bytes = b""
    """As Parquet."""
    opened_at: float | None = None
    """When the first of its ancestors was made, or None if there is nothing to put in a file."""
    size_bytes: int = 0
    """That of the rows which are not filed, in memory."""
    is_sealed: bool = False
    """Whether those rows are to be the next file, so that no more may join them."""
    deletions: tuple[int, int] = (0, 0)
    """The first and the end of the rows that have all deletions which the files do not obey yet."""
    eraser: str = ""
    """The only one that may replace files."""

    @property
    def is_erasure_due(self) -> bool:
        first, end = self.deletions
        return first < min(end, self.filed)


class CommitConflictError(Exception):
    """Another writer has been at work since the head was read."""


class ArchiveJournal:
    def __init__(self, folder: Location) -> None:
        self.folder, self._heads = folder, folder / "head"
        self._known: dict[str, JournalEntry] = {}

    def exists(self) -> bool:
        return self._heads.exists()

    def create(self, first: JournalEntry) -> None:
        """Unless another job is quicker."""
        name = _entry_name(0)
        staged = self.folder / f"head-{name}"
        staged.mkdir(parents=True)
        self._save(first._replace(name=name))
        (staged / name).touch()
        sync(staged)
        try:
            staged.rename(self._heads)  # type: ignore[arg-type]
        except OSError:
            if not self.exists():
                raise
        for folder in (self.folder, self.folder.parent, self.folder.parent.parent):
            sync(folder)

    def head(self) -> JournalEntry:
        for _ in range(_HEAD_RETRIES):  # It may move on while we look.
            with suppress(FileNotFoundError):
                if names := self._head_names():
                    return self._load(max(names))
            time.sleep(_HEAD_RETRY_SECS)
        raise self._damage("its latest entry is missing")

    def unfiled(self, head: JournalEntry) -> list[JournalEntry]:
        """The entries whose rows are in no file yet, oldest first."""
        entries = [head]
        try:
            while parent := entries[-1].parent:
                entries.append(self._load(parent))
        except FileNotFoundError:
            if self.head().filed == head.filed:
                raise self._damage(f"its entry {parent} is missing") from None
            raise CommitConflictError from None
        return [entry for entry in reversed(entries) if entry.rows]

    def commit(self, head: JournalEntry, following: JournalEntry) -> JournalEntry:
        following = following._replace(name=_entry_name(int(head.name.partition("-")[0]) + 1))
        try:
            self._save(following)
            (self._heads / head.name).rename(self._heads / following.name)  # type: ignore[arg-type]
        except FileNotFoundError:
            raise CommitConflictError from None
        sync(self._heads)
        self._remember(following)
        return following

    def amend(self, changes: Callable[[JournalEntry], dict[str, Any]]) -> JournalEntry:
        """Commit changes to whatever entry is the latest, with no rows."""
        while True:
            head = self.head()
            with suppress(CommitConflictError):
                return self.commit(head, head._replace(parent=head.name, rows=b"", **changes(head)))

    def scratch(self, head: JournalEntry) -> Location:
        """A name for a file in the making, which is swept away with this entry."""
        return self.folder / f"{head.name}.{secrets.token_hex(4)}"

    def sweep(self, head: JournalEntry) -> None:
        """Remove all that came before an entry which has no parent."""
        for path in self.folder.glob("[0-9]*"):
            if path.name.partition("-")[0] < head.name.partition("-")[0]:
                path.unlink(missing_ok=True)

    def _head_names(self) -> list[str]:
        return [path.name for path in self._heads.glob("[0-9]*")]

    def _save(self, entry: JournalEntry) -> None:
        path = self.folder / entry.name
        content = plain.dump((FORMAT, entry._asdict()))
        path.write_bytes(zlib.compress(content, level=0))  # For its checksum.
        sync(path)
        sync(self.folder)

    def _load(self, name: str) -> JournalEntry:
        if entry := self._known.get(name):
            return entry
        content = (self.folder / name).read_bytes()
        try:
            format, fields = plain.load(zlib.decompress(content))
        except Exception:
            raise self._damage(f"its entry {name} cannot be read") from None
        if format > FORMAT:
            raise UsageError(f"{self.folder.parent} was written by a later Rainband: upgrade this.")
        self._remember(entry := JournalEntry(**fields))
        return entry

    def _remember(self, entry: JournalEntry) -> None:
        """Only what the next file needs is kept."""
        if self._known and next(iter(self._known.values())).filed != entry.filed:
            self._known.clear()
        self._known[entry.name] = entry

    def _damage(self, problem: str) -> RainbandError:
        return RainbandError(f"{self.folder} is damaged: {problem}. Restore it from a backup.")


def _entry_name(number: int) -> str:
    return f"{number:012}-{secrets.token_hex(6)}"
