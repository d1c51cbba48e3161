"""The public posts of a Mastodon server, from its streaming API, with backfill after a break."""

import logging
import os
import re
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, parse_qs, quote, urlencode

import msgspec

from rainband.connectors.feeds.context import FeedContext, describe_span
from rainband.connectors.feeds.feed import Feed, FeedRefusedError, RetriableFeedError
from rainband.connectors.feeds.http import (
    ServerEvent,
    check_event_stream,
    parse_url,
    server_events,
    status_error,
)
from rainband.connectors.feeds.messages import (
    MessageParser,
    clamp_to_now,
    decode_message,
    enforce_limits,
)
from rainband.connectors.feeds.source import FeedSource
from rainband.connectors.posts.deletions import deletion_key
from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.core.errors import UsageError
from rainband.core.network import is_loopback
from rainband.flow.source import Source
from rainband.formats.columns import get_nested

if TYPE_CHECKING:
    import httpx

log = logging.getLogger(__name__)

TOKEN_VARIABLE = "MASTODON_TOKEN"
_STREAMING = "/api/v1/streaming"
_PAGE_POSTS, _MAX_PAGES = 40, 200  # A server allows a user 300 pages in 15 minutes.
_MAX_RESPONSE_BYTES = 16 << 20


def read_mastodon(
    server: str, *, languages: Iterable[str] = (), silence_secs: float = 45
) -> Source[Event]:
    """Read new public posts, and deletions. Set MASTODON_TOKEN to a user's access token.

    Args:
        server: A host, its URL, or the URL of its local, remote or hashtag stream.
        languages: Codes such as "en". Posts that declare another are dropped.
        silence_secs: The idle timeout: reconnect after this long without even a heartbeat.
    """
    return FeedSource([MastodonFeed(server, silence_secs)], languages)


