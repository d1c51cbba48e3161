"""Polls an RSS or Atom feed."""

import asyncio
import io
import random
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urljoin, urlsplit

import msgspec

from rainband.connectors.feeds.context import FeedContext
from rainband.connectors.feeds.feed import (
    Feed,
    FeedRefusedError,
    FeedUnreachableError,
    RetriableFeedError,
)
from rainband.connectors.feeds.http import parse_url, status_error
from rainband.connectors.feeds.messages import MAX_URL_LENGTH, MessageParser, clamp_to_now
from rainband.connectors.feeds.source import FeedSource
from rainband.connectors.posts.dedup import digest, split_digests
from rainband.connectors.posts.post import Event
from rainband.core.errors import UsageError
from rainband.core.threads import in_thread
from rainband.flow.source import Source
from rainband.formats.inputs import DamagedInputError
from rainband.formats.rss import FeedEntry, iter_feed_entries
from rainband.formats.text import BadRecord

_MAX_BYTES = 16 << 20
_IDLE_TIMEOUT_SECS, _FETCH_TIMEOUT_SECS = 30, 120
_MAX_REDIRECTS = 5
_MAX_FORMER_ENTRIES = 500
"""How many entries to remember after they leave the feed, since caches serve old versions."""
_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


def read_rss(url: str, *, languages: Iterable[str] = (), every_secs: float = 120) -> Source[Event]:
    """Read each entry of an RSS or Atom feed once, starting with its current entries.

    Args:
        languages: Codes such as "en". A feed that declares another gives nothing.
        every_secs: The approximate polling interval.
    """
    return FeedSource([RssFeed(url, every_secs)], languages)


class _RssCursor(NamedTuple):
    url: str
    """The URL after permanent redirects, without the query, which may hold an API key."""
    conditions: dict[str, str] = {}  # noqa: RUF012
    seen: bytes = b""
    """The digests of entries' ids, oldest first."""


class _GoneError(FeedRefusedError):
    pass


class _Document(NamedTuple):
    content: bytes
    charset: str | None


