"""Bluesky's posts, from either protocol version of Jetstream."""

import time
from collections.abc import Iterable, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Annotated, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from rainband.connectors.feeds.context import FeedContext, dedup_keys, describe_span
from rainband.connectors.feeds.feed import Feed, RetriableFeedError
from rainband.connectors.feeds.http import parse_url, status_error
from rainband.connectors.feeds.messages import MAX_NAME_LENGTH, MAX_URL_LENGTH
from rainband.connectors.feeds.source import FeedSource
from rainband.connectors.posts.post import MAX_TEXT_LENGTH, Deletion, Event, Post
from rainband.connectors.posts.services import BLUESKY_POST, withdraws_posts
from rainband.flow.source import Source

_YEARS = range(1971, 5000)
_MIN_TIME_CURSOR = 10**15  # A smaller cursor is a sequence number.

_Time = Annotated[datetime, msgspec.Meta(tz=True)]
_Number = Annotated[int, msgspec.Meta(ge=0, lt=_MIN_TIME_CURSOR)]
_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)]
_Key = Annotated[str, msgspec.Meta(max_length=MAX_URL_LENGTH // 2)]  # An id also holds a name.


_V2_PATH = "/xrpc/network.bsky.jetstream.subscribeEvents"
JETSTREAM = f"wss://jetstream.us-east.bsky.network{_V2_PATH}"

_REWIND_SECS = 10
"""How far to rewind a time cursor, since servers receive an event at slightly different times."""
_MAX_NORMAL_GAP_SECS = 2
_MAX_RESYNCS = 256
"""How many resyncs to remember. A server runs 16 repairs at once, and interleaves their posts."""
_MAX_WITHDRAWN = 256
"""How many inactive accounts to remember. Posts that were under way follow the notice closely."""


def read_bluesky(
    url: str = JETSTREAM, *, languages: Iterable[str] = (), silence_secs: float = 30
) -> Source[Event]:
    """Read every new post on Bluesky, and the deletions of posts and accounts.

    Args:
        url: A Jetstream server. A path that ends in /subscribe selects protocol version 1.
        languages: Codes such as "en". Posts that declare only others are dropped.
        silence_secs: The idle timeout: reconnect after this long without a message.
    """
    return FeedSource([BlueskyFeed(url, silence_secs)], languages)


class _JetstreamOffset(NamedTuple):
    """A message's offset in a server's stream. The old server has no sequence numbers."""

    seq: int | None
    time: datetime


class _BlueskyCursor(NamedTuple):
    host: str
    seq: int | None
    """Valid only on that host."""
    secs: float
    resyncs: Sequence[str] = ()
    """The author and revision of recent repository resyncs, which resend old posts."""
    withdrawn: Sequence[str] = ()
    """The latest accounts that were deleted, taken down or deactivated, and have not returned."""

    @property
    def offset(self) -> _JetstreamOffset:
        return _JetstreamOffset(self.seq, datetime.fromtimestamp(self.secs, UTC))


class BlueskyFeed(Feed):
    name = "bluesky"
    dedup_window = (30_000, 3 * _REWIND_SECS)

    def __init__(self, url: str = JETSTREAM, silence_secs: float = 30) -> None:
        parts = parse_url(url, "Jetstream", ("wss", "ws"), JETSTREAM)
        self._url = parts if parts.path.strip("/") else parts._replace(path=_V2_PATH)
        self._is_v2 = not self._url.path.rstrip("/").endswith("/subscribe")
        self._idle_timeout_secs = silence_secs
        self._origin: _JetstreamOffset | None = None
        """The offset of the first event, for a rollback before the first checkpoint."""

    async def follow(self, context: FeedContext) -> None:
        while True:
            await self._read_connection(context)
            await context.wait_for_capacity()

    async def _read_connection(self, context: FeedContext) -> None:
        """Read one connection. A normal return means to reconnect once the queue has capacity."""
        from websockets.exceptions import InvalidStatus

        from rainband.connectors.feeds.websocket import open_socket

        cursor = _BlueskyCursor(*context.cursor) if context.cursor else None
        if cursor and cursor.host != self._url.netloc:
            cursor = cursor._replace(seq=None)
        url = self._connection_url(self._start_cursor(cursor, context))
        try:
            socket = await open_socket(url)
        except InvalidStatus as error:
            response = error.response
            if cursor and cursor.seq is not None and b"CursorTooOld" in response.body:
                context.cursor = cursor._replace(seq=None)  # With a time, it starts at its oldest.
                return
            headers = {name.lower(): value for name, value in response.headers.raw_items()}
            raise status_error(self.name, response.status_code, headers) from None
        context.connected()
        decoder = _JetstreamDecoder(context, cursor, _requested_time(url), is_v2=self._is_v2)
        try:
            async with aclosing(socket.batches(context, self._idle_timeout_secs)) as batches:
                async for messages in batches:
                    is_first_batch = decoder.first is None
                    events = decoder.events(messages)
                    if is_first_batch and decoder.first:
                        self._check_first_event(context, cursor, decoder.first, decoder)
                    if last := decoder.last:
                        secs = last.time.timestamp()
                        context.lag_secs = time.time() - secs
                        unique = context.deduplicate(events, dedup_keys(events), secs)
                        remembered = tuple(decoder.resyncs), tuple(decoder.withdrawn)
                        context.put(unique, (self._url.netloc, last.seq, secs, *remembered))
        finally:
            socket.transport.abort()  # A closing handshake would wait behind all the unread data.

    def _start_cursor(self, cursor: _BlueskyCursor | None, context: FeedContext) -> int | None:
        """Return an inclusive start: a sequence number or Unix microseconds. None means now."""
        if cursor is None:
            return self._origin and (self._origin.seq or round(self._origin.time.timestamp() * 1e6))
        if cursor.seq is not None:
            return cursor.seq
        remembered_us = round(context.recent_ids.forgotten_until * 1e6) + 1
        last_us = round(cursor.secs * 1e6)
        return min(max(last_us - _REWIND_SECS * 10**6, remembered_us), last_us)

    def _connection_url(self, start: int | None) -> str:
        from rainband.connectors.feeds.websocket import MAX_MESSAGE_BYTES

        own_params: dict[str, object] = {
            "collections" if self._is_v2 else "wantedCollections": BLUESKY_POST,
            "maxMessageSizeBytes": MAX_MESSAGE_BYTES,
        }
        if start is not None:
            own_params["cursor"] = start
        user_params = [pair for pair in parse_qsl(self._url.query) if pair[0] not in own_params]
        return self._url._replace(query=urlencode([*user_params, *own_params.items()])).geturl()

    def _check_first_event(
        self,
        context: FeedContext,
        cursor: _BlueskyCursor | None,
        first: _JetstreamOffset,
        decoder: "_JetstreamDecoder",
    ) -> None:
        """Detect a gap. A server that has the cursor's event starts with it, or earlier."""
        if cursor is None:
            self._origin = self._origin or first
            return
        missing_secs = first.time.timestamp() - cursor.secs
        if cursor.seq is not None and first.seq is not None:
            step = first.seq - cursor.seq
            if step > 1 or _sign(step) != _sign(missing_secs):
                # One address may lead to several servers, each with its own sequence numbers.
                context.cursor = cursor._replace(seq=None)
                raise RetriableFeedError("it did not go on from the last event")
            return
        normal_secs = 0 if decoder.is_outdated else _MAX_NORMAL_GAP_SECS
        if missing_secs > normal_secs and not decoder.began_early:
            span = describe_span(cursor.offset.time, first.time)
            context.report_gap(f"the server no longer has the posts from {span}")


def _requested_time(url: str) -> datetime | None:
    """Return the time that the URL's cursor names, if it names a time."""
    with suppress(KeyError, ValueError, OverflowError, OSError):
        if (cursor := int(dict(parse_qsl(urlsplit(url).query))["cursor"])) >= _MIN_TIME_CURSOR:
            return datetime.fromtimestamp(cursor / 1e6, UTC)
    return None


class _JetstreamDecoder:
    """Decodes the messages of one connection, and drops those that were read before. Does no I/O.

    A server that is asked for a recent time starts at the beginning of its active segment, which
    may be an hour earlier. So the messages before `since` are dropped too.
    """

    def __init__(
        self,
        context: FeedContext,
        cursor: _BlueskyCursor | None,
        since: datetime | None,
        *,
        is_v2: bool,
    ) -> None:
        self.first: _JetstreamOffset | None = None
        self.last: _JetstreamOffset | None = None
        self.is_outdated = False
        """Whether the server reported that its history does not reach back to the cursor."""
        self.began_early = False
        self._context, self._is_v2, self._since = context, is_v2, since
        self._last_read = cursor.offset if cursor else None
        self.resyncs = dict.fromkeys(cursor.resyncs if cursor else ())
        self.withdrawn = dict.fromkeys(cursor.withdrawn if cursor else ())

    def events(self, messages: Iterable[bytes]) -> list[Event]:
        events: list[Event] = []
        languages, name = self._context.languages or None, self._context.name
        message: _MessageV1 | _Payload | None
        commit: _RepoCommit | None
        last = None
        for text in messages:
            try:
                if not self._is_v2:
                    message = _decode_v1(text)
                    commit = message.commit
                    time = datetime.fromtimestamp(message.time_us / 1e6, UTC)
                elif (message := _decode_v2(text).payload) and message.time:
                    commit, time = message, message.time
                    if time.year not in _YEARS:
                        raise ValueError("its time is out of range")
                    if message.sync:
                        _remember(self.resyncs, f"{message.did} {message.sync.rev}", _MAX_RESYNCS)
                else:
                    self.is_outdated |= message is not None and message.name == "OutdatedCursor"
                    continue
            except (ValueError, RecursionError) as error:
                self._context.skip(error)
                continue
            if self.first is None:
                if self._since and time < self._since:
                    self.began_early = True
                    self._context.stats.repeats += 1
                    continue
                self.first = _JetstreamOffset(message.seq, time)
            if self._last_read and self._is_repeat(self._last_read, message.seq, time):
                continue
            last, did = (message.seq, time), message.did
            if commit and commit.collection == BLUESKY_POST:
                uri, record = f"at://{did}/{BLUESKY_POST}/{commit.rkey}", commit.record
                if commit.operation == "create" and record and did not in self.withdrawn:
                    if (revision := f"{did} {commit.rev}") in self.resyncs:
                        _remember(self.resyncs, revision, _MAX_RESYNCS)
                        self._context.stats.repeats += 1
                    elif languages is None or languages.accepts(record.langs or ()):
                        link = f"https://bsky.app/profile/{did}/post/{commit.rkey}"
                        language = record.langs[0] if record.langs else None
                        events.append(Post(uri, record.text, time, did, name, link, language))
                elif commit.operation == "delete":
                    events.append(Deletion(uri, time))
            elif account := message.account:
                if not account.active and withdraws_posts(account.status):
                    _remember(self.withdrawn, did, _MAX_WITHDRAWN)
                    events.append(Deletion("", time, did))
                else:
                    self.withdrawn.pop(did, None)
        self.last = _JetstreamOffset(*last) if last else self.last
        return events

    def _is_repeat(self, last_read: _JetstreamOffset, seq: int | None, time: datetime) -> bool:
        """Also compare the time, since a rebuilt server may restart its sequence numbers."""
        if (
            seq is not None
            and last_read.seq is not None
            and seq <= last_read.seq
            and time <= last_read.time
        ):
            self._context.stats.repeats += 1
            return True
        self._last_read = None
        return False


class _PostRecord(msgspec.Struct, gc=False):
    text: Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)] = ""
    langs: list[_Name] | None = None


