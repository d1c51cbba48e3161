"""The store for one machine: a SQLite database in a folder.

A value that is text is the name of the file that has its bytes.
"""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rainband.core.errors import UsageError
from rainband.state.checksums import checksum_of, verified
from rainband.state.database import Database, connect
from rainband.state.large_values import LARGE_BYTES, LargeValues
from rainband.state.store import Content, FencedError, StateInUseError, Store

_LOCK_SECS = 1.5
"""The workers of a run that was killed a moment ago may still be on their way out."""
_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, checksum BLOB, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS claims (name TEXT PRIMARY KEY, token TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS attempt AS SELECT 0 AS number;
"""
_FILES = "SELECT value FROM entries WHERE typeof(value) = 'text'"


class SqliteStore(Store):
    """Unless it `waits_for_disk`, a write survives its process, but not a loss of power."""

    def __init__(self, folder: Path, *, waits_for_disk: bool = True) -> None:
        self._folder = folder
        self._database = Database(folder / "state.db", "FULL" if waits_for_disk else "NORMAL")
        self._large = LargeValues(folder, waits_for_disk=waits_for_disk)
        self._lock: sqlite3.Connection | None = None

    def acquire(self, run: str) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"{self._folder} cannot be a folder for the state: {error.strerror}."
            ) from None
        # The system ends this lock with its process, so it needs no expiry.
        with self._database.explaining_errors():
            self._lock = connect(self._folder / "lock", _LOCK_SECS)
            try:
                self._lock.execute("PRAGMA journal_mode = OFF")
                self._lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise StateInUseError(str(self._folder)) from None
        self._database.prepare(_SCHEMA)

    def next_attempt(self) -> int:
        with self._database.transaction() as changes:
            changes.execute("DELETE FROM claims")
            changes.execute("UPDATE attempt SET number = number + 1")
            # Those who wrote the others are dead, or fenced off now.
            self._large.keep_only(name for (name,) in changes.execute(_FILES))
            return self._attempt()

    def claim(self, attempt: int, name: str, token: str) -> bool:
        with self._database.transaction() as changes:
            if attempt != self._attempt():
                return False
            changes.execute("INSERT OR IGNORE INTO claims VALUES (?, ?)", (name, token))
            query = "SELECT * FROM claims WHERE name = ? AND token = ?"
            return bool(changes.execute(query, (name, token)).fetchall())

    def write(
        self, attempt: int, values: Mapping[str, Content], removed: Collection[str] = ()
    ) -> None:
        with self._database.explaining_errors():
            large = (name for name, value in values.items() if len(value) >= LARGE_BYTES)
            files = {name: self._large.add(values[name]) for name in large}
            entries = {
                name: (name, checksum_of(name, value), files.get(name, value))
                for name, value in values.items()
            }
            try:
                self._large.remove(self._change(attempt, entries, removed))
            except FencedError:
                self._large.remove(files.values())
                raise

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        with self._database.transaction("DEFERRED"), suppress(FileNotFoundError):
            return list(map(self._read, names))
        # A writer has just removed a file. Keep writers out this time.
        with self._database.transaction():
            return list(map(self._read, names))

    def names(self, prefix: str) -> list[str]:
        query = "SELECT name FROM entries WHERE name >= ? AND name < CAST(? AS TEXT) ORDER BY name"
        beyond = prefix.encode() + b"\xff"  # No UTF-8 has that byte.
        return [name for (name,) in self._database.select(query, prefix, beyond)]

    def scrub(self) -> None:
        self._database.scrub()

    def close(self) -> None:
        self._database.close()
        if self._lock:
            self._lock.close()

    def _read(self, name: str) -> bytes | None:
        query = "SELECT checksum, value FROM entries WHERE name = ?"
        for checksum, value in self._database.select(query, name):
            content = self._large.read(value) if isinstance(value, str) else value
            return verified(name, content, checksum)
        return None

    def _change(
        self, attempt: int, entries: Mapping[str, tuple[object, ...]], removed: Collection[str]
    ) -> list[str]:
        """Return the files that it has ceased to name."""
        with self._database.transaction() as changes:
            if attempt != self._attempt():
                raise FencedError
            query, names = f"{_FILES} AND name = ?", (*removed, *entries)
            unused = [file for name in names for (file,) in changes.execute(query, (name,))]
            changes.executemany("DELETE FROM entries WHERE name = ?", zip(removed))
            changes.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", entries.values())
        return unused

    def _attempt(self) -> int:
        return int(self._database.select("SELECT number FROM attempt")[0][0])