class RssFeed(Feed):
    max_silence_secs = 24 * 3600

    def __init__(self, url: str, every_secs: float = 120) -> None:
        if not every_secs > 0:
            raise UsageError(f"every_secs must be above 0, not {every_secs:g}.")
        parts = _parse(url)
        self._url, self._query = _with_query(parts.geturl(), ""), parts.query
        query = f"#{digest(parts.query).hex()[:6]}" if parts.query else ""  # It may hold a secret.
        self.name = f"rss:{parts.netloc}{parts.path.rstrip('/')}{query}"
        self._every_secs = every_secs
        self.max_backoff_secs = max(self.max_backoff_secs, every_secs)
        self._parser = MessageParser(self.name)

    async def follow(self, context: FeedContext) -> None:
        while True:
            try:
                await self._poll(context, _RssCursor(*context.cursor or [self._url]))
            except _GoneError:
                if context.cursor is None:
                    raise
                context.report_gap(
                    "it is gone for good (HTTP status 410), and is not asked again in this run"
                )
                context.disconnected()
                return
            except RetriableFeedError as error:
                if not isinstance(error, FeedUnreachableError):  # The site got the request.
                    error.wait_secs = max(error.wait_secs, self._every_secs)
                raise
            await asyncio.sleep(self._every_secs * random.uniform(0.9, 1.1))
            await context.wait_for_capacity()

    async def _poll(self, context: FeedContext, before: _RssCursor) -> None:
        try:
            cursor, url, document = await asyncio.wait_for(self._fetch(before), _FETCH_TIMEOUT_SECS)
        except TimeoutError:
            raise RetriableFeedError(f"its answer took over {_FETCH_TIMEOUT_SECS} s") from None
        entries = [] if document is None else await in_thread(lambda: _entries(document))
        context.connected()
        posts = {digest(post.id): post for post in self._posts(reversed(entries), url, context)}
        seen = dict.fromkeys(split_digests(before.seen))
        unseen = [post for key, post in posts.items() if key not in seen]
        if seen and len(unseen) == len(posts) > 1:
            context.report_gap("all its entries are new, so others may have come and gone unseen")
        if unseen:
            former = [key for key in seen if key not in posts][-_MAX_FORMER_ENTRIES:]
            cursor = cursor._replace(seen=b"".join([*former, *posts]))
        if cursor != before or context.cursor is None:
            context.put(
                sorted(context.filter_languages(unseen), key=attrgetter("time")), tuple(cursor)
            )

    async def _fetch(self, cursor: _RssCursor) -> tuple[_RssCursor, str, _Document | None]:
        """Return the next cursor, the final URL, and the document, or None if it is unchanged."""
        from rainband.connectors.feeds.http_client import get, read_body

        url, is_permanent = _with_query(cursor.url, self._query), True
        for _ in range(_MAX_REDIRECTS + 1):
            async with get(url, cursor.conditions, _IDLE_TIMEOUT_SECS) as response:
                status, headers = response.status_code, response.headers
                if status == 200:
                    given = _CONDITIONS.keys() & headers.keys()
                    conditions = {_CONDITIONS[name]: headers[name] for name in given}
                    document = _Document(
                        await read_body(response, _MAX_BYTES), response.charset_encoding
                    )
                    return cursor._replace(conditions=conditions), url, document
                if status == 304:
                    return cursor, url, None
                if status == 410:
                    raise _GoneError("it is gone for good (HTTP status 410)")
                if not response.has_redirect_location:
                    raise status_error(self.name, status, headers)
            try:
                url = _parse(urljoin(url, headers["location"])).geturl()
            except (UsageError, ValueError):
                raise FeedRefusedError(
                    "it redirects to something that is not a web address"
                ) from None
            is_permanent &= status in (301, 308)
            if is_permanent and urlsplit(url).query == self._query:
                cursor = cursor._replace(url=_with_query(url, ""))
        raise FeedRefusedError(f"it redirects over {_MAX_REDIRECTS} times")

    def _posts(self, entries: Iterable[FeedEntry], url: str, context: FeedContext) -> list[Event]:
        posts, base = [], _with_query(url, "")
        for entry in entries:
            try:
                if isinstance(entry, BadRecord):
                    raise ValueError(entry.reason)
                msgspec.msgpack.encode(entry)  # Raises for lone surrogates.
                (post,) = self._parser.events(_resolve_link(entry, base))
            except ValueError as error:
                context.skip(error)
                continue
            post_id = post.id or digest(f"{entry['time']} {entry['text']}").hex()
            if ":" not in post_id:  # Unlike a URL, such an id is unique only within its feed.
                post_id = f"{self.name}/{post_id}"
            posts.append(msgspec.structs.replace(post, id=post_id, time=clamp_to_now(post.time)))
        return posts


def _parse(url: str) -> SplitResult:
    return parse_url(url, "an RSS or Atom feed", ("https", "http"), "https://example.org/feed.xml")


def _with_query(url: str, query: str) -> str:
    return urlsplit(url)._replace(query=query).geturl()


def _resolve_link(entry: dict[str, Any], base: str) -> dict[str, Any]:
    """Make the link absolute, and drop the feed's title, so that the post gets the feed's name."""
    resolved = entry | {"feed": None, "link": None}
    if link := entry["link"]:
        with suppress(ValueError):
            resolved["link"] = urljoin(base, link)
        if entry["id"] == link and len(link) > MAX_URL_LENGTH:
            resolved["id"] = digest(link).hex()
    return resolved


def _entries(document: _Document) -> list[FeedEntry]:
    file = io.BytesIO(document.content)
    try:
        return [entry for _, entry in iter_feed_entries("", file, document.charset)]
    except DamagedInputError:
        raise RetriableFeedError("its answer was cut short") from None
    except UsageError:
        raise FeedRefusedError("its answer is not RSS or Atom") from None
