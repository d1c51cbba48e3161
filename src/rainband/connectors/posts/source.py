"""Reads on a thread of its own, so that all that comes meanwhile can be taken at once."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from rainband.connectors.posts import offsets as overlap
from rainband.connectors.posts.detection import ReadOptions
from rainband.connectors.posts.offsets import PostFileOffsets
from rainband.connectors.posts.post import MAX_BATCH_EVENTS, Event, RecordBatch
from rainband.connectors.posts.reader import PostInput, PostReader
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading, Reject, Source
from rainband.formats import inputs as files
from rainband.formats.inputs import DamagedInputError, find_inputs
from rainband.fs import Location, PathOrUrl

log = logging.getLogger(__name__)

_WAIT_SECS = 0.5


class _PostSource(Source[RecordBatch]):
    def __init__(self, inputs: Sequence[files.InputFile], options: ReadOptions) -> None:
        self._inputs, self._options = inputs, options
        self._readers: list[PostReader] = []

    def metrics(self) -> Mapping[str, Any]:
        return {
            "bad records": sum(reader.bad_records for reader in self._readers),
            "unusable times": sum(reader.unusable_times for reader in self._readers),
        }

    def _new_reader(self, inputs: Sequence[PostInput]) -> PostReader:
        self._readers.append(PostReader(*inputs, options=self._options))
        return self._readers[-1]


class PostFileSource(_PostSource):
    """The files' events in time order. A later run on the same state reads only what is new."""

    kind = "files of posts"

    def __init__(
        self, inputs: Sequence[files.InputFile], options: ReadOptions, memory: int
    ) -> None:
        """Pipes are left to `PostPipeSource`. The flow drops repeats among the latest `memory` posts."""
        super().__init__([each for each in inputs if not each.is_pipe], options)
        self._is_alone, self._memory = len(inputs) == 1, memory
        self._offsets = PostFileOffsets(None)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        self._readers, self._offsets = [], (offsets := PostFileOffsets(reading.position))
        options, sources = self._options, list(self._inputs)
        order = repr((sorted(options.columns.items()), options.format, options.day_first))
        yield from self._read_round(offsets.resume_round(sources, order), offsets, reading)
        fresh = offsets.begin_round(sources, order, is_alone=self._is_alone)
        yield from self._read_round(fresh, offsets, reading)
        if reading.position and sources and not self._readers:
            log.info("Nothing is new: this state has read these files already.")

    def metrics(self) -> Mapping[str, Any]:
        if not self._readers:
            return {}
        reader = self._readers[-1]
        return {
            **super().metrics(),
            "bytes read": sum(source.bytes_read for source in reader.sources),
            "events read": self._offsets.taken,
            "events": reader.total,
        }

    def local_files(self) -> Sequence[Location]:
        return [each.path for each in self._inputs if each.path]

    def _read_round(
        self, inputs: list[PostInput], offsets: PostFileOffsets, reading: Reading
    ) -> Iterator[Chunk]:
        if not inputs:
            return
        reader = self._new_reader(inputs)
        reader.id_sequences = offsets.id_sequences
        blocks = _until_damage(reader, reading)
        remaining: Iterator[Event] = islice(chain.from_iterable(blocks), offsets.taken, None)
        if not offsets.taken:
            opening = list(islice(remaining, overlap.OVERLAP_CHECK_EVENTS))
            overlap.check_overlap(offsets.time_index, opening, self._memory)
            remaining = chain(opening, remaining)
        while events := list(islice(remaining, min(reading.length, MAX_BATCH_EVENTS))):
            offsets.taken += len(events)
            offsets.time_index = overlap.extend_time_index(offsets.time_index, events, self._memory)
            page = RecordBatch(events)
            yield Chunk([page], offsets.position, len(events), sum(map(len, page.columns.texts)))
        offsets.end_round(inputs)
        yield Chunk([], offsets.position)


class PostPipeSource(_PostSource):
    """The pipes' events as they come. A position is how many runs have had any."""

    kind = "pipes of posts"

    def __init__(
        self, inputs: Sequence[files.InputFile], options: ReadOptions, *, is_resumable: bool
    ) -> None:
        """Files among the inputs are left to `PostFileSource`."""
        super().__init__([each for each in inputs if each.is_pipe], options)
        self._is_alone = len(inputs) == 1 and not is_resumable
        self.can_rewind = not self._inputs

    def read(self, reading: Reading) -> Iterator[Chunk]:
        if not self._inputs:
            return
        run = (reading.position or 0) + 1
        reader = self._new_reader(
            [PostInput(each, self._id_prefix(each, run)) for each in self._inputs]
        )
        with closing(_ReadAhead(reader.blocks(), MAX_BATCH_EVENTS)) as ahead:
            while not ahead.ended:
                events = ahead.take(_WAIT_SECS)
                packed = RecordBatch(events).packed
                yield Chunk(packed, run if events else None, len(events), len(packed))
        if isinstance(ahead.error, DamagedInputError):
            reading.failure = ahead.error
        elif ahead.error:
            raise ahead.error

    def decode(self, records: bytes, reject: Reject) -> list[RecordBatch]:
        return [RecordBatch(records)]

    def check_for_cluster(self) -> None:
        for pipe in self._inputs:
            raise UsageError(f"A cluster cannot read {pipe.name}: save it, and name the file.")

    def _id_prefix(self, pipe: files.InputFile, run: int) -> str:
        if run > 1:
            return f"{pipe.name}({run})"
        return "" if self._is_alone else pipe.name


def _until_damage(reader: PostReader, reading: Reading) -> Iterator[list[Event]]:
    try:
        yield from reader.blocks()
    except DamagedInputError as error:
        reading.failure = error


def read_posts(*paths: PathOrUrl, options: ReadOptions | None = None) -> Source[Event]:
    """The posts and deletions that a `PostReader` gives. A later run reads only what is new."""
    files = find_inputs(paths)
    for pipe in (each for each in files if each.is_pipe):
        raise UsageError(f"read_posts cannot read {pipe.name}: save it, and name the file.")
    source: Source[Any] = _PostEventSource(files, options or ReadOptions(), memory=sys.maxsize)
    return source


class _PostEventSource(PostFileSource):
    def decode(self, records: Any, reject: Reject) -> list[Event]:
        return [event for page in records for event in page.events]


T = TypeVar("T")


class _ReadAhead(Generic[T]):
    """Holds about `capacity` items, and then the thread waits for them to be taken."""

    def __init__(self, blocks: Iterable[list[T]], capacity: int) -> None:
        self.ended = False
        """Whether all has been taken."""
        self.error: Exception | None = None
        """What ended the reading, if it failed."""
        self._capacity = capacity
        self._items: list[T] = []
        self._reading = True
        self._changed = threading.Condition()
        # A daemon, because nothing can interrupt a read from a pipe.
        threading.Thread(target=self._read, args=[blocks], daemon=True).start()

    def take(self, wait_secs: float) -> list[T]:
        """All that has been read since the last call. If that is nothing, it waits a while."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or not self._reading, wait_secs)
            items, self._items = self._items, []
            self.ended = not self._reading
            self._changed.notify_all()
        return items

    def close(self) -> None:
        with self._changed:
            self._reading = False
            self._changed.notify_all()

    def _read(self, blocks: Iterable[list[T]]) -> None:
        try:
            for block in blocks:
                with self._changed:
                    self._items += block
                    self._changed.notify_all()
                    while self._reading and len(self._items) >= self._capacity:
                        self._changed.wait()
                    if not self._reading:
                        return
        except Exception as error:
            self.error = error
        finally:
            self.close()