class _RepoCommit(msgspec.Struct, gc=False):
    rev: str = ""
    operation: str = ""
    collection: str = ""
    rkey: _Key = ""
    record: _PostRecord | None = None


class _AccountStatus(msgspec.Struct, gc=False):
    active: bool = True
    status: str | None = None


class _RepoSync(msgspec.Struct, gc=False):
    rev: _Name = ""


class _Payload(_RepoCommit, gc=False):
    did: _Name = ""
    seq: _Number | None = None
    time: _Time | None = None
    account: _AccountStatus | None = None
    sync: _RepoSync | None = None
    name: str | None = None


class _MessageV2(msgspec.Struct, gc=False):
    payload: _Payload | None = None


class _MessageV1(msgspec.Struct, gc=False):
    did: _Name
    time_us: Annotated[int, msgspec.Meta(gt=0, lt=10**17)]
    seq: _Number | None = msgspec.field(name="cursor", default=None)
    commit: _RepoCommit | None = None
    account: _AccountStatus | None = None


_decode_v1 = msgspec.json.Decoder(_MessageV1).decode
_decode_v2 = msgspec.json.Decoder(_MessageV2).decode


def _remember(recent: dict[str, None], key: str, capacity: int) -> None:
    """Add a key, and evict the least recently added key if there are too many."""
    recent.pop(key, None)
    recent[key] = None
    if len(recent) > capacity:
        del recent[next(iter(recent))]


def _sign(number: float) -> int:
    return (number > 0) - (number < 0)
