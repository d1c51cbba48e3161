"""Bluesky's posts, from Jetstream."""

import time
from collections.abc import Iterable
from contextlib import aclosing
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from rainband.connectors.feeds.addresses import parse_url
from rainband.connectors.feeds.feed import Feed, InterruptedFeedError
from rainband.connectors.feeds.jetstream import Decoder, Mark
from rainband.connectors.feeds.replies import refusal
from rainband.connectors.feeds.source import Feeds
from rainband.connectors.feeds.tap import Tap, keys_of
from rainband.connectors.posts.post import Event
from rainband.connectors.posts.services import BLUESKY_POST
from rainband.flow.source import Source

_V2_PATH = "/xrpc/network.bsky.jetstream.subscribeEvents"
JETSTREAM = f"wss://jetstream.us-east.bsky.network{_V2_PATH}"

_REWIND_SECS = 10
"""Two servers receive an event at slightly different times."""
_USUAL_LULL_SECS = 2


def read_bluesky(
    url: str = JETSTREAM, *, languages: Iterable[str] = (), silence_secs: float = 30
) -> Source[Event]:
    """Every new post on Bluesky, and the deletions of posts and accounts.

    Args:
        url: A Jetstream server. A path that ends in /subscribe means the first protocol.
        languages: Codes such as "en". Posts that declare only others are dropped.
        silence_secs: A connection that brings nothing for so long is made again.
    """
    return Feeds([Bluesky(url, silence_secs)], languages)


class _Cursor(NamedTuple):
    host: str
    seq: int | None
    """It means something only to that host."""
    secs: float

    @property
    def mark(self) -> Mark:
        return Mark(self.seq, datetime.fromtimestamp(self.secs, UTC))


class Bluesky(Feed):
    name = "bluesky"
    memory = (30_000, 3 * _REWIND_SECS)

    def __init__(self, url: str = JETSTREAM, silence_secs: float = 30) -> None:
        parts = parse_url(url, "Jetstream", ("wss", "ws"), JETSTREAM)
        self._url = parts if parts.path.strip("/") else parts._replace(path=_V2_PATH)
        self._is_v2 = not self._url.path.rstrip("/").endswith("/subscribe")
        self._silence_secs = silence_secs
        self._origin: Mark | None = None
        """Where "now" was, for a rollback that comes before the first checkpoint."""

    async def follow(self, tap: Tap) -> None:
        while True:
            await self._read_connection(tap)
            await tap.room()

    async def _read_connection(self, tap: Tap) -> None:
        """Return if the next connection is to be made as soon as there is room."""
        from websockets.exceptions import InvalidStatus

        from rainband.connectors.feeds.websocket import open_socket

        cursor = _Cursor(*tap.cursor) if tap.cursor else None
        if cursor and cursor.host != self._url.netloc:
            cursor = cursor._replace(seq=None)
        try:
            socket = await open_socket(self._address(self._start(cursor, tap)))
        except InvalidStatus as error:
            response = error.response
            if cursor and cursor.seq is not None and b"CursorTooOld" in response.body:
                tap.cursor = cursor._replace(seq=None)  # Given a time, it begins at its oldest.
                return
            headers = {name.lower(): value for name, value in response.headers.raw_items()}
            raise refusal(self.name, response.status_code, headers) from None
        tap.connected()
        decoder = Decoder(tap, is_v2=self._is_v2, read=cursor.mark if cursor else None)
        try:
            async with aclosing(socket.batches(tap, self._silence_secs)) as batches:
                async for messages in batches:
                    is_opening = decoder.first is None
                    events = decoder.events(messages)
                    if is_opening and decoder.first:
                        self._check_opening(tap, cursor, decoder.first, decoder.is_outdated)
                    if last := decoder.last:
                        secs = last.time.timestamp()
                        tap.late_secs = time.time() - secs
                        fresh = tap.fresh(events, keys_of(events), secs)
                        tap.put(fresh, (self._url.netloc, last.seq, secs))
        finally:
            socket.transport.abort()  # A closing handshake would wait behind all that is unread.

    def _start(self, cursor: _Cursor | None, tap: Tap) -> int | None:
        """A sequence number, or Unix microseconds. Both are inclusive."""
        if cursor is None:
            return self._origin and (self._origin.seq or round(self._origin.time.timestamp() * 1e6))
        if cursor.seq is not None:
            return cursor.seq
        remembered_us = round(tap.recent.forgotten_until * 1e6) + 1
        last_us = round(cursor.secs * 1e6)
        return min(max(last_us - _REWIND_SECS * 10**6, remembered_us), last_us)

    def _address(self, start: int | None) -> str:
        from rainband.connectors.feeds.websocket import MAX_MESSAGE_BYTES

        ours: dict[str, object] = {
            "collections" if self._is_v2 else "wantedCollections": BLUESKY_POST,
            "maxMessageSizeBytes": MAX_MESSAGE_BYTES,
        }
        if start is not None:
            ours["cursor"] = start
        theirs = [pair for pair in parse_qsl(self._url.query) if pair[0] not in ours]
        return self._url._replace(query=urlencode([*theirs, *ours.items()])).geturl()

    def _check_opening(
        self, tap: Tap, cursor: _Cursor | None, first: Mark, is_outdated: bool
    ) -> None:
        """A server that has the cursor's event begins with it, or earlier."""
        if cursor is None:
            self._origin = self._origin or first
            return
        missing_secs = first.time.timestamp() - cursor.secs
        if cursor.seq is not None and first.seq is not None:
            step = first.seq - cursor.seq
            if step > 1 or _sign(step) != _sign(missing_secs):
                # One address may lead to several servers, each with numbers of its own.
                tap.cursor = cursor._replace(seq=None)
                raise InterruptedFeedError("it did not go on from the last event")
            return
        if missing_secs > (0 if is_outdated else _USUAL_LULL_SECS):
            span = f"{cursor.mark.time:%Y-%m-%d %H:%M:%S} to {first.time:%Y-%m-%d %H:%M:%S} UTC"
            tap.gap(f"the server no longer has the posts from {span}")


def _sign(number: float) -> int:
    return (number > 0) - (number < 0)
