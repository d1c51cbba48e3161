"""Any number of feeds as one source. They run on one thread, whether or not the flow is reading."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import msgspec

from rainband.connectors.feeds.feed import Feed, keep_following
from rainband.connectors.feeds.inbox import Inbox
from rainband.connectors.feeds.languages import Languages
from rainband.connectors.feeds.tap import Tally, Tap
from rainband.connectors.files.sources import DamagedInputError
from rainband.connectors.posts.page import PAGE_EVENTS
from rainband.connectors.posts.post import Event
from rainband.core.errors import UsageError
from rainband.core.places import Location
from rainband.flow.source import Chunk, Reading, Reject, Source

T = TypeVar("T")

_CLOSING_SECS = 5


class Feeds(Source[T]):
    """A position has each feed's by name, and keeps those of feeds that this run does not read."""

    kind = "feeds"

    def __init__(
        self, feeds: Sequence[Feed], languages: Iterable[str] = (), record_type: Any = Event
    ) -> None:
        self._feeds, self._languages, self._record_type = feeds, Languages(languages), record_type
        self._tallies: dict[str, Tally] = {}
        for feed in feeds:
            if feed.name in self._tallies:
                if ":" not in feed.name:  # It is named by its kind, whatever its address.
                    raise UsageError(f"A run takes one {feed.name} feed: leave the others out.")
                raise UsageError(f"The feed {feed.name} is named twice: leave one out.")
            self._tallies[feed.name] = Tally()
        self._taps: list[Tap] = []
        self.is_endless = any(feed.is_endless for feed in feeds)
        self.can_rewind = all(feed.can_rewind for feed in feeds)
        self.acknowledges = any(feed.acknowledges for feed in feeds)
        self.survives_restart = all(feed.can_rewind or feed.acknowledges for feed in feeds)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        if not self._feeds:
            return
        position, inbox = dict(reading.position or {}), Inbox()
        self._taps = taps = self._make_taps(position, inbox)
        on_saved: Callable[[], None] | None = None
        with _running(self._feeds, taps, inbox):
            while not inbox.has_ended:
                batches = inbox.take(min(reading.length, PAGE_EVENTS))
                reading.is_stalled = all(tap.down_since for tap in taps)
                position = position | {batch.feed: batch.position for batch in batches}
                for batch in batches:
                    on_saved = batch.on_saved or on_saved
                packed = tuple(batch.packed for batch in batches if batch.length)
                length = sum(batch.length for batch in batches)
                yield Chunk(packed, position, length, sum(map(len, packed)), on_saved)
        if isinstance(inbox.error, DamagedInputError) and not self.is_endless:
            reading.failure = inbox.error
        elif inbox.error:
            raise inbox.error

    def decode(self, records: Sequence[bytes], reject: Reject) -> list[T]:
        decoded: list[T] = []
        for packed in records:
            decoded += _decoder(self._record_type).decode(packed)
        return decoded

    def metrics(self) -> Mapping[str, Any]:
        if not self._taps:
            return {}
        return {
            "lag": {tap.name: tap.lag() for tap in self._taps},
            "bad records": sum(tally.bad_records for tally in self._tallies.values()),
            "repeats": sum(tally.repeats for tally in self._tallies.values()),
        }

    def local_files(self) -> Sequence[Location]:
        return [path for feed in self._feeds for path in feed.local_files()]

    def check_for_cluster(self) -> None:
        for feed in self._feeds:
            feed.check_for_cluster()

    def _make_taps(self, position: Mapping[str, Any], inbox: Inbox) -> list[Tap]:
        taps: dict[Feed, Tap] = {}
        for feed in self._feeds:
            saved, tally = position.get(feed.name), self._tallies[feed.name]
            taps[feed] = Tap(feed.name, feed.memory, saved, inbox, tally, self._languages)
        for feed, tap in taps.items():
            tap.peers = [taps[each] for each in taps if type(each) is type(feed) and each != feed]
        return list(taps.values())


@cache
def _decoder(record_type: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(list[record_type])


@contextmanager
def _running(feeds: Sequence[Feed], taps: Sequence[Tap], inbox: Inbox) -> Iterator[None]:
    async def follow_all() -> None:
        await asyncio.gather(*map(keep_following, feeds, taps))

    def run() -> None:
        error = None
        try:
            with runner:  # Its end cancels the feeds that outlast one which failed.
                loop.run_until_complete(following)
        except BaseException as caught:
            error = caught
        for tap in taps:
            tap.is_closed = True
        inbox.end(error)

    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    following = (loop := runner.get_loop()).create_task(follow_all())
    thread = threading.Thread(target=run, name="feeds", daemon=True)
    thread.start()
    try:
        yield
    finally:
        with suppress(RuntimeError):  # The loop has ended by itself.
            loop.call_soon_threadsafe(following.cancel)
        thread.join(_CLOSING_SECS)
