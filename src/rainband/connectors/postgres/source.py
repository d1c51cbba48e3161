"""Reads a query through a cursor, in the order of a key. The position is the last key, as text."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple

import psycopg
from psycopg.postgres import types as builtin_types
from psycopg.types.json import set_json_loads
from psycopg.types.multirange import MultirangeInfo
from psycopg.types.range import RangeInfo
from psycopg.types.string import TextLoader

from rainband.connectors.outages import Outage, UnavailableError
from rainband.connectors.postgres.connection import TEXT_SETTINGS, PostgresConnection, Session
from rainband.connectors.sql import column_list, quote
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, FrameDecoder, Reading, Reject, Source

_MAX_FETCH_ROWS, _FIRST_FETCH_ROWS, _FETCH_BYTES = 20_000, 100, 4 << 20
_MAX_KEY_BYTES = 256 << 20
"""The rows of one key are one chunk, since a position can only be between two keys."""
_VALUE_BYTES = 50
"""About what Python adds to each value."""
_MODIFIER = re.compile(r"\(.*\)")
_TABLE_NAME = re.compile(r'[\w."]+')
_READ_AS_TEXT = ("cidr", "inet", "record", "timetz", "uuid")
"""Types whose Python values no column can hold. Ranges are read as text too."""


class Unreadable(NamedTuple):
    """A row that Python has no values for, such as one with the date 'infinity'."""

    texts: dict[str, str | None]
    reason: str


class Page(NamedTuple):
    """A chunk's records."""

    types: dict[str, tuple[str, int | None, int | None]]
    """By column, the name of its type, its precision and its scale."""
    rows: list[tuple[Any, ...]]
    """The columns' values, which more values may follow."""
    unreadable: list[Unreadable]


