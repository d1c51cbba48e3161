"""The store for one machine: a SQLite database in a folder.

A value that is text is the name of the file that has its bytes.
"""

import os
import secrets
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from rainband.core.errors import UsageError
from rainband.fs.local import owner_only, sync_path
from rainband.state.store import (
    FORMAT,
    Content,
    FencedError,
    StateInUseError,
    Store,
    StoreError,
    check_format,
    checksum_of,
    verify_checksum,
)

_BUSY_SECS = 120


class Database:
    """It connects at its first use, and again after `close`. Its errors are `StoreError`s."""

    def __init__(self, path: Path, synchronous: Literal["FULL", "NORMAL", "OFF"]) -> None:
        self._path, self._synchronous = path, synchronous
        self._open: sqlite3.Connection | None = None

    def prepare(self, schema: str) -> None:
        """Make the file and its tables if they are new. A later format is refused, untouched.

        An earlier one gets the present number, since what is written from now on has that format.
        """
        with self.explaining_errors():
            if not self._path.exists():
                self._path.touch(mode=0o600)
            [(found,)] = self.select("PRAGMA user_version")
            check_format(found)
            if not found:
                self._connection.executescript(
                    "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE;"
                    f"{schema} PRAGMA user_version = {FORMAT}; COMMIT;"
                )
            elif found < FORMAT:
                self._connection.execute(f"PRAGMA user_version = {FORMAT}")

    def select(self, query: str, *values: object) -> list[Any]:
        with self.explaining_errors():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self.explaining_errors(), self._connection as connection:
            connection.execute(f"BEGIN {kind}")
            yield connection

    def scrub(self) -> None:
        """Empty the log, which still has what was removed."""
        self.select("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        connection, self._open = self._open, None
        if connection:
            connection.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "")  # Python's own errors have none.
            is_disk = name.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            raise self._failure(str(error), is_disk=is_disk) from None
        except FileNotFoundError as error:
            raise self._failure(f"{error.filename} is missing", is_disk=False) from None
        except OSError as error:
            raise self._failure(error.strerror, is_disk=True) from None

    @property
    def _connection(self) -> sqlite3.Connection:
        if self._open is None:
            self._open = _connect(self._path, _BUSY_SECS)
            self._open.execute(f"PRAGMA synchronous = {self._synchronous}")
            self._open.execute("PRAGMA secure_delete = ON")
        return self._open

    def _failure(self, cause: str | None, *, is_disk: bool) -> StoreError:
        advice = " Check that its disk has room, and run again." if is_disk else ""
        return StoreError(f"The state in {self._path.parent} could not be used: {cause}.{advice}")


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)


_LARGE_BYTES = 256 << 10


class _LargeValues:
    """A file is written before the database names it, and removed after it has ceased to."""

    def __init__(self, folder: Path, *, waits_for_disk: bool) -> None:
        self._folder, self._waits_for_disk = folder, waits_for_disk

    def add(self, content: Content) -> str:
        path = self._folder / f"{secrets.token_hex(12)}.value"
        try:
            with open(path, "xb", opener=owner_only) as file:
                file.write(content)
                if self._waits_for_disk:
                    file.flush()
                    os.fsync(file.fileno())
                    sync_path(self._folder)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path.name

    def read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)

    def keep_only(self, names: Iterable[str]) -> None:
        self.remove({path.name for path in self._folder.glob("*.value")}.difference(names))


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
        self._large = _LargeValues(folder, waits_for_disk=waits_for_disk)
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
            self._lock = _connect(self._folder / "lock", _LOCK_SECS)
            try:
                self._lock.execute("PRAGMA journal_mode = OFF")
                self._lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise StateInUseError(str(self._folder)) from None
        self._database.prepare(_SCHEMA)

    def next_epoch(self) -> int:
        with self._database.transaction() as changes:
            changes.execute("DELETE FROM claims")
            changes.execute("UPDATE attempt SET number = number + 1")
            # Those who wrote the others are dead, or fenced off now.
            self._large.keep_only(name for (name,) in changes.execute(_FILES))
            return self._attempt()

    def claim(self, epoch: int, name: str, token: str) -> bool:
        with self._database.transaction() as changes:
            if epoch != self._attempt():
                return False
            changes.execute("INSERT OR IGNORE INTO claims VALUES (?, ?)", (name, token))
            query = "SELECT * FROM claims WHERE name = ? AND token = ?"
            return bool(changes.execute(query, (name, token)).fetchall())

    def write(
        self, epoch: int, values: Mapping[str, Content], removed: Collection[str] = ()
    ) -> None:
        with self._database.explaining_errors():
            large = (name for name, value in values.items() if len(value) >= _LARGE_BYTES)
            files = {name: self._large.add(values[name]) for name in large}
            entries = {
                name: (name, checksum_of(name, value), files.get(name, value))
                for name, value in values.items()
            }
            try:
                self._large.remove(self._change(epoch, entries, removed))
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
            return verify_checksum(name, content, checksum)
        return None

    def _change(
        self, epoch: int, entries: Mapping[str, tuple[object, ...]], removed: Collection[str]
    ) -> list[str]:
        """Return the files that it has ceased to name."""
        with self._database.transaction() as changes:
            if epoch != self._attempt():
                raise FencedError
            query, names = f"{_FILES} AND name = ?", (*removed, *entries)
            unused = [file for name in names for (file,) in changes.execute(query, (name,))]
            changes.executemany("DELETE FROM entries WHERE name = ?", zip(removed))
            changes.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", entries.values())
        return unused

    def _attempt(self) -> int:
        return int(self._database.select("SELECT number FROM attempt")[0][0])
