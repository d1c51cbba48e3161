"""The sink for a Postgres table: its transactions, its fencing, and which errors refuse a row."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import polars as pl
import psycopg

from rainband.connectors.batches import (
    Batch,
    Item,
    pack_frame,
    row_at,
    unpack,
)
from rainband.connectors.files.sinks.parquet.packed_rows import pack_row, typed_columns
from rainband.connectors.offsets import check_state_is_current
from rainband.connectors.outages import with_retries
from rainband.connectors.postgres.connection import TEXT_SETTINGS, PostgresConnection, Session
from rainband.connectors.postgres.locks import lock, lock_number
from rainband.connectors.postgres.table import Table, exists
from rainband.connectors.sql import Dialect, RefusedError, SqlSink, quote
from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel, Refusals
from rainband.formats.column_text import has_text_form

_MAX_NAME_BYTES = 63
"""Postgres would shorten a longer name without a word."""
_MAX_COLUMNS = 1600
_REFUSING_STATES = (
    "21",  # Two keys that differ in Python are equal in the table.
    "22",  # A value does not fit its column.
    "23",  # A constraint.
    "42701",  # The name of a system column.
    "428C9",  # A generated column, in an upsert.
    "42P10",  # A generated column, in COPY.
    "54",  # A limit, such as the size of an index entry.
    "P0001",  # A trigger's RAISE.
)
_READ_ONLY_STATE = "25006"
"""The server has become a replica, as in a failover."""
_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED; {TEXT_SETTINGS}; SET CONSTRAINTS ALL IMMEDIATE;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_END_LOCK_HOLDER = """
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND objsubid = 1
        AND (classid::bigint << 32 | objid::bigint) = $1
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class PostgresSink(SqlSink):
    """Each transaction holds an advisory lock that is named after the sink and its state."""

    kind = "Postgres"
    _dialect = Dialect("$", "BYTEA", ", rowid BIGSERIAL PRIMARY KEY")

    def __init__(
        self, connection: PostgresConnection, table: str, key: str | Sequence[str]
    ) -> None:
        super().__init__(table, key)
        *schema, name = table.split(".", 1)
        if bad := _bad_names([*schema, name, *self._key]):
            raise UsageError(f"A name in Postgres has 1 to {_MAX_NAME_BYTES} bytes, unlike {bad}.")
        self._schema_prefix = "".join(f"{quote(each)}." for each in schema)
        self._quoted_table = self._schema_prefix + quote(name)
        self._target = Table(self._quoted_table, self._key)
        self._connection = connection
        self._session: Session | None = None
        self._has_fenced = False
        self._checked_names: tuple[str, ...] | None = None

    def prepare(self, row: Any) -> Item:
        columns = typed_columns(row)
        if (names := tuple(columns)) != self._checked_names:
            if problem := self._problem_with(names):
                raise ValueError(problem)
            self._checked_names = names
        return pack_row(columns)

    def prepare_dataframe(self, df: pl.DataFrame) -> list[Any] | None:
        return (
            [pack_frame(df)] if has_text_form(df) and not self._problem_with(df.columns) else None
        )

    def write(self, parcel: Parcel) -> int:
        check_state_is_current(parcel, self._offset_at_open, f"The table {self._table!r}")
        return super().write(parcel)

    def close(self) -> None:
        if self._session:
            self._session.close()
        super().close()

    def check_for_cluster(self) -> None:
        self._connection.check_for_cluster()

    def _problem_with(self, names: Collection[str]) -> str | None:
        if missing := [name for name in self._key if name not in names]:
            return f"The row lacks the key {missing}: its columns are {list(names)}."
        if not 0 < len(names) <= _MAX_COLUMNS:
            return f"A row in Postgres has 1 to {_MAX_COLUMNS:,} columns, not {len(names):,}."
        if bad := _bad_names(names):
            return f"A name in Postgres has 1 to {_MAX_NAME_BYTES} bytes, unlike {bad}."
        return None

    def _transact(self, work: Callable[[], Refusals]) -> Refusals:
        return with_retries(lambda: self._transact_once(work), self._connection.patience_secs)

    def _transact_once(self, work: Callable[[], Refusals]) -> Refusals:
        if not self._session or self._session.closed:
            self._session = self._connection.connect(is_resuming=self._writing.position is not None)
        with self._connection.closing_on_error(session := self._session, _READ_ONLY_STATE):
            if not self._has_fenced:
                # A run that hung in a transaction would keep the lock. It is ended once, so that
                # this run, if it is later the stale one, cannot end its successor's transactions.
                with suppress(psycopg.errors.InsufficientPrivilege):
                    session.execute(_END_LOCK_HOLDER, [lock_number(self._id)])
                self._has_fenced = True
            session.execute(_BEGIN)
            lock(session, self._id)
            self._target.begin(session)
            refusals = work()
            session.execute("COMMIT")
        return refusals

    def _execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        assert self._session
        cursor = self._session.execute(statement, parameters or None, binary=True)
        return cursor.fetchall() if cursor.description else []

    def _own_table(self, name: str) -> str:
        return self._schema_prefix + super()._own_table(name)

    def _create_own_table(self, name: str, columns: str) -> None:
        assert self._session
        # IF NOT EXISTS needs the right to create tables, and fails if two sessions race.
        if not exists(self._session, self._own_table(name)):
            lock(self._session, "_rainband")
            super()._create_own_table(name, columns)

    def _clear_table(self) -> None:
        assert self._session
        if exists(self._session, self._quoted_table):
            # TRUNCATE would block readers, and show some of them an empty table.
            self._execute(f"DELETE FROM {self._quoted_table}")

    def _insert(self, items: list[Any]) -> Refusals:
        return [
            (row_at(refused, 0), reason)
            for batch in unpack(items)
            for alike in self._by_columns(batch)
            for refused, reason in self._write_isolating(alike, self._write_batch)
        ]

    def _by_columns(self, batch: Batch) -> Iterable[Batch]:
        """Group rows by their names, since a missing column is not a null. Upserts keep order."""
        if not isinstance(batch, list):
            return [batch]
        groups = [list(rows) for _, rows in groupby(batch, dict.keys)]
        if self._key:
            return groups
        merged: dict[frozenset[str], list[dict[str, Any]]] = {}
        for rows in groups:
            merged.setdefault(frozenset(rows[0]), []).extend(rows)
        return merged.values()

    def _write_batch(self, batch: Batch) -> None:
        try:
            self._target.write(batch)
        except (psycopg.Error, RefusedError) as error:
            self._target.forget()
            if isinstance(error, psycopg.Error) and (error.sqlstate or "").startswith(
                _REFUSING_STATES
            ):
                reason = f"Postgres refused the row: {self._connection.describe(error)}."
                raise RefusedError(reason) from None
            raise


def _bad_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if "\0" in name or not 0 < len(name.encode()) <= _MAX_NAME_BYTES]
