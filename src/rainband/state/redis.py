"""A store in Redis, which the machines of a cluster can share."""

import itertools
import logging
import secrets
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rainband.core.errors import RainbandError, UsageError
from rainband.state.redis_connection import RedisConnection
from rainband.state.store import (
    FORMAT,
    KEY_VARIABLE,
    Content,
    FencedError,
    KeySigner,
    StateInUseError,
    Store,
    StoreError,
    check_format,
    strip_checksum,
    with_checksum,
)

if TYPE_CHECKING:
    from redis import Redis

log = logging.getLogger(__name__)

_RENEW_SECS, _EXPIRY_SECS, _LOOK_SECS = 0.5, 6.0, 0.1
# Even an expired lease is watched this long: Redis itself may have been away.
_WATCH_SECS = 1.5

# The key has no expiry of its own, so that its holder can go on after an outage of any length.
_NOW = """
local clock = redis.call('TIME')
local now = string.format('%d.%06d', clock[1], clock[2])
"""
_TAKE = f"""{_NOW}
local token, run, expired = unpack(ARGV)
local holder, renewed = unpack(redis.call('HMGET', KEYS[1], 'run', 'renewed'))
if holder and holder ~= run and renewed ~= expired then return {{renewed, now}} end
redis.call('HSET', KEYS[1], 'token', token, 'run', run, 'renewed', now)
"""
_RENEW = f"""{_NOW}
if redis.call('HGET', KEYS[1], 'token') == ARGV[1] then
    redis.call('HSET', KEYS[1], 'renewed', now)
end
"""
_RELEASE = "if redis.call('HGET', KEYS[1], 'token') == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class _Lease:
    """It is held for as long as the hash at `key` has its `token`."""

    def __init__(self, server: RedisConnection, key: str, place: str) -> None:
        self.token = secrets.token_hex(16)
        self._server, self._key, self._place = server, key, place
        self._is_released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="redis-lease", daemon=True)

    def acquire(self, run: str) -> None:
        if refusal := self._take(run):
            self._wait_out(run, *refusal)
        if not self._renewer.is_alive():
            self._renewer.start()

    def release(self) -> None:
        if self._renewer.is_alive():
            self._is_released.set()
            self._renewer.join()

    def _take(self, run: str, expired: bytes = b"") -> Any:
        """Return None, or when another run last renewed it and the time now, by Redis's clock."""
        return self._server.run(_TAKE, [self._key], self.token, run, expired)

    def _wait_out(self, run: str, renewed: bytes, now: bytes) -> None:
        left_secs = _EXPIRY_SECS - max(float(now) - float(renewed), 0)
        if self._watch(run, renewed, _WATCH_SECS):
            return
        if left_secs > _WATCH_SECS:
            log.warning("Waiting a few seconds for the last run's hold on %s to end.", self._place)
            if self._watch(run, renewed, left_secs - _WATCH_SECS):
                return
        if self._take(run, expired=renewed):
            raise StateInUseError(self._place)

    def _watch(self, run: str, renewed: bytes, secs: float) -> bool:
        """Whether its holder released it meanwhile, so that it is now ours."""
        deadline = time.monotonic() + secs
        while time.monotonic() < deadline:
            time.sleep(_LOOK_SECS)
            if not (refusal := self._take(run)):
                return True
            if refusal[0] != renewed:
                raise StateInUseError(self._place)
        return False

    def _renew(self) -> None:
        while not self._is_released.wait(_RENEW_SECS):
            self._try(_RENEW)
        self._try(_RELEASE)

    def _try(self, script: str) -> None:
        with suppress(RainbandError):  # The store's own requests report what is wrong.
            self._server.execute_once(lambda client: client.eval(script, 1, self._key, self.token))


_NEEDED = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}


