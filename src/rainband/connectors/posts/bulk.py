"""Maps whole blocks to columns of posts, with the same result as mapping each record."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import compress, count
from operator import not_
from types import NoneType
from typing import Any, Protocol

import msgspec
import numpy as np

from rainband.connectors.files.formats import Block
from rainband.connectors.files.formats.json import JSON_OBJECTS, split_values
from rainband.connectors.posts.columns import DETAILS, PostColumns, as_author, as_id, as_text
from rainband.connectors.posts.detection import NumberedValue, json_values, raw_records
from rainband.connectors.posts.envelopes import Envelopes
from rainband.connectors.posts.mapper import RECORDING_COLUMNS, RecordMapper
from rainband.connectors.posts.post import (
    MAX_TEXT_LENGTH,
    BatchColumns,
    Event,
    RecordBatch,
    has_long_text,
)
from rainband.connectors.posts.projections import PROJECTIONS
from rainband.connectors.posts.services import ServiceParser, detect_service
from rainband.connectors.posts.tables import JsonTables, Table, csv_keys, csv_table, parquet_table
from rainband.formats.bulk_csv import MAX_BULK_COLUMNS
from rainband.formats.bulk_times import Times, read_micros, read_times, read_usual_times
from rainband.formats.columns import get_nested
from rainband.formats.detection import CSV, JSON, LINES, PARQUET
from rainband.formats.markup import repair_utf8, unescape
from rainband.formats.time_columns import looks_like_time
from rainband.formats.times import TimeReader

MapRecords = Callable[[Iterable[NumberedValue]], list[Event]]
"""Maps records one at a time, and reports the bad ones."""

_JUDGED_RECORDS = 20
_FIELD_BY_ROLE = dict(zip(DETAILS, ("links", "languages", "reposts_of", "labels"), strict=True))


class BlockMapper(Protocol):
    def map(self, block: Block, lines: int) -> RecordBatch | None:
        """Return the block's events, whose ids may be empty, or None to map each record."""


def block_mapper(
    kind: str, head: Sequence[Any], mapper: RecordMapper, times: TimeReader, map_records: MapRecords
) -> BlockMapper | None:
    """Choose a mapper for an input whose layout is of this kind, by its first raw records."""
    if kind == LINES:
        return _LineMapper(mapper.feed)
    is_json, columns = kind in (JSON, JSON_OBJECTS), mapper.columns
    records = [record for record in head if type(record) is dict]
    if not (records and (is_json or kind in (CSV, PARQUET))) or len(records[0]) > MAX_BULK_COLUMNS:
        return None
    shapes = list(dict.fromkeys(map(tuple, records)))
    services = [] if columns.chosen or kind == CSV else list(map(detect_service, shapes))
    if service := next(filter(PROJECTIONS.__contains__, services), None):
        return _ServiceMapper(service, times, map_records) if is_json else None
    shapes = [
        shape
        for shape, other in zip(shapes, services or [None] * len(shapes), strict=True)
        if not other and "text" in columns.find(shape)
    ]
    if not shapes or RECORDING_COLUMNS in map(frozenset, shapes):
        return None
    typical = [record for record in records if tuple(record) == shapes[0]][:_JUDGED_RECORDS]
    if not all(map(Envelopes(shapes[0], columns.chosen).is_typical_post, typical)):
        return None
    try:
        return TableMapper(shapes, mapper, times, map_records, is_json=is_json)
    except ValueError:  # A key has a character that msgspec does not take.
        return None


