"""The recent changes of Wikimedia's wikis, from EventStreams."""

import re
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from typing import Any

import msgspec

from rainband.connectors.feeds.context import FeedContext
from rainband.connectors.feeds.edit import Edit
from rainband.connectors.feeds.feed import Feed
from rainband.connectors.feeds.http import (
    ServerEvent,
    check_event_stream,
    parse_url,
    server_events,
    status_error,
)
from rainband.connectors.feeds.messages import MAX_NAME_LENGTH, MessageParser, decode_message
from rainband.connectors.feeds.source import FeedSource
from rainband.connectors.posts.post import Event, Post
from rainband.flow.source import Source
from rainband.formats.columns import get_nested

RECENT_CHANGES = "https://stream.wikimedia.org/v2/stream/recentchange"

_REWIND_MS = 1000
_MAX_NORMAL_GAP_MS = 60_000
_WIKIPEDIA = re.compile(r"(?!test)([a-z-]+)\.wikipedia\.org")
_LANGUAGE = re.compile(r"(?!www\.)([a-z]{2,3}(?:-[a-z-]{1,50})?|simple)\.(?!wikimedia\.)\w+\.org")

_EventId = list[dict[str, Any]]
"""An EventStreams id: a timestamp or an offset for each partition of each topic."""

_decode_event_id = msgspec.json.Decoder(list[dict[str, str | int]]).decode


def read_wikimedia(
    url: str = RECENT_CHANGES, *, languages: Iterable[str] = (), silence_secs: float = 30
) -> Source[Event]:
    """Read every change to a wiki as a post: the page's title and the editor's comment.

    Args:
        languages: Codes such as "en". Changes to wikis in other languages are dropped.
        silence_secs: The idle timeout: reconnect after this long without a message.
    """
    return FeedSource([WikimediaFeed(url, silence_secs)], languages)


def read_wikipedia_edits(url: str = RECENT_CHANGES, *, silence_secs: float = 30) -> Source[Edit]:
    """Read the edits and creations of Wikipedia articles in all languages, except by bots."""
    source = FeedSource[Edit]([_WikipediaEditFeed(url, silence_secs)], record_type=Edit)
    source.kind = "Wikipedia's edits"
    return source


class WikimediaFeed(Feed):
    """The cursor is the id of the last event."""

    name = "wikimedia"
    dedup_window = (10_000, 2 * _MAX_NORMAL_GAP_MS / 1000)

    def __init__(self, url: str = RECENT_CHANGES, silence_secs: float = 30) -> None:
        self._url = parse_url(url, "EventStreams", ("https", "http"), RECENT_CHANGES).geturl()
        self._idle_timeout_secs = silence_secs
        self._parser = MessageParser(self.name)
        self._origin: _EventId | None = None
        """The id of the first event, for a rollback before the first checkpoint."""

    async def follow(self, context: FeedContext) -> None:
        from rainband.connectors.feeds.http_client import get

        headers = {"Accept": "text/event-stream"}
        if start := context.cursor or self._origin:
            headers["Last-Event-ID"] = msgspec.json.encode(_rewind(start)).decode("latin-1")
        async with get(self._url, headers, self._idle_timeout_secs) as response:
            if response.status_code != 200:
                raise status_error(self.name, response.status_code, response.headers)
            check_event_stream(response)
            context.connected()
            resumed_ms = _newest_ms(context.cursor or [])
            async with aclosing(server_events(response, context)) as batches:
                async for events in batches:
                    first_ms = self._put(context, events)
                    if resumed_ms and first_ms > resumed_ms + _MAX_NORMAL_GAP_MS:
                        minutes = (first_ms - resumed_ms) // 60_000
                        context.report_gap(
                            f"the server no longer has {minutes:,} minutes of changes"
                        )
                    resumed_ms *= not first_ms

    def _item(self, change: dict[str, Any], post: Post, context: FeedContext) -> Post | Edit | None:
        found = _LANGUAGE.fullmatch(str(get_nested(change, "meta", "domain")))
        language = found[1].replace("simple", "en") if found else None
        is_wanted = context.languages.accepts([language])
        return msgspec.structs.replace(post, language=language) if is_wanted else None

    def _put(self, context: FeedContext, events: list[ServerEvent]) -> int:
        """Queue the changes, and return the first real one's timestamp in milliseconds, or 0."""
        items, keys, cursor, first_ms = [], [], context.cursor, 0
        for event in (candidate for candidate in events if candidate.kind == b"message"):
            with suppress(ValueError):
                cursor = _decode_event_id(event.id or b"")
                self._origin = self._origin or cursor
            try:
                change = decode_message(event.data)
                if get_nested(change, "meta", "domain") == "canary":
                    continue
                (post,) = self._parser.events(change)
                if not (isinstance(post, Post) and post.id and isinstance(change, dict)):
                    raise ValueError("it is not a change")
            except ValueError as error:
                context.skip(error)
                continue
            first_ms = first_ms or _newest_ms(cursor or [])
            if item := self._item(change, post, context):
                items.append(item)
                keys.append(post.id)
        if secs := _newest_ms(cursor or []) / 1000:
            context.lag_secs = time.time() - secs
        context.put(context.deduplicate(items, keys, secs), cursor)
        return first_ms


class _WikipediaEditFeed(WikimediaFeed):
    name = "wikipedia"

    def _item(self, change: dict[str, Any], post: Post, context: FeedContext) -> Edit | None:
        title, wiki, kind = change.get("title"), change.get("wiki"), change.get("type")
        is_article = change.get("namespace") == 0 and kind in ("edit", "new")
        is_wikipedia = _WIKIPEDIA.fullmatch(str(get_nested(change, "meta", "domain")))
        if not (is_article and is_wikipedia) or change.get("bot"):
            return None
        if not (isinstance(title, str) and isinstance(wiki, str) and post.author and post.time):
            return None
        if max(len(title), len(wiki)) > MAX_NAME_LENGTH:
            context.skip(f"its title or wiki has over {MAX_NAME_LENGTH} characters")
            return None
        return Edit(title, wiki, post.author, post.time, post.link or "", kind == "new")


def _timestamp(entry: dict[str, Any]) -> int:
    return stamp if isinstance(stamp := entry.get("timestamp"), int) else 0


def _newest_ms(event_id: _EventId) -> int:
    return max(map(_timestamp, event_id), default=0)


def _rewind(event_id: _EventId) -> _EventId:
    """Move an id back slightly: it names the millisecond after its event, which others may share.

    A topic that has long been idle is not rewound, because the ids of its last events have expired.
    A topic that has had no event has the offset -1, which would skip any events since.
    """
    if not (newest_ms := _newest_ms(event_id)):
        return event_id
    rewound = []
    for entry in event_id:
        stamp = newest_ms if entry.get("offset") == -1 else _timestamp(entry)
        is_recent = stamp > max(newest_ms - _MAX_NORMAL_GAP_MS, 0)
        partition = {name: value for name, value in entry.items() if name != "offset"}
        rewound.append(partition | {"timestamp": stamp - _REWIND_MS} if is_recent else entry)
    return rewound
