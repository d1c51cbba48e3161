"""Maps raw records to posts and deletions, choosing a parser by each record's keys."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import starmap
from typing import Any

import msgspec
from msgspec.structs import replace

from rainband.connectors.posts.columns import OWN_COLUMNS, PostColumns, as_author, as_id
from rainband.connectors.posts.envelopes import Envelopes
from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.connectors.posts.roles import ROLES, USUAL
from rainband.connectors.posts.services import ReadTime, ServiceParser, detect_service
from rainband.formats.columns import (
    AmbiguousColumnsError,
    ColumnFinder,
    Record,
    Sample,
)
from rainband.formats.markup import unescape
from rainband.formats.text import BadRecord
from rainband.formats.time_columns import find_time_columns, looks_like_time

_SAMPLE_RECORDS, _SAMPLE_VALUES = 1000, 500_000

_RecordReader = Callable[[Record], Sequence[Event | BadRecord]]

RECORDING_COLUMNS = OWN_COLUMNS | {"repost_of", "deleted"}
"""The columns of a recorded feed that has been converted to a table."""

_TRUE_VALUES = {"true", "1", "1.0", "yes", "t", "y"}
_FALSE_VALUES = {"false", "0", "0.0", "no", "f", "n", "", "none", "nan"}

_TIME = ColumnFinder(
    {role: ROLES[role]._replace(score=None) for role in ROLES} | {"time": ROLES["time"]}
)

_detect_service = lru_cache(maxsize=256)(detect_service)
_check_types = msgspec.msgpack.Decoder(list[Event]).decode


class RecordMapper:
    """A record may map to one event, several or none. A post's id may be empty.

    Args:
        is_live: Whether a `deleted` field deletes the post. In a data set it is just a column.
    """

    def __init__(
        self, columns: Mapping[str, str], feed: str, read_time: ReadTime, *, is_live: bool = False
    ) -> None:
        self._is_live = is_live
        self._columns, self.feed, self._read_time = columns, feed, read_time
        self.columns = PostColumns(columns, Sample())
        self.sampled: list[Record] = []
        self._sampled_values = 0
        self.has_seen_dict = False
        """After the first dict, a bare string is a bad record rather than a post."""
        self._reader_for = lru_cache(maxsize=256)(self._make_reader)
        self._envelopes_for = lru_cache(maxsize=256)(partial(Envelopes, chosen=columns))

    def add_to_sample(self, records: Iterable[Any]) -> bool:
        """Keep these records for `learn`, and return whether more would be of no use."""
        with suppress(RecursionError):
            for record in self._flat_records(records):
                if record is None:
                    return True  # A service's records need no sample, and its pages may be large.
                self.sampled.append(record)
                self._sampled_values += len(record)
                if len(self.sampled) >= _SAMPLE_RECORDS or self._sampled_values >= _SAMPLE_VALUES:
                    return True
        return False

    def learn(self) -> None:
        """Find the columns anew from the sample, or raise `AmbiguousColumnsError`."""
        self.columns = PostColumns(self._columns, Sample(list(self.sampled)))
        self._reader_for.cache_clear()

    def read(self, record: Any) -> Sequence[Event | BadRecord]:
        try:
            if type(record) is dict:
                self.has_seen_dict = True
                return self._reader_for(tuple(record))(record)
            if isinstance(record, list) and (not record or isinstance(record[0], dict | list)):
                return [event for item in record for event in self.read(item)]
        except RecursionError:
            return [BadRecord("it is nested too deeply")]
        if isinstance(record, str) and not self.has_seen_dict:
            return [Post("", unescape(record), feed=self.feed)]
        return [record if isinstance(record, BadRecord) else BadRecord("it is not a record")]

    def _flat_records(self, records: Iterable[Any]) -> Iterator[Record | None]:
        """Yield each record that is read by its columns, out of any envelope, or else None."""
        for record in records:
            if isinstance(record, list):
                yield from self._flat_records(record)
            elif type(record) is dict:
                names = tuple(record)
                if not self._columns and _detect_service(names) and not _is_table_row(record):
                    yield None
                elif (contents := self._envelopes_for(names).contents(record)) is None:
                    yield record
                else:
                    yield from self._flat_records([contents])

    def _make_reader(self, names: tuple[str, ...]) -> _RecordReader:
        read: _RecordReader = self.columns.reader(names, self.feed, self._read_time)
        found = self.columns.find(names)
        if self._is_live and "time" not in found:
            read = partial(self._read_with_any_time, read)
        elif blank := [name for name in self.columns.blank_names if name in names]:
            read = partial(self._watch_blank_columns, blank, read)
        read = partial(self._unwrap, self._envelopes_for(names), read)
        if not self._columns and (service := _detect_service(names)):
            read = partial(self._read_as, service, read)
        if self._is_live or (not self._columns and set(names) == RECORDING_COLUMNS):
            read = _with_deletion_flag(names, self._read_time, read)
        return read

    def _unwrap(
        self, envelopes: Envelopes, fallback: _RecordReader, record: Record
    ) -> Sequence[Event | BadRecord]:
        contents = envelopes.contents(record)
        return fallback(record) if contents is None else self.read(contents)

    def _watch_blank_columns(
        self, blank: Sequence[str], fallback: _RecordReader, record: Record
    ) -> Sequence[Event | BadRecord]:
        if not any(record[name] and looks_like_time(name, record[name]) for name in blank):
            return fallback(record)
        self.sampled.append(record)
        self.learn()
        return self.columns.reader(tuple(record), self.feed, self._read_time)(record)

    def _read_with_any_time(
        self, fallback: _RecordReader, record: Record
    ) -> Sequence[Event | BadRecord]:
        """Messages come from many senders, so each is judged alone, and only for its time."""
        events = fallback(record)
        if not any(starmap(looks_like_time, record.items())):
            return events
        with suppress(AmbiguousColumnsError):
            if times := _TIME.find(record, Sample([record])).get("time"):
                time = self._read_time(find_time_columns(times, record, Sample()).get(record))
                return [replace(e, time=time) if isinstance(e, Post) else e for e in events]
        return events

    def _read_as(
        self, service: ServiceParser, fallback: _RecordReader, record: Record
    ) -> Sequence[Event | BadRecord]:
        if _is_table_row(record):
            return fallback(record)
        try:
            return _check_types(msgspec.msgpack.encode(service(record, self._read_time)))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            return fallback(record)


def _is_table_row(record: Record) -> bool:
    """A table may have a service's column names, but its cells hold only text."""
    return all(isinstance(value, str) for value in record.values())