class MastodonFeed(Feed):
    """The cursor is the server's highest id. A post's id is the host, a slash and the server's id.

    A post's `uri` would be the same on every server, but deletions do not include it. The cursor
    is empty from the first connection until the first post.
    """

    dedup_window = (2000, 600)
    can_rewind = False

    def __init__(self, server: str, silence_secs: float = 45) -> None:
        url = server if "://" in server else f"https://{server}"
        parts = parse_url(url, "Mastodon", ("https", "http"), "mastodon:social.example")
        if parts.scheme == "http" and not is_loopback(parts.hostname):
            raise UsageError("Give Mastodon's address with https, so that the token stays secret.")
        self._host, self._scheme = parts.netloc, parts.scheme
        part, self._stream, self._timeline = _paths(parts)
        self.name = f"mastodon:{self._host}{part}"
        self._idle_timeout_secs = silence_secs
        self._parser = MessageParser(self.name)
        self._streaming_origin: str | None = None

    async def follow(self, context: FeedContext) -> None:
        from rainband.connectors.feeds.http_client import get

        headers = {"Authorization": f"Bearer {self._token(context)}"}
        url = await self._find_streaming_origin(context, headers) + self._stream
        async with get(url, headers, self._idle_timeout_secs) as response:
            self._check_status(response, context)
            check_event_stream(response)
            context.connected()
            async with aclosing(server_events(response, context)) as batches:
                # During a backfill, new events wait in the connection.
                while wait_secs := await self._backfill(context, headers):
                    await self._wait_out_rate_limit(context, batches, wait_secs)
                async for events in batches:
                    self._put(context, [(event.kind, event.data) for event in events])

    async def _wait_out_rate_limit(
        self, context: FeedContext, batches: AsyncIterator[list[ServerEvent]], secs: float
    ) -> None:
        """Keep reading the stream, for the deletions and late posts that no backfill can fetch."""
        log.warning("%s limits requests, so its posts are delayed by %.0f s.", self.name, secs)
        deadline = time.monotonic() + secs
        while time.monotonic() < deadline:
            messages = [(event.kind, event.data) for event in await anext(batches)]
            self._put(context, messages, keeps_cursor=True)

    def _token_variable(self, context: FeedContext) -> str:
        """With several hosts, each needs its own variable, or one would get another's token."""
        host_variable = f"{TOKEN_VARIABLE}_{re.sub('[^A-Z0-9]', '_', self._host.upper())}"
        hosts = {peer.name.partition("/")[0] for peer in (context, *context.peers)}
        return host_variable if host_variable in os.environ or len(hosts) > 1 else TOKEN_VARIABLE

    def _token(self, context: FeedContext) -> str:
        token = os.environ.get(self._token_variable(context), "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise self._token_error(context, "needs a token")
        return token

    def _token_error(self, context: FeedContext, problem: str) -> UsageError:
        return UsageError(
            f"{self._host} {problem}: set {self._token_variable(context)} to the access token "
            "of a user there, with the scope read:statuses."
        )

    def _check_status(self, response: "httpx.Response", context: FeedContext) -> None:
        if response.status_code == 401:
            raise self._token_error(context, "refuses the token")
        if response.status_code != 200:
            raise status_error(self.name, response.status_code, response.headers)

    async def _get_json(self, path: str, context: FeedContext, headers: dict[str, str]) -> Any:
        from rainband.connectors.feeds.http_client import get, read_body

        url = f"{self._scheme}://{self._host}{path}"
        async with get(url, headers, self._idle_timeout_secs) as response:
            self._check_status(response, context)
            try:
                return decode_message(await read_body(response, _MAX_RESPONSE_BYTES))
            except ValueError:
                raise FeedRefusedError("its answer is not Mastodon's") from None

    async def _find_streaming_origin(self, context: FeedContext, headers: dict[str, str]) -> str:
        try:
            instance = await self._get_json("/api/v2/instance", context, headers)
        except RetriableFeedError as error:
            if error.wait_secs and self._streaming_origin:  # The stream has no such rate limit.
                return self._streaming_origin
            raise
        self._warn_if_disabled(context, instance)
        self._streaming_origin = self._advertised_origin(instance)
        return self._streaming_origin

    def _warn_if_disabled(self, context: FeedContext, instance: Any) -> None:
        """A disabled stream connects as usual, and then sends only deletions."""
        kind = "hashtag" if "/hashtag" in self._stream else "live"
        access = get_nested(instance, "configuration", "timelines_access", f"{kind}_feeds")
        origins = ("local", "remote")
        wanted = [origin for origin in origins if self._stream.endswith(f"/{origin}")] or origins
        if disabled := [origin for origin in wanted if get_nested(access, origin) == "disabled"]:
            context.warn_once(
                f"{self._host} has disabled its {kind} feed of {' and '.join(disabled)} posts. "
                "It sends them only if your account's role may view live and topic feeds: ask "
                "its administrator for that permission, or read another server."
            )

    def _advertised_origin(self, instance: Any) -> str:
        advertised = get_nested(instance, "configuration", "urls", "streaming")
        if not advertised:
            return f"{self._scheme}://{self._host}"
        try:
            parts = parse_url(
                re.sub("^ws", "http", str(advertised)), "", ("https", self._scheme), ""
            )
        except UsageError:
            parts = None
        if not parts or not (parts.scheme == "https" or is_loopback(parts.hostname)):
            raise FeedRefusedError("it names no streaming host that would keep the token secret")
        return f"{parts.scheme}://{parts.netloc}"

    async def _backfill(self, context: FeedContext, headers: dict[str, str]) -> float:
        """Fetch the missed posts. Return 0, or the seconds to wait before fetching the rest."""
        if context.cursor is None:
            context.put([], "")
            return 0
        if not context.cursor:
            context.report_gap("no post came before the break, so later ones cannot be asked for")
            return 0
        for pages in count():
            after = context.cursor
            query = urlencode({"limit": _PAGE_POSTS, "min_id": after})
            try:
                page = await self._get_json(self._timeline + query, context, headers)
            except FeedRefusedError as error:
                context.report_gap(f"when asked for the posts that were missed, {error}")
                return 0
            except RetriableFeedError as error:
                if not error.wait_secs:
                    raise
                return error.wait_secs
            newest_first = page if isinstance(page, list) else []
            if newest_first and pages == _MAX_PAGES:
                break
            self._put(context, [(b"update", status) for status in reversed(newest_first)])
            if context.cursor == after:
                return 0
            await context.wait_for_capacity()
        now = datetime.now(UTC)
        span = describe_span(now - timedelta(seconds=context.lag_secs or 0), now)
        context.report_gap(
            f"only the first {_MAX_PAGES * _PAGE_POSTS:,} missed posts were fetched, and not those "
            f"from {span}"
        )
        return 0

    def _put(
        self,
        context: FeedContext,
        messages: Sequence[tuple[bytes, Any]],
        *,
        keeps_cursor: bool = False,
    ) -> None:
        """With `keeps_cursor`, the posts after the cursor are left to a later backfill."""
        if not messages:
            return
        events: list[Event] = []
        uris, cursor = dict[str, str](), context.cursor
        for kind, content in messages:
            try:
                if kind == b"delete":
                    post_id = f"{self._host}/{content.decode().strip()}"
                    events.append(enforce_limits(Deletion(post_id, clamp_to_now(None))))
                elif kind == b"update":
                    local_id, uri, post = self._read(content)
                    if (len(local_id), local_id) > (len(cursor or ""), cursor or ""):
                        if keeps_cursor:
                            continue
                        cursor = local_id
                    context.lag_secs = time.time() - clamp_to_now(post.time).timestamp()
                    if any(uri in peer.recent_ids for peer in context.peers):
                        context.stats.repeats += 1
                    elif context.languages.accepts([post.language]):
                        events.append(post)
                        uris[post.id] = uri
            except ValueError as error:
                context.skip(error)
        # Separate background jobs announce a post and its deletion, so either may come first.
        events = context.filter_deleted(events)
        keys = (uris[e.id] if isinstance(e, Post) else deletion_key(e.id) for e in events)
        context.put(context.deduplicate(events, keys, time.time()), cursor)

    def _read(self, content: Any) -> tuple[str, str, Post]:
        status = decode_message(content) if isinstance(content, bytes) else content
        uri, (post,) = get_nested(status, "uri"), self._parser.events(status)
        if not (isinstance(uri, str) and isinstance(post, Post) and post.id and post.author):
            raise ValueError("it is not a status")
        changes = {
            "id": f"{self._host}/{post.id}",
            "time": clamp_to_now(post.time),
            "author": post.author if "@" in post.author else f"{post.author}@{self._host}",
            "feed": self.name,
            "repost_of": post.repost_of and f"{self._host}/{post.repost_of}",
        }
        return post.id, uri, msgspec.structs.replace(post, **changes)


def _paths(url: SplitResult) -> tuple[str, str, str]:
    """Return the feed name's suffix, the stream's path, and the timeline's URL prefix."""
    tag = quote(parse_qs(url.query).get("tag", [""])[0], safe="")
    match url.path.removeprefix(_STREAMING).strip("/").split("/"):
        case [""] | ["public"]:
            return "", f"{_STREAMING}/public", "/api/v1/timelines/public?"
        case ["public", "local" | "remote" as part]:
            return (
                f"/{part}",
                f"{_STREAMING}/public/{part}",
                f"/api/v1/timelines/public?{part}=true&",
            )
        case ["hashtag"] if tag:
            return (
                f"/tags/{tag}",
                f"{_STREAMING}/hashtag?tag={tag}",
                f"/api/v1/timelines/tag/{tag}?",
            )
    raise UsageError(
        f"End Mastodon's address with its host, or with {_STREAMING}/ and then public/local, "
        "public/remote or hashtag?tag=NAME."
    )
