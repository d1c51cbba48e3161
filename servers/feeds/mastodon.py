"""A fake Mastodon server, whose streaming API may be on a separate host."""

import html
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec.json import encode

from servers.feeds.fake_server import FakeServer, Request

_STREAMS = ("/api/v1/streaming/public", "/api/v1/streaming/hashtag")
_PAGE_POSTS = 40


def status(number: int, text: str, **fields: Any) -> dict[str, Any]:
    """Return a post. `number` is its id on one server, and its global `uri` derives from `text`."""
    uri = f"https://origin.example/statuses/{text.encode().hex()}"
    return {
        "id": str(number),
        "uri": uri,
        "url": uri,
        "created_at": datetime.fromtimestamp(time.time(), UTC).isoformat(timespec="milliseconds"),
        "account": {"acct": "ann@origin.example"},
        "content": f"<p>{html.escape(text)}</p>",
        "spoiler_text": "",
        "language": "en",
        "reblog": None,
        **fields,
    }


class Mastodon(FakeServer):
    """Streams have no history. Only the timeline has, and it does not report deletions."""

    def __init__(self, port: int = 0, *, token: str = "secret-token") -> None:
        super().__init__(port)
        self.token, self.url = token, f"http://{self.host}"
        self.spec = f"mastodon:{self.url}"
        self.streaming_url = f"ws://{self.host}"
        self.has_timeline = True
        """An administrator may turn it off."""
        self.heartbeat_secs = 15.0
        self._statuses: dict[int, dict[str, Any]] = {}
        self._events: list[bytes] = []

    def publish(self, statuses: Iterable[dict[str, Any]]) -> None:
        with self._changed:
            for post in statuses:
                self._statuses[int(post["id"])] = post
                self.send("update", encode(post))

    def delete(self, number: int) -> None:
        with self._changed:
            self._statuses.pop(number, None)
            self.send("delete", b"%d" % number)

    def send(self, kind: str, data: bytes) -> None:
        """Send an event of any kind, such as "status.update" for an edit."""
        with self._changed:
            self._events.append(b"event: %b\ndata: %b\n\n" % (kind.encode(), data))
            self._changed.notify_all()

    def _serve(self, request: Request) -> None:
        if request.route == "/api/v2/instance":
            instance = {"configuration": {"urls": {"streaming": self.streaming_url}}}
            request.reply(200, encode(instance))
        elif request.headers["Authorization"] != f"Bearer {self.token}":
            request.reply(401, b'{"error":"Invalid access token"}')
        elif request.route.startswith(_STREAMS):
            self._stream(request)
        elif request.route.startswith("/api/v1/timelines/") and self.has_timeline:
            after, limit = int(request.query["min_id"]), int(request.query.get("limit", 20))
            with self._changed:
                later = [post for number, post in sorted(self._statuses.items()) if number > after]
            request.reply(200, encode(later[: min(limit, _PAGE_POSTS)][::-1]))
        else:
            request.reply(404, b'{"error":"Record not found"}')

    def _stream(self, request: Request) -> None:
        sent = len(self._events)
        request.begin(200, {"Content-Type": "text/event-stream"})
        request.wfile.write(b":)\n")
        with self._streaming(request) as client:
            while not client.is_dropped:
                if self._wait_for_events(client, sent, self._events.__len__, self.heartbeat_secs):
                    client.send(events := self._events[sent:])
                    sent += len(events)
                elif not client.is_stalled:
                    request.wfile.write(b":thump\n")
