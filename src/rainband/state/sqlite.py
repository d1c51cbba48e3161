"""The store for one machine: a SQLite database in a folder.

A value that is text is the name of the file that has its bytes.
"""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rainband.core.errors import UsageError
from rainband.state.large_values import LARGE_BYTES, LargeValues
from rainband.state.store import Content, FencedError, StateInUseError, Store, StoreError

_BUSY_SECS = 120
_LOCK_SECS = 1.5
"""The workers of a run that was killed a moment ago may still be on their way out."""
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS claims (name TEXT PRIMARY KEY, token TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS attempt (number INTEGER NOT NULL)",
    "INSERT INTO attempt SELECT 0 WHERE NOT EXISTS (SELECT * FROM attempt)",
)
_FILES = "SELECT value FROM entries WHERE typeof(value) = 'text'"


class SqliteStore(Store):
    """Unless it `waits_for_disk`, a write survives its process, but not a loss of power."""

    def __init__(self, folder: Path, *, waits_for_disk: bool = True) -> None:
        self._folder, self._waits_for_disk = folder, waits_for_disk
        self._large = LargeValues(folder, waits_for_disk=waits_for_disk)
        self._connection: sqlite3.Connection | None = None
        self._lock: sqlite3.Connection | None = None

    def acquire(self, run: str) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (database := self._folder / "state.db").exists():
                database.touch(mode=0o600)
        except OSError as error:
            raise UsageError(
                f"{self._folder} cannot be a folder for the state: {error.strerror}."
            ) from None
        # The system ends this lock with its process, so it needs no expiry.
        with self._explaining_errors():
            self._lock = _connect(self._folder / "lock", _LOCK_SECS)
            try:
                self._lock.execute("PRAGMA journal_mode = OFF")
                self._lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                raise StateInUseError(str(self._folder)) from None
            self._database.execute("PRAGMA journal_mode = WAL")
        with self._explaining_errors(), self._transaction() as changes:
            for statement in _SCHEMA:
                changes.execute(statement)

    def next_attempt(self) -> int:
        with self._explaining_errors(), self._transaction() as changes:
            changes.execute("DELETE FROM claims")
            changes.execute("UPDATE attempt SET number = number + 1")
            # Those who wrote the others are dead, or fenced off now.
            self._large.keep_only(name for (name,) in changes.execute(_FILES))
            return self._attempt()

    def claim(self, attempt: int, name: str, token: str) -> bool:
        with self._explaining_errors(), self._transaction() as changes:
            if attempt != self._attempt():
                return False
            changes.execute("INSERT OR IGNORE INTO claims VALUES (?, ?)", (name, token))
            query = "SELECT * FROM claims WHERE name = ? AND token = ?"
            return bool(changes.execute(query, (name, token)).fetchall())

    def write(
        self, attempt: int, values: Mapping[str, Content], removed: Collection[str] = ()
    ) -> None:
        with self._explaining_errors():
            large = (name for name, value in values.items() if len(value) >= LARGE_BYTES)
            files = {name: self._large.add(values[name]) for name in large}
            try:
                self._large.remove(self._change(attempt, {**values, **files}, removed))
            except FencedError:
                self._large.remove(files.values())
                raise

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        with self._explaining_errors():
            try:
                return self._read(names, "DEFERRED")
            except FileNotFoundError:  # A writer has just removed it. Keep writers out this time.
                return self._read(names, "IMMEDIATE")

    def names(self, prefix: str) -> list[str]:
        query = "SELECT name FROM entries WHERE name >= ? AND name < CAST(? AS TEXT) ORDER BY name"
        beyond = prefix.encode() + b"\xff"  # No UTF-8 has that byte.
        with self._explaining_errors():
            return [name for (name,) in self._database.execute(query, (prefix, beyond))]

    def scrub(self) -> None:
        with self._explaining_errors():
            self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        for connection in filter(None, (self._connection, self._lock)):
            connection.close()
        self._connection = self._lock = None

    @property
    def _database(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = _connect(self._folder / "state.db", _BUSY_SECS)
            self._connection.execute(
                f"PRAGMA synchronous = {'FULL' if self._waits_for_disk else 'NORMAL'}"
            )
            self._connection.execute("PRAGMA secure_delete = ON")
        return self._connection

    def _read(self, names: Sequence[str], kind: str) -> list[bytes | None]:
        query = "SELECT value FROM entries WHERE name = ?"
        with self._transaction(kind) as database:
            found = (database.execute(query, (name,)).fetchall() for name in names)
            values = (rows[0][0] if rows else None for rows in found)
            return [self._large.read(each) if isinstance(each, str) else each for each in values]

    def _change(
        self, attempt: int, values: Mapping[str, Content | str], removed: Collection[str]
    ) -> list[str]:
        """Return the files that it has ceased to name."""
        with self._transaction() as changes:
            if attempt != self._attempt():
                raise FencedError
            query, names = f"{_FILES} AND name = ?", (*removed, *values)
            unused = [file for name in names for (file,) in changes.execute(query, (name,))]
            changes.executemany("DELETE FROM entries WHERE name = ?", zip(removed))
            changes.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", values.items())
        return unused

    def _attempt(self) -> int:
        return int(self._database.execute("SELECT number FROM attempt").fetchall()[0][0])

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._database as database:
            database.execute(f"BEGIN {kind}")
            yield database

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            is_disk = error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            raise self._failure(str(error), is_disk=is_disk) from None
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            cause = f"{error.filename} is missing" if is_missing else error.strerror
            raise self._failure(cause, is_disk=not is_missing) from None

    def _failure(self, cause: str | None, *, is_disk: bool) -> StoreError:
        advice = " Check that its disk has room, and run again." if is_disk else ""
        return StoreError(f"The state in {self._folder} could not be used: {cause}.{advice}")


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
