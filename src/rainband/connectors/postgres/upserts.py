"""Upserts batches into a Postgres table, with COPY for the rows whose keys are new."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import polars as pl
from psycopg import errors

from rainband.connectors.batches import Batch
from rainband.connectors.postgres.connection import Session
from rainband.connectors.postgres.copying import copy_cells, copy_rows, spell_batch
from rainband.connectors.postgres.locks import lock_number
from rainband.connectors.sql import column_list, quote

_POSITION = "_rainband_position"
_MIN_LOOK_UP_ROWS = 1000
_MIN_NEW_KEYS_TO_RETRY = 20_000
_PREFER_INDEXES = (
    "SET LOCAL random_page_cost = 0.1; SET LOCAL seq_page_cost = 25; SET LOCAL jit = off"
)
"""Otherwise Postgres scans the whole table to join a batch, which is slower than its index.

Hash joins stay on: without them, stale statistics would lead to a quadratic join.
"""


class Upserter:
    """Uses the first of three methods that works. In each, a key's last row wins.

    1. While keys are new, COPY writes every row.
    2. Once a key repeats, UPDATE writes the rows whose keys the table has, and COPY the others.
    3. INSERT ON CONFLICT writes the rest.
    """

    def __init__(self, table: str, key: Sequence[str]) -> None:
        """`table` is quoted."""
        self._table, self._key = table, key
        self._keys_match = " AND ".join(
            f"target.{name} = staged.{name}" for name in map(quote, key)
        )
        self._may_copy = self._expects_few_updates = True
        self._new_keys_in_a_row = self._new_keys_to_retry = 0
        """The first method is tried if there have been that many new keys since the last repeat."""

    def write(
        self, session: Session, batch: Batch, types: Mapping[str, str], columns: Mapping[str, str]
    ) -> None:
        """`columns` has the type of each of the table's columns, and `types` those in the batch."""
        self._session, self._types, self._columns = session, types, columns
        if self._new_keys_in_a_row >= self._new_keys_to_retry:
            try:
                with session.transaction():
                    copy_rows(session, self._table, batch, types)
                    return
            except errors.FeatureNotSupported:  # Row-level security rules out COPY.
                self._may_copy = False
            except errors.IntegrityError:  # A partial update may break NOT NULL, as a new row.
                pass
            # Each failure leaves dead rows, and a line in the server's log, so back off.
            self._new_keys_to_retry = max(4 * self._new_keys_to_retry, _MIN_NEW_KEYS_TO_RETRY)
            self._new_keys_in_a_row = 0
        key = pl.col(self._key_cells())
        cells = spell_batch(batch, types).with_row_index(_POSITION)
        # In order of key, neighbouring rows use the same pages of the index.
        cells = cells.filter(pl.struct(key).is_last_distinct()).sort(key)
        # The table's index may take null keys as equal, but a join does not.
        has_null = pl.any_horizontal(key.is_null())
        copied = self._update_and_copy(cells.remove(has_null)) if self._may_copy else None
        self._new_keys_in_a_row = self._new_keys_in_a_row + copied if copied == len(batch) else 0
        if copied is not None:
            self._expects_few_updates = 2 * copied > len(cells)
            cells = cells.filter(has_null)
        if len(cells):
            self._insert_on_conflict(cells)

    def _update_and_copy(self, cells: pl.DataFrame) -> int | None:
        """Return the number of new keys, or None, with nothing written, if one proves to be known.

        Another writer can cause that, and so can two keys that are equal only in the table.
        """
        with (
            suppress(errors.UniqueViolation, errors.FeatureNotSupported),
            self._session.transaction(),
        ):
            new = cells.remove(self._update(cells)).drop(_POSITION)
            if len(new):
                copy_cells(self._session, self._table, list(self._types), [new])
            return len(new)
        return None

    def _update(self, cells: pl.DataFrame) -> pl.Expr:
        """Update the rows whose keys the table has, and return a filter for them."""
        if not (assignments := self._assignments("staged")):
            return self._look_up(cells)
        if self._expects_few_updates and len(cells) >= _MIN_LOOK_UP_ROWS:
            cells = cells.filter(self._look_up(cells))  # Staging only the keys is quicker.
        with self._staged(cells, self._types, self._columns) as staged:
            return self._rows_found_by(
                f"UPDATE {self._table} AS target SET {assignments} FROM {staged} AS staged "
                f"WHERE {self._keys_match} RETURNING {_POSITION}"
            )

    def _look_up(self, cells: pl.DataFrame) -> pl.Expr:
        """Return a filter for the rows whose keys the table has."""
        keys = cells.select(_POSITION, *self._key_cells())
        with self._staged(keys, self._key, self._key) as staged:
            return self._rows_found_by(
                f"SELECT {_POSITION} FROM {staged} AS staged "
                f"WHERE EXISTS (SELECT FROM {self._table} AS target WHERE {self._keys_match})"
            )

    def _rows_found_by(self, statement: str) -> pl.Expr:
        query = f"WITH found AS ({statement}) SELECT array_agg({_POSITION}) FROM found"
        [(positions,)] = self._session.execute(query, binary=True)
        return pl.col(_POSITION).is_in(pl.Series(positions or [], dtype=pl.UInt32).implode())

    def _insert_on_conflict(self, cells: pl.DataFrame) -> None:
        names, key = column_list(list(self._types)), column_list(self._key)
        assignments = self._assignments("excluded")
        action = f"UPDATE SET {assignments}" if assignments else "NOTHING"
        with self._staged(cells, self._types, self._columns) as staged:
            self._session.execute(
                f"INSERT INTO {self._table} AS target ({names}) OVERRIDING SYSTEM VALUE "
                f"SELECT DISTINCT ON ({key}) {names} FROM {staged} "
                f"ORDER BY {key}, {_POSITION} DESC ON CONFLICT ({key}) DO {action}"
            )

    @contextmanager
    def _staged(
        self, cells: pl.DataFrame, names: Iterable[str], columns: Iterable[str]
    ) -> Iterator[str]:
        """Hold the rows in a temporary table. After an error, the rollback empties it.

        The cells are a position and `names`. The table has all `columns`, so that it can be reused.
        """
        definitions = ", ".join(f"{quote(name)} {self._columns[name]}" for name in columns)
        table = f"pg_temp._rainband_{lock_number(definitions):x}"
        self._session.execute(
            f"CREATE TABLE IF NOT EXISTS {table} ({_POSITION} integer, {definitions})"
        )
        copy_cells(self._session, table, [_POSITION, *names], [cells])
        self._session.execute(f"ANALYZE {table} ({_POSITION}); {_PREFER_INDEXES}")
        yield table
        self._session.execute(f"TRUNCATE {table}")

    def _key_cells(self) -> list[str]:
        """Return the names that `spell_batch` gives to the key's columns."""
        return [str(list(self._types).index(name)) for name in self._key]

    def _assignments(self, source: str) -> str:
        names = [quote(name) for name in self._types if name not in self._key]
        return ", ".join(f"{name} = {source}.{name}" for name in names)
