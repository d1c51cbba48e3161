"""Hive partitions: a folder for each value of some columns, such as "country=DE"."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import count
from operator import itemgetter
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from rainband.connectors.files.sinks.encoders import RowEncoder
from rainband.connectors.files.sinks.file_set import Commit, PendingFiles
from rainband.connectors.files.sinks.parquet.encoder import Item, dataframe_item, encode_items
from rainband.connectors.files.sinks.parquet.files import ParquetFiles
from rainband.connectors.files.sinks.parquet.packed_rows import pack_row, typed_columns
from rainband.connectors.files.sinks.parquet.staging import PACKED_ROWS
from rainband.core.errors import UsageError
from rainband.formats.partitions import NULL_PARTITION
from rainband.formats.serialization import value_as_text
from rainband.fs import Location

if TYPE_CHECKING:
    import polars as pl

_FILE_NAME = "data.parquet"
_MAX_NAME_BYTES = 255


class PartitionedParquetFiles(ParquetFiles):
    """Each partition's folder is laid out like an output to one file."""

    def __init__(self, folder: Location, names: list[str]) -> None:
        if not all(isinstance(name, str) and name for name in names) or len({*names}) < len(names):
            raise UsageError(f"partition_by= takes the names of different columns, not {names}.")
        super().__init__(folder / _FILE_NAME)
        self._folder = folder
        self.kind = f"Parquet folder partitioned by {', '.join(names)}"

    @property
    def root(self) -> Location:
        return self._folder

    def folders(self) -> list[Location]:
        return list(_partitions_in(self._folder))

    def _matching(self, pattern: str) -> Iterator[Location]:
        for depth in count(1):  # By depth, because an object store lists each with one request.
            found: list[Location] = [*self._folder.glob("*=*/" * depth + "*")]
            if not found:
                return
            yield from (path for path in found if fnmatchcase(path.name, pattern))

    def _json_times(self, commit: Commit) -> Mapping[str, str]:
        return {}

    def _partition_folders(
        self, partitions: Collection[str], files: PendingFiles
    ) -> dict[str, Location]:
        folders = {partition: self._folder / partition for partition in partitions}
        files.create_folders(folders.values())
        return folders


class PartitionEncoder(RowEncoder):
    """Its `columns` are the partitions that have staged rows."""

    def __init__(self, folder: Location, names: list[str], max_partitions: int) -> None:
        self._folder, self._names, self._max_partitions = folder, names, max_partitions

    def prepare(self, row: object) -> Item:
        columns = dict(typed_columns(row))
        if error := self._column_error(columns):
            raise ValueError(error)
        values = [columns.pop(name) for name in self._names]
        partition = self._partition([None if v is None else value_as_text(v) for v in values])
        return PACKED_ROWS, partition, pack_row(columns)

    def prepare_dataframe(self, df: "pl.DataFrame") -> list[Any] | None:
        import polars as pl

        from rainband.formats.column_text import as_text
        from rainband.formats.nested_columns import columns_of

        columns = columns_of(df)
        if pl.Object in df.dtypes or self._column_error(columns):
            return None
        keys = pl.DataFrame(
            {str(number): as_text(columns.pop(name)) for number, name in enumerate(self._names)}
        )
        groups = keys.with_row_index("rows").group_by(keys.columns, maintain_order=True).agg("rows")
        self._check_limit(len(groups))
        try:
            partitions = list(map(self._partition, groups.drop("rows").iter_rows()))
        except ValueError:
            return None  # Only `prepare` can make a dead letter of one row.
        rest = pl.DataFrame(columns).rechunk()
        return [
            dataframe_item(rest if len(rows) == len(rest) else rest[rows], partition)
            for partition, rows in zip(partitions, groups["rows"], strict=True)
        ]

    def encode(self, rows: list[Any], columns: Any, path: Location) -> tuple[bytes, Any]:
        partitions = {*(columns or ()), *map(itemgetter(1), rows)}
        self._check_limit(len(partitions))
        return encode_items(sorted(rows, key=itemgetter(1))), sorted(partitions)

    def _check_limit(self, partitions: int) -> None:
        if partitions > self._max_partitions:
            raise UsageError(
                f"The rows for {self._folder} have over {self._max_partitions:,} partitions: raise "
                "max_partitions=, or start anew and partition by a column with fewer values."
            )

    def _column_error(self, columns: Collection[str]) -> str | None:
        if error := missing_partitions_error(self._names, columns):
            return error
        if len(columns) == len(self._names):
            return "The row has only partition columns, so its file would have none."
        return None

    def _partition(self, values: Sequence[str | None]) -> str:
        return "/".join(map(_folder_name, self._names, values))


def missing_partitions_error(names: Sequence[str], columns: Collection[str]) -> str | None:
    if missing := [name for name in names if name not in columns]:
        return f"The row lacks the partition columns {missing}: it has {list(columns)}."
    return None


@lru_cache(maxsize=4096)
def _folder_name(column: str, value: str | None) -> str:
    """Return a name that is safe on every file system. The "=" keeps it from being "..".

    >>> _folder_name("page", "../a b"), _folder_name("page", None)
    ('page=..%2Fa%20b', 'page=__HIVE_DEFAULT_PARTITION__')
    """
    text = NULL_PARTITION if value is None else quote(value, safe="")
    if value == NULL_PARTITION:
        text = "%5F" + text[1:]
    if text.endswith("."):  # Windows would drop it.
        text = text[:-1] + "%2E"
    if len(name := f"{quote(column, safe='')}={text}") > _MAX_NAME_BYTES:
        raise ValueError(
            f"The value of {column!r} is too long for a partition: its folder's name would have "
            f"{len(name):,} bytes, and the limit is {_MAX_NAME_BYTES}."
        )
    return name


def _partitions_in(folder: Location) -> Iterator[Location]:
    """Yield the partition folders at any depth, each before the folder that contains it."""
    for child in folder.glob("*=*"):
        if child.is_dir():
            yield from _partitions_in(child)
            yield child
