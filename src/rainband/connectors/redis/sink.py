"""The Redis stream and hash sinks, which write each row exactly once."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from rainband.connectors.brokers import IfLost, as_bytes, check_choice, report_loss
from rainband.core.errors import RainbandError, UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.formats.serialization import as_columns
from rainband.state.redis_connection import RedisConnection

_MAX_ROWS_PER_SCRIPT, _MAX_BYTES_PER_SCRIPT = 2000, 4 << 20  # A script blocks all other clients.
_MAX_FIELDS = 3900  # Lua passes at most 8,000 arguments to a command.

# Each row comes as the number of its parts, then the parts. The count of rows written never goes
# down and never expires, so that a retry has no effect, however late it arrives. A count that
# is too low shows that Redis has lost writes, and then nothing is written.
_WRITE = """
local target, progress = unpack(KEYS)
local writer, row, command = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local written = tonumber(redis.call('HGET', progress, writer) or 0)
if written < row then return written end
local at = 4
while at <= #ARGV do
    local last = at + ARGV[at]
    if row >= written then redis.call(command, target, unpack(ARGV, at + 1, last)) end
    at, row = last + 1, row + 1
end
if row > written then redis.call('HSET', progress, writer, string.format('%d', row)) end
return row
"""
_SKIP_LOST = """
local written = tonumber(redis.call('HGET', KEYS[1], ARGV[1]) or 0)
if written < tonumber(ARGV[2]) then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end
"""


def write_redis_stream(url: str, stream: str, *, if_lost: IfLost = "stop") -> Sink[Any]:
    """Add an entry for each row, exactly once, with a field for each of the row's columns.

    Text and bytes are written as they are, and other values as JSON. `if_lost` says what to do if
    Redis has lost rows that it had acknowledged.
    """
    return _StreamSink(url, stream, if_lost)


def write_redis_hash(url: str, name: str, *, if_lost: IfLost = "stop") -> Sink[tuple[Any, Any]]:
    """Set a field of the hash for each (key, value) row, exactly once and in order.

    Text and bytes are written as they are, and other keys and values as JSON. `if_lost` says what
    to do if Redis has lost rows that it had acknowledged.
    """
    return _HashSink(url, name, if_lost)


class _RedisSink(Sink[Any]):
    """The position is the number of rows that Redis has acknowledged, or None at first."""

    kind = "Redis"
    _command: str
    _type: str

    def __init__(self, url: str, key: str, if_lost: IfLost) -> None:
        check_choice("if_lost", if_lost, ("stop", "skip"))
        self._connection = RedisConnection(url, RainbandError)
        self._key, self._progress_key, self._if_lost = key, f"rainband:written:{key}", if_lost

    @abstractmethod
    def prepare(self, row: Any) -> list[bytes]:
        """Return the command's arguments after the key."""

    def open(self, writing: Writing) -> Any:
        self._writer = writing.id
        found: Any = self._connection.execute(lambda client: client.type(self._key))
        if found.decode() not in ("none", self._type):
            raise UsageError(
                f"{self._key} in Redis at {self._connection.address} is a {found.decode()}, "
                f"not a {self._type}: choose another name."
            )
        return self.finish(writing.position)

    def write(self, parcel: Parcel) -> int:
        self._write(parcel.rows, parcel.first)
        return parcel.first + len(parcel.rows)

    def finish(self, position: Any) -> Any:
        self._write([], position or 0)  # This only checks the count.
        return position

    def close(self) -> None:
        self._connection.close()

    def check_for_cluster(self) -> None:
        self._connection.check_for_cluster()

    def _write(self, rows: list[list[bytes]], first: int) -> None:
        """Write the rows that Redis lacks. It must have all those before the row number `first`."""
        keys, done = [self._key, self._progress_key], 0
        while True:
            batch = list(_first_batch(rows[done : done + _MAX_ROWS_PER_SCRIPT]))
            parts = [part for row in batch for part in (len(row), *row)]
            request: list[Any] = [self._writer, first + done, self._command, *parts]
            written = self._connection.run(_WRITE, keys, *request)
            if written < first:
                report_loss(
                    f"Redis at {self._connection.address} has no record of {first - written:,} "
                    f"rows that this flow wrote to {self._key} before, as after a crash without "
                    "appendonly yes and appendfsync always",
                    self._if_lost,
                )
                self._connection.run(_SKIP_LOST, [self._progress_key], self._writer, first)
            if (done := max(written - first, 0)) == len(rows):
                return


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


def _first_batch(rows: list[list[bytes]]) -> Iterator[list[bytes]]:
    size_bytes = 0
    for row in rows:
        yield row
        if (size_bytes := size_bytes + sum(map(len, row))) >= _MAX_BYTES_PER_SCRIPT:
            return
