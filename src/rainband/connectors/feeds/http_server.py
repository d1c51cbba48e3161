"""The HTTP server of `read_http_posts`, which responds only after the posts are durable."""

import asyncio
import codecs
import logging
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from rainband.connectors.feeds.context import MAX_PUT_EVENTS, FeedContext, dedup_keys
from rainband.connectors.feeds.messages import MessageParser, decode_message, with_defaults
from rainband.connectors.posts.post import Event
from rainband.core.network import PortInUseError, bind_server, has_bearer_token, http_origin

log = logging.getLogger(__name__)

_MAX_BYTES, _MAX_EVENTS = 8 << 20, 10_000
_MAX_CONCURRENT_BODIES, _MAX_CONNECTIONS = 16, 512
_REQUEST_TIMEOUT_SECS = 30
_BIND_RETRY_SECS = 2
"""How long to retry binding, since a run that has just ended may still hold the port."""


async def serve(context: FeedContext, host: str, port: int, token: str) -> None:
    acks = _PendingAcks()
    app = Starlette(
        routes=[Route("/posts", _PostsEndpoint(context, acks, token).receive, methods=["POST"])],
        exception_handlers={HTTPException: _error_response},
    )
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    with await _bind(host, port) as listener:
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        context.backlog = 0
        context.connected()
        log.info("Taking posts at %s/posts", http_origin(host, port))
        try:
            await asyncio.shield(serving)
        finally:
            acks.close()
            server.should_exit = True
            await serving


class _PostsEndpoint:
    def __init__(self, context: FeedContext, acks: "_PendingAcks", token: str) -> None:
        self._context, self._acks, self._token = context, acks, token
        self._parser = MessageParser(context.name)
        self._began_at = time.monotonic() - (context.cursor or 0)
        self._body_slots = asyncio.Semaphore(_MAX_CONCURRENT_BODIES)

    async def receive(self, request: Request) -> JSONResponse:
        self._check_sender(request)
        with suppress(TimeoutError, ClientDisconnect):
            async with asyncio.timeout(_REQUEST_TIMEOUT_SECS):
                async with self._body_slots:
                    await self._context.wait_for_capacity()
                    ack, counts = self._put(self._read(await _read_body(request)))
                if await ack:
                    return JSONResponse(counts)
        raise _not_saved_error()

    def _check_sender(self, request: Request) -> None:
        headers = request.headers
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise HTTPException(403, "A web page may not send posts.")
        if not has_bearer_token(headers.get("authorization", ""), self._token):
            advice = (
                "Send the header Authorization: Bearer TOKEN. Unless RAINBAND_LISTEN_TOKEN is set, "
                "the job keeps that header in ~/.local/state/rainband/listen-header."
            )
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})

    def _read(self, body: bytes) -> list[Event]:
        events: list[Event] = []
        for number, record in enumerate(_split_records(body), 1):
            try:
                events += self._parser.events(
                    decode_message(record) if type(record) is bytes else record
                )
            except ValueError as error:
                problem = f"Nothing was taken, because of record {number}: {error!s:.300}."
                raise HTTPException(400, problem) from None
            if len(events) > _MAX_EVENTS or number > _MAX_EVENTS:
                raise HTTPException(413, f"Send at most {_MAX_EVENTS:,} posts at once.")
        prefix, now = f"{self._context.name}:{secrets.token_hex(8)}", datetime.now(UTC)
        return [with_defaults(event, f"{prefix}#{n}", now) for n, event in enumerate(events, 1)]

    def _put(self, events: list[Event]) -> tuple[asyncio.Future[bool], dict[str, Any]]:
        """Queue the events. Duplicates wait too, since their originals may not be saved yet."""
        if self._acks.is_closed:
            raise _not_saved_error()
        context, wanted, accepted = self._context, self._context.filter_languages(events), 0
        secs = time.monotonic() - self._began_at
        for begin in range(0, len(wanted) or 1, MAX_PUT_EVENTS):
            batch = context.filter_deleted(wanted[begin : begin + MAX_PUT_EVENTS])
            unique = context.deduplicate(batch, dedup_keys(batch), secs)
            ack, confirm = self._acks.issue()
            context.put(unique, secs, confirm)
            accepted += len(unique)
        return ack, {
            "accepted": accepted,
            "repeats": len(wanted) - accepted,
            "other_language": len(events) - len(wanted),
            "ids": [event.id for event in events],
        }


class _PendingAcks:
    """Requests that wait for their posts to be saved.

    Chunks are saved in order, so each confirmation also covers all earlier requests.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pending: deque[tuple[int, asyncio.Future[bool]]] = deque()
        self._issued = 0
        self.is_closed = False

    def issue(self) -> tuple[asyncio.Future[bool], Callable[[], None]]:
        """Return a future of whether the posts were saved, and a thread-safe confirm callback."""
        self._issued += 1
        self._pending.append((self._issued, ack := self._loop.create_future()))
        return ack, partial(self._confirm, self._issued)

    def close(self) -> None:
        self.is_closed = True
        self._settle(self._issued, False)

    def _confirm(self, number: int) -> None:
        with suppress(RuntimeError):  # The loop has ended, and the sender was told to retry.
            self._loop.call_soon_threadsafe(self._settle, number, True)

    def _settle(self, number: int, is_saved: bool) -> None:
        while self._pending and self._pending[0][0] <= number:
            if not (ack := self._pending.popleft()[1]).done():
                ack.set_result(is_saved)


async def _bind(host: str, port: int) -> socket.socket:
    deadline = time.monotonic() + _BIND_RETRY_SECS
    while True:
        try:
            return bind_server(host, port, "The server for posts")
        except PortInUseError:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)


async def _read_body(request: Request) -> bytes:
    too_long = HTTPException(413, f"Send at most {_MAX_BYTES >> 20} MiB at once.")
    if int(request.headers.get("content-length", 0)) > _MAX_BYTES:
        raise too_long
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _MAX_BYTES:
            raise too_long
    return bytes(body)


def _split_records(body: bytes) -> list[Any]:
    """Return the body's records. JSON lines stay bytes, so that an error can name the line."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not body.startswith((b"{", b"[")) or b"\0" in body[:4]:
        raise HTTPException(400, 'Send uncompressed UTF-8 JSON, such as {"text": "Hello"}.')
    try:
        whole = decode_message(body)
    except ValueError:
        return [line for line in body.splitlines() if line.strip()]
    return whole if isinstance(whole, list) else [whole]


def _not_saved_error() -> HTTPException:
    advice = "The posts are not known to be saved: send them again."
    return HTTPException(503, advice, {"Retry-After": "1"})


async def _error_response(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    problem = "Send posts by POST to /posts." if error.status_code in (404, 405) else error.detail
    return JSONResponse({"error": problem}, error.status_code, error.headers)
