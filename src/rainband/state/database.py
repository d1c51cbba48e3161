"""A connection to one of the SQLite databases in a state's folder."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from rainband.state.store import FORMAT, StoreError, check_format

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
            self._open = connect(self._path, _BUSY_SECS)
            self._open.execute(f"PRAGMA synchronous = {self._synchronous}")
            self._open.execute("PRAGMA secure_delete = ON")
        return self._open

    def _failure(self, cause: str | None, *, is_disk: bool) -> StoreError:
        advice = " Check that its disk has room, and run again." if is_disk else ""
        return StoreError(f"The state in {self._path.parent} could not be used: {cause}.{advice}")


def connect(path: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
