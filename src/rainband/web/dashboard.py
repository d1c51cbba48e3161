"""The dashboard's HTTP server, which runs on its own thread, and its access control."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Self
from urllib.parse import quote

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from rainband.core.errors import UsageError
from rainband.core.network import (
    TOKEN_FORM,
    PortInUseError,
    bind_server,
    has_bearer_token,
    http_origin,
    is_loopback_host_header,
    is_valid_token,
    new_token,
    resolve_host,
)
from rainband.engines.overview import Monitor
from rainband.fs.temporary import temporary_folder
from rainband.web.api import make_app
from rainband.web.login import TOKEN_VARIABLE, open_in_browser, write_login_page, write_privately
from rainband.web.poller import Poller

DEFAULT_PORT = 7246
MAX_CONNECTIONS = 200
_REQUEST_SECS = 5
"""How long a connection may take to send the head of its next request."""
_MAX_HEAD_BYTES = 64 * 1024
"""Room for the longest query, whose characters may each take 12 bytes in a URL."""
_SHUTDOWN_SECS = 1
_SERVER_NAME = "The dashboard"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    """The access policy. On every address, only static files and `/health` need no token."""

    token: str = field(repr=False)
    token_source: str
    """The file or the variable that has the token."""
    is_loopback: bool

    def rejection(self, path: str, headers: Headers) -> Response | None:
        """Return the response with which to reject a request, or None to allow it."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # Prevents DNS rebinding. On other addresses the token prevents it.
        if self.is_loopback and not is_loopback_host_header(host):
            error = "The dashboard does not accept that host name: use localhost or 127.0.0.1."
            return JSONResponse({"error": error}, 403)
        is_public = path in ("/", "/health") or path.startswith("/static/")
        is_cross_site = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if origin not in (None, f"http://{host}", f"https://{host}") or (
            is_cross_site and not is_public
        ):
            error = "Other sites may not use the dashboard: open its own address."
            return JSONResponse({"error": error}, 403)
        if is_public or has_bearer_token(headers.get("authorization", ""), self.token):
            return None
        error = f"Send the token in {self.token_source} as Authorization: Bearer TOKEN."
        content = {"error": error, "token_source": self.token_source}
        return JSONResponse(content, 401, {"WWW-Authenticate": "Bearer"})


class AccessMiddleware:
    """Enforces `Access` and adds security headers, outermost so that no route or error skips it."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._access.rejection(scope["path"], Headers(scope=scope)) or self._app
        await app(scope, receive, send_with_headers)


class Dashboard:
    """Serves a job's dashboard for the duration of a `with` block.

    Every reader needs the token, which is the value of RAINBAND_UI_TOKEN. On loopback, a random
    token is the default.

    Args:
        port: By default 7246, or any free port if 7246 is taken. 0 selects any free port.

    Raises:
        UsageError: The address cannot be bound, or it is not loopback and no token is set.
    """

    address: str
    """The dashboard's URL, without the token."""
    token: str
    """What API clients send as `Authorization: Bearer TOKEN`. Keep it out of logs."""
    token_file: Path | None
    """A private file with the random token, or None if RAINBAND_UI_TOKEN is set."""
    login_page: Path
    """A private file that opens the dashboard with its token."""

    def __init__(self, monitor: Monitor, host: str = "127.0.0.1", port: int | None = None) -> None:
        self._monitor, self._host, self._port = monitor, host, port

    @property
    def url(self) -> str:
        """The address with the token. Keep it out of logs."""
        return f"{self.address}#token={quote(self.token, safe='')}"

    def open_in_browser(self) -> None:
        """Open the dashboard, with its token, in this machine's browser."""
        open_in_browser(self.login_page)

    def __enter__(self) -> Self:
        host = resolve_host(self._host, _SERVER_NAME)
        given = _given_token(host)
        self.token = given or new_token()
        with ExitStack() as stack:
            listener = stack.enter_context(_listen(host, self._port))
            name = socket.gethostname() if ip_address(host).is_unspecified else host
            self.address = f"{http_origin(name, listener.getsockname()[1])}/"
            folder = stack.enter_context(temporary_folder())
            self.login_page = write_login_page(folder, self.url)
            self.token_file = None if given else write_privately(folder / "token", self.token)
            source = str(self.token_file or TOKEN_VARIABLE)
            access = Access(self.token, source, ip_address(host).is_loopback)
            stack.enter_context(self._serving(listener, access))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextmanager
    def _serving(self, listener: socket.socket, access: Access) -> Iterator[None]:
        poller = Poller(self._monitor)
        config = uvicorn.Config(
            AccessMiddleware(make_app(self._monitor, poller), access),
            http=_LimitedProtocol,
            h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
            timeout_keep_alive=_REQUEST_SECS,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",  # A client's errors do not belong in the job's log.
            proxy_headers=False,
        )
        server = _DashboardServer(config, poller)
        thread = threading.Thread(
            target=server.run, args=[[listener]], name="dashboard", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            server.stop()
            thread.join()


def check_address(host: str, port: int | None) -> None:
    """Raise the error, if any, that a `Dashboard` at this address would raise."""
    host = resolve_host(host, _SERVER_NAME)
    _given_token(host)
    _listen(host, port).close()


def _given_token(host: str) -> str | None:
    """Return the user's token. Only loopback may do without one."""
    given = os.environ.get(TOKEN_VARIABLE)
    if not given and ip_address(host).is_loopback:
        return None
    if not (given and is_valid_token(given)):
        cause = "That token is not valid" if given else "Other machines can reach that address"
        raise UsageError(f"{cause}: set {TOKEN_VARIABLE} to {TOKEN_FORM}.")
    return given


class _LimitedProtocol(H11Protocol):
    """Caps and times out connections, so that even silent ones cannot exhaust file descriptors."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()
        else:
            timeout_secs = self.timeout_keep_alive
            self.timeout_keep_alive_task = self.loop.call_later(timeout_secs, transport.close)

    def data_received(self, data: bytes) -> None:
        """Unlike uvicorn, cancel the timeout only when a whole request head has arrived."""
        self.conn.receive_data(data)
        self.handle_events()


class _DashboardServer(uvicorn.Server):
    """A uvicorn server that stops without uvicorn's sleeps, which would lengthen every job."""

    def __init__(self, config: uvicorn.Config, poller: Poller) -> None:
        super().__init__(config)
        self._poller, self._stopped = poller, Future[None]()

    def stop(self) -> None:
        self._stopped.set_result(None)

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self._stopped)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Send browsers the job's final status, but do not let any of them delay the exit."""
        for listener in self.servers:
            listener.close()
        await self._poller.close(_SHUTDOWN_SECS)
        if responses := self.server_state.tasks:
            await asyncio.wait(responses, timeout=_SHUTDOWN_SECS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _listen(host: str, port: int | None) -> socket.socket:
    try:
        return bind_server(host, DEFAULT_PORT if port is None else port, _SERVER_NAME)
    except PortInUseError:
        if port is not None:
            raise
        return bind_server(host, 0, _SERVER_NAME)
