"""Sources of impressions: Kafka topics, and files of CSV, JSON, Parquet or four fields a line."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from rainband.apps.campaigns.columns import POSITIONAL, Columns
from rainband.apps.campaigns.parser import (
    CLICK_SPELLINGS,
    TimeLayout,
    as_impressions,
    df_from_objects,
    df_from_rows,
    df_from_values,
    fields_of,
    fields_of_message,
    find_columns,
    select_roles,
    split_fields,
)
from rainband.connectors import KafkaSource, Source
from rainband.connectors.brokers import decode_each
from rainband.connectors.files.formats import (
    PARQUET,
    Block,
    CsvFormat,
    Format,
    Head,
    JsonFormat,
    Layout,
    LineFormat,
    ParquetFormat,
)
from rainband.connectors.files.formats.base import refuse_binary
from rainband.connectors.files.formats.json import decode_objects, has_lines
from rainband.connectors.files.reading.source import FileSource
from rainband.core.errors import UsageError
from rainband.flow.columns.reading import StatelessDecoder
from rainband.flow.source import FrameDecoder, Reject
from rainband.formats.bulk_csv import MAX_BULK_COLUMNS, split_regular_csv
from rainband.formats.csv import (
    MAX_TITLE_LINES,
    SEPARATORS,
    Header,
    find_header,
    may_have_escaped_cells,
)
from rainband.formats.detection import JSON, detect_format
from rainband.formats.text import split_lines
from rainband.formats.time_columns import TimeColumns
from rainband.fs import PathOrUrl

Impression = dict[str, Any]
BYTES_READ, TOTAL_BYTES = "bytes read", "bytes"
"""The metrics of a source of files. They count only the files that have something new."""
_FIELDS = "fields"
_SAMPLE_ROWS = 100
_BOOLEAN, _SAMPLE_BYTES = re.compile(rb"(?i)true|false"), 1000
_FLAT_OBJECT = re.compile(rb'\{(?:[^{}"]|"(?:[^"\\]|\\.)*+")*+\}')
_LINES, _CSV, _JSON, _PARQUET = LineFormat(), CsvFormat(filler=None), JsonFormat(), ParquetFormat()
_FORMATS: dict[str, Format[Any]] = {_FIELDS: _LINES, "csv": _CSV, PARQUET: _PARQUET}


def read_impressions(
    *paths: PathOrUrl,
    columns: Columns | None = None,
    follow: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Source[Impression]:
    """Return a source of impressions from files, whose format is detected from the content.

    Each record is a dict of cookie, campaign, product, click and, if required, time.
    """
    return _FileImpressionSource(
        paths, ImpressionFormat(columns or Columns()), follow=follow, encoding=encoding, sheet=sheet
    )


def read_kafka_impressions(
    brokers: str,
    *topics: str,
    columns: Columns | None = None,
    follow: bool = True,
    config: Mapping[str, Any] | None = None,
) -> Source[Impression]:
    """Return a source of impressions from Kafka.

    Each message is a JSON object, or four fields separated by spaces or commas.
    """
    source = _KafkaImpressionSource(brokers, *topics, decode="bytes", follow=follow, config=config)
    source.columns = columns or Columns()
    return source


class _FileImpressionSource(FileSource[Impression]):
    def metrics(self) -> Mapping[str, Any]:
        if not (files := self._files) or not files.total_bytes:
            return {}
        return {BYTES_READ: files.bytes_read, TOTAL_BYTES: files.total_bytes}

    def frame_decoder(self, records: Any, columns: frozenset[str] | None) -> FrameDecoder:
        return StatelessDecoder(partial(self.decode, records))


class _KafkaImpressionSource(KafkaSource[Impression]):
    columns: Columns

    def decode(self, records: Any, reject: Reject) -> pl.DataFrame:
        rows = decode_each(records, partial(fields_of_message, self.columns), reject)
        raw = df_from_rows(rows, self.columns.roles)
        return as_impressions(raw, self.columns, "Kafka", reject)


class ImpressionFormat(Format[dict[str, Any]]):
    """Detects a file's format, and decodes its blocks into DataFrames of impressions.

    `Layout.details` is a `TimeLayout` as plain data, if times are needed.
    """

    max_chunk_bytes = 4 << 20

    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def inspect(self, head: Head) -> Layout | None:
        if (kind := detect_format(head.content)) == PARQUET:
            return _PARQUET.inspect(head)
        refuse_binary(head)
        lines = split_lines(head.content)
        if not any(map(str.strip, lines)):
            return None if head.is_growing else Layout(_FIELDS, separator=" ")
        is_json = kind == JSON
        layout = self._inspect_json(head) if is_json else self._inspect_table(head, lines)
        if layout and self._columns.is_timed:
            block = Block(head.content[layout.start :], layout, head.name, layout.start, None)
            records = _FORMATS.get(layout.kind, _JSON).decode(block, lambda *_: None)
            if not (records or is_json):
                self._columns.find(layout.names, head.name)  # The names must show the time.
            times = TimeLayout.inferred(records, self._columns, head.name)
            return layout._replace(details=times.as_plain())
        return layout

    def cut(self, data: bytes, layout: Layout) -> int:
        return _FORMATS.get(layout.kind, _JSON).cut(data, layout)

    def decode(self, block: Block, reject: Reject) -> pl.DataFrame:
        columns, kind = self._columns, block.layout.kind
        times = TimeLayout.from_plain(block.layout.details if columns.is_timed else None)
        raw: pl.DataFrame | None
        if kind == PARQUET:
            table = _PARQUET.decode(block, reject)
            if columns.is_timed:
                times = _parquet_times(table, columns, block.name)
            raw = self._select_columns(table, block.name, times.columns)
        elif kind not in _FORMATS:
            if (raw := _read_flat_json(block, columns, times.columns)) is None:
                values = _JSON.decode(block, reject)
                raw = df_from_objects(values, columns, block.name, reject, times.columns)
        elif (whole := _read_fast(block, columns, times.columns)) is not None:
            has_spaces = block.layout.separator != " " and b" " in block.content
            is_stripped = block.content.isascii() and not (has_spaces or b'"' in block.content)
            raw = self._select_columns(whole, block.name, times.columns, is_stripped=is_stripped)
        elif kind == _FIELDS:
            raw = _read_fields(block, reject)
        else:
            raw = _read_table(block, columns, reject, times.columns)
        return as_impressions(raw, columns, block.name, reject, times)

    def _inspect_json(self, head: Head) -> Layout:
        layout = _JSON.inspect(head)
        values = _JSON.decode(Block(head.content, layout, head.name, 0, 1), lambda *_: None)
        errors = []
        for value in values[:MAX_TITLE_LINES]:
            try:
                fields_of(value, replace(self._columns, is_timed=False), head.name)
            except UsageError as error:
                errors.append(error)
            else:
                return layout
        if errors:
            raise errors[0]
        return layout

    def _inspect_table(self, head: Head, lines: list[str]) -> Layout | None:
        columns = self._columns
        header, has_all = _find_header(lines[0], columns)  # Usually no other line needs a look.
        if not has_all:
            header, has_all = _find_header("\n".join(lines[:MAX_TITLE_LINES]), columns)
        if not has_all and (separator := _headerless_separator(lines)):
            if columns.is_timed or any(getattr(columns, role) for role in POSITIONAL):
                raise UsageError(
                    f"{head.name} has only the fields {' '.join(POSITIONAL)}, and no header: "
                    "add a header, or use neither time windows nor named columns."
                )
            return Layout(_FIELDS, 0, separator, POSITIONAL)
        if not has_all and head.is_growing and len(lines) < 3:
            return None  # The lines so far may be only a title above the header.
        assert header
        layout = _CSV.layout(head, header)
        replace(columns, is_timed=False).find(layout.names, head.name)
        return layout

    def _select_columns(
        self,
        table: pl.DataFrame,
        where: str,
        time: TimeColumns | None,
        *,
        is_stripped: bool = False,
    ) -> pl.DataFrame:
        raw = select_roles(table, find_columns(self._columns, tuple(table.columns), where, time))
        return raw if is_stripped else raw.with_columns(pl.col(pl.String).str.strip_chars())


def _parquet_times(table: pl.DataFrame, columns: Columns, where: str) -> TimeLayout:
    times = TimeLayout.inferred(table.head(_SAMPLE_ROWS).to_dicts(), columns, where)
    # Each block is judged alone, and elapsed seconds pass through the range of serial dates.
    if times.columns and times.unit == "days" and table[times.columns.dates[0]].dtype.is_integer():
        return times._replace(unit="elapsed")
    return times


@lru_cache(maxsize=16)
def _find_header(text: str, columns: Columns) -> tuple[Header | None, bool]:
    """Return the likeliest header, and whether it has a column for every role."""
    header = find_header(text, columns.count_known, f"{SEPARATORS} ")
    return header, header is not None and columns.count_known(header.names) == len(columns.roles)


def _headerless_separator(lines: list[str]) -> str | None:
    """Return the separator of a headerless file, or None if the file is not one.

    The first line, or else most lines, must split into four fields that end in a click.
    """
    sample = [line for line in lines[: 2 * MAX_TITLE_LINES] if line.strip(f"{SEPARATORS} ")]
    for separator in f" {SEPARATORS}":
        rows = [split_fields(line, separator) for line in sample]
        fits = [bool(row and row[3] and row[3].casefold() in CLICK_SPELLINGS) for row in rows]
        # An earlier line of four fields that does not end in a click is a header.
        if (
            any(fits)
            and not any(rows[: fits.index(True)])
            and (fits[0] or 2 * sum(fits) > len(fits))
        ):
            return separator
    return None


def _read_fast(block: Block, columns: Columns, time: TimeColumns | None) -> pl.DataFrame | None:
    """Parse the whole block with Polars, or return None if a line needs the slower parser."""
    content, layout = block.content, block.layout
    is_spaced = layout.separator == " "
    if len(layout.names) > MAX_BULK_COLUMNS:
        return None
    if may_have_escaped_cells(content) or (layout.separator != "\t" and b"\t" in content):
        return None
    if b'"' in content:
        return _read_quoted(block) if layout.kind != _FIELDS else None
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        return None  # A lone carriage return also ends a line.
    for schema in _likely_schemas(block, columns, time):
        try:
            table = pl.read_csv(
                content,
                has_header=False,
                separator=layout.separator,
                quote_char=None,
                schema=schema,
            )
        except pl.exceptions.PolarsError:
            continue
        nulls, last = table.null_count().row(0), table.to_series(-1)
        # Empty rows have no first cell, and short ones no last. A header may have been repeated.
        is_even = not any(nulls if is_spaced else (nulls[0], nulls[-1]))
        has_header = last.dtype == pl.String and last.is_in(list(layout.names)).any()
        return table if is_even and not has_header else None
    return None


def _read_quoted(block: Block) -> pl.DataFrame | None:
    names = block.layout.names
    if (table := split_regular_csv(block.content, block.layout.separator, len(names))) is None:
        return None
    is_blank = pl.all_horizontal(pl.all() == "")
    if table.select((is_blank | pl.last().is_in(list(names))).any()).item():
        return None  # The slower parser skips empty rows and repeats of the header.
    table.columns = list(names)
    return table


def _read_flat_json(
    block: Block, columns: Columns, time: TimeColumns | None
) -> pl.DataFrame | None:
    """Parse objects that all have the first one's keys and no nesting, or else return None."""
    content = block.content
    if not (first := _FLAT_OBJECT.match(content, max(content.find(b"{"), 0))):
        return None
    try:
        names = tuple(msgspec.json.decode(first[0]))
        found, row = find_columns(columns, names, block.name, time), _flat_row(names)
        if has_lines(block):
            rows = list(map(msgspec.json.Decoder(row).decode, content.splitlines()))
        else:
            rows = decode_objects(content, row)
    except (ValueError, UsageError):
        return None
    if found.time and len(found.time.names) > 1:
        return None
    values = (list(map(attrgetter(f"_{names.index(name)}"), rows)) for name in found.names)
    return df_from_values(dict(zip(columns.roles, values, strict=True)))


