"""A fake of Bluesky's Jetstream, in both protocol versions."""

import threading
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from msgspec.json import encode
from websockets.utils import accept_key

from servers.feeds.fake_server import Client, FakeServer, Request

V1_PATH, V2_PATH = "/subscribe", "/xrpc/network.bsky.jetstream.subscribeEvents"
POSTS = "app.bsky.feed.post"
_TYPE = b'{"$type":"message","payload":{"$type":"network.bsky.jetstream.subscribeEvents#'
_MIN_TIME_US = 10**15
_REVISION = "3lrevision222"
_BATCH_EVENTS = 2000
_TEXT, _CLOSE, _PING, _PONG = 0x81, 0x88, 0x89, 0x8A

_keys = count(1)


class Prepared(NamedTuple):
    """An event, encoded except for its sequence number and time. It may be published repeatedly."""

    kind: bytes
    """One of "commit", "account" and "sync", or empty if the body is a whole message."""
    did: bytes
    body: bytes
    collection: str | None = None


def commit(
    operation: str, rkey: str, did: str, record: Any = None, collection: str = POSTS
) -> Prepared:
    fields = {
        "rev": _REVISION,
        "operation": operation,
        "collection": collection,
        "rkey": rkey,
    }
    if record is not None:
        fields |= {"cid": "bafyrei" + "a" * 52, "record": record}
    return Prepared(b"commit", did.encode(), encode(fields), collection)


def post(
    text: str, rkey: str | None = None, did: str = "did:plc:author", langs: Sequence[str] = ("en",)
) -> Prepared:
    record = {"$type": POSTS, "text": text, "createdAt": "2001-01-01T00:00:00.000Z"}
    declared = {"langs": langs} if langs else {}
    return commit("create", rkey or f"k{next(_keys)}", did, {**record, **declared})


def deletion(rkey: str, did: str = "did:plc:author") -> Prepared:
    return commit("delete", rkey, did)


def account(did: str, status: str = "deleted") -> Prepared:
    fields = {"active": True} if status == "active" else {"active": False, "status": status}
    return Prepared(b"account", did.encode(), encode({"did": did, **fields}))


def repair(did: str) -> Prepared:
    """Return a sync event. In protocol 2, all the author's records follow it, with its revision."""
    return Prepared(b"sync", did.encode(), encode({"did": did, "rev": _REVISION}))


def raw(message: bytes) -> Prepared:
    return Prepared(b"", b"", message)


def uri(rkey: str, did: str = "did:plc:author") -> str:
    """Return the id that a post with this key and author gets."""
    return f"at://{did}/{POSTS}/{rkey}"


