"""The HTTP server of `read_http_posts`."""

import asyncio
import codecs
import logging
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from rainband.connectors.feeds.receipts import Receipts
from rainband.connectors.feeds.records import Records, completed, decode_json
from rainband.connectors.feeds.tap import BATCH_EVENTS, Tap, keys_of
from rainband.connectors.posts.post import Event
from rainband.core.admission import bears_token, names_loopback
from rainband.core.network import PortInUseError, bind_server, http_origin

log = logging.getLogger(__name__)

_MAX_BYTES, _MAX_EVENTS = 8 << 20, 10_000
_BODIES_AT_ONCE, _MAX_CONNECTIONS = 16, 512
_ANSWER_SECS = 30
_BIND_SECS = 2
"""A run that has just ended may still have the port."""


async def serve(tap: Tap, host: str, port: int, token: str | None) -> None:
    receipts = Receipts()
    app = Starlette(
        routes=[Route("/posts", _Endpoint(tap, receipts, token).receive, methods=["POST"])],
        exception_handlers={HTTPException: _explain},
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
        tap.unread = 0
        tap.connected()
        log.info("Taking posts at %s/posts", http_origin(host, port))
        try:
            await asyncio.shield(serving)
        finally:
            receipts.close()
            server.should_exit = True
            await serving


async def _bind(host: str, port: int) -> socket.socket:
    deadline = time.monotonic() + _BIND_SECS
    while True:
        try:
            return bind_server(host, port, "The server for posts")
        except PortInUseError:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)


class _Endpoint:
    def __init__(self, tap: Tap, receipts: Receipts, token: str | None) -> None:
        self._tap, self._receipts, self._token = tap, receipts, token
        self._records = Records(tap.name)
        self._began_at = time.monotonic() - (tap.cursor or 0)
        self._turns = asyncio.Semaphore(_BODIES_AT_ONCE)

    async def receive(self, request: Request) -> JSONResponse:
        self._check_sender(request)
        with suppress(TimeoutError, ClientDisconnect):
            async with asyncio.timeout(_ANSWER_SECS):
                async with self._turns:
                    await self._tap.room()
                    receipt, counts = self._put(self._read(await _body_of(request)))
                if await receipt:
                    return JSONResponse(counts)
        raise _not_saved()

    def _check_sender(self, request: Request) -> None:
        headers = request.headers
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise HTTPException(403, "A web page may not send posts.")
        if self._token:
            if not bears_token(headers.get("authorization", ""), self._token):
                advice = "Send the header Authorization: Bearer TOKEN."
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        elif not names_loopback(headers.get("host", "")):
            raise HTTPException(403, "Address the request to localhost or 127.0.0.1.")

    def _read(self, body: bytes) -> list[Event]:
        events: list[Event] = []
        for number, record in enumerate(_records_in(body), 1):
            try:
                events += self._records.events(
                    decode_json(record) if type(record) is bytes else record
                )
            except ValueError as error:
                problem = f"Nothing was taken, because of record {number}: {error!s:.300}."
                raise HTTPException(400, problem) from None
            if len(events) > _MAX_EVENTS or number > _MAX_EVENTS:
                raise HTTPException(413, f"Send at most {_MAX_EVENTS:,} posts at once.")
        prefix, now = f"{self._tap.name}:{secrets.token_hex(8)}", datetime.now(UTC)
        return [completed(each, f"{prefix}#{n}", now) for n, each in enumerate(events, 1)]

    def _put(self, events: list[Event]) -> tuple[asyncio.Future[bool], dict[str, Any]]:
        """Even mere repeats wait their turn, since what they repeat may not be saved yet."""
        if self._receipts.is_closed:
            raise _not_saved()
        tap, wanted, accepted = self._tap, self._tap.wanted(events), 0
        secs = time.monotonic() - self._began_at
        for begin in range(0, len(wanted) or 1, BATCH_EVENTS):
            some = wanted[begin : begin + BATCH_EVENTS]
            fresh = tap.fresh(some, keys_of(some), secs)
            receipt, confirm = self._receipts.issue()
            tap.put(fresh, secs, confirm)
            accepted += len(fresh)
        return receipt, {
            "accepted": accepted,
            "repeats": len(wanted) - accepted,
            "other_language": len(events) - len(wanted),
            "ids": [event.id for event in events],
        }


async def _body_of(request: Request) -> bytes:
    too_long = HTTPException(413, f"Send at most {_MAX_BYTES >> 20} MiB at once.")
    if int(request.headers.get("content-length", 0)) > _MAX_BYTES:
        raise too_long
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _MAX_BYTES:
            raise too_long
    return bytes(body)


def _records_in(body: bytes) -> list[Any]:
    """Lines are left as bytes, so that a bad one can be named."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not body.startswith((b"{", b"[")) or b"\0" in body[:4]:
        raise HTTPException(400, 'Send uncompressed UTF-8 JSON, such as {"text": "Hello"}.')
    try:
        whole = decode_json(body)
    except ValueError:
        return [line for line in body.splitlines() if line.strip()]
    return whole if isinstance(whole, list) else [whole]


def _not_saved() -> HTTPException:
    advice = "The posts are not known to be saved: send them again."
    return HTTPException(503, advice, {"Retry-After": "1"})


async def _explain(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    problem = "Send posts by POST to /posts." if error.status_code in (404, 405) else error.detail
    return JSONResponse({"error": problem}, error.status_code, error.headers)
