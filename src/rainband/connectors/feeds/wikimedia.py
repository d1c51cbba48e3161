"""The recent changes of Wikimedia's wikis, from EventStreams."""

import re
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from rainband.connectors.feeds.addresses import parse_url
from rainband.connectors.feeds.edit import Edit
from rainband.connectors.feeds.feed import Feed
from rainband.connectors.feeds.limits import LONGEST_NAME
from rainband.connectors.feeds.records import Records, decode_json
from rainband.connectors.feeds.replies import refusal
from rainband.connectors.feeds.server_events import ServerEvent, check_stream, server_events
from rainband.connectors.feeds.source import Feeds
from rainband.connectors.feeds.tap import Tap
from rainband.connectors.posts.columns import follow
from rainband.connectors.posts.post import Event, Post
from rainband.flow.source import Source

RECENT_CHANGES = "https://stream.wikimedia.org/v2/stream/recentchange"

_REWIND_MS = 1000
_LULL_MS = 60_000
_WIKIPEDIA = re.compile(r"(?!test)([a-z-]+)\.wikipedia\.org")
_LANGUAGE = re.compile(r"(?!www\.)([a-z]{2,3}(?:-[a-z-]{1,50})?|simple)\.(?!wikimedia\.)\w+\.org")

Places = list[dict[str, Any]]
"""An event's id: for each partition of each topic, a timestamp or an offset."""

_decode_places = msgspec.json.Decoder(list[dict[str, str | int]]).decode


def read_wikimedia(
    url: str = RECENT_CHANGES, *, languages: Iterable[str] = (), silence_secs: float = 30
) -> Source[Event]:
    """Every change to a wiki, as a post: the page's title and the editor's comment.

    Args:
        languages: Codes such as "en". Changes to wikis in other languages are dropped.
        silence_secs: A connection that brings nothing for so long is made again.
    """
    return Feeds([Wikimedia(url, silence_secs)], languages)


def read_wikipedia_edits(url: str = RECENT_CHANGES, *, silence_secs: float = 30) -> Source[Edit]:
    """The edits and creations of Wikipedia's articles in every language, but not those by bots."""
    source = Feeds[Edit]([_WikipediaEdits(url, silence_secs)], record_type=Edit)
    source.kind = "Wikipedia's edits"
    return source


class Wikimedia(Feed):
    """The cursor is the id of the last event."""

    name = "wikimedia"
    memory = (10_000, 2 * _LULL_MS / 1000)

    def __init__(self, url: str = RECENT_CHANGES, silence_secs: float = 30) -> None:
        self._url = parse_url(url, "EventStreams", ("https", "http"), RECENT_CHANGES).geturl()
        self._silence_secs = silence_secs
        self._records = Records(self.name)
        self._origin: Places | None = None
        """Where "now" was, for a rollback that comes before the first checkpoint."""

    async def follow(self, tap: Tap) -> None:
        from rainband.connectors.feeds.http_client import get

        headers = {"Accept": "text/event-stream"}
        if start := tap.cursor or self._origin:
            headers["Last-Event-ID"] = msgspec.json.encode(_rewound(start)).decode("latin-1")
        async with get(self._url, headers, self._silence_secs) as response:
            if response.status_code != 200:
                raise refusal(self.name, response.status_code, response.headers)
            check_stream(response)
            tap.connected()
            resumed_ms = _newest_ms(tap.cursor or [])
            async with aclosing(server_events(response, tap)) as batches:
                async for events in batches:
                    first_ms = self._put(tap, events)
                    if resumed_ms and first_ms > resumed_ms + _LULL_MS:
                        minutes = (first_ms - resumed_ms) // 60_000
                        tap.gap(f"the server no longer has {minutes:,} minutes of changes")
                    resumed_ms *= not first_ms

    def _item(self, change: dict[str, Any], post: Post, tap: Tap) -> Post | Edit | None:
        found = _LANGUAGE.fullmatch(str(follow(change, "meta", "domain")))
        language = found[1].replace("simple", "en") if found else None
        is_wanted = tap.languages.admit([language])
        return msgspec.structs.replace(post, language=language) if is_wanted else None

    def _put(self, tap: Tap, events: list[ServerEvent]) -> int:
        """Return the timestamp of the first real change, or 0."""
        items, keys, cursor, first_ms = [], [], tap.cursor, 0
        for event in (each for each in events if each.kind == b"message"):
            with suppress(ValueError):
                cursor = _decode_places(event.id or b"")
                self._origin = self._origin or cursor
            try:
                change = decode_json(event.data)
                if follow(change, "meta", "domain") == "canary":
                    continue
                (post,) = self._records.events(change)
                if not (isinstance(post, Post) and post.id and isinstance(change, dict)):
                    raise ValueError("it is not a change")
            except ValueError as error:
                tap.skip(error)
                continue
            first_ms = first_ms or _newest_ms(cursor or [])
            if item := self._item(change, post, tap):
                items.append(item)
                keys.append(post.id)
        if secs := _newest_ms(cursor or []) / 1000:
            tap.late_secs = time.time() - secs
        tap.put(tap.fresh(items, keys, secs), cursor)
        return first_ms


class _WikipediaEdits(Wikimedia):
    name = "wikipedia"

    def _item(self, change: dict[str, Any], post: Post, tap: Tap) -> Edit | None:
        title, wiki, kind = change.get("title"), change.get("wiki"), change.get("type")
        is_article = change.get("namespace") == 0 and kind in ("edit", "new")
        is_wikipedia = _WIKIPEDIA.fullmatch(str(follow(change, "meta", "domain")))
        if not (is_article and is_wikipedia) or change.get("bot"):
            return None
        if not (isinstance(title, str) and isinstance(wiki, str) and post.author and post.time):
            return None
        if max(len(title), len(wiki)) > LONGEST_NAME:
            tap.skip(f"its title or wiki has over {LONGEST_NAME} characters")
            return None
        return Edit(title, wiki, post.author, post.time, post.link or "", kind == "new")


def _timestamp(place: dict[str, Any]) -> int:
    return stamp if isinstance(stamp := place.get("timestamp"), int) else 0


def _newest_ms(places: Places) -> int:
    return max(map(_timestamp, places), default=0)


def _rewound(places: Places) -> Places:
    """An id names the millisecond after its event, which others may have shared.

    A topic that has long been idle is left alone, because its last events have been forgotten.
    One that has had no event has the offset -1, which would pass over any that it has had since.
    """
    if not (newest_ms := _newest_ms(places)):
        return places
    rewound = []
    for place in places:
        stamp = newest_ms if place.get("offset") == -1 else _timestamp(place)
        is_recent = stamp > max(newest_ms - _LULL_MS, 0)
        partition = {name: value for name, value in place.items() if name != "offset"}
        rewound.append(partition | {"timestamp": stamp - _REWIND_MS} if is_recent else place)
    return rewound
