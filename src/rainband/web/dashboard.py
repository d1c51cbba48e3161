"""Serves a job's dashboard on a thread of its own."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from ipaddress import ip_address
from typing import Self
from urllib.parse import quote

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from rainband.core.network import PortInUseError, bind_server, http_origin, resolve_host
from rainband.engines.overview import Monitor
from rainband.web.access import Access, Guard
from rainband.web.api import make_app
from rainband.web.poller import Poller

DEFAULT_PORT = 7246
MAX_CONNECTIONS = 200
_FAREWELL_SECS = 1
_SERVER_NAME = "The dashboard"


class Dashboard:
    """A context manager. Its token is RAINBAND_UI_TOKEN, or on loopback by default a new one.

    Args:
        port: By default 7246, or any free one if that is taken. 0 is any free one.

    Raises:
        UsageError: It cannot listen there, or needs a token to.
    """

    address: str
    """Where it is, without the token."""
    access: Access

    def __init__(self, monitor: Monitor, host: str = "127.0.0.1", port: int | None = None) -> None:
        self._monitor, self._host, self._port = monitor, host, port

    @property
    def url(self) -> str:
        """It has the token, so keep it out of logs."""
        return f"{self.address}#token={quote(self.access.token, safe='')}"

    def __enter__(self) -> Self:
        host = resolve_host(self._host, _SERVER_NAME)
        self.access = Access.of(is_loopback=ip_address(host).is_loopback)
        listener = _listen(host, self._port)
        if ip_address(host).is_unspecified:
            host = socket.gethostname()
        self.address = f"{http_origin(host, listener.getsockname()[1])}/"
        self._poller = Poller(self._monitor)
        config = uvicorn.Config(
            Guard(make_app(self._monitor, self._poller), self.access),
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",  # A visitor's mistakes do not belong in the job's log.
            proxy_headers=False,
        )
        self._server = _Server(config, self._poller)
        self._thread = threading.Thread(
            target=self._server.run, args=[[listener]], name="dashboard", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()
        self._thread.join()


def check_address(host: str, port: int | None) -> None:
    """Raise what a `Dashboard` there would raise."""
    host = resolve_host(host, _SERVER_NAME)
    Access.of(is_loopback=ip_address(host).is_loopback)
    _listen(host, port).close()


class _Connection(H11Protocol):
    """Connections must not use up the job's file descriptors, even if they never say anything."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()
        else:
            patience = self.timeout_keep_alive
            self.timeout_keep_alive_task = self.loop.call_later(patience, transport.close)


class _Server(uvicorn.Server):
    """It stops without the sleeps of uvicorn's own, which would lengthen every job."""

    def __init__(self, config: uvicorn.Config, poller: Poller) -> None:
        super().__init__(config)
        self._poller, self._stopped = poller, Future[None]()

    def stop(self) -> None:
        self._stopped.set_result(None)

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self._stopped)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Browsers are told how the job ended, but none can hold up the exit."""
        for listener in self.servers:
            listener.close()
        await self._poller.close(_FAREWELL_SECS)
        if answers := self.server_state.tasks:
            await asyncio.wait(answers, timeout=_FAREWELL_SECS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _listen(host: str, port: int | None) -> socket.socket:
    try:
        return bind_server(host, DEFAULT_PORT if port is None else port, _SERVER_NAME)
    except PortInUseError:
        if port is not None:
            raise
        return bind_server(host, 0, _SERVER_NAME)