class Jetstream(FakeServer):
    """Holds events in memory, and encodes them for each client as it sends them.

    Args:
        history: The minimum number of events retained for clients that have a cursor.
        is_old: Act as the first server did, with only /subscribe and no sequence numbers.
        ping_secs: The ping interval. A client that does not answer within `pong_secs` is dropped.
    """

    def __init__(
        self,
        port: int = 0,
        *,
        history: int = 500_000,
        first_seq: int = 1,
        is_old: bool = False,
        ping_secs: float = 30,
        pong_secs: float = 5,
    ) -> None:
        super().__init__(port)
        self.url, self.v1_url = f"ws://{self.host}{V2_PATH}", f"ws://{self.host}{V1_PATH}"
        self.spec = f"bluesky:{self.v1_url if is_old else self.url}"
        self.pongs = 0
        self.repeats = 0
        """Delivery is at least once: a client with a cursor starts this many events early."""
        self._active_segment = first_seq
        self._history, self._is_old = history, is_old
        self._ping_secs, self._pong_secs = ping_secs, pong_secs
        self._events: list[Prepared] = []
        self._times_us: list[int] = []
        self._oldest, self._latest_us = first_seq, 0

    def publish(self, events: Iterable[Prepared], secs: float | None = None) -> None:
        """Add events, timestamped one microsecond apart from now, or from `secs`."""
        events = list(events)
        with self._changed:
            first_us = max(round((secs or time.time()) * 1e6), self._latest_us + 1)
            self._events += events
            self._times_us += range(first_us, first_us + len(events))
            self._latest_us = first_us + len(events) - 1
            if len(self._events) > self._history * 1.25:
                self.forget(keep=self._history)
            self._changed.notify_all()

    def forget(self, keep: int = 0) -> None:
        """Drop all but the latest `keep` events from the history."""
        with self._changed:
            excess = max(len(self._events) - keep, 0)
            del self._events[:excess], self._times_us[:excess]
            self._oldest += excess

    def seal_segment(self) -> None:
        """Index the events so far. A cursor with a later time gets all the events since."""
        with self._changed:
            self._active_segment = self._end

    def drop_as_too_slow(self) -> None:
        for client in list(self.clients):
            self._drop_as_too_slow(client)

    @property
    def _end(self) -> int:
        return self._oldest + len(self._events)

    def _serve(self, request: Request) -> None:
        query, is_v2 = request.query, request.route == V2_PATH and not self._is_old
        cursor = int(query["cursor"]) if "cursor" in query else None
        is_seq = cursor is not None and cursor < _MIN_TIME_US and not self._is_old
        if not (is_v2 or request.route == V1_PATH):
            return request.reply(404)
        if is_v2 and query.keys() & {"wantedCollections", "wantedDids"}:
            return request.reply(400, b'{"error":"InvalidRequest"}')
        with self._changed:
            if cursor is None:
                start, is_outdated = self._end, False
            elif is_seq:
                start, is_outdated = min(cursor, self._end), cursor < self._oldest
            else:
                start = self._oldest + bisect_left(self._times_us, cursor)
                start = start if self._is_old else min(start, self._active_segment)
                is_outdated = cursor < next(iter(self._times_us), self._latest_us)
            start = max(start - self.repeats * (cursor is not None), self._oldest)
        if is_v2 and is_seq and is_outdated:
            return request.reply(400, b'{"error":"CursorTooOld","message":"out of the window"}')
        accept = accept_key(request.headers["Sec-WebSocket-Key"])
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}
        request.begin(101, upgrade)
        with self._streaming(request) as client:
            if is_v2 and is_outdated:
                client.send([_frame(_TYPE + b'info","name":"OutdatedCursor"}}')])
            try:
                return self._stream(client, start, is_v2)
            finally:
                client.drop()

    def _stream(self, client: Client, seq: int, is_v2: bool) -> None:
        query, answered = client.request.query, threading.Event()
        wanted = query.get("collections" if is_v2 else "wantedCollections")
        max_bytes = int(query.get("maxMessageSizeBytes", 0)) or 1 << 40
        write = _write_v2 if is_v2 else _write_old if self._is_old else _write_v1
        threading.Thread(target=self._listen, args=[client, answered], daemon=True).start()
        answered.set()
        pinged_at = time.monotonic()
        while not client.is_dropped:
            if not answered.is_set() and time.monotonic() > pinged_at + self._pong_secs:
                return
            if answered.is_set() and time.monotonic() > pinged_at + self._ping_secs:
                answered.clear()
                with client.lock:
                    client.request.wfile.write(bytes([_PING, 0]))
                pinged_at = time.monotonic()
            if not self._wait_for_events(client, seq, lambda: self._end, 0.05):
                continue
            with self._changed:
                if (at := seq - self._oldest) < 0:
                    break
                events, times = (
                    self._events[at : at + _BATCH_EVENTS],
                    self._times_us[at : at + _BATCH_EVENTS],
                )
            messages = [
                write(event, number, time_us) if event.kind else event.body
                for number, event, time_us in zip(count(seq), events, times)
                if wanted is None or event.collection in (None, wanted)
            ]
            client.send([_frame(message) for message in messages if len(message) <= max_bytes])
            seq += len(events)
        self._drop_as_too_slow(client)

    def _listen(self, client: Client, answered: threading.Event) -> None:
        """Read the client's control frames, which are short. Anything but a pong drops it."""
        with suppress(OSError, ValueError):
            read = client.request.rfile.read
            while len(head := read(2)) == 2 and head[0] == _PONG:
                read(4 + (head[1] & 0x7F))
                answered.set()
                with self._changed:
                    self.pongs += 1
                    self._changed.notify_all()
        client.drop()

    def _drop_as_too_slow(self, client: Client) -> None:
        notice = [_frame(b'{"$type":"error","error":"ConsumerTooSlow"}')]
        with suppress(OSError):
            client.send([*notice * (client.request.route == V2_PATH), bytes([_CLOSE, 2, 3, 240])])
        client.drop()


def _frame(message: bytes) -> bytes:
    if (size := len(message)) < 126:
        return bytes([_TEXT, size]) + message
    if size < 1 << 16:
        return b"\x81\x7e" + size.to_bytes(2) + message
    return b"\x81\x7f" + size.to_bytes(8) + message


@lru_cache(maxsize=4)
def _second(secs: int) -> bytes:
    return f"{datetime.fromtimestamp(secs, UTC):%Y-%m-%dT%H:%M:%S}".encode()


def _write_v2(event: Prepared, seq: int, time_us: int) -> bytes:
    kind, did, body, _ = event
    secs, micros = divmod(time_us, 10**6)
    rest = body[1:] if kind == b"commit" else b'"%b":%b}' % (kind, body)
    pattern = b'%b%b","seq":%d,"did":"%b","time":"%b.%06dZ",%b}'
    return pattern % (_TYPE, kind, seq, did, _second(secs), micros, rest)


def _write_old(event: Prepared, seq: int, time_us: int) -> bytes:
    kind, did, body, _ = event
    return b'{"did":"%b","time_us":%d,"kind":"%b","%b":%b}' % (did, time_us, kind, kind, body)


def _write_v1(event: Prepared, seq: int, time_us: int) -> bytes:
    return b'%b,"cursor":%d}' % (_write_old(event, seq, time_us)[:-1], seq)
