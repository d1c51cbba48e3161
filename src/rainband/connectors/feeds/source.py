"""Combines any number of feeds into one source.

The feeds share one event loop thread, which runs whether or not the flow is reading.
"""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import msgspec

from rainband.connectors.feeds.context import FeedContext, FeedQueue, FeedStats
from rainband.connectors.feeds.feed import Feed, follow_with_retries
from rainband.connectors.feeds.languages import LanguageFilter
from rainband.connectors.posts.post import MAX_BATCH_EVENTS, Event
from rainband.core.errors import UsageError
from rainband.core.threads import in_thread
from rainband.flow.source import Chunk, Reading, Reject, Source
from rainband.formats.inputs import DamagedInputError
from rainband.fs import Location

T = TypeVar("T")

_CLOSE_TIMEOUT_SECS = 5


class FeedSource(Source[T]):
    """The position maps feed names to positions, and retains feeds that this run does not read."""

    kind = "feeds"

    def __init__(
        self, feeds: Sequence[Feed], languages: Iterable[str] = (), record_type: Any = Event
    ) -> None:
        self._feeds, self._record_type = feeds, record_type
        self._languages = LanguageFilter(languages)
        self._stats: dict[str, FeedStats] = {}
        for feed in feeds:
            if feed.name in self._stats:
                if ":" not in feed.name:  # Such a feed is named by its kind, not its address.
                    raise UsageError(f"A run takes one {feed.name} feed: leave the others out.")
                raise UsageError(f"The feed {feed.name} is named twice: leave one out.")
            self._stats[feed.name] = FeedStats()
        self._contexts: list[FeedContext] = []
        self.is_endless = any(feed.is_endless for feed in feeds)
        self.can_rewind = all(feed.can_rewind for feed in feeds)
        self.acknowledges = any(feed.acknowledges for feed in feeds)
        self.survives_restart = all(feed.can_rewind or feed.acknowledges for feed in feeds)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        if not self._feeds:
            return
        position, queue = dict(reading.position or {}), FeedQueue()
        self._contexts = contexts = self._make_contexts(position, queue)
        on_saved: Callable[[], None] | None = None
        with _run_feeds(self._feeds, contexts, queue):
            while not queue.has_ended:
                batches = queue.take(min(reading.length, MAX_BATCH_EVENTS))
                reading.is_stalled = all(context.down_since for context in contexts)
                has_new_feed = any(batch.feed not in position for batch in batches)
                position = position | {batch.feed: batch.position for batch in batches}
                for batch in batches:
                    on_saved = batch.on_saved or on_saved
                packed = tuple(batch.packed for batch in batches if batch.length)
                length = sum(batch.length for batch in batches)
                if has_new_feed and not self.can_rewind:
                    # The write-ahead log skips empty chunks, and a feed with no position would
                    # start afresh in the next run, without noticing its gap.
                    length = length or 1
                yield Chunk(packed, position, length, sum(map(len, packed)), on_saved)
        if isinstance(queue.error, DamagedInputError) and not self.is_endless:
            reading.failure = queue.error
        elif queue.error:
            raise queue.error

    def decode(self, records: Sequence[bytes], reject: Reject) -> list[T]:
        decoded: list[T] = []
        for packed in records:
            decoded += _decoder(self._record_type).decode(packed)
        return decoded

    def metrics(self) -> Mapping[str, Any]:
        if not self._contexts:
            return {}
        return {
            "lag": {context.name: context.lag() for context in self._contexts},
            "bad records": sum(stats.bad_records for stats in self._stats.values()),
            "repeats": sum(stats.repeats for stats in self._stats.values()),
        }

    def local_files(self) -> Sequence[Location]:
        return [path for feed in self._feeds for path in feed.local_files()]

    def check_for_cluster(self) -> None:
        for feed in self._feeds:
            feed.check_for_cluster()

    def _make_contexts(self, position: Mapping[str, Any], queue: FeedQueue) -> list[FeedContext]:
        contexts: dict[Feed, FeedContext] = {}
        for feed in self._feeds:
            saved, stats = position.get(feed.name), self._stats[feed.name]
            contexts[feed] = FeedContext(
                feed.name,
                feed.dedup_window,
                feed.max_silence_secs,
                saved,
                queue,
                stats,
                self._languages,
            )
        for feed, context in contexts.items():
            context.peers = [
                contexts[peer] for peer in contexts if type(peer) is type(feed) and peer != feed
            ]
        return list(contexts.values())


@cache
def _decoder(record_type: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(list[record_type])


class _FeedLoop(asyncio.SelectorEventLoop):
    """Resolves names on daemon threads.

    A lookup cannot be cancelled, and both a loop's close and the process's exit wait for the
    default executor. A name server that hangs would delay them until the lookup timed out.
    """

    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        return await in_thread(lambda: socket.getaddrinfo(*args, **kwargs))


@contextmanager
def _run_feeds(
    feeds: Sequence[Feed], contexts: Sequence[FeedContext], queue: FeedQueue
) -> Iterator[None]:
    async def follow_all() -> None:
        await asyncio.gather(*map(follow_with_retries, feeds, contexts))

    def run() -> None:
        error = None
        try:
            with runner:  # On exit it cancels the other feeds if one has failed.
                loop.run_until_complete(following)
        except BaseException as caught:
            error = caught
        for context in contexts:
            context.is_closed = True
        queue.end(error)

    runner = asyncio.Runner(loop_factory=_FeedLoop)
    following = (loop := runner.get_loop()).create_task(follow_all())
    thread = threading.Thread(target=run, name="feeds", daemon=True)
    thread.start()
    try:
        yield
    finally:
        with suppress(RuntimeError):  # The loop has ended by itself.
            loop.call_soon_threadsafe(following.cancel)
        thread.join(_CLOSE_TIMEOUT_SECS)
