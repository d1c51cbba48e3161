"""A store in Redis, which the machines of a cluster can share."""

import itertools
import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rainband.state.checksums import sealed, unsealed
from rainband.state.redis_durability import check_durability
from rainband.state.redis_lease import Lease
from rainband.state.redis_server import RedisServer
from rainband.state.signing import KEY_VARIABLE, KeySigner
from rainband.state.store import FORMAT, Content, FencedError, Store, StoreError, check_format

_FORMAT = """
local found = tonumber(redis.call('GET', KEYS[1]) or 0)
if found < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], ARGV[1]) end
return redis.call('GET', KEYS[1])
"""
# A request that timed out may still arrive, after its repeat and even after later ones. So each
# change has a serial number, and Redis keeps the highest that it has had from each instance.
_NEXT_ATTEMPT = """
local lease, attempt, claims, serials = unpack(KEYS)
local token, instance, serial = unpack(ARGV)
if redis.call('HGET', lease, 'token') ~= token then return false end
if tonumber(serial) > tonumber(redis.call('HGET', serials, instance) or 0) then
    redis.call('INCR', attempt)
    redis.call('DEL', claims, serials)
    redis.call('HSET', serials, instance, serial)
end
return tonumber(redis.call('GET', attempt))
"""
_CLAIM = """
local attempt, claims = unpack(KEYS)
local number, name, token = unpack(ARGV)
if redis.call('GET', attempt) ~= number then return false end
redis.call('HSETNX', claims, name, token)
return redis.call('HGET', claims, name) == token
"""
# Redis undoes nothing, but only a script's first write can fail for want of memory or disk.
# Removals come last, since they are let through when memory is full, and all after them too.
_WRITE = """
local attempt, serials, values, names = unpack(KEYS)
local number, instance, serial, count = unpack(ARGV, 1, 4)
if redis.call('GET', attempt) ~= number then return false end
if tonumber(serial) > tonumber(redis.call('HGET', serials, instance) or 0) then
    for i = 5, 4 + 2 * count, 2 do
        redis.call('HSET', values, ARGV[i], ARGV[i + 1])
        redis.call('ZADD', names, 0, ARGV[i])
    end
    for i = 5 + 2 * count, #ARGV do
        redis.call('HDEL', values, ARGV[i])
        redis.call('ZREM', names, ARGV[i])
    end
    redis.call('HSET', serials, instance, serial)
end
return true
"""


class RedisStore(Store):
    """Its keys begin with "rainband:{NAME}:", where NAME is the URL's `name` or `default_name`.

    Making it opens nothing. If its first request finds no Redis it fails at once. After that,
    requests wait for up to a minute.
    """

    def __init__(self, url: str, default_name: str = "default") -> None:
        self._server = RedisServer(url, StoreError, own_options=["name", "durable", "key_env"])
        self._name = self._server.options.get("name", default_name)
        self.place = f"{self._server.place}?name={self._name}"
        """For messages: it has no password."""
        self.signer = KeySigner(self._server.options.get("key_env", KEY_VARIABLE), self._name)
        self._lease = Lease(self._server, self._keys("lease")[0], self.place)
        self._instance = secrets.token_hex(16)
        self._serials = itertools.count(1)

    def __repr__(self) -> str:
        return f"RedisStore({self.place!r})"

    def check_for_cluster(self) -> None:
        """Raise `UsageError` if the URL has a password, which Storm would show."""
        self._server.check_for_cluster()

    def acquire(self, run: str) -> None:
        check_durability(self._server, is_assumed=self._server.options.get("durable") == "assumed")
        check_format(int(self._server.run(_FORMAT, self._keys("format"), FORMAT)))
        self._lease.acquire(run)

    def next_attempt(self) -> int:
        keys = self._keys("lease", "attempt", "claims", "serials")
        request = self._lease.token, self._instance, next(self._serials)
        if not (attempt := self._server.run(_NEXT_ATTEMPT, keys, *request)):
            raise FencedError
        return int(attempt)

    def claim(self, attempt: int, name: str, token: str) -> bool:
        return bool(self._server.run(_CLAIM, self._keys("attempt", "claims"), attempt, name, token))

    def write(
        self, attempt: int, values: Mapping[str, Content], removed: Collection[str] = ()
    ) -> None:
        keys = self._keys("attempt", "serials", "values", "names")
        request = attempt, self._instance, next(self._serials), len(values)
        pairs = [part for name, value in values.items() for part in (name, sealed(name, value))]
        if not self._server.run(_WRITE, keys, *request, *pairs, *removed):
            raise FencedError

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        if not names:
            return []
        [key] = self._keys("values")
        values: Any = self._server.ask(lambda client: client.hmget(key, list(names)))
        return [
            None if each is None else unsealed(name, each)
            for name, each in zip(names, values, strict=True)
        ]

    def names(self, prefix: str) -> list[str]:
        [key] = self._keys("names")
        # UTF-8 sorts as its text does, and never has the byte 0xff.
        first, beyond = b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"
        names: Any = self._server.ask(lambda client: client.zrangebylex(key, first, beyond))
        return [name.decode() for name in names]

    def close(self) -> None:
        self._lease.release()
        self._server.close()

    def _keys(self, *parts: str) -> list[str]:
        return [f"rainband:{{{self._name}}}:{part}" for part in parts]
