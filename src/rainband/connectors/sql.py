"""The exactly-once protocol of the sinks for SQL databases."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import msgspec

from rainband.connectors.offsets import warn_of_missing_rows
from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel, Refusals, Sink, Writing
from rainband.fs.leftovers import staging_rows
from rainband.state import plain


class RefusedError(Exception):
    """The database refuses some of the rows, and would refuse them again."""


class Dialect(NamedTuple):
    parameter_prefix: str
    """What comes before a parameter's number."""
    blob: str
    serial_column: str
    """Defines a column `rowid` that numbers the rows, where the database has none of its own."""


class SqlSink(Sink[Any]):
    """Commits a parcel and its offset in one transaction, so that a repeated write does nothing.

    The same transaction saves the refused rows, so that a repeat can report them again. The rows of
    a whole table wait in another table until `finish`. The position counts the `finish` calls.
    """

    can_replace = accepts_dataframes = True
    _dialect: Dialect

    def __init__(self, table: str, key: str | Sequence[str]) -> None:
        self._table, self._key = table, [key] if isinstance(key, str) else list(key)
        self.is_keyed = bool(self._key)
        self._held = ExitStack()

    @abstractmethod
    def _transact(self, work: Callable[[], Refusals]) -> Refusals:
        """Do the work in a transaction. It may be called again after a rollback."""

    @abstractmethod
    def _execute(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def _insert(self, items: list[Any]) -> Refusals:
        """Insert or upsert prepared items, by way of `_write_isolating`."""

    @abstractmethod
    def _clear_table(self) -> None: ...

    def _own_table(self, name: str) -> str:
        return quote(f"_rainband_{name}")

    def _create_own_table(self, name: str, columns: str) -> None:
        self._execute(f"CREATE TABLE IF NOT EXISTS {self._own_table(name)} ({columns})")

    def _as_pending(self, item: Any) -> Any:
        """Return an item as data that MessagePack keeps exactly."""
        return item

    def open(self, writing: Writing) -> int:
        self._writing, self._id = writing, f"{writing.id}/{self._table}"
        self._finishes: int = writing.position or 0
        self._transact(self._register)
        if writing.replaces:
            self._held.enter_context(staging_rows(self._table, writing.id, self._remove_pending))
        return self._finishes

    def write(self, parcel: Parcel) -> int:
        def write() -> Refusals:
            if not self._writing.replaces:
                return self._insert(parcel.rows)
            items = msgspec.msgpack.encode(list(map(self._as_pending, parcel.rows)))
            self._query('INSERT INTO {pending} (sink, "row") VALUES ({sink}, {0})', items)
            return []

        self._once("rows", parcel.first, parcel.first + len(parcel.rows), write)
        return self._finishes

    def finish(self, position: int) -> int:
        work = self._replace_table if self._writing.replaces else list
        self._once("finishes", position, position + 1, work)
        self._finishes = position + 1
        return self._finishes

    def abandon(self, position: int) -> None:
        if self._writing.replaces:
            self._transact(lambda: self._query("DELETE FROM {pending} WHERE sink = {sink}"))

    def close(self) -> None:
        self._held.close()

    def _remove_pending(self, writing_id: str) -> bool:
        """Remove another run's pending rows. Return whether that run wrote to this database."""

        def remove() -> Refusals:
            sink = f"{writing_id}/{self._table}"
            self._query("DELETE FROM {pending} WHERE sink = {sink}", sink=sink)
            return self._query("SELECT 1 FROM {progress} WHERE sink = {sink}", sink=sink)

        return bool(self._transact(remove))

    def _register(self) -> Refusals:
        blob, counter = self._dialect.blob, "BIGINT NOT NULL DEFAULT 0"
        self._create_own_table(
            "progress", f'sink TEXT PRIMARY KEY, "rows" {counter}, finishes {counter}'
        )
        self._create_own_table("refused", f'sink TEXT PRIMARY KEY, step TEXT, "rows" {blob}')
        if self._writing.replaces:
            columns = f'sink TEXT NOT NULL, "row" {blob} NOT NULL{self._dialect.serial_column}'
            self._create_own_table("pending", columns)
        self._query("INSERT INTO {progress} (sink) VALUES ({sink}) ON CONFLICT DO NOTHING")
        self._offset_at_open = self._count("rows")
        return []

    def _once(self, counter: str, begin: int, end: int, work: Callable[[], Refusals]) -> None:
        """Do the work that takes a counter from `begin` to `end`, unless it has been done."""
        step = f"{counter} {end}"

        def work_if_new() -> Refusals:
            if (done := self._count(counter)) > begin:
                query = 'SELECT "rows" FROM {refused} WHERE sink = {sink} AND step = {0}'
                return [pair for (saved,) in self._query(query, step) for pair in plain.load(saved)]
            if done < begin and counter == "rows":
                warn_of_missing_rows(f"The table {self._table!r}")
            update = f"UPDATE {{progress}} SET {quote(counter)} = {{0}} WHERE sink = {{sink}}"
            self._query(update, end)
            self._query("DELETE FROM {refused} WHERE sink = {sink}")
            if refusals := work():
                dump = plain.dump(refusals)
                self._query("INSERT INTO {refused} VALUES ({sink}, {0}, {1})", step, dump)
            return refusals

        for row, reason in self._transact(work_if_new):
            self._writing.reject(row, reason)

    def _count(self, counter: str) -> int:
        query = f"SELECT {quote(counter)} FROM {{progress}} WHERE sink = {{sink}}"
        if not (found := self._query(query)):
            raise UsageError(
                f"_rainband_progress has lost its row for the table {self._table!r}: run again."
            )
        return int(found[0][0])

    def _replace_table(self) -> Refusals:
        self._clear_table()
        refusals: Refusals = []
        for (rowid,) in self._query("SELECT rowid FROM {pending} WHERE sink = {sink} ORDER BY 1"):
            query = 'SELECT "row" FROM {pending} WHERE sink = {sink} AND rowid = {0}'
            [(content,)] = self._query(query, rowid)
            items = msgspec.msgpack.decode(content)
            # With format 1, each entry held one row and not a list.
            refusals += self._insert(items if isinstance(items, list) else [items])
        self._query("DELETE FROM {pending} WHERE sink = {sink}")
        return refusals

    def _write_isolating(self, rows: Any, write: Callable[[Any], None]) -> list[tuple[Any, str]]:
        """Write a list or a frame. If it is refused, write each half in the same way.

        Return each refused row, as a slice of `rows`, with the reason.
        """
        reason = None
        self._execute("SAVEPOINT batch")
        try:
            write(rows)
        except RefusedError as error:
            self._execute("ROLLBACK TO batch")
            reason = str(error)
        self._execute("RELEASE batch")
        if reason is None or len(rows) <= 1:
            return [(rows, reason)] if reason and len(rows) else []
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return [refusal for half in halves for refusal in self._write_isolating(half, write)]

    def _query(self, template: str, *values: object, sink: str = "") -> list[Any]:
        """Run a statement on Rainband's own tables. "{sink}" and "{0}" stand for parameters."""
        first, *marks = (f"{self._dialect.parameter_prefix}{n + 1}" for n in range(len(values) + 1))
        tables = {name: self._own_table(name) for name in ("progress", "refused", "pending")}
        statement = template.format(*marks, sink=first, **tables)
        return self._execute(statement, [sink or self._id, *values])


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def column_list(names: Sequence[str], suffix: str = "") -> str:
    return ", ".join(quote(name) + suffix for name in names)
