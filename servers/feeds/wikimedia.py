"""A fake of Wikimedia's EventStreams, with its stream of recent changes."""

import re
import time
import uuid
from bisect import bisect_left
from collections.abc import Iterable
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any
from urllib.parse import quote

from msgspec.json import decode, encode

from servers.feeds.fake_server import FakeServer, Request

PATH = "/v2/stream/recentchange"
_TOPIC = "eqiad.mediawiki.recentchange"
_LIBRARY = re.compile(r"(python|curl|go-http|node|java)|$", re.IGNORECASE)


def change(
    title: str,
    user: str = "Editor",
    *,
    domain: str = "en.wikipedia.org",
    secs: float | None = None,
    **fields: Any,
) -> dict[str, Any]:
    """A person's edit of an article, unless `fields` say otherwise, or the domain is "canary"."""
    secs = secs or time.time()
    meta = {
        "id": str(uuid.uuid4()),
        "dt": f"{datetime.fromtimestamp(secs, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "domain": domain,
        "uri": f"https://{domain}/wiki/{quote(title.replace(' ', '_'))}",
        "stream": "mediawiki.recentchange",
    }
    defaults = {"type": "edit", "namespace": 0, "bot": False, "comment": "", "timestamp": int(secs)}
    wiki = f"{domain.partition('.')[0]}wiki"
    return {"meta": meta, "title": title, "user": user, "wiki": wiki, **defaults, **fields}


class EventStreams(FakeServer):
    def __init__(self, port: int = 0) -> None:
        super().__init__(port)
        self.url = f"http://{self.host}{PATH}"
        self.spec = f"wikimedia:{self.url}"
        self._events: list[tuple[int, bytes]] = []
        self._oldest = 0

    def publish(self, changes: Iterable[dict[str, Any] | bytes], secs: float | None = None) -> None:
        """Add changes with one shared timestamp: now, or `secs`. Bytes are sent unchanged."""
        stamp = round((secs or time.time()) * 1000)
        positions = [
            {"topic": _TOPIC, "partition": 0, "timestamp": stamp + 1},
            {"topic": "codfw.mediawiki.recentchange", "partition": 0, "offset": -1},
        ]
        with self._changed:
            for item in changes:
                data = item if isinstance(item, bytes) else encode(item)
                event = b"event: message\nid: %b\ndata: %b\n\n" % (encode(positions), data)
                self._events.append((stamp, event))
            self._changed.notify_all()

    def forget(self) -> None:
        """Drop all events so far from the history."""
        with self._changed:
            self._oldest = len(self._events)

    def _serve(self, request: Request) -> None:
        if _LIBRARY.match(request.headers.get("User-Agent", "")):
            return request.reply(403, b"Please set a user-agent and respect our robot policy.")
        if request.route != PATH:
            return request.reply(404)
        since = request.query.get("since")
        for position in decode(request.headers.get("Last-Event-ID", "[]")):
            since = position.get("timestamp") if position["topic"] == _TOPIC else since
        with self._changed:
            sent = len(self._events)
            if since is not None:
                sent = bisect_left(self._events, int(since), self._oldest, key=itemgetter(0))
        request.begin(200, {"Content-Type": "text/event-stream; charset=utf-8"})
        request.wfile.write(b":ok\n\n")
        with self._streaming(request) as client:
            while not client.is_dropped:
                if self._wait_for_events(client, sent, self._events.__len__, 1):
                    events = self._events[sent:]
                    client.send([event for _, event in events])
                    sent += len(events)
        return None
