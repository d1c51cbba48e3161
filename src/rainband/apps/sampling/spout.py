"""The source spouts."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from rainband import Spout, Stream
from rainband.apps.sampling.readers import (
    DeletedPosts,
    InputReader,
    RowBatch,
    create_reader,
    now_micros,
)
from rainband.apps.sampling.run import ENDED, POSITIONS, SCHEMAS, SampleRun
from rainband.apps.sampling.schemas import RowSchema
from rainband.core.errors import RainbandError
from rainband.core.settings import BATCH_SIZE, FRAME_SIZE, MAX_PENDING
from rainband.flow.runtime.source_reader import (
    ChunkFetcher,
    DirectFetcher,
    ThreadFetcher,
    chunk_length,
)
from rainband.flow.source import Reading

_BEGUN = "begun"
_SAVE_SECS = 1


@dataclass
class _PendingChunk:
    """A chunk's. Its `place` is the source's position after it, and the rows by then."""

    unacked: int
    place: Any
    on_saved: Callable[[], None] | None


class _OpenInput:
    """One input that is being read."""

    def __init__(self, reader: InputReader, feed: ChunkFetcher) -> None:
        self.reader, self.feed = reader, feed
        self.unsent: deque[tuple[RowBatch | DeletedPosts, _PendingChunk]] = deque()
        self.unsettled: deque[_PendingChunk] = deque()
        self.in_flight = 0

    def has_more(self, reject: Callable[[object, str], None]) -> bool:
        """Whether there is something to send, after a look for the next chunk."""
        while not (self.unsent or self.feed.has_ended) and (chunk := self.feed.take()):
            made = list(self.reader.blocks(chunk.records, reject)) if chunk_length(chunk) else []
            progress = _PendingChunk(
                len(made), (chunk.position, {**self.reader.counts}), chunk.on_saved
            )
            if not made and self.unsettled and not self.unsettled[-1].unacked:
                self.unsettled.pop()
            self.unsettled.append(progress)
            self.unsent.extend((each, progress) for each in made)
            if not chunk_length(chunk) and self.reader.is_live:
                break
        # A deletion must not overtake its post.
        is_held = self.unsent and isinstance(self.unsent[0][0], DeletedPosts) and self.in_flight
        return bool(self.unsent) and not is_held

    def settled(self) -> Iterator[_PendingChunk]:
        while self.unsettled and not self.unsettled[0].unacked:
            yield self.unsettled.popleft()


class SourceSpout(Spout):
    """Each task reads its share of the inputs: the live ones side by side, and the others in turn.

    A position is saved only when all before it is acked, and so is safe in the memory. After a
    restart the rest comes again with the same hashes, which changes nothing.
    """

    outputs = ["block", Stream(["withdrawal"], "withdrawals"), Stream(["now"], "clock")]
    config = {FRAME_SIZE: 1, MAX_PENDING: 4}
    idle_secs = 0.02

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self._run = run = SampleRun.of(storm_conf)
        self._memory, tasks = run.open_memory(), self.tasks_of(self.component_name)
        self._index = tasks.index(self.task_id)
        readers = [
            create_reader(each, run.options) for each in run.inputs[self._index :: len(tasks)]
        ]
        self._saved, self._unsaved = self._memory.get_metadata(POSITIONS), dict[str, Any]()
        self._waiting = deque(each for each in readers if not each.is_live)
        self._taps = deque(self._open(each) for each in readers if each.is_live)
        self._sent: dict[int, tuple[_OpenInput, _PendingChunk]] = {}
        self._ids, self._saved_at = count(), 0.0
        self._noted_shapes: set[RowSchema] = set()

    def next_tuple(self) -> None:
        if self._waiting and all(tap.reader.is_live or tap.feed.has_ended for tap in self._taps):
            self._taps.append(self._open(self._waiting.popleft()))
        self._taps.rotate()
        for tap in list(self._taps):
            has_more = tap.has_more(self.reject)
            self._note_shapes(tap.reader.shapes)
            if has_more:
                self._send(tap)
                break
            self._settle(tap)
        if time.monotonic() > self._saved_at + _SAVE_SECS:
            self._save()
            self._report()
        if not (self._taps or self._waiting):
            self._save()
            self._memory.put_metadata(ENDED, {str(self._index): self._run.id})
            self.done()

    def ack(self, tup_id: int) -> None:
        if sent := self._sent.pop(tup_id, None):
            tap, progress = sent
            tap.in_flight -= 1
            progress.unacked -= 1
            self._settle(tap)

    def close(self) -> None:
        for tap in self._taps:
            tap.feed.close()
        self._save()
        self._memory.close()

    def _open(self, reader: InputReader) -> _OpenInput:
        key = str(reader.input.number)
        if reader.input.kind == "pipe":
            if key in self._memory.get_metadata(_BEGUN):
                raise RainbandError("A worker died with rows from a pipe in hand: run again.")
            self._memory.put_metadata(_BEGUN, {key: True})
        position, counts = self._saved.get(key, (None, {}))
        reader.counts.update(counts)
        reading = Reading(position, self.storm_conf.get(BATCH_SIZE) or reader.length)
        if reader.source.may_block:
            return _OpenInput(reader, ThreadFetcher(reader.source, reading, self.wake))
        return _OpenInput(reader, DirectFetcher(reader.source, reading))

    def _send(self, tap: _OpenInput) -> None:
        (item, progress), tup_id = tap.unsent.popleft(), next(self._ids)
        self._sent[tup_id] = tap, progress
        tap.in_flight += 1
        self.emit([item], tup_id, stream="withdrawals" if isinstance(item, DeletedPosts) else None)
        if isinstance(item, RowBatch):
            self.report_metric("rows", self.metrics.get("rows", 0) + len(item.positions))

    def _settle(self, tap: _OpenInput) -> None:
        for progress in tap.settled():
            if self._saved.get(key := str(tap.reader.input.number)) != progress.place:
                self._saved[key] = self._unsaved[key] = progress.place
            if progress.on_saved:
                progress.on_saved()
        if tap.feed.has_ended and not tap.unsettled and tap in self._taps:
            self._taps.remove(tap)
            tap.feed.close()
            self.wake()
            if tap.feed.reading.failure:
                raise tap.feed.reading.failure

    def _note_shapes(self, shapes: set[RowSchema]) -> None:
        if new := shapes - self._noted_shapes:
            self._memory.put_metadata(SCHEMAS, {str(each.id): tuple(each) for each in new})
            self._noted_shapes |= new

    def _save(self) -> None:
        if self._unsaved:
            self._memory.put_metadata(POSITIONS, self._unsaved)
        self._unsaved, self._saved_at = {}, time.monotonic()

    def _report(self) -> None:
        lags = (tap.reader.source.metrics().get("lag", {}) for tap in self._taps)
        if lag := {name: each for own in lags for name, each in own.items()}:
            self.report_metric("lag", lag)
        if self._run.options.window and any(tap.reader.follows_clock for tap in self._taps):
            self.emit([now_micros()], next(self._ids), stream="clock")
