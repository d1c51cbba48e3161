"""Detects the format of a file of posts, and yields its raw records."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rainband.connectors.posts.columns import find_columns
from rainband.core.errors import UsageError
from rainband.formats import parquet, rss
from rainband.formats.csv import Header, find_header, iter_csv_records
from rainband.formats.inputs import InputFile
from rainband.formats.json import iter_json_records, looks_like_json
from rainband.formats.text import UNDECODABLE, TextStream, is_decoded

_FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    ".parquet": "parquet",
}


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what a reader of posts would otherwise detect from the content."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The column for "id", "text", "time" or "author", if it does not have a usual name."""
    format: str | None = None
    """"json", "csv", "parquet", "feed" or "lines". By default it is detected from the content."""
    encoding: str = "utf-8"
    day_first: bool | None = None
    """Whether 03/04/2024 is 3 April. By default it is inferred from the file's other dates."""


def read_records(input_file: InputFile, options: ReadOptions) -> Iterator[tuple[int, Any]]:
    """Yield each record, `BadRecord` or `JsonLines`, after its line number or record number."""
    with input_file.open() as file:
        start, kind = file.peek(64), options.format
        if start.startswith(parquet.MAGIC) or kind == "parquet":
            yield from parquet.iter_parquet_records(input_file, file)
        elif kind == "feed" or (kind is None and rss.START.match(start)):
            yield from rss.iter_feed_entries(input_file.name, file)
        elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise UsageError(
                f"{input_file.name} is a workbook or a zip: save it as CSV, or unpack it."
            )
        else:
            try:
                yield from _read_text(
                    TextStream(input_file.name, file, options.encoding), input_file, options
                )
            except UnicodeError as error:
                raise UsageError(
                    f"{input_file.name} is not {options.encoding} text: {error}."
                ) from None


def _read_text(
    text: TextStream, input_file: InputFile, options: ReadOptions
) -> Iterator[tuple[int, Any]]:
    if text.head[:100].count("\0") > 1 or "\0ustar" in text.head[:300]:
        raise UsageError(
            f"{input_file.name} is not {options.encoding} text: unpack it if it is an archive, "
            "or name its encoding, as in --encoding utf-16."
        )
    kind = options.format or ("json" if looks_like_json(text.head) else None)
    kind = kind or _FORMAT_BY_SUFFIX.get(input_file.suffix)
    if kind == "json":
        return iter_json_records(text)
    header = find_header(text.head, lambda names: len(find_columns(names, options.columns)))
    if header and (kind == "csv" or (kind is None and _is_table_header(header, options))):
        _check_columns(input_file, header, options)
        return iter_csv_records(text, header)
    lines = enumerate(text.lines(), 1)
    return ((n, line if is_decoded(line) else UNDECODABLE) for n, line in lines if line.strip())


def _is_table_header(header: Header, options: ReadOptions) -> bool:
    """Return whether this line is a table's header, rather than a post that has commas."""
    roles = find_columns(header.names, options.columns)
    if options.columns or (len(roles) > 1 and len(roles) >= len(header.names) / 10):
        return True
    is_plain = all(re.fullmatch(r"[\w.]*", name) for name in header.names)
    return header.line == 1 and is_plain and "text" in map(str.lower, header.names)


def _check_columns(input_file: InputFile, header: Header, options: ReadOptions) -> None:
    found = find_columns(header.names, options.columns)
    for role in (*options.columns, "text"):
        if role not in found and (role == "text" or options.columns[role]):
            wanted = (
                f"column {options.columns[role]!r}" if role in options.columns else "text column"
            )
            raise UsageError(
                f"{input_file.name} has no {wanted} among {header.names[:30]}: "
                f"name one of those with --{role}-column."
            )
