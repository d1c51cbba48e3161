"""The Redis stream source: resumes from a checkpointed entry id, and detects lost entries."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack, overload

from rainband.connectors.brokers import (
    IfLost,
    OutageReporter,
    Start,
    check_choice,
    decode_each,
    report_loss,
)
from rainband.core.errors import RainbandError, UsageError
from rainband.flow.source import Chunk, Reading, Reject, Source, checked_schema
from rainband.state.redis_connection import RETRY_SECS, RedisConnection, RedisUnavailableError

log = logging.getLogger(__name__)
T = TypeVar("T")

_MAX_ENTRIES_PER_SCRIPT, _MAX_BYTES_PER_SCRIPT = 5000, 4 << 20  # A script blocks all other clients.
_WAIT_MS, _TABLE_WAIT_MS = 400, 20

# One script, so that nothing is trimmed between the counts and the entries. It takes a few entries
# at a time, since their size is known only afterwards, and says whether it has reached `last`.
_READ = """
local stream, after, last = KEYS[1], ARGV[1], ARGV[2]
local count, max_bytes = tonumber(ARGV[3]), tonumber(ARGV[4])
if redis.call('EXISTS', stream) == 0 then return false end
local pairs, info = redis.call('XINFO', 'STREAM', stream), {}
for i = 1, #pairs, 2 do info[pairs[i]] = pairs[i + 1] end
if not info['entries-added'] then return redis.error_reply('reading a stream needs Redis 7') end
local entries, bytes, step, has_ended = {}, 0, 1, 0
while #entries < count and bytes < max_bytes and has_ended == 0 do
    local asked, before = math.min(step, count - #entries), bytes
    local found = redis.call('XRANGE', stream, '(' .. after, last, 'COUNT', asked)
    for _, entry in ipairs(found) do
        entries[#entries + 1], after = entry, entry[1]
        for _, part in ipairs(entry[2]) do bytes = bytes + #part end
    end
    if #found < asked or after == last then has_ended = 1 end
    step = math.min(math.ceil(max_bytes * #found / (bytes - before + 1)), 2 * step, 64)
end
return {
    info['entries-added'],
    info['entries-added'] - info['length'],
    info['first-entry'] and info['first-entry'][1] or '',
    info['last-generated-id'],
    entries,
    bytes,
    has_ended,
}
"""


class RedisEntry(NamedTuple):
    """One entry of a stream. Its id is like "1780000000000-0": milliseconds, and a number."""

    id: str
    fields: dict[str, bytes]


_DECODERS: dict[str, Callable[[RedisEntry], Any]] = {
    "text": lambda entry: {name: value.decode() for name, value in entry.fields.items()},
    "bytes": lambda entry: entry.fields,
    "entry": lambda entry: entry,
}


class _RedisOptions(TypedDict, total=False):
    start: Start
    follow: bool
    if_lost: IfLost
    schema: Mapping[str, Any] | None


@overload
def read_redis_stream(
    url: str, stream: str, *, decode: Literal["text"] = ..., **options: Unpack[_RedisOptions]
) -> Source[dict[str, str]]: ...
@overload
def read_redis_stream(
    url: str, stream: str, *, decode: Literal["bytes"], **options: Unpack[_RedisOptions]
) -> Source[dict[str, bytes]]: ...
@overload
def read_redis_stream(
    url: str, stream: str, *, decode: Literal["entry"], **options: Unpack[_RedisOptions]
) -> Source[RedisEntry]: ...
@overload
def read_redis_stream(
    url: str, stream: str, *, decode: Callable[[RedisEntry], T], **options: Unpack[_RedisOptions]
) -> Source[T]: ...
def read_redis_stream(
    url: str,
    stream: str,
    *,
    decode: str | Callable[[RedisEntry], Any] = "text",
    start: Start = "earliest",
    follow: bool = True,
    if_lost: IfLost = "stop",
    schema: Mapping[str, Any] | None = None,
) -> Source[Any]:
    """Read each entry of a stream exactly once, in order.

    Args:
        url: redis://HOST:PORT/DB, or rediss:// for TLS.
        stream: The stream's key.
        decode: "text" or "bytes" for a dict of fields, "entry" for a `RedisEntry`, or a function
            of that. An entry that cannot be decoded is a dead letter.
        start: Where to begin, if the state has no position.
        follow: Whether to wait for new entries, or to stop at the last entry found at the start.
        if_lost: What to do if entries were trimmed or deleted before they were read.
        schema: The types of some or all fields, which are parsed from their text.
    """
    if not callable(decode):
        check_choice("decode", decode, _DECODERS)
        decode = _DECODERS[decode]
    check_choice("start", start, ("earliest", "latest"))
    check_choice("if_lost", if_lost, ("stop", "skip"))
    source = _StreamSource(url, stream, decode, start, follow, if_lost)
    source.schema = checked_schema(schema)
    return source


_Position = tuple[str, int]
"""An entry's id, and the number of entries that were read or are known to be gone.

Ids alone cannot reveal a loss. The stream's other entries must all be found after the id.
"""


class _StreamInfo(NamedTuple):
    added: int
    removed: int
    first_id: str
    last_id: str
    entries: list[Any]
    size_bytes: int = 0
    has_ended: int = 1
    """1 if the range has no entries after these, or else 0."""

    @property
    def end(self) -> _Position:
        return self.last_id, self.added


_NO_STREAM = _StreamInfo(0, 0, "", "0-0", [])


def _parse_id(entry_id: str) -> list[int]:
    return [int(part) for part in entry_id.split("-")]


class _Progress:
    """Tells the flow whether a stream has a backlog, and for a table how far it is complete."""

    def __init__(self, reading: Reading) -> None:
        self.reading, reading.is_behind = reading, True
        self.complete_at = 0.0 if reading.is_table else None
        self._awaited_end: tuple[float, str] | None = None
        """A time, and the id that was then the last. A reader may never reach the current end."""

    @property
    def is_awaited(self) -> bool:
        return self.complete_at is not None and self.reading.awaited_at > self.complete_at

    def advance(self, position: _Position, requested_at: float, info: _StreamInfo) -> None:
        self.reading.is_behind = position != info.end
        if self.is_awaited:
            if self._awaited_end is None or position == info.end:
                self._awaited_end = requested_at, info.last_id
            if _parse_id(position[0]) >= _parse_id(self._awaited_end[1]):
                self.complete_at, self._awaited_end = self._awaited_end[0], None


class _StreamSource(Source[Any]):
    kind = "Redis stream"

    def __init__(
        self,
        url: str,
        stream: str,
        decode: Callable[[RedisEntry], Any],
        start: Start,
        follow: bool,
        if_lost: IfLost,
    ) -> None:
        self._url, self._stream, self._decode = url, stream, decode
        self._start, self.is_endless, self._if_lost = start, follow, if_lost
        self._subject = f"The stream {stream} at {self._new_connection().address}"
        self._has_answered = False
        self._latest: _Position | None = None
        """The position that "latest" resolved to, for a rollback before the first checkpoint."""

    def __repr__(self) -> str:
        return f"read_redis_stream({self._stream!r})"

    def read(self, reading: Reading) -> Iterator[Chunk]:
        """Yield chunks. Positions are keyed by stream, so two streams' are never confused."""
        known: Any = reading.position or {}
        position, outage = known.get(self._stream), OutageReporter(reading)
        end: _Position | None = None
        progress = _Progress(reading)
        with closing(self._new_connection()) as connection:
            connection.has_answered = self._has_answered
            while self.is_endless or end is None or _parse_id(position[0]) < _parse_id(end[0]):
                try:
                    if end is None:
                        position, end = self._start_and_end(connection, position)
                        chunk = Chunk([], position)
                    else:
                        last = None if self.is_endless else end
                        complete_at = progress.complete_at
                        chunk = self._next_chunk(connection, position, last, progress)
                        if (
                            self.is_endless
                            and not chunk.records
                            and progress.complete_at == complete_at  # Report a change at once.
                            and self._wait_for_entry(connection, chunk, progress)
                        ):
                            chunk = self._next_chunk(connection, chunk.position, last, progress)
                    outage.end()
                except RedisUnavailableError as error:
                    outage.begin(str(error))
                    time.sleep(RETRY_SECS)
                    chunk = Chunk([], position)
                position = chunk.position
                yield chunk._replace(
                    position=position and known | {self._stream: position},
                    complete_at=progress.complete_at,
                )

    def decode(self, records: Any, reject: Reject) -> list[Any]:
        def decode_entry(record: Any) -> Any:
            entry_id, parts = record
            fields = dict(zip(map(bytes.decode, parts[::2]), parts[1::2], strict=True))
            return self._decode(RedisEntry(entry_id.decode(), fields))

        return decode_each(records, decode_entry, reject)

    def check_for_cluster(self) -> None:
        self._new_connection().check_for_cluster()

    def _new_connection(self) -> RedisConnection:
        return RedisConnection(self._url, RainbandError)

    def _start_and_end(
        self, connection: RedisConnection, position: Any
    ) -> tuple[_Position, _Position]:
        """Return the position to start from, and the stream's current end."""
        info = self._read_range(connection, "0-0", "+", 0)
        self._has_answered = True
        if position:
            return self._check_for_loss(position, info), info.end
        if info is _NO_STREAM:
            if not self.is_endless:
                raise UsageError(f"{self._subject} does not exist: check its name.")
            log.warning("%s does not exist yet. Waiting for it.", self._subject)
        if self._start == "earliest":
            return ("0-0", info.removed), info.end
        self._latest = self._latest or info.end
        return self._latest, info.end

    def _next_chunk(
        self,
        connection: RedisConnection,
        position: _Position,
        end: _Position | None,
        progress: _Progress,
    ) -> Chunk:
        length, requested_at = min(progress.reading.length, _MAX_ENTRIES_PER_SCRIPT), time.time()
        info = self._read_range(connection, position[0], end[0] if end else "+", length)
        if (checked := self._check_for_loss(position, info)) != position:
            progress.reading.is_behind = True
            return Chunk([], checked)
        end, count = end or info.end, position[1] + len(info.entries)
        if info.has_ended or info.entries[-1][0].decode() == end[0]:
            if count < end[1]:  # XDEL has removed entries from among those that were read.
                self._report_lost(end[1] - count)
            position = end
        else:
            position = info.entries[-1][0].decode(), count
        progress.advance(position, requested_at, info)
        return Chunk(info.entries, position, size_bytes=info.size_bytes)

    def _wait_for_entry(
        self, connection: RedisConnection, idle: Chunk, progress: _Progress
    ) -> bool:
        """Return whether to read again, because an entry has come or the flow awaits an answer."""
        after: Any = {self._stream: idle.position[0]}
        wait_ms = _TABLE_WAIT_MS if progress.reading.is_table else _WAIT_MS
        deadline = time.monotonic() + (_WAIT_MS - _TABLE_WAIT_MS) / 1000
        while time.monotonic() < deadline:
            if progress.is_awaited or connection.execute_once(
                lambda client: client.xread(after, count=1, block=wait_ms)
            ):
                return True
        return False

    def _read_range(
        self, connection: RedisConnection, after: str, last: str, length: int
    ) -> _StreamInfo:
        request = self._stream, after, last, length, _MAX_BYTES_PER_SCRIPT
        reply: Any = connection.execute_once(lambda client: client.eval(_READ, 1, *request))
        if not reply:
            return _NO_STREAM
        added, removed, first_id, last_id, *found = reply
        return _StreamInfo(added, removed, first_id.decode(), last_id.decode(), *found)

    def _check_for_loss(self, position: _Position, info: _StreamInfo) -> _Position:
        """Return the position to continue from, which differs only if lost entries are skipped."""
        after, count = position
        # Trimming removes the oldest first, so no unread entry is lost while a read one remains.
        all_read_are_gone = not info.first_id or _parse_id(info.first_id) > _parse_id(after)
        if _parse_id(info.last_id) < _parse_id(after) or count > (
            info.removed if all_read_are_gone else info.added
        ):
            loss = f"{self._subject} was deleted or replaced after entry {after} was read"
            report_loss(loss, self._if_lost)
            return "0-0", info.removed
        if all_read_are_gone and info.removed > count:
            self._report_lost(info.removed - count)
            return after, info.removed
        return position

    def _report_lost(self, count: int) -> None:
        loss = f"{self._subject} lost {count:,} unread entries, which were trimmed or deleted"
        report_loss(loss, self._if_lost)
