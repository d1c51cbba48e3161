"""Keeps a second run away from a state in Redis for as long as the first shows signs of life.

The lease only spares users a mistake. What keeps the state right is the check of the attempt.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from typing import Any

from rainband.core.errors import RainbandError
from rainband.state.redis_server import RedisServer
from rainband.state.store import StateInUseError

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


class Lease:
    """It is held for as long as the hash at `key` has its `token`."""

    def __init__(self, server: RedisServer, key: str, place: str) -> None:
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
            self._server.ask_once(lambda client: client.eval(script, 1, self._key, self.token))
