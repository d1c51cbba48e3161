"""An exactly-once sink for a SQLite table."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from rainband.core.errors import RainbandError, UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.formats.serialization import as_columns, as_json
from rainband.fs import local_path

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

_BUSY_TIMEOUT_SECS = 60
_INTEGER_LIMIT = 1 << 63
_REAL_DIGITS = 15
"""How many significant digits SQLite keeps when it turns a REAL into text."""
_CREATE_PROGRESS_TABLE = """
    CREATE TABLE IF NOT EXISTS _rainband_progress (
        sink TEXT PRIMARY KEY,
        rows INTEGER NOT NULL DEFAULT 0,
        finishes INTEGER NOT NULL DEFAULT 0
    )
"""
_CREATE_PENDING_TABLE = (
    "CREATE TABLE IF NOT EXISTS _rainband_pending (sink TEXT NOT NULL, row BLOB NOT NULL)"
)

Row = dict[str, Any]


def write_sqlite(path: str | PathLike[str], table: str, key: str | Sequence[str] = ()) -> Sink[Any]:
    """Insert each row into a table exactly once. The table and columns are created as needed.

    Args:
        key: The columns that identify a row. If given, rows are upserted.
    """
    file = local_path(path, "An SQLite database")
    return SqliteSink(file, table, [key] if isinstance(key, str) else list(key))


class SqliteSink(Sink[Any]):
    """Commits rows and their count in one transaction, so a repeated write does nothing.

    The position is the number of completed `finish` calls.
    """

    kind = "SQLite"
    can_replace = True
    is_local = True
    accepts_dataframes = True

    def __init__(self, path: Path, table: str, key: list[str]) -> None:
        self._path, self._table, self._key = path, table, key
        self._database: sqlite3.Connection | None = None
        self._warned_columns: set[str] = set()
        self.is_keyed = bool(key)

    def prepare(self, row: Any) -> Row:
        columns = as_columns(row, keep=(bytes, Decimal))
        if missing := [name for name in self._key if name not in columns]:
            raise ValueError(f"The row lacks the key {missing}: its columns are {list(columns)}.")
        if len({_fold_case(name) for name in columns}) < max(len(columns), 1) or "\0" in "".join(
            columns
        ):
            raise ValueError(f"SQLite cannot have the columns {list(columns)}.")
        as_json(columns)  # Fail on a lone surrogate now, while it can be a dead letter.
        return {name: _to_sql_value(value) for name, value in columns.items()}

    def prepare_dataframe(self, df: "pl.DataFrame") -> list[Any] | None:
        """Spell times while they are columns, since Python's own would lose the nanoseconds."""
        from rainband.formats.column_text import with_nanoseconds_as_text

        with suppress(TypeError, ValueError, OverflowError):  # `prepare` finds the bad rows.
            return list(map(self.prepare, with_nanoseconds_as_text(df).iter_rows(named=True)))
        return None

    def open(self, writing: Writing) -> int:
        self._writing, self._id = writing, f"{writing.id}/{self._table}"
        self._finishes: int = writing.position or 0
        try:
            self._database = sqlite3.connect(
                self._path,
                timeout=_BUSY_TIMEOUT_SECS,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise UsageError(f"{self._path} cannot be written: {error}.") from None
        with self._transaction() as database:
            database.execute(_CREATE_PROGRESS_TABLE)
            database.execute(
                "INSERT OR IGNORE INTO _rainband_progress (sink) VALUES (?)", [self._id]
            )
            if writing.replaces:
                database.execute(_CREATE_PENDING_TABLE)
        return self._finishes

    def write(self, parcel: Parcel) -> int:
        with self._transaction() as database:
            is_new = database.execute(
                "UPDATE _rainband_progress SET rows = ? WHERE sink = ? AND rows <= ?",
                [parcel.first + len(parcel.rows), self._id, parcel.first],
            ).rowcount
            if is_new and self._writing.replaces:
                rows = map(self._with_numbers, parcel.rows)
                pending = [(self._id, msgspec.msgpack.encode(row)) for row in rows]
                database.executemany("INSERT INTO _rainband_pending VALUES (?, ?)", pending)
            elif is_new:
                self._upsert(database, parcel.rows)
        return self._finishes

    def finish(self, position: int) -> int:
        with self._transaction() as database:
            is_new = database.execute(
                "UPDATE _rainband_progress SET finishes = ? WHERE sink = ? AND finishes <= ?",
                [position + 1, self._id, position],
            ).rowcount
            if is_new and self._writing.replaces:
                self._replace_table(database)
        self._finishes = position + 1
        return self._finishes

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _replace_table(self, database: sqlite3.Connection) -> None:
        if self._columns(database):
            database.execute(f"DELETE FROM {_quote(self._table)}")
        pending = database.execute(
            "SELECT row FROM _rainband_pending WHERE sink = ? ORDER BY rowid", [self._id]
        )
        while packed := pending.fetchmany(10_000):
            self._upsert(database, [msgspec.msgpack.decode(row) for (row,) in packed])
        database.execute("DELETE FROM _rainband_pending WHERE sink = ?", [self._id])

    def _upsert(self, database: sqlite3.Connection, rows: list[Row]) -> None:
        table = _quote(self._table)
        for names, group in groupby(rows, key=tuple):
            self._ensure_columns(database, names)
            placeholders = ", ".join("?" * len(names))
            insert = f"INSERT INTO {table} ({_column_list(names)}) VALUES ({placeholders})"
            if not self._key:
                numbered = map(self._with_numbers, group)
                database.executemany(insert, (tuple(row.values()) for row in numbered))
                continue
            # ON CONFLICT would need a unique index, and treats null keys as all different.
            is_same = " AND ".join(f"{_quote(name)} IS ?" for name in self._key)
            update = f"UPDATE {table} SET {_column_list(names, ' = ?')} WHERE {is_same}"
            for row in group:
                stored = self._with_numbers(row)
                values = list(stored.values())
                if not any(
                    database.execute(update, [*values, *key]).rowcount
                    for key in self._key_forms(row, stored)
                ):
                    database.execute(insert, values)

    def _key_forms(self, row: Row, stored: Row) -> Iterator[list[Any]]:
        """Yield the row's key, and then the key as earlier releases stored it: decimals as text."""
        yield [stored[name] for name in self._key]
        key = [row[name] for name in self._key]
        if Decimal in map(type, key):
            yield [str(value) if type(value) is Decimal else value for value in key]

    def _with_numbers(self, row: Row) -> Row:
        if Decimal not in map(type, row.values()):
            return row
        return {n: self._as_number(n, v) if type(v) is Decimal else v for n, v in row.items()}

    def _as_number(self, column: str, value: Decimal) -> int | float | str:
        if (number := _exact_number(value)) is not None:
            return number
        if column not in self._warned_columns:
            self._warned_columns.add(column)
            log.warning(
                "SQLite has no exact number for a decimal in the column %r of %s, so that value is "
                "text, which sorts after all numbers. Round decimals to %d significant digits.",
                column,
                self._path,
                _REAL_DIGITS,
            )
        return str(value)

    def _ensure_columns(self, database: sqlite3.Connection, names: Sequence[str]) -> None:
        """Create the table, columns and index. Columns are untyped, so SQLite converts nothing."""
        table = _quote(self._table)
        if known := self._columns(database):
            for name in (name for name in names if _fold_case(name) not in known):
                database.execute(f"ALTER TABLE {table} ADD COLUMN {_quote(name)}")
        else:
            database.execute(f"CREATE TABLE {table} ({_column_list(names)})")
        if self._key:
            index = _quote("_".join(["_rainband", self._table, *self._key]))
            database.execute(
                f"CREATE INDEX IF NOT EXISTS {index} ON {table} ({_column_list(self._key)})"
            )

    def _columns(self, database: sqlite3.Connection) -> set[bytes]:
        found = database.execute("SELECT name FROM pragma_table_info(?)", [self._table])
        return {_fold_case(name) for (name,) in found}

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        assert self._database
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                yield self._database
        except sqlite3.Error as error:
            raise RainbandError(f"{self._path} could not be written: {error}.") from None


def _to_sql_value(value: Any) -> Any:
    if isinstance(value, dict | list):
        return as_json(value).decode()
    if isinstance(value, int) and not -_INTEGER_LIMIT <= value < _INTEGER_LIMIT:
        raise OverflowError(f"{value} is too large for SQLite: make it text.")
    return value


def _exact_number(value: Decimal) -> int | float | None:
    if value.is_nan():  # SQLite would store null.
        return None
    # 10.00 stays a REAL like the rest of its column, since SQLite divides integers as integers.
    if Decimal(f"{float(value):.{_REAL_DIGITS}g}") == value and value.copy_abs() < 1 << 53:
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if -_INTEGER_LIMIT <= value < _INTEGER_LIMIT and value == int(value):
        return int(value)
    return float(value) if value.is_infinite() else None


def _fold_case(name: str) -> bytes:
    """Fold case as SQLite does: for ASCII letters only."""
    return name.encode().lower()


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _column_list(names: Iterable[str], suffix: str = "") -> str:
    return ", ".join(_quote(name) + suffix for name in names)
