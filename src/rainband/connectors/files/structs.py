"""Quick sinks for an application's rows, which come in lists of one kind of msgspec struct."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

import msgspec
from msgspec.structs import astuple

from rainband.connectors.files.writing.encodings import CsvEncoding, RowEncoding
from rainband.connectors.files.writing.file_sink import FileSink
from rainband.connectors.files.writing.parquet_sink import ParquetSink
from rainband.connectors.files.writing.stdout_sink import STANDARD_OUTPUT, StdoutSink
from rainband.connectors.files.writing.tables import as_cell, as_csv
from rainband.connectors.files.writing.workbook_sink import WorkbookSink
from rainband.core.errors import UsageError
from rainband.core.places import locate
from rainband.flow.sink import Sink

Structs = Iterable[msgspec.Struct]

_encode_lines = msgspec.json.Encoder().encode_lines


def write_structs(name: str, row_type: type[msgspec.Struct]) -> Sink[Structs]:
    """As `write_file`. If a run cannot be resumed, the rows that it had are kept when it stops."""
    if name == STANDARD_OUTPUT:
        return StdoutSink(_JsonLines())
    path, fields = locate(name), msgspec.structs.fields(row_type)
    types = {field.name: (*get_args(field.type), field.type)[0] for field in fields}
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return FileSink(path, _JsonLines(), keeps_partial=True)
        case ".csv":
            return FileSink(path, _Csv(row_type.__struct_fields__), keeps_partial=True)
        case ".parquet":
            return ParquetSink(path, _JsonLines(), types, keeps_partial=True)
        case ".xlsx":
            return WorkbookSink(path, _JsonLines(), types)
    raise UsageError(
        f"End {name} in .xlsx, .jsonl, .csv or .parquet, or use - for standard output."
    )


class _JsonLines(RowEncoding):
    def prepare(self, row: Any) -> bytes:
        return _encode_lines(row)

    def join(self, rows: list[Any]) -> bytes:
        return b"".join(rows)


class _Csv(CsvEncoding):
    def prepare(self, row: Any) -> Any:
        return as_csv(map(as_cell, astuple(each)) for each in row)

    def join_under(self, columns: Sequence[str], rows: list[Any]) -> bytes:
        if list(columns) != list(self._columns):
            raise UsageError("The file has other columns than these rows: write to another.")
        return b"".join(rows)
