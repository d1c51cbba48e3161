"""Creates and extends a Postgres table, and copies or upserts batches into it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from psycopg import errors

from rainband.connectors.batches import Batch
from rainband.connectors.postgres.connection import Session
from rainband.connectors.postgres.copying import INTEGER_TYPES, NUMBER_TYPES, copy_rows, types_for
from rainband.connectors.postgres.locks import lock
from rainband.connectors.postgres.misfits import check_fit
from rainband.connectors.postgres.upserts import Upserter
from rainband.connectors.sql import RefusedError, column_list, quote
from rainband.core.errors import UsageError

_MAY_WIDEN = "Rainband widens this column if a number needs it."
"""The comment on an integer column whose type no user chose."""
_FIRST_WITH_EQUAL_NULLS = 15_00_00
_SELECT_COLUMNS = """
    SELECT
        attname::text,
        CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
            ELSE format_type(atttypid, atttypmod) END,
        col_description(attrelid, attnum)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
"""
_SELECT_UNIQUE_INDEXES = """
    SELECT
        ARRAY(
            SELECT attname::text FROM pg_attribute
            WHERE attrelid = indrelid AND attnum = ANY((indkey::int2[])[:indnkeyatts - 1])
        ),
        to_jsonb(pg_index) ->> 'indnullsnotdistinct' = 'true'
    FROM pg_index WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid
        AND indpred IS NULL AND indexprs IS NULL
"""


class _Column(NamedTuple):
    type: str
    """For a domain, its base type."""
    may_widen: bool


class Table:
    """The table that a sink writes to. `name` is quoted."""

    def __init__(self, name: str, key: Sequence[str]) -> None:
        self._name, self._key = name, key
        self._upserter = Upserter(name, key)
        self._columns: dict[str, _Column] | None = None
        self._has_equal_nulls: bool | None = None

    def begin(self, session: Session) -> None:
        """Called in each new transaction, since others may have changed the table."""
        self._session = session
        self.forget()

    def forget(self) -> None:
        """Called after a rollback, which may have undone changes to the columns."""
        self._columns = self._has_equal_nulls = None

    def write(self, batch: Batch) -> None:
        """Write a frame, or rows that all have the same names."""
        wanted = types_for(batch)
        wanted |= {name: wanted[name] or "text" for name in self._key}
        columns = self._ensure_columns(wanted)
        types = {name: columns[name].type for name in wanted if name in columns}
        check_fit(batch, types)
        if self._key:
            self._check_key(batch)
            all_types = {name: column.type for name, column in columns.items()}
            self._upserter.write(self._session, batch, types, all_types)
        elif types:
            copy_rows(self._session, self._name, batch, types)
        else:
            insert = f"INSERT INTO {self._name} SELECT FROM generate_series(1, {len(batch)})"
            self._session.execute(insert)

    def _check_key(self, batch: Batch) -> None:
        if self._has_equal_nulls is None:
            self._has_equal_nulls = self._ensure_index()
        if not self._has_equal_nulls and _has_nulls(batch, self._key):
            raise RefusedError(
                "The key is null, and the table's unique index lacks NULLS NOT DISTINCT."
            )

    def _ensure_columns(self, wanted: Mapping[str, str | None]) -> dict[str, _Column]:
        if self._columns is None:
            self._columns = self._read_columns()
        if self._columns and not _changes(self._columns, wanted):
            return self._columns
        lock(self._session, self._name)  # Another flow may be making the same changes.
        if not exists(self._session, self._name):
            self._session.execute(f"CREATE TABLE {self._name} ()")
        columns = self._read_columns()
        for name, new_type in _changes(columns, wanted).items():
            (self._widen_column if name in columns else self._add_column)(name, new_type)
        self._columns = self._read_columns()
        return self._columns

    def _add_column(self, name: str, new_type: str) -> None:
        try:
            self._session.execute(f"ALTER TABLE {self._name} ADD {quote(name)} {new_type}")
        except errors.InsufficientPrivilege:
            raise RefusedError(
                f"The table has no column {name!r}, and only its owner can add one."
            ) from None
        if new_type in INTEGER_TYPES:
            self._session.execute(f"COMMENT ON COLUMN {self._name}.{quote(name)} IS '{_MAY_WIDEN}'")

    def _widen_column(self, name: str, new_type: str) -> None:
        """If a view or a privilege prevents it, only the numbers that do not fit are refused."""
        with (
            suppress(errors.FeatureNotSupported, errors.InsufficientPrivilege),
            self._session.transaction(),
        ):
            self._session.execute(f"ALTER TABLE {self._name} ALTER {quote(name)} TYPE {new_type}")

    def _read_columns(self) -> dict[str, _Column]:
        found = self._session.execute(_SELECT_COLUMNS, [self._name])
        return {name: _Column(type_, comment == _MAY_WIDEN) for name, type_, comment in found}

    def _ensure_index(self) -> bool:
        """Make sure that the key has a unique index. Return whether that takes nulls as equal."""
        if not (found := self._unique_indexes()):
            lock(self._session, self._name)
            found = self._unique_indexes()
        if found:
            return any(found)
        has_equal_nulls = self._session.info.server_version >= _FIRST_WITH_EQUAL_NULLS
        create = f"CREATE UNIQUE INDEX ON {self._name} ({column_list(self._key)})"
        try:
            self._session.execute(create + " NULLS NOT DISTINCT" * has_equal_nulls)
        except (errors.UniqueViolation, errors.InsufficientPrivilege) as error:
            raise UsageError(
                f"To upsert, {self._name} needs a unique index on {list(self._key)}, and Postgres "
                f"says: {error.diag.message_primary}. Remove any duplicates, and create it."
            ) from None
        return has_equal_nulls

    def _unique_indexes(self) -> list[bool]:
        found = self._session.execute(_SELECT_UNIQUE_INDEXES, [self._name])
        return [bool(equal_nulls) for names, equal_nulls in found if set(names) == set(self._key)]


def exists(session: Session, table: str) -> bool:
    return session.execute("SELECT to_regclass($1)", [table]).fetchall() != [(None,)]


def _changes(columns: Mapping[str, _Column], wanted: Mapping[str, str | None]) -> dict[str, str]:
    """Return the new type of each column to add or widen."""
    changes = {}
    for name, needed in wanted.items():
        if needed and name not in columns:
            changes[name] = needed
        elif (
            needed in NUMBER_TYPES
            and (column := columns[name]).may_widen
            and column.type in INTEGER_TYPES
            and NUMBER_TYPES.index(needed) > NUMBER_TYPES.index(column.type)
        ):
            # A float could change the integers that are there.
            changes[name] = needed if needed in INTEGER_TYPES else "numeric"
    return changes


def _has_nulls(batch: Batch, names: Sequence[str]) -> bool:
    if isinstance(batch, list):
        return any(row[name] is None for row in batch for name in names)
    return any(batch.get_column(name).has_nulls() for name in names)