class TableMapper:
    """Maps flat records. Those that lack a usual key or a text are mapped one at a time."""

    def __init__(
        self,
        shapes: Sequence[tuple[str, ...]],
        mapper: RecordMapper,
        times: TimeReader,
        map_records: MapRecords,
        *,
        is_json: bool,
    ) -> None:
        self._feed, self._times, self._map_records = mapper.feed, times, map_records
        columns = self._columns = mapper.columns
        names, required = _keys_to_expect(shapes, columns)
        self._names, self._found = dict.fromkeys(names), columns.find(names)
        self._time_columns = columns.time_columns(names)
        self._decode_text = columns.text_decoder(names)
        self._blank_names = [name for name in columns.blank_names if name in self._names]
        keys = [*self._found.get("id", ())[:1], *self._time_columns.names]
        firsts = (first for first, *_ in self._found.values())
        self._wanted = self._roots([*keys, *firsts, *self._found["text"], *self._blank_names])
        self._keys = self._roots(keys)
        self._json = {
            wanted: JsonTables(names, set(required), wanted)
            for wanted in ((self._wanted, self._keys) if is_json else ())
        }

    def map(self, block: Block, lines: int) -> RecordBatch | None:
        if not (table := self._table(block, lines, self._wanted)):
            return None
        for name in self._blank_names:
            if any(looks_like_time(name, value) for value in filter(None, table.columns[name])):
                return None  # The record mapper learns the columns anew.
        texts = self._texts(table)
        are_texts = set(map(type, texts)) == {str} and all(texts)
        if are_texts and not (has_long_text(texts) or any(map(str.isspace, texts))):
            return self._posts(table, texts)
        is_regular = [
            type(text) is str and len(text) <= MAX_TEXT_LENGTH and bool(text.strip())
            for text in texts
        ]
        columns = {name: list(compress(cells, is_regular)) for name, cells in table.columns.items()}
        posts = self._posts(table._replace(columns=columns), list(compress(texts, is_regular)))
        others = {
            row: self._map_records(table.records(row))
            for row in compress(count(), map(not_, is_regular))
        }
        return _interleaved(posts, list(compress(count(), is_regular)), others)

    def keys(self, block: Block, lines: int) -> RecordBatch | None:
        """Return only the ids and `seconds`, or None unless all times are of a usual form."""
        names, clock, zone = self._time_columns
        if clock or zone or not names or not (table := self._table(block, lines, self._keys)):
            return None
        values = self._values(table, names[0])
        ids = self._ids(table, len(values))
        if (micros := read_micros(self._times, values)) is not None:
            return RecordBatch(BatchColumns.of_posts(ids, ids), micros / 1e6)
        if (times := values and read_usual_times(values)) is None:
            return None
        return RecordBatch(BatchColumns.of_posts(ids, ids, times=times))

    def _table(self, block: Block, lines: int, wanted: frozenset[str]) -> Table | None:
        if self._json:
            return self._json[wanted].table(block, lines)
        if block.layout.kind == PARQUET:
            times = self._time_columns.names
            return parquet_table(block, wanted, times[0] if len(times) == 1 else None)
        if tuple(self._names) != block.layout.names:
            return None
        if wanted is self._keys:
            return csv_keys(block, wanted)
        return csv_table(block, wanted, self._found["text"][0])

    def _texts(self, table: Table) -> list[Any]:
        texts, *others = (self._values(table, name) for name in self._found["text"])
        for other in others:
            if not all(texts):
                texts = [b if a == "" else a for a, b in zip(texts, other, strict=True)]
        return texts

    def _posts(self, table: Table, texts: list[str]) -> RecordBatch:
        times, seconds = self._read_times(table) or ([None] * len(texts), None)
        others = {"times": times}
        for role, field in _FIELD_BY_ROLE.items():
            if role in self._found:
                others[field] = _as_texts(self._role(table, role))
        if "author" in self._found:
            others["authors"] = self._authors(self._role(table, "author"))
        feeds: list[Any] = [self._feed] * len(texts)
        if "feed" in self._found:
            feeds = [feed or self._feed for feed in _as_texts(self._role(table, "feed"))]
        if self._decode_text is unescape:
            texts = _unescaped(texts)
        elif self._decode_text is not str:
            texts = list(map(self._decode_text, texts))
        ids = self._ids(table, len(texts))
        return RecordBatch(BatchColumns.of_posts(ids, texts, feeds=feeds, **others), seconds)

    def _ids(self, table: Table, length: int) -> list[str]:
        if "id" not in self._found:
            return [""] * length
        ids = self._role(table, "id")
        with suppress(TypeError):  # They are not all text.
            if ".0" not in "".join(ids):
                return list(map(str.strip, ids))
        return list(map(str if set(map(type, ids)) == {int} else as_id, ids))

    def _authors(self, values: list[Any]) -> list[Any]:
        authors: list[Any]
        if set(map(type, values)) != {str} or not all(authors := list(map(str.strip, values))):
            authors = [(v.strip() or None) if type(v) is str else as_author(v) for v in values]
        if self._columns.has_escaped_authors:
            return [author and repair_utf8(author) for author in authors]
        return authors

    def _read_times(self, table: Table) -> Times | None:
        if not (columns := self._time_columns).names:
            return None
        values = self._values(table, columns.names[0])
        if columns.clock or columns.zone or (len(columns.names) > 1 and not all(values)):
            cells = zip(*(self._values(table, name) for name in columns.names), strict=True)
            names = columns.names
            values = [columns.get(dict(zip(names, row, strict=True))) for row in cells]
        return read_times(self._times, values)

    def _role(self, table: Table, role: str) -> list[Any]:
        return self._values(table, self._found[role][0])

    def _values(self, table: Table, name: str) -> list[Any]:
        if name in self._names:
            return table.columns[name]
        root, *path = name.split(".")
        return [get_nested(value, *path) for value in table.columns[root]]

    def _roots(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset(n if n in self._names else n.partition(".")[0] for n in names)


class _ServiceMapper:
    """Maps a service's JSON, and decodes only the fields that the service's parser reads."""

    def __init__(self, service: ServiceParser, times: TimeReader, map_records: MapRecords) -> None:
        self._service, self._times, self._map_records = service, times, map_records
        self._decode = msgspec.json.Decoder(PROJECTIONS[service]).decode
        self._is_own: dict[tuple[str, ...], bool] = {}

    def map(self, block: Block, lines: int) -> RecordBatch | None:
        events: list[Event] = []
        unusual: list[tuple[int, int, bytes]] = []
        for index, piece in split_values(block):
            try:
                events += self._events(self._decode(piece))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                unusual.append((len(events), index, piece))
        columns = RecordBatch(events).columns
        ids, _, authors, texts, _, *details = columns
        if {*map(type, ids), *map(type, texts)} - {str} or any(
            set(map(type, column)) - {str, NoneType} for column in (authors, *details)
        ):
            return None
        if has_long_text(texts):
            return None
        times, seconds = read_times(self._times, columns.times)
        batch = RecordBatch(columns._replace(times=times), seconds)
        others: dict[float, list[Event]] = {}
        for before, index, piece in unusual:
            mapped = self._map_records(json_values(block, index, piece))
            others.setdefault(before - 0.5, []).extend(mapped)
        return _interleaved(batch, range(len(batch)), others)

    def _events(self, record: dict[str, Any]) -> list[Event]:
        """Return events whose times are not parsed yet, or raise for a record of another shape."""
        if (is_own := self._is_own.get(names := tuple(record))) is None:
            is_own = self._is_own[names] = detect_service(names) is self._service
        if not is_own or set(map(type, record.values())) == {str}:
            raise ValueError
        return self._service(record, _unparsed)


class _LineMapper:
    def __init__(self, feed: str) -> None:
        self._feed = feed

    def map(self, block: Block, lines: int) -> RecordBatch | None:
        texts = [line for _, line in raw_records(block)]
        if set(map(type, texts)) != {str} or has_long_text(texts):
            return None
        ids, feeds = [""] * len(texts), [self._feed] * len(texts)
        return RecordBatch(BatchColumns.of_posts(ids, _unescaped(texts), feeds=feeds))


def _keys_to_expect(
    shapes: Sequence[tuple[str, ...]], columns: PostColumns
) -> tuple[list[str], list[str]]:
    """Return the keys that records may have, and those that they must have.

    Keys are optional only if a record is read alike with and without them.
    """

    def reading(names: list[str]) -> object:
        found = columns.find(names)
        roles = {r: names for r, names in found.items() if r in ("text", "id") or len(names) > 1}
        return (
            roles,
            columns.time_columns(names),
            columns.text_decoder(names),
            detect_service(names),
        )

    every = list(dict.fromkeys(name for shape in shapes for name in shape))
    shared = list(filter(set(every).intersection(*shapes).__contains__, every))
    wrappers = (Envelopes(tuple(names), columns.chosen).wrappers for names in (every, shapes[0]))
    if reading(every) == reading(shared) and next(wrappers) == next(wrappers):
        return every, shared
    return list(shapes[0]), list(shapes[0])


def _interleaved(
    batch: RecordBatch, places: Sequence[int], others: dict[Any, list[Event]]
) -> RecordBatch:
    """Merge a batch, whose events have these places, with the events at other places."""
    if not (events := [event for some in others.values() for event in some]):
        return batch
    other_places = [place for place, some in others.items() for _ in some]
    order = np.argsort([*places, *other_places], kind="stable")
    return RecordBatch.concat([batch, RecordBatch(events)]).take(order)


def _as_texts(values: list[Any]) -> list[Any]:
    kinds = set(map(type, values))
    is_plain = kinds <= {str, NoneType} and "" not in values
    return values if is_plain else list(map(as_text, values))


def _unescaped(texts: list[str]) -> list[str]:
    return [unescape(text) if "&" in text else text for text in texts]


def _unparsed(time: Any) -> Any:
    return time