class PostgresSource(Source[dict[str, Any]]):
    """Rows with equal keys stay in one chunk, so that no position lies between them."""

    kind = "Postgres"

    def __init__(
        self,
        connection: PostgresConnection,
        query: str,
        key: str | Sequence[str],
        parameters: Sequence[Any],
    ) -> None:
        self._connection, self._parameters = connection, list(parameters)
        self._key = [key] if isinstance(key, str) else list(key)
        if not self._key:
            raise UsageError("Give read_postgres a key=, by which it can resume after a crash.")
        if _TABLE_NAME.fullmatch(query):
            raise UsageError(f"read_postgres takes a query: write SELECT * FROM {query}.")
        if self._parameters and "$" not in query:
            raise UsageError("Write $1, $2 and so on in the query, where its parameters belong.")
        self._from = f"FROM (\n{query.strip().rstrip(';')}\n) AS query"

    def read(self, reading: Reading) -> Iterator[Chunk]:
        position = reading.position or {}
        if position and list(position) != self._key:
            raise UsageError(
                f"read_postgres had the key {list(position)} in this state: keep that key, or "
                "rename the step to read the query from its start."
            )
        outage = Outage(self._connection.patience_secs)
        reading.is_behind = True
        while True:
            try:
                session = self._connection.connect(is_resuming=bool(position))
                with closing(session), self._connection.closing_on_error(session):
                    for chunk in self._chunks(session, position, reading):
                        outage.end()
                        position, reading.is_stalled = chunk.position, False
                        yield chunk
            except UnavailableError as error:
                reading.is_stalled = True
                outage.wait(error)
                yield Chunk([], position)
            else:
                reading.is_behind = reading.is_stalled = False
                return

    def decode(self, records: Page, reject: Reject) -> list[dict[str, Any]]:
        for row, reason in records.unreadable:
            reject(row, reason)
        return [dict(zip(records.types, row, strict=False)) for row in records.rows]

    def frame_decoder(self, records: Page, columns: frozenset[str] | None) -> FrameDecoder:
        from rainband.connectors.postgres.decoding import PageDecoder  # Polars is slow to import.

        return PageDecoder(records.types, lambda reject: self.decode(records, reject))

    def check_for_cluster(self) -> None:
        self._connection.check_for_cluster()

    def _chunks(self, session: Session, after: dict[str, str], reading: Reading) -> Iterator[Chunk]:
        self._declare_cursor(session, after)
        held: list[Any] = []
        max_rows, key_width, held_bytes = _FIRST_FETCH_ROWS, len(self._key), 0
        while True:
            # `length` grows only with each chunk, and a long run of one key makes none.
            count = max(min(max(reading.length, len(held)), max_rows), 1)
            cursor = session.execute(f"FETCH {count} FROM rainband")
            types = self._types_of(cursor, extra=key_width + 1)
            fetched = _load_rows(cursor, list(types), extra=key_width + 1)
            row_bytes = _row_bytes(cursor)
            max_rows = min(_FETCH_BYTES // row_bytes, _MAX_FETCH_ROWS)
            if any(None in row[-key_width - 1 : -1] for row in fetched):
                raise self._null_key_error()
            held += fetched
            has_ended = len(fetched) < count
            # The next fetch may have more rows with the last key.
            end = len(held) if has_ended else bisect_left(held, held[-1][-1], key=itemgetter(-1))
            rows, held[:end] = held[:end], []
            each_bytes = row_bytes + _VALUE_BYTES * len(held[0]) if held else 0
            held_bytes = len(held) * each_bytes if rows else held_bytes + len(fetched) * each_bytes
            if held_bytes > _MAX_KEY_BYTES:
                raise UsageError(
                    f"{len(held):,} rows of the query have one value of the key {self._key}, and "
                    f"take over {_MAX_KEY_BYTES >> 20} MiB: add a unique column to the key."
                )
            if rows:
                position = dict(zip(self._key, rows[-1][-key_width - 1 : -1], strict=True))
                unreadable = [row[0] for row in rows if type(row[0]) is Unreadable]
                page = Page(types, [r for r in rows if type(r[0]) is not Unreadable], unreadable)
                yield Chunk(page, position, len(rows), row_bytes * len(rows))
            if has_ended:
                return

    def _declare_cursor(self, session: Session, after: dict[str, str]) -> None:
        """Each row ends with its key's columns as text, and a number that equal keys share."""
        for info in builtin_types:
            if info.name in _READ_AS_TEXT or isinstance(info, RangeInfo | MultirangeInfo):
                session.adapters.register_loader(info.oid, TextLoader)
        set_json_loads(_load_json, session)
        session.execute(
            f"BEGIN READ ONLY; {TEXT_SETTINGS}; SET LOCAL cursor_tuple_fraction = 1; "
            "SET LOCAL idle_in_transaction_session_timeout = 0"  # The flow may be paused.
        )
        key, condition = ", ".join(f"query.{quote(name)}" for name in self._key), ""
        if after:
            # A comparison would skip null keys without a word.
            nulls = f"SELECT {self._from} WHERE NOT ({key}) IS NOT NULL LIMIT 1"
            if session.execute(nulls, self._parameters).rowcount:
                raise self._null_key_error()
            marks = (f"${len(self._parameters) + n + 1}" for n in range(len(after)))
            condition = f"WHERE ({key}) > ({', '.join(marks)})"
        session.execute(
            f"DECLARE rainband NO SCROLL CURSOR FOR SELECT *, {column_list(self._key, '::text')}, "
            f"rank() OVER (ORDER BY {key}) {self._from} {condition} ORDER BY {key}",
            [*self._parameters, *after.values()],
        )

    def _types_of(self, cursor: psycopg.Cursor[Any], extra: int) -> dict[str, Any]:
        columns = (cursor.description or [])[:-extra]
        types = {c.name: (_MODIFIER.sub("", c.type_display), c.precision, c.scale) for c in columns}
        if len(types) < len(columns):
            raise UsageError(
                f"The query's columns are {[c.name for c in columns]}: rename the repeats with AS."
            )
        return types

    def _null_key_error(self) -> UsageError:
        return UsageError(
            f"A row of the query has a null in the key {self._key}: choose another key, or leave "
            "such rows out."
        )


def _load_fraction(text: str) -> float | Decimal:
    """Return a float, unless that would lose digits."""
    shortest = repr(number := float(text))
    return number if shortest == text or Decimal(shortest) == Decimal(text) else Decimal(text)


_JSON_DECODER = json.JSONDecoder(parse_float=_load_fraction)


def _load_json(content: str | bytes) -> Any:
    return _JSON_DECODER.decode(content if isinstance(content, str) else content.decode())


def _load_rows(cursor: psycopg.Cursor[Any], names: list[str], extra: int) -> list[Any]:
    """Return each row's values, or else an `Unreadable`, followed by its `extra` values."""
    try:
        return cursor.fetchall()
    except (psycopg.DataError, ValueError, ArithmeticError, RecursionError):
        return [_load_row(cursor, number, names, extra) for number in range(cursor.rowcount)]


def _load_row(cursor: psycopg.Cursor[Any], number: int, names: list[str], extra: int) -> Any:
    cursor.scroll(number, "absolute")
    try:
        return cursor.fetchone()
    except (psycopg.DataError, ValueError, ArithmeticError, RecursionError) as error:
        assert cursor.pgresult
        cells = (cursor.pgresult.get_value(number, n) for n in range(len(names) + extra))
        texts = [None if cell is None else cell.decode() for cell in cells]
        reason = f"Python cannot hold a value: {error}"
        unreadable = Unreadable(dict(zip(names, texts, strict=False)), reason)
        return unreadable, *texts[-extra:-1], int(texts[-1] or 0)


def _row_bytes(cursor: psycopg.Cursor[Any]) -> int:
    """Estimate a row's size from a few rows."""
    result = cursor.pgresult
    assert result
    sample = range(0, result.ntuples, result.ntuples // 8 + 1)
    cells = (result.get_value(row, n) or b"" for row in sample for n in range(result.nfields))
    return sum(map(len, cells)) // (len(sample) or 1) + 1
