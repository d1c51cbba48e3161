"""Maps raw records to posts and deletions, choosing a parser by each record's keys."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import msgspec

from rainband.connectors.posts.columns import (
    OWN_COLUMNS,
    Record,
    as_author,
    as_text,
    find_columns,
    get_nested,
    record_reader,
)
from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.connectors.posts.services import ReadTime, ServiceParser, detect_service
from rainband.formats.markup import unescape
from rainband.formats.text import BadRecord

_RecordReader = Callable[[Record], Sequence[Event | BadRecord]]

_RECORDING_COLUMNS = OWN_COLUMNS | {"repost_of", "deleted"}
"""The columns of a recorded feed that has been converted to a table."""

_TRUE_VALUES = {"true", "1", "1.0", "yes", "t", "y"}
_FALSE_VALUES = {"false", "0", "0.0", "no", "f", "n", "", "none", "nan"}

_WRAPPERS = "tweet post statuses tweets posts feed data children items results messages articles"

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
        self.unseen_columns = {role: name for role, name in columns.items() if name}
        """The columns that the user named, but that no record has had yet."""
        self._columns, self._feed, self._read_time = columns, feed, read_time
        self._has_seen_dict = False
        """After the first dict, a bare string is a bad record rather than a post."""
        self._reader_for = lru_cache(maxsize=256)(self._make_reader)

    def read(self, record: Any) -> Sequence[Event | BadRecord]:
        try:
            if type(record) is dict:
                self._has_seen_dict = True
                return self._reader_for(tuple(record))(record)
            if isinstance(record, list) and (not record or isinstance(record[0], dict | list)):
                return [event for item in record for event in self.read(item)]
        except RecursionError:
            return [BadRecord("it is nested too deeply")]
        if isinstance(record, str) and not self._has_seen_dict:
            return [Post("", unescape(record), feed=self._feed)]
        return [record if isinstance(record, BadRecord) else BadRecord("it is not a record")]

    def _make_reader(self, names: tuple[str, ...]) -> _RecordReader:
        paths = find_columns(names, self._columns)
        read: _RecordReader = record_reader(names, self._columns, self._feed, self._read_time)
        if self._columns:
            read = partial(self._track_columns, paths, read)
        wrappers = [name for name in _WRAPPERS.split() if name in names]
        wrapper = next(iter(wrappers or (names if len(names) == 1 else ())), None)
        if wrapper is not None and paths.get("text", [wrapper]) == [wrapper]:
            read = partial(self._unwrap, wrapper, read)
        if not self._columns and (service := detect_service(names)):
            read = partial(self._read_as, service, read)
        if self._is_live or (not self._columns and set(names) == _RECORDING_COLUMNS):
            read = _with_deletion_flag(names, self._read_time, read)
        return read

    def _unwrap(
        self, key: str, fallback: _RecordReader, record: Record
    ) -> Sequence[Event | BadRecord]:
        return self.read(record[key]) if isinstance(record[key], dict | list) else fallback(record)

    def _read_as(
        self, service: ServiceParser, fallback: _RecordReader, record: Record
    ) -> Sequence[Event | BadRecord]:
        # A table may have a service's column names, but its cells hold only text.
        if all(isinstance(value, str) for value in record.values()):
            return fallback(record)
        try:
            return _check_types(msgspec.msgpack.encode(service(record, self._read_time)))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            return fallback(record)

    def _track_columns(
        self, paths: Mapping[str, list[str]], read: _RecordReader, record: Record
    ) -> Sequence[Event | BadRecord]:
        for role in self.unseen_columns.keys() & paths.keys():
            if len(paths[role]) == 1 or get_nested(record, *paths[role]) is not None:
                del self.unseen_columns[role]
        return read(record)


def _with_deletion_flag(
    names: Sequence[str], read_time: ReadTime, fallback: _RecordReader
) -> _RecordReader:
    """Wrap a reader, so that a record whose `deleted` field is true becomes a deletion."""
    if (flag := next((name for name in names if name.casefold() == "deleted"), None)) is None:
        return fallback
    paths = find_columns(names, {})
    author_columns = {flag, *(paths[role][0] for role in paths.keys() & {"author", "time", "feed"})}

    def read(record: Record) -> Sequence[Event | BadRecord]:
        if (flag_value := str(record[flag]).strip().casefold()) in _FALSE_VALUES:
            return fallback(record)
        if flag_value not in _TRUE_VALUES:
            return [BadRecord(f"its {flag!r} is neither true nor false")]
        posts = [event for event in fallback(record) if isinstance(event, Post) and event.id]
        if posts:
            return [Deletion(post.id, post.time) for post in posts]
        values = {role: get_nested(record, *path) for role, path in paths.items()}
        time = read_time(values.get("time"))
        if post_id := (as_text(values.get("id")) or "").strip():
            return [Deletion(post_id, time)]
        # Any other detail suggests that one post was meant, not all that its author wrote.
        is_bare = all(record[name] in (None, "") for name in names if name not in author_columns)
        if is_bare and (author := (as_author(values.get("author")) or "").strip()):
            return [Deletion("", time, author)]
        return [BadRecord("a deletion needs the post's id, or else an author and nothing more")]

    return read
