"""The Redis connection of the store and the connectors: URL, password, errors and retries."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from rainband.core.backoff import Backoff
from rainband.core.errors import RainbandError, UsageError
from rainband.core.extras import requires_extra
from rainband.core.waiting import RetryTimer

if TYPE_CHECKING:
    from redis import Redis

log = logging.getLogger(__name__)
T = TypeVar("T")

PASSWORD_VARIABLE = "RAINBAND_REDIS_PASSWORD"
MAX_OUTAGE_SECS = 60.0
RETRY_SECS = 0.2
_BACKOFF = Backoff(initial_secs=RETRY_SECS, max_secs=RETRY_SECS)
_CONNECT_TIMEOUT_SECS, _REPLY_TIMEOUT_SECS = 3, 15
_MAX_VALUE_BYTES, _MAX_REQUEST_BYTES = 512 << 20, 1 << 30
"""Redis's default limits. It closes the connection of a client that exceeds its limits."""
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class RedisUnavailableError(RainbandError):
    """Redis did not respond, but may later. The request may have taken effect."""


class RedisConnection:
    """Connects on the first request, and again after `close`.

    Args:
        url: redis://[USER:PASSWORD@]HOST[:PORT][/DB][?OPTION=VALUE], or rediss:// for TLS.
        error_class: The exception to raise when Redis refuses a request or stays down.
        own_options: Further URL options to accept. The caller reads them from `options`.
    """

    def __init__(
        self, url: str, error_class: type[RainbandError], own_options: Sequence[str] = ()
    ) -> None:
        with requires_extra("redis"):
            import redis  # noqa: F401

        # No message quotes a URL that is wrong, because any part of it may be the password.
        try:
            parts = urlsplit(url)
            port, database = parts.port or 6379, int(parts.path.strip("/") or 0)
            is_valid = parts.scheme in ("redis", "rediss") and parts.hostname
        except ValueError:
            is_valid = False
        if not is_valid or "@" in parts.query + parts.fragment:
            raise UsageError(
                "Write Redis's address as redis://HOST:PORT/DB, or rediss:// for TLS, "
                f"and put its password in {PASSWORD_VARIABLE}."
            )
        tls_options = _TLS_OPTIONS if parts.scheme == "rediss" else ()
        known = [*own_options, "password_env", *tls_options]
        self.options = dict(parse_qsl(parts.query))
        if not self.options.keys() <= set(known):
            raise UsageError(f"This Redis URL can have only the options {', '.join(known)}.")

        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{database}"
        """The URL without its password, for messages."""
        self._error_class = error_class
        self._password = unquote(parts.password or "")
        self._password_variable = self.options.get("password_env", PASSWORD_VARIABLE)
        self._settings: dict[str, Any] = {
            "host": parts.hostname,
            "port": port,
            "db": database,
            "username": unquote(parts.username or "") or None,
            "ssl": parts.scheme == "rediss",
            **{name: self.options.get(name) for name in tls_options},
        }
        self._client: Redis | None = None
        self.has_answered = False
        """Until Redis has responded once, a connection error means a wrong address."""

    def check_for_cluster(self) -> None:
        if self._password:
            raise UsageError(
                f"The password of {self.address} would travel to Storm: take it out of the URL, "
                f"and set {self._password_variable} here and for each Supervisor."
            )

    def run(self, script: str, keys: Sequence[str], *arguments: bytes | str | int) -> Any:
        """Run an idempotent Lua script, with the retries of `execute`."""
        from redis import exceptions

        def request(client: "Redis") -> Any:
            try:
                return client.eval(script, len(keys), *keys, *arguments)
            except exceptions.ConnectionError:
                self._refuse_if_too_large(arguments)
                raise

        return self.execute(request)

    def execute(self, request: Callable[["Redis"], T]) -> T:
        """Make an idempotent request, and retry it during an outage."""
        timer = RetryTimer(_BACKOFF)
        while True:
            try:
                return self.execute_once(request)
            except RedisUnavailableError as error:
                if not timer.failures:
                    log.warning("%s Trying again for up to %.0f s.", error, MAX_OUTAGE_SECS)
                if not timer.wait(error, MAX_OUTAGE_SECS):
                    raise self._error_class(
                        f"{error} It has been down for {MAX_OUTAGE_SECS:.0f} s: check that it is "
                        "running and that its disk is not full, and run again."
                    ) from None

    def execute_once(self, request: Callable[["Redis"], T]) -> T:
        """Make a request. Raises `RedisUnavailableError` during an outage."""
        from redis import exceptions

        try:
            answer = request(self._connect())
        except exceptions.AuthenticationError:
            raise self._error_class(
                f"Redis at {self.address} refused the password, or requires one: "
                f"check the URL and {self._password_variable}."
            ) from None
        except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
            problem = f"Cannot reach Redis at {self.address} ({self._redact(error)})."
            if self.has_answered or isinstance(error, exceptions.BusyLoadingError):
                raise RedisUnavailableError(problem) from None
            raise self._error_class(
                f"{problem} Check the address, and that it is running."
            ) from None
        except exceptions.RedisError as error:
            raise self._translate(error) from None
        self.has_answered = True
        return answer

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _connect(self) -> "Redis":
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        if self._client is None:
            self._client = Redis(
                **self._settings,
                password=self._find_password(),
                protocol=2,
                retry=Retry(NoBackoff(), 0),
                socket_connect_timeout=_CONNECT_TIMEOUT_SECS,
                socket_timeout=_REPLY_TIMEOUT_SECS,
            )
        return self._client

    def _find_password(self) -> str | None:
        return self._password or os.environ.get(self._password_variable) or None

    def _refuse_if_too_large(self, arguments: Sequence[bytes | str | int]) -> None:
        sizes = [len(argument) for argument in arguments if not isinstance(argument, int)]
        if max(sizes, default=0) > _MAX_VALUE_BYTES or sum(sizes) > _MAX_REQUEST_BYTES:
            raise self._error_class(
                f"Redis at {self.address} did not take a write of {sum(sizes):,} bytes, which is "
                "over its default limits: raise its proto-max-bulk-len and "
                "client-query-buffer-limit, and run again."
            ) from None

    def _redact(self, error: Exception) -> str:
        """Return the error's text without the password, which Redis echoes if AUTH is unknown."""
        text = str(error).partition(" script: ")[0].rstrip(". ")
        password = self._find_password()
        return text.replace(password, "***") if password else text

    def _translate(self, error: Exception) -> RainbandError:
        text, subject = self._redact(error), f"Redis at {self.address}"
        if text.startswith("BUSY "):
            return RedisUnavailableError(f"{subject} is busy with a script.")
        if "used memory > 'maxmemory'" in text:
            return self._error_class(
                f"{subject} is out of memory: raise its maxmemory, and run again."
            )
        if "MISCONF" in text:
            return self._error_class(
                f"{subject} cannot write to its disk, which may be full: fix that, and run again."
            )
        return self._error_class(f"{subject} refused a request: {text}.")
