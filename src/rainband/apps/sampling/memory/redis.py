"""The shared memory in Redis, for a cluster. Each operation is one atomic command or script."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from rainband.apps.sampling.memory.base import (
    SharedMemory,
    pack,
    pack_candidate,
    pack_metadata,
    unpack_candidate,
    unpack_metadata,
    unpack_round,
)
from rainband.flow.sampling.candidates import Candidates, SampleCandidate
from rainband.flow.sampling.memory import KeyedMemory, RoundChange
from rainband.flow.sampling.rounds import Round
from rainband.flow.times import NEVER
from rainband.state.redis_connection import RedisConnection
from rainband.state.store import StoreError

# `rounds` maps each group to its round, and `contents` each hash to its row. Each group also has a
# sorted set of hashes, scored by time. Hashes stay strings, because Lua numbers would round them.
_PRELUDE = """
local rounds, contents, clock = unpack(KEYS)
local function set_of(group) return rounds .. ':' .. group end
local function drop(group, hash)
    redis.call('ZREM', set_of(group), hash)
    redis.call('HDEL', contents, hash)
end
"""
_ADD = f"""{_PRELUDE}
redis.call('ZADD', clock, 'GT', ARGV[1], 'latest')
local counts = {{}}
for i = 3, #ARGV, 4 do
    local hash, group, time, content = unpack(ARGV, i, i + 3)
    if redis.call('HSETNX', contents, hash, content) == 1 then
        redis.call('ZADD', set_of(group), time, hash)
        redis.call('HSETNX', rounds, group, ARGV[2])
    end
    counts[#counts + 1] = redis.call('ZCARD', set_of(group))
end
return counts
"""
_STAMPS = f"""{_PRELUDE}
local found = {{}}
for n, group in ipairs(ARGV) do
    found[n] = redis.call('ZRANGE', set_of(group), 0, -1, 'WITHSCORES')
end
return found
"""
_ADVANCE = f"""{_PRELUDE}
for i = 1, #ARGV, 4 do
    local group, old, new, dropped = unpack(ARGV, i, i + 3)
    if redis.call('HGET', rounds, group) == old then
        redis.call('HSET', rounds, group, new)
        for hash in dropped:gmatch('%d+') do drop(group, hash) end
    end
end
"""
_EXPIRE = f"""{_PRELUDE}
for _, group in ipairs(redis.call('HKEYS', rounds)) do
    for _, hash in ipairs(redis.call('ZRANGEBYSCORE', set_of(group), '-inf', ARGV[1])) do
        drop(group, hash)
    end
    if redis.call('EXISTS', set_of(group)) == 0 then redis.call('HDEL', rounds, group) end
end
"""
_CANDIDATES = f"""{_PRELUDE}
local found = {{}}
for _, group in ipairs(#ARGV > 0 and ARGV or redis.call('HKEYS', rounds)) do
    local stamps = redis.call('ZRANGE', set_of(group), 0, -1, 'WITHSCORES')
    for i = 1, #stamps, 2 do
        local hash, time = stamps[i], stamps[i + 1]
        found[#found + 1] = {{hash, group, time, redis.call('HGET', contents, hash)}}
    end
end
return found
"""
_WITHDRAW = f"""{_PRELUDE}
for _, hash in ipairs(ARGV) do
    if redis.call('HEXISTS', contents, hash) == 1 then redis.call('HSET', contents, hash, '') end
end
"""


class RedisMemory(KeyedMemory, SharedMemory):
    """Keys start with "rainband:{NAME}:sample:", where NAME is chosen as for a flow's state."""

    def __init__(self, url: str, default_name: str) -> None:
        self._server = RedisConnection(url, StoreError, own_options=["name", "durable"])
        self._prefix = f"rainband:{{{self._server.options.get('name', default_name)}}}:sample:"
        self._keys = [self._prefix + name for name in ("rounds", "contents", "clock")]

    def stored_rounds(self, groups: Sequence[Any]) -> list[Round]:
        packed = self._command("HMGET", "rounds", *map(pack, groups)) if groups else []
        return list(map(unpack_round, packed))

    def latest(self) -> int:
        latest = self._command("ZSCORE", "clock", "latest")
        return NEVER if latest is None else int(latest)

    def add(self, candidates: Sequence[SampleCandidate], latest: int) -> dict[Any, int]:
        arguments = (
            (row.hash, pack(row.group), row.time, pack_candidate(row)) for row in candidates
        )
        counts = self._run(_ADD, latest, pack(()), *chain.from_iterable(arguments))
        return {row.group: count for row, count in zip(candidates, counts, strict=True)}

    def stamps(self, groups: Sequence[Any]) -> list[list[tuple[int, int]]]:
        return [
            list(zip(map(int, flat[::2]), map(_time, flat[1::2]), strict=True))
            for flat in self._run(_STAMPS, *map(pack, groups))
        ]

    def advance(self, advances: Sequence[RoundChange]) -> None:
        arguments = (
            (*map(pack, advance[:3]), " ".join(map(str, advance.dropped))) for advance in advances
        )
        self._run(_ADVANCE, *chain.from_iterable(arguments))

    def expire(self, time: int) -> None:
        self._run(_EXPIRE, time)

    def candidates(self, groups: Sequence[Any] | None = None) -> Candidates:
        found = self._run(_CANDIDATES, *map(pack, groups or ())) if groups != [] else ()
        return Candidates.of(
            unpack_candidate(int(hash_), group, _time(score), row)
            for hash_, group, score, row in found
        )

    def withdraw(self, hashes: Sequence[int]) -> None:
        self._run(_WITHDRAW, *hashes)

    def put_metadata(self, section: str, values: Mapping[str, Any]) -> None:
        if pairs := [
            item for name, value in values.items() for item in (name, pack_metadata(name, value))
        ]:
            self._command("HSET", f"notes:{section}", *pairs)

    def get_metadata(self, section: str) -> dict[str, Any]:
        found = self._command("HGETALL", f"notes:{section}")
        return {
            name.decode(): unpack_metadata(name.decode(), value) for name, value in found.items()
        }

    def close(self) -> None:
        self._server.close()

    def _run(self, script: str, *arguments: Any) -> Any:
        return self._server.run(script, self._keys, *arguments)

    def _command(self, command: str, key: str, *arguments: object) -> Any:
        def request(client: Any) -> Any:
            return client.execute_command(command, self._prefix + key, *arguments)

        return self._server.execute(request)


def _time(score: bytes) -> int:
    return int(float(score))