@lru_cache(maxsize=16)
def _flat_row(names: tuple[str, ...]) -> Any:
    keys = {f"_{index}": name for index, name in enumerate(names)}
    fields: list[Any] = [(field, str | int | float | bool | None) for field in keys]
    return msgspec.defstruct("Row", fields, rename=keys, forbid_unknown_fields=True, gc=False)


def _likely_schemas(
    block: Block, columns: Columns, time: TimeColumns | None
) -> Iterator[dict[str, type[pl.DataType]]]:
    """Yield the types to try. Polars parses "true" and "false" faster than it keeps their text."""
    names = block.layout.names
    texts: dict[str, type[pl.DataType]] = dict.fromkeys(names, pl.String)
    if names and _BOOLEAN.search(block.content, 0, _SAMPLE_BYTES):
        found = find_columns(columns, tuple(names), block.name, time)
        if found.names.count(click := found.fields[-1]) == 1:
            yield texts | {click: pl.Boolean}
    yield texts


def _read_fields(block: Block, reject: Reject) -> pl.DataFrame:
    rows, separator = [], block.layout.separator
    for line in _LINES.decode(block, reject):
        if line.strip(f"{separator} \t"):
            if fields := split_fields(line, separator):
                rows.append(fields)
            else:
                reject(line, f"{block.name}: expected the four fields {' '.join(POSITIONAL)}")
    return df_from_rows(rows, POSITIONAL)


def _read_table(
    block: Block, columns: Columns, reject: Reject, time: TimeColumns | None
) -> pl.DataFrame:
    if block.layout.separator == " ":
        block = block._replace(content=re.sub(rb"[ \t]++(?=[\r\n]|\Z)", b"", block.content))
    found, rows = find_columns(columns, tuple(block.layout.names), block.name, time), []
    names = tuple(dict.fromkeys(found.names))
    for row in _CSV.decode(block, reject):
        cells: list[Any] = [row[name] for name in names]
        if None in cells:
            reject(row, f"{block.name}: the row has too few cells")
        else:
            rows.append(cells)
    return select_roles(df_from_rows(rows, names), found)
