"""An exactly-once sink for a SQLite table."""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rainband.connectors.sql import Dialect, RefusedError, SqlSink, column_list, quote
from rainband.core.errors import RainbandError, UsageError
from rainband.flow.sink import Refusals, Sink, Writing
from rainband.formats.serialization import as_columns, as_json
from rainband.fs import local_path

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

_BUSY_TIMEOUT_SECS = 60
_INTEGER_LIMIT = 1 << 63
_REAL_DIGITS = 15
"""How many significant digits SQLite keeps when it turns a REAL into text."""
_GENERATED_COLUMN = "duplicate column name"
"""The error for a row that names a generated column, which the list of columns leaves out."""

Row = dict[str, Any]


def write_sqlite(path: str | PathLike[str], table: str, key: str | Sequence[str] = ()) -> Sink[Any]:
    """Insert each row into a table exactly once. The table and columns are created as needed.

    A row that the table refuses is a dead letter.

    Args:
        key: The columns that identify a row. If given, rows are upserted.
    """
    file = local_path(path, "An SQLite database")
    return SqliteSink(file, table, key)


class SqliteSink(SqlSink):
    kind = "SQLite"
    is_local = True
    _dialect = Dialect("?", "BLOB", "")

    def __init__(self, path: Path, table: str, key: str | Sequence[str]) -> None:
        super().__init__(table, key)
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._warned_columns: set[str] = set()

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
        try:
            self._database = sqlite3.connect(
                self._path,
                timeout=_BUSY_TIMEOUT_SECS,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise UsageError(f"{self._path} cannot be written: {error}.") from None
        return super().open(writing)

    def close(self) -> None:
        if self._database:
            self._database.close()
        super().close()

    def _transact(self, work: Callable[[], Refusals]) -> Refusals:
        assert self._database
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                return work()
        except sqlite3.Error as error:
            raise RainbandError(f"{self._path} could not be written: {error}.") from None

    def _execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        assert self._database
        return self._database.execute(statement, parameters).fetchall()

    def _as_pending(self, item: Row) -> Row:
        return self._with_numbers(item)

    def _clear_table(self) -> None:
        if self._columns():
            self._execute(f"DELETE FROM {quote(self._table)}")

    def _insert(self, items: list[Row]) -> Refusals:
        return [(row, reason) for (row,), reason in self._write_isolating(items, self._write_rows)]

    def _write_rows(self, rows: list[Row]) -> None:
        assert self._database
        try:
            self._upsert(self._database, rows)
        except sqlite3.Error as error:
            is_refusal = isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)
            is_refusal |= str(error).startswith(_GENERATED_COLUMN)
            # A constraint with ON CONFLICT ROLLBACK has undone the other rows too.
            if is_refusal and self._database.in_transaction:
                raise RefusedError(f"SQLite refused the row: {error}.") from None
            raise

    def _upsert(self, database: sqlite3.Connection, rows: list[Row]) -> None:
        table = quote(self._table)
        for names, group in groupby(rows, key=tuple):
            self._ensure_columns(database, names)
            placeholders = ", ".join("?" * len(names))
            insert = f"INSERT INTO {table} ({column_list(names)}) VALUES ({placeholders})"
            if not self._key:
                numbered = map(self._with_numbers, group)
                database.executemany(insert, (tuple(row.values()) for row in numbered))
                continue
            # ON CONFLICT would need a unique index, and treats null keys as all different.
            is_same = " AND ".join(f"{quote(name)} IS ?" for name in self._key)
            update = f"UPDATE {table} SET {column_list(names, ' = ?')} WHERE {is_same}"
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
        table = quote(self._table)
        known, limit = self._columns(), database.getlimit(sqlite3.SQLITE_LIMIT_COLUMN)
        added = [name for name in names if _fold_case(name) not in known]
        if len(known) + len(added) > limit:
            raise RefusedError(f"The row would give the table over {limit:,} columns.")
        if known:
            for name in added:
                database.execute(f"ALTER TABLE {table} ADD COLUMN {quote(name)}")
        else:
            database.execute(f"CREATE TABLE {table} ({column_list(names)})")
        if self._key:
            index = quote("_".join(["_rainband", self._table, *self._key]))
            database.execute(
                f"CREATE INDEX IF NOT EXISTS {index} ON {table} ({column_list(self._key)})"
            )

    def _columns(self) -> set[bytes]:
        found = self._execute("SELECT name FROM pragma_table_info(?)", [self._table])
        return {_fold_case(name) for (name,) in found}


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
