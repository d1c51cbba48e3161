"""Fills batches from a flow's sources.

Finite sources are read one after another, as they were declared, so their order is always the
same. Then the endless ones take turns.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from rainband.core.errors import RainbandError, UsageError
from rainband.flow.graph import Step
from rainband.flow.layout import Layout
from rainband.flow.operators.clock import Clock
from rainband.flow.operators.ends import Read, Tap
from rainband.flow.operators.event_time import SHORTEST_QUIET
from rainband.flow.operators.rows import Rows
from rainband.flow.runtime.blame import blaming
from rainband.flow.runtime.feeds import (
    DirectFeed,
    Feed,
    SpooledFeed,
    ThreadFeed,
    bytes_of,
    length_of,
)
from rainband.flow.runtime.journal import Commit
from rainband.flow.runtime.messages import Delivery
from rainband.flow.source import Chunk, Passage, Reading, Source
from rainband.state.store import Store


class Haul(NamedTuple):
    deliveries: list[Delivery]
    records: int
    is_caught_up: bool
    """Whether the sources have nothing more, for no fault of theirs."""
    has_moved: bool
    """Whether any position changed, as it can with no records."""
    quiet: int = 0
    """Instead of records, a silence in a source's history, in microseconds."""


class Intake:
    def __init__(
        self,
        layout: Layout,
        store: Store,
        wake: Callable[[], None],
        most_bytes: int,
        lasting_store: Store | None = None,
    ) -> None:
        """`lasting_store` is the same store if it outlives the run, but waits for the disk."""
        self.positions: dict[str, Any] = {}
        self.silence = 0
        self.failure: RainbandError | None = None
        self._store, self._wake, self._most_bytes = store, wake, most_bytes
        sources = [(step, read.source) for step, read in layout.of_type(Read)]
        if lasting_store is None and any(source.acknowledges for _, source in sources):
            raise UsageError(
                "This flow tells its senders that their input is safe, which a temporary state "
                "cannot make true: add --state FOLDER."
            )
        self._lasting_store = lasting_store or store
        self._sources = sorted(sources, key=lambda each: each[1].is_endless)
        self._unfinished = deque(self._sources)
        self._taps: dict[int, list[int]] = defaultdict(list)
        for step, tap in layout.of_type(Tap):
            self._taps[tap.read].append(step.number)
        # A silence is the whole flow's, so it has no place in the history of one among several.
        self._minds_silence = len(sources) == 1 and any(layout.of_type(Clock))
        self._held: Chunk | None = None
        """One that waits for the silence before it to pass."""
        self._feeds: dict[str, Feed] = {}
        self._spools: dict[str, SpooledFeed] = {}
        self._spooled: dict[str, int] = {}
        self._attempt = 0

    @property
    def has_ended(self) -> bool:
        return not self._unfinished

    @property
    def spooled(self) -> dict[str, int]:
        """By source, how many chunks have been taken from its spool."""
        return self._spooled | {name: spool.taken for name, spool in self._spools.items()}

    def metrics(self) -> dict[str, Any]:
        """By source, for those that have any."""
        found = ((step.title.name, source.metrics()) for step, source in self._sources)
        return {name: dict(metrics) for name, metrics in found if metrics}

    def rewind(self, attempt: int, commit: Commit) -> None:
        self._close_feeds()
        self._attempt, self._unfinished = attempt, deque(self._sources)
        self.positions, self._spooled = dict(commit.positions), dict(commit.spooled)
        self.silence, self._held = commit.silence, None
        for name in self._spools:
            self._rewind_spool(name)

    def take(self, length: int) -> Haul:
        """Up to about `length` records, from one source."""
        is_caught_up, has_moved = True, False
        for _ in range(len(self._unfinished)):
            step, source = self._unfinished[0]
            with blaming(step.title):
                feed = self._feed(step, source, length)
                haul = self._fill(step, source, feed, length)
            is_caught_up &= haul.is_caught_up and not (
                feed.reading.is_stalled or feed.reading.is_behind
            )
            has_moved |= haul.has_moved
            if feed.has_ended:
                self.failure = self.failure or feed.reading.failure
                self._unfinished.popleft()
            elif source.is_endless:
                self._unfinished.rotate(-1)
            if haul.deliveries or haul.quiet or not (feed.has_ended or source.is_endless):
                return haul._replace(is_caught_up=is_caught_up, has_moved=has_moved)
        return Haul([], 0, is_caught_up, has_moved)

    def note_quiet(self, quiet: int) -> None:
        """That of a batch which had no records."""
        if self._minds_silence:
            self.silence += quiet

    def release(self, commit: Commit) -> list[str]:
        """The spooled entries that this commit makes needless."""
        spools = self._spools.items()
        return [
            each for name, spool in spools for each in spool.release(commit.spooled.get(name, 0))
        ]

    def close(self) -> None:
        self._close_feeds()
        for spool in self._spools.values():
            spool.close()

    def _close_feeds(self) -> None:
        while self._feeds:
            self._feeds.popitem()[1].close()

    def _feed(self, step: Step, source: Source[Any], length: int) -> Feed:
        name = step.title.name
        if feed := self._feeds.get(name) or self._spools.get(name):
            return feed

        def open_feed(position: Any) -> Feed:
            reading = Reading(position, length, is_tapped=bool(self._taps[step.number]))
            if source.may_block:
                return ThreadFeed(source, reading, self._wake)
            return DirectFeed(source, reading)

        # An earlier run on this state may have read from a pipe, and left chunks in the spool.
        store = self._lasting_store if source.acknowledges else self._store
        spool = SpooledFeed(store, name, open_feed)
        if source.can_rewind and spool.is_empty:
            return self._feeds.setdefault(name, open_feed(self.positions.get(name)))
        self._spools[name] = spool
        self._rewind_spool(name)
        return spool

    def _rewind_spool(self, name: str) -> None:
        self._spools[name].rewind(
            self._attempt, self._spooled.get(name, 0), self.positions.get(name)
        )

    def _fill(self, step: Step, source: Source[Any], feed: Feed, length: int) -> Haul:
        name, contents, tapped = step.title.name, list[Any](), list[Delivery]()
        before, records, size = self.positions.get(name), 0, 0
        is_plain = type(source).decode is Source.decode
        feed.reading.length = length
        while has_room := records < length and size < self._most_bytes:
            if not (chunk := self._next_chunk(feed)):
                break
            tapped += self._for_taps(step, chunk)
            if chunk.position is not None:
                self.positions[name] = chunk.position
            if not length_of(chunk):
                break
            records, size, self.silence = records + length_of(chunk), size + bytes_of(chunk), 0
            if not (is_plain and isinstance(chunk.records, list)):
                contents.append(chunk.records)
            elif contents and isinstance(contents[-1], list):
                contents[-1] += chunk.records
            else:
                contents.append(list(chunk.records))
        deliveries = [Delivery(step.number, 0, Rows(each)) for each in contents] + tapped
        has_moved = bool(records) or self.positions.get(name) != before
        if self._held:
            quiet = 0 if deliveries else self._held.silence - self.silence
            return Haul(deliveries, records, False, has_moved, quiet)
        return Haul(deliveries, records, has_room and not feed.has_ended, has_moved)

    def _next_chunk(self, feed: Feed) -> Chunk | None:
        chunk, self._held = self._held or feed.take(), None
        if chunk and self._minds_silence and chunk.silence > self.silence:
            chunk, self._held = None, chunk
        return chunk

    def _for_taps(self, step: Step, chunk: Chunk) -> list[Delivery]:
        if not (taps := self._taps[step.number]) or chunk.is_history:
            return []
        before = self.positions.get(step.title.name)
        after = before if chunk.position is None else chunk.position
        if not length_of(chunk) and after == before:
            return []
        records = chunk.records if length_of(chunk) else None
        silence = self.silence if length_of(chunk) and self.silence >= SHORTEST_QUIET else 0
        passage = Passage(before, after, records, chunk.originals, silence)
        return [Delivery(tap, 0, Rows(passage)) for tap in taps]
