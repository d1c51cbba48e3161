"""Writes the sample: as its rows went in, unless another format is asked for."""

import csv
import io
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from operator import itemgetter
from pathlib import PurePath
from typing import Any

from rainband.apps.sampling.run import SampleRun, load_schemas
from rainband.apps.sampling.schemas import (
    CSV,
    JSON,
    LINES,
    Row,
    RowSchema,
    SchemasById,
    as_records,
    group_by_schema,
)
from rainband.connectors import Parcel, Sink, Writing, write_file
from rainband.connectors.files.formats import PARQUET
from rainband.connectors.files.writing.atomic import write_atomically
from rainband.connectors.files.writing.encoders import CsvEncoder
from rainband.connectors.files.writing.stdout_sink import STANDARD_OUTPUT, print_lines
from rainband.core.errors import UsageError
from rainband.formats.csv import as_cell
from rainband.formats.serialization import as_json
from rainband.formats.text import UNDECODABLE, is_decoded
from rainband.fs import locate

_KINDS = {".jsonl": JSON, ".ndjson": JSON, ".csv": CSV, ".parquet": PARQUET}
_SEPARATORS = {".tsv": "\t", ".psv": "|"}
_RAW_SUFFIXES = (".txt", ".log")


def check_output_name(out: str) -> None:
    if out != STANDARD_OUTPUT and _suffix(out) not in (*_KINDS, *_SEPARATORS, *_RAW_SUFFIXES):
        raise UsageError(f"End {out} in .jsonl, .csv, .parquet or .txt, or use - for JSON lines.")


def write_sample(run: SampleRun) -> tuple[int, int]:
    """As it is now. Return how many rows it has, and about how many they were drawn from."""
    with closing(run.open_memory()) as memory:
        samples, shapes = run.sampler(memory).samples(), load_schemas(memory)
    if [each.group for each in samples] == [""]:
        raise UsageError(
            f"No row has a value for {run.options.by!r}: name another field with --by."
        )
    rows = [row for each in samples for row in each.rows]
    _write(rows, shapes, run.options.out)
    return len(rows), sum(each.estimate for each in samples)


def _write(rows: Sequence[Row], shapes: SchemasById, out: str | None) -> None:
    if rows:  # Otherwise a header may still be known.
        shapes = {key: shapes[key] for key in dict.fromkeys(map(itemgetter(0), rows))}
    kinds = {each.kind for each in shapes.values()}
    if out in (None, STANDARD_OUTPUT):
        wanted = JSON if out else None
    else:
        is_like_input = {each.suffix for each in shapes.values()} == {_suffix(out)}
        wanted = None if is_like_input else _KINDS.get(_suffix(out))
    if wanted == PARQUET and kinds != {PARQUET}:
        _send(write_file(out or ""), _records(rows, shapes))
    elif out is None or out == STANDARD_OUTPUT:
        _print(_encode(rows, shapes, wanted))
    elif (separator := _SEPARATORS.get(_suffix(out))) and not _all_have(separator, shapes):
        write_atomically(locate(out), _as_table(_records(rows, shapes), separator))
    else:
        write_atomically(locate(out), _encode(rows, shapes, wanted))


def _all_have(separator: str, shapes: SchemasById) -> bool:
    """Whether they make one such table as they are. Lines count as one that has no header."""
    tables = {(each.separator, each.names) for each in shapes.values() if each.kind != LINES}
    return len(tables) <= 1 and all(own == separator for own, _ in tables)


def _encode(rows: Sequence[Row], shapes: SchemasById, wanted: str | None) -> bytes:
    kinds, runs = {each.kind for each in shapes.values()}, list(group_by_schema(rows, shapes))
    if wanted == PARQUET:
        from rainband.apps.sampling.parquet import as_parquet, decode_rows  # Slow to import.

        return as_parquet([decode_rows(shape.header, contents) for shape, contents in runs])
    if wanted is None and kinds <= {LINES, JSON}:
        return b"".join(line for shape, contents in runs for line in shape.as_written(contents))
    if kinds == {CSV} and wanted != JSON:
        first = next(iter(shapes.values()))
        tables = {(each.separator, each.names) for each in shapes.values()}
        if len(tables) == 1 and not (wanted and first.separator == "\t"):
            return b"".join(first.as_written([first.header, *map(itemgetter(1), rows)]))
        wanted = CSV
    if wanted == CSV:
        return _as_table(_records(rows, shapes))
    _check_tables_are_text(rows, shapes)
    return b"".join(line + b"\n" for shape, contents in runs for line in _as_json(shape, contents))


def _records(rows: Sequence[Row], shapes: SchemasById) -> list[Any]:
    _check_tables_are_text(rows, shapes)
    return list(as_records(rows, shapes))


def _check_tables_are_text(rows: Sequence[Row], shapes: SchemasById) -> None:
    """Rows that keep their form need not be, but others would lose their accents."""
    content = b"\n".join(row for shape, row in rows if shapes[shape].kind == CSV)
    if not is_decoded(content.decode(errors="surrogateescape")):
        raise UsageError(f"The rows cannot change their format, because {UNDECODABLE.reason}.")


def _as_table(records: list[Any], separator: str = ",") -> bytes:
    cells = list(map(CsvEncoder(()).prepare, records))
    names = list({name: None for row in cells for name in row})
    table = csv.writer(text := io.StringIO(), delimiter=separator)
    table.writerows([map(as_cell, names), *(map(row.get, names) for row in cells)])
    return text.getvalue().encode() if cells else b""


def _as_json(shape: RowSchema, contents: list[bytes]) -> Iterator[bytes]:
    """A line of JSON stays as it is."""
    for content, record in zip(contents, shape.records(contents), strict=True):
        is_json = shape.kind == JSON and not isinstance(record, str)
        yield re.sub(rb"[\r\n]\s*", b"", content) if is_json else as_json(record)


def _suffix(out: str) -> str:
    return PurePath(out).suffix.lower()


def _print(content: bytes) -> None:
    if sys.stdout.isatty():
        content = content.decode(errors="replace").replace("\r\n", "\n").encode()
    print_lines(content)


def _send(sink: Sink[Any], records: list[Any]) -> None:
    with closing(sink):
        position = sink.open(Writing(secrets.token_hex(8), replaces=True))
        if records:
            position = sink.write(Parcel(list(map(sink.prepare, records)), 0))
        sink.finish(position)
