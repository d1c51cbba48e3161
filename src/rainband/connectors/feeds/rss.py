"""An RSS or Atom feed, fetched again and again."""

import asyncio
import io
import random
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urljoin, urlsplit

import msgspec

from rainband.connectors.feeds.addresses import parse_url
from rainband.connectors.feeds.feed import Feed, InterruptedFeedError, RefusedError
from rainband.connectors.feeds.limits import LONGEST_ADDRESS
from rainband.connectors.feeds.recent import digest, unpack
from rainband.connectors.feeds.records import Records, at_most_now
from rainband.connectors.feeds.replies import refusal
from rainband.connectors.feeds.source import Feeds
from rainband.connectors.feeds.tap import Tap
from rainband.connectors.files.sources import DamagedInputError
from rainband.connectors.files.text import BadRecord
from rainband.connectors.posts.post import Event
from rainband.connectors.posts.syndication import Entry, read_feed
from rainband.core.errors import UsageError
from rainband.core.threads import in_thread
from rainband.flow.source import Source

_MAX_BYTES = 16 << 20
_SILENCE_SECS, _FETCH_SECS = 30, 120
_MOST_REDIRECTS = 5
_FORMER_ENTRIES = 500
"""So many are remembered after they leave the feed, since caches bring old versions back."""
_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


def read_rss(url: str, *, languages: Iterable[str] = (), every_secs: float = 120) -> Source[Event]:
    """Each entry of an RSS or Atom feed once, beginning with those that it has now.

    Args:
        languages: Codes such as "en". A feed that declares another gives nothing.
        every_secs: About how often to ask for news.
    """
    return Feeds([Rss(url, every_secs)], languages)


class _Cursor(NamedTuple):
    url: str
    """Where the feed has moved to for good, without the query, which may hold a key."""
    conditions: dict[str, str] = {}  # noqa: RUF012
    seen: bytes = b""
    """The digests of entries' ids, oldest first."""


class _GoneError(RefusedError):
    pass


class Rss(Feed):
    def __init__(self, url: str, every_secs: float = 120) -> None:
        if not every_secs > 0:
            raise UsageError(f"every_secs must be above 0, not {every_secs:g}.")
        parts = _parse(url)
        self._url, self._query = _with_query(parts.geturl(), ""), parts.query
        query = f"#{digest(parts.query).hex()[:6]}" if parts.query else ""  # It may hold a key.
        self.name = f"rss:{parts.netloc}{parts.path.rstrip('/')}{query}"
        self._every_secs = every_secs
        self.longest_pause_secs = max(self.longest_pause_secs, every_secs)
        self._records = Records(self.name)

    async def follow(self, tap: Tap) -> None:
        while True:
            try:
                await self._poll(tap, _Cursor(*tap.cursor or [self._url]))
            except _GoneError:
                if tap.cursor is None:
                    raise
                tap.gap("it is gone for good (HTTP status 410), and is not asked again in this run")
                tap.disconnected()
                return
            await asyncio.sleep(self._every_secs * random.uniform(0.9, 1.1))
            await tap.room()

    async def _poll(self, tap: Tap, before: _Cursor) -> None:
        try:
            cursor, url, document = await asyncio.wait_for(self._fetch(before), _FETCH_SECS)
        except TimeoutError:
            raise InterruptedFeedError(f"its answer took over {_FETCH_SECS} s") from None
        entries = [] if document is None else await in_thread(lambda: _entries(document))
        tap.connected()
        posts = {digest(post.id): post for post in self._posts(reversed(entries), url, tap)}
        seen = dict.fromkeys(unpack(before.seen))
        fresh = [post for key, post in posts.items() if key not in seen]
        if seen and len(fresh) == len(posts) > 1:
            tap.gap("all its entries are new, so others may have come and gone unseen")
        if fresh:
            former = [key for key in seen if key not in posts][-_FORMER_ENTRIES:]
            cursor = cursor._replace(seen=b"".join([*former, *posts]))
        if cursor != before or tap.cursor is None:
            tap.put(sorted(tap.wanted(fresh), key=attrgetter("time")), tuple(cursor))

    async def _fetch(self, cursor: _Cursor) -> tuple[_Cursor, str, bytes | None]:
        """The next cursor, the address that answered, and the document unless it is unchanged."""
        from rainband.connectors.feeds.http_client import body_of, get

        url, is_for_good = _with_query(cursor.url, self._query), True
        for _ in range(_MOST_REDIRECTS + 1):
            async with get(url, cursor.conditions, _SILENCE_SECS) as response:
                status, headers = response.status_code, response.headers
                if status == 200:
                    given = _CONDITIONS.keys() & headers.keys()
                    conditions = {_CONDITIONS[name]: headers[name] for name in given}
                    document = await body_of(response, _MAX_BYTES)
                    return cursor._replace(conditions=conditions), url, document
                if status == 304:
                    return cursor, url, None
                if status == 410:
                    raise _GoneError("it is gone for good (HTTP status 410)")
                if not response.has_redirect_location:
                    raise refusal(self.name, status, headers)
            try:
                url = _parse(urljoin(url, headers["location"])).geturl()
            except (UsageError, ValueError):
                raise RefusedError("it redirects to something that is not a web address") from None
            is_for_good &= status in (301, 308)
            if is_for_good and urlsplit(url).query == self._query:
                cursor = cursor._replace(url=_with_query(url, ""))
        raise RefusedError(f"it redirects over {_MOST_REDIRECTS} times")

    def _posts(self, entries: Iterable[Entry], url: str, tap: Tap) -> list[Event]:
        posts, base = [], _with_query(url, "")
        for entry in entries:
            try:
                if isinstance(entry, BadRecord):
                    raise ValueError(entry.reason)
                msgspec.msgpack.encode(entry)  # It refuses text that is not Unicode.
                (post,) = self._records.events(_located(entry, base))
            except ValueError as error:
                tap.skip(error)
                continue
            post_id = post.id or digest(f"{entry['time']} {entry['text']}").hex()
            if ":" not in post_id:  # Unlike a URL, it is unique only within its feed.
                post_id = f"{self.name}/{post_id}"
            posts.append(msgspec.structs.replace(post, id=post_id, time=at_most_now(post.time)))
        return posts


def _parse(url: str) -> SplitResult:
    return parse_url(url, "an RSS or Atom feed", ("https", "http"), "https://example.org/feed.xml")


def _with_query(url: str, query: str) -> str:
    return urlsplit(url)._replace(query=query).geturl()


def _located(entry: dict[str, Any], base: str) -> dict[str, Any]:
    """With a whole link, and without the feed's title, so that it gets the feed's name."""
    located = entry | {"feed": None, "link": None}
    if link := entry["link"]:
        with suppress(ValueError):
            located["link"] = urljoin(base, link)
        if entry["id"] == link and len(link) > LONGEST_ADDRESS:
            located["id"] = digest(link).hex()
    return located


def _entries(document: bytes) -> list[Entry]:
    try:
        return [entry for _, entry in read_feed("", io.BytesIO(document))]
    except DamagedInputError:
        raise InterruptedFeedError("its answer was cut short") from None
    except UsageError:
        raise RefusedError("its answer is not RSS or Atom") from None