def _check_durability(server: RedisConnection, is_assumed: bool) -> None:
    """`is_assumed` stands in only for the settings that the server will not show."""
    info: Any = server.execute(lambda client: client.info())
    if info["role"] != "master":
        raise UsageError(f"Redis at {server.place} is a replica: give the address of its primary.")

    settings = server.execute(_read_settings)
    changes = [
        f"{name} {value}" for name, value in _NEEDED.items() if settings.get(name, value) != value
    ]
    # The "volatile" policies evict only keys that expire, and the store has none.
    if info["maxmemory_policy"].startswith("allkeys"):
        changes.append("maxmemory-policy noeviction")
    if changes:
        raise UsageError(
            f"Redis at {server.place} could lose a checkpoint: set {' and '.join(changes)}."
        )
    if not is_assumed and settings.keys() != _NEEDED.keys():
        raise UsageError(
            f"Redis at {server.place} does not show whether it has appendonly yes and appendfsync "
            "always: allow CONFIG GET, or add ?durable=assumed to the URL if it loses no write."
        )


def _read_settings(client: "Redis") -> dict[str, str]:
    from redis import ResponseError

    try:
        answers: list[Any] = [client.config_get(name) for name in _NEEDED]
    except ResponseError:  # Hosted services forbid or rename CONFIG.
        return {}
    return {name: value for answer in answers for name, value in answer.items()}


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
        self._server = RedisConnection(url, StoreError, own_options=["name", "durable", "key_env"])
        self._name = self._server.options.get("name", default_name)
        self.place = f"{self._server.place}?name={self._name}"
        """For messages: it has no password."""
        self.signer = KeySigner(self._server.options.get("key_env", KEY_VARIABLE), self._name)
        self._lease = _Lease(self._server, self._keys("lease")[0], self.place)
        self._instance = secrets.token_hex(16)
        self._serials = itertools.count(1)

    def __repr__(self) -> str:
        return f"RedisStore({self.place!r})"

    def check_for_cluster(self) -> None:
        """Raise `UsageError` if the URL has a password, which Storm would show."""
        self._server.check_for_cluster()

    def acquire(self, run: str) -> None:
        _check_durability(self._server, is_assumed=self._server.options.get("durable") == "assumed")
        check_format(int(self._server.run(_FORMAT, self._keys("format"), FORMAT)))
        self._lease.acquire(run)

    def next_epoch(self) -> int:
        keys = self._keys("lease", "attempt", "claims", "serials")
        request = self._lease.token, self._instance, next(self._serials)
        if not (epoch := self._server.run(_NEXT_ATTEMPT, keys, *request)):
            raise FencedError
        return int(epoch)

    def claim(self, epoch: int, name: str, token: str) -> bool:
        return bool(self._server.run(_CLAIM, self._keys("attempt", "claims"), epoch, name, token))

    def write(
        self, epoch: int, values: Mapping[str, Content], removed: Collection[str] = ()
    ) -> None:
        keys = self._keys("attempt", "serials", "values", "names")
        request = epoch, self._instance, next(self._serials), len(values)
        pairs = [
            part for name, value in values.items() for part in (name, with_checksum(name, value))
        ]
        if not self._server.run(_WRITE, keys, *request, *pairs, *removed):
            raise FencedError

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        if not names:
            return []
        [key] = self._keys("values")
        values: Any = self._server.execute(lambda client: client.hmget(key, list(names)))
        return [
            None if each is None else strip_checksum(name, each)
            for name, each in zip(names, values, strict=True)
        ]

    def names(self, prefix: str) -> list[str]:
        [key] = self._keys("names")
        # UTF-8 sorts as its text does, and never has the byte 0xff.
        first, beyond = b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"
        names: Any = self._server.execute(lambda client: client.zrangebylex(key, first, beyond))
        return [name.decode() for name in names]

    def close(self) -> None:
        self._lease.release()
        self._server.close()

    def _keys(self, *parts: str) -> list[str]:
        return [f"rainband:{{{self._name}}}:{part}" for part in parts]
