"""The store for one machine: a SQLite database in a folder."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rainband.core.errors import UsageError
from rainband.state.store import FencedError, StateInUseError, Store, StoreError

_BUSY_SECS = 120
_LOCK_SECS = 1.5
"""The workers of a run that was killed a moment ago may still be on their way out."""
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS claims (name TEXT PRIMARY KEY, token TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS attempt (number INTEGER NOT NULL)",
    "INSERT INTO attempt SELECT 0 WHERE NOT EXISTS (SELECT * FROM attempt)",
)


class SqliteStore(Store):
    """Unless it `waits_for_disk`, a write survives its process, but not a loss of power."""

    def __init__(self, folder: Path, *, waits_for_disk: bool = True) -> None:
        self._folder, self._waits_for_disk = folder, waits_for_disk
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
        with self._transaction() as changes:
            for statement in _SCHEMA:
                changes.execute(statement)

    def next_attempt(self) -> int:
        with self._transaction() as changes:
            changes.execute("DELETE FROM claims")
            changes.execute("UPDATE attempt SET number = number + 1")
            return self._attempt()

    def claim(self, attempt: int, name: str, token: str) -> bool:
        with self._transaction() as changes:
            if attempt != self._attempt():
                return False
            changes.execute("INSERT OR IGNORE INTO claims VALUES (?, ?)", (name, token))
            query = "SELECT * FROM claims WHERE name = ? AND token = ?"
            return bool(changes.execute(query, (name, token)).fetchall())

    def write(
        self, attempt: int, values: Mapping[str, bytes], removed: Collection[str] = ()
    ) -> None:
        with self._transaction() as changes:
            if attempt != self._attempt():
                raise FencedError
            changes.executemany("DELETE FROM entries WHERE name = ?", zip(removed))
            changes.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", values.items())

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        query = "SELECT value FROM entries WHERE name = ?"
        with self._transaction("DEFERRED") as database:
            found = [database.execute(query, (name,)).fetchall() for name in names]
        return [rows[0][0] if rows else None for rows in found]

    def names(self, prefix: str) -> list[str]:
        query = "SELECT name FROM entries WHERE name >= ? AND name < CAST(? AS TEXT) ORDER BY name"
        beyond = prefix.encode() + b"\xff"  # No UTF-8 has that byte.
        with self._explaining_errors():
            return [name for (name,) in self._database.execute(query, (prefix, beyond))]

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
        return self._connection

    def _attempt(self) -> int:
        return int(self._database.execute("SELECT number FROM attempt").fetchall()[0][0])

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._explaining_errors(), self._database as database:
            database.execute(f"BEGIN {kind}")
            yield database

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            is_disk = error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            advice = " Check that its disk has room, and run again." if is_disk else ""
            raise StoreError(
                f"The state in {self._folder} could not be used: {error}.{advice}"
            ) from None


def _connect(path: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