def _with_deletion_flag(
    names: Sequence[str], read_time: ReadTime, fallback: _RecordReader
) -> _RecordReader:
    """Wrap a reader, so that a record whose `deleted` field is true becomes a deletion."""
    if (flag := next((name for name in names if name.casefold() == "deleted"), None)) is None:
        return fallback
    found = USUAL.by_name(names)
    author_columns = {flag, *(found[role][0] for role in found.keys() & {"author", "time", "feed"})}

    def read(record: Record) -> Sequence[Event | BadRecord]:
        if (flag_value := str(record[flag]).strip().casefold()) in _FALSE_VALUES:
            return fallback(record)
        if flag_value not in _TRUE_VALUES:
            return [BadRecord(f"its {flag!r} is neither true nor false")]
        posts = [event for event in fallback(record) if isinstance(event, Post) and event.id]
        if posts:
            return [Deletion(post.id, post.time) for post in posts]
        values = {role: record[columns[0]] for role, columns in found.items()}
        time = read_time(values.get("time"))
        if post_id := as_id(values.get("id")):
            return [Deletion(post_id, time)]
        # Any other detail suggests that one post was meant, not all that its author wrote.
        is_bare = all(record[name] in (None, "") for name in names if name not in author_columns)
        if is_bare and (author := (as_author(values.get("author")) or "").strip()):
            return [Deletion("", time, author)]
        return [BadRecord("a deletion needs the post's id, or else an author and nothing more")]

    return read
