"""The Redis stream and hash sinks, which write each row exactly once."""

import logging
from abc import abstractmethod
from typing import Any

from rainband.connectors.brokers import as_bytes
from rainband.core.errors import RainbandError, UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.formats.serialization import as_columns
from rainband.state.redis_connection import RedisConnection

log = logging.getLogger(__name__)

_MAX_ROWS_PER_SCRIPT = 2000  # A script blocks all other clients.
_MAX_FIELDS = 3900  # Lua passes at most 8,000 arguments to a command.

# Each row comes as the number of its parts, then the parts. The count of rows written never goes
# down and never expires, so that a retry has no effect, however late it arrives.
_WRITE = """
local target, progress = unpack(KEYS)
local writer, row, command = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local written = tonumber(redis.call('HGET', progress, writer) or 0)
local at = 4
while at <= #ARGV do
    local last = at + ARGV[at]
    if row >= written then redis.call(command, target, unpack(ARGV, at + 1, last)) end
    at, row = last + 1, row + 1
end
if row > written then redis.call('HSET', progress, writer, string.format('%d', row)) end
return written
"""


def write_redis_stream(url: str, stream: str) -> Sink[Any]:
    """Add an entry for each row, exactly once, with a field for each of the row's columns.

    Text and bytes are written as they are, and other values as JSON.
    """
    return _StreamSink(url, stream)


def write_redis_hash(url: str, name: str) -> Sink[tuple[Any, Any]]:
    """Set a field of the hash for each (key, value) row, exactly once and in order.

    Text and bytes are written as they are, and other keys and values as JSON.
    """
    return _HashSink(url, name)


class _RedisSink(Sink[Any]):
    kind = "Redis"
    _command: str
    _type: str

    def __init__(self, url: str, key: str) -> None:
        self._connection = RedisConnection(url, RainbandError)
        self._key = key

    @abstractmethod
    def prepare(self, row: Any) -> list[bytes]:
        """Return the command's arguments after the key."""

    def open(self, writing: Writing) -> None:
        self._writer = writing.id
        found: Any = self._connection.execute(lambda client: client.type(self._key))
        if found.decode() not in ("none", self._type):
            raise UsageError(
                f"{self._key} in Redis at {self._connection.address} is a {found.decode()}, "
                f"not a {self._type}: choose another name."
            )

    def write(self, parcel: Parcel) -> None:
        keys = [self._key, f"rainband:written:{self._key}"]
        for begin in range(0, len(parcel.rows), _MAX_ROWS_PER_SCRIPT):
            rows, first = parcel.rows[begin : begin + _MAX_ROWS_PER_SCRIPT], parcel.first + begin
            parts = [part for row in rows for part in (len(row), *row)]
            written = self._connection.run(_WRITE, keys, self._writer, first, self._command, *parts)
            if written < first:
                log.warning(
                    "Redis at %s has no record of %d rows that this flow wrote to %s before.",
                    self._connection.address,
                    first - written,
                    self._key,
                )

    def close(self) -> None:
        self._connection.close()

    def check_for_cluster(self) -> None:
        self._connection.check_for_cluster()


class _StreamSink(_RedisSink):
    _command, _type = "XADD", "stream"

    def prepare(self, row: Any) -> list[bytes]:
        fields = as_columns(row, keep=(bytes,))
        if not 0 < len(fields) <= _MAX_FIELDS:
            raise ValueError(f"An entry needs 1 to {_MAX_FIELDS} fields, not {len(fields)}.")
        return [b"*", *(as_bytes(part) for field in fields.items() for part in field)]


class _HashSink(_RedisSink):
    is_keyed = True
    _command, _type = "HSET", "hash"

    def prepare(self, row: Any) -> list[bytes]:
        if not (isinstance(row, tuple | list) and len(row) == 2):
            raise TypeError("write_redis_hash takes (key, value) pairs: map each row to one.")
        return [as_bytes(part) for part in row]
