"""The sink for a Delta table: one commit for each parcel, with its offset as a transaction."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypeVar

import polars as pl
from deltalake import DeltaTable

from rainband.connectors.batches import Item, pack_frame, unpack
from rainband.connectors.delta.columns import TableRules, fit, with_delta_values
from rainband.connectors.delta.compaction import Compactor
from rainband.connectors.delta.storage import TableStorage
from rainband.connectors.files.sinks.parquet.packed_rows import pack_row
from rainband.connectors.files.sinks.parquet.partitions import missing_partitions_error
from rainband.connectors.offsets import check_state_is_current, warn_of_missing_rows
from rainband.connectors.outages import UnavailableError, with_retries
from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel, Refusals, Sink, Writing
from rainband.formats.serialization import as_columns
from rainband.fs.leftovers import staging_rows

T = TypeVar("T")

_KEPT_TYPES = (bytes, bytearray, memoryview, Decimal, date, datetime)
_CONSTRAINT_PREFIX = "delta.constraints."


class DeltaSink(Sink[Any]):
    """Keeps three application transactions, whose ids begin with `Writing.id`.

    They hold the offset, the table version that the last parcel was fitted to, and the number of
    `finish` calls, which is also the position. The rows of a whole table wait in a staging table.
    """

    kind = "Delta Lake"
    can_replace = accepts_dataframes = is_buffered = True

    def __init__(
        self, storage: TableStorage, partition_by: list[str], patience_secs: float
    ) -> None:
        if len({name.lower() for name in partition_by}) < len(partition_by):
            raise UsageError(f"partition_by={partition_by} names a column twice.")
        self._storage, self._partition_by = storage, partition_by
        self._patience_secs = patience_secs
        self.is_local = storage.is_local
        self._compactor = Compactor(storage)
        self._tables: dict[TableStorage, DeltaTable] = {}
        self._held = ExitStack()

    def prepare(self, row: Any) -> Item:
        columns = as_columns(row, keep=_KEPT_TYPES)
        if error := missing_partitions_error(self._partition_by, columns):
            raise ValueError(error)
        return pack_row(columns)

    def prepare_dataframe(self, df: pl.DataFrame) -> list[Any] | None:
        if missing_partitions_error(self._partition_by, df.columns):
            return None
        return (
            None if pl.Object in df.dtypes or not df.width else [pack_frame(with_delta_values(df))]
        )

    def open(self, writing: Writing) -> int:
        self._writing = writing
        self._finishes: int = writing.position or 0
        if writing.position is not None:
            self._with_retries(self._inspect)
        else:
            self._inspect_first()
        if writing.replaces:
            table = self._storage.address
            self._held.enter_context(staging_rows(table, writing.id, self._remove_staged))
        return self._finishes

    def write(self, parcel: Parcel) -> int:
        check_state_is_current(parcel, self._offset_at_open, str(self._storage))
        for row, reason in self._with_retries(lambda: self._append(parcel)):
            self._writing.reject(row, reason)
        return self._finishes

    def finish(self, position: int) -> int:
        if self._writing.replaces:
            self._with_retries(lambda: self._replace(position))
        self._compactor.finish()
        self._finishes = position + 1
        return self._finishes

    def abandon(self, position: int) -> None:
        if self._writing.replaces:
            with self._storage.translating_errors():
                self._staging(position).remove()

    def close(self) -> None:
        self._compactor.close()
        self._held.close()

    def _inspect_first(self) -> None:
        try:
            with self._storage.translating_errors():
                self._inspect()
        except UnavailableError as error:  # It has never answered, so the address may be wrong.
            raise UsageError(f"{error} Check the endpoint, and that it is running.") from None

    def _remove_staged(self, writing_id: str) -> bool:
        """Remove the staging table of a run without a state, which has only one `finish`."""
        with self._storage.translating_errors():
            self._staging(0, writing_id).remove()
        return True

    def _inspect(self) -> None:
        if table := self._load(self._storage):
            own = table.metadata().partition_columns
            if self._partition_by not in ([], own):
                raise UsageError(
                    f"{self._storage} is partitioned by {own}, not by {self._partition_by}: leave "
                    "out partition_by, or write to a new table."
                )
        self._offset_at_open = self._version_of("rows", self._load(self._destination))
        # A whole table's offset is removed with its staging table, so a gap there is no loss.
        self._may_lack_rows = not (self._writing.replaces or self._version_of("finishes", table))

    @property
    def _destination(self) -> TableStorage:
        return self._staging(self._finishes) if self._writing.replaces else self._storage

    def _staging(self, finishes: int, writing_id: str = "") -> TableStorage:
        """Readers and VACUUM pass over a folder whose name begins with an underscore."""
        return self._storage.below(f"_rainband-{writing_id or self._writing.id}-{finishes}")

    def _append(self, parcel: Parcel) -> Refusals:
        storage, batches = self._destination, list(unpack(parcel.rows))
        if not (table := self._load(storage)):
            df, refusals = fit(batches, rules := self._rules(None))
            if df.width == len(rules.partition_by):
                return refusals
            partition_by = [] if self._writing.replaces else rules.partition_by
            table = self._tables[storage] = storage.create(df.schema, partition_by)
        offset, end = self._version_of("rows", table), parcel.first + len(parcel.rows)
        if offset > parcel.first:
            if offset != end:
                return []
            # A repeat must refuse the same rows, though the first write may have added columns.
            storage.sync(table, after=(fitted_to := self._version_of("fitted-to", table)))
            return fit(batches, self._rules(storage.load(fitted_to)))[1]
        if offset < parcel.first and self._may_lack_rows:
            warn_of_missing_rows(str(storage))
        self._may_lack_rows = False
        df, refusals = fit(batches, rules := self._rules(table))
        storage.commit(table, df, {self._id("rows"): end, self._id("fitted-to"): table.version()})
        if not self._writing.replaces:
            self._compactor.after_commit(df, rules.partition_by)
        return refusals

    def _replace(self, finishes: int) -> None:
        staging, table = self._staging(finishes), self._load(self._storage)
        if self._version_of("finishes", table) <= finishes:
            staged = staging.load()
            if staged and not table:
                table = self._storage.create(_schema_of(staged), self._partition_by)
            if table and self._version_of("finishes", table) <= finishes:
                rows = staged.scan() if staged else pl.DataFrame(schema=_schema_of(table))
                versions = {self._id("finishes"): finishes + 1}
                self._storage.commit(table, rows, versions, replaces=True)
        self._tables.pop(staging, None)
        staging.remove()

    def _rules(self, destination: DeltaTable | None) -> TableRules:
        """Staged rows must also fit the table that they will replace."""
        schema = _schema_of(destination) if destination else {}
        if not (table := self._load(self._storage) if self._writing.replaces else destination):
            return TableRules(schema, self._partition_by)
        settings = table.metadata().configuration
        return TableRules(
            _schema_of(table) | schema,
            table.metadata().partition_columns,
            [field.name for field in table.schema().fields if not field.nullable],
            [settings[name] for name in sorted(settings) if name.startswith(_CONSTRAINT_PREFIX)],
        )

    def _load(self, storage: TableStorage) -> DeltaTable | None:
        """Return the latest version of a table, if it exists."""
        if table := self._tables.get(storage):
            table.update_incremental()
        elif table := storage.load():
            self._tables[storage] = table
        return table

    def _id(self, counter: str) -> str:
        return f"rainband-{self._writing.id}-{counter}"

    def _version_of(self, counter: str, table: DeltaTable | None) -> int:
        return (table.transaction_version(self._id(counter)) or 0) if table else 0

    def _with_retries(self, work: Callable[[], T]) -> T:
        """A commit whose answer was lost is found by the next try, which reads the log again."""

        def try_once() -> T:
            with self._storage.translating_errors():
                return work()

        return with_retries(try_once, self._patience_secs)


def _schema_of(table: DeltaTable) -> dict[str, pl.DataType]:
    return dict(pl.Schema(table.schema().to_arrow()))
