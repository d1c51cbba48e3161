"""Flow sources for files and pipes of posts. All but `read_posts` yield record batches."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from rainband.connectors.posts.detection import ReadOptions
from rainband.connectors.posts.offsets import (
    OVERLAP_CHECK_EVENTS,
    PostFileOffsets,
    check_overlap,
    extend_time_index,
)
from rainband.connectors.posts.post import MAX_BATCH_EVENTS, Event, RecordBatch
from rainband.connectors.posts.reader import PostInput, PostReader
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading, Reject, Source
from rainband.formats.inputs import DamagedInputError, InputFile, find_inputs
from rainband.fs import Location, PathOrUrl

log = logging.getLogger(__name__)

_WAIT_SECS = 0.5

T = TypeVar("T")


def read_posts(*paths: PathOrUrl, options: ReadOptions | None = None) -> Source[Event]:
    """Read the events that a `PostReader` would yield. A later run reads only what is new."""
    files = find_inputs(paths)
    for pipe in (item for item in files if item.is_pipe):
        raise UsageError(f"read_posts cannot read {pipe.name}: save it, and name the file.")
    source: Source[Any] = _PostEventSource(
        files, options or ReadOptions(), dedup_events=sys.maxsize
    )
    return source


class _PostSource(Source[RecordBatch]):
    def __init__(self, inputs: Sequence[InputFile], options: ReadOptions) -> None:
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
    """Reads the files' events in time order. A later run on the state reads only what is new."""

    kind = "files of posts"

    def __init__(
        self, inputs: Sequence[InputFile], options: ReadOptions, dedup_events: int
    ) -> None:
        """Ignore any pipes. The flow drops duplicates among the last `dedup_events` posts."""
        super().__init__([item for item in inputs if not item.is_pipe], options)
        self._is_only_input, self._dedup_events = len(inputs) == 1, dedup_events
        self._offsets = PostFileOffsets(None)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        self._readers, self._offsets = [], (offsets := PostFileOffsets(reading.position))
        options, sources = self._options, list(self._inputs)
        options_key = repr((sorted(options.columns.items()), options.format, options.day_first))
        options_key += options.sheet or ""
        yield from self._read_round(offsets.resume_round(sources, options_key), offsets, reading)
        new_inputs = offsets.begin_round(sources, options_key, is_only_input=self._is_only_input)
        yield from self._read_round(new_inputs, offsets, reading)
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
        return [item.path for item in self._inputs if item.path]

    def _read_round(
        self, inputs: list[PostInput], offsets: PostFileOffsets, reading: Reading
    ) -> Iterator[Chunk]:
        if not inputs:
            return
        reader = self._new_reader(inputs)
        reader.id_sequences, reader.earlier_ids = offsets.id_sequences, offsets.earlier_ids
        blocks = _until_damage(reader, reading)
        remaining: Iterator[Event] = islice(chain.from_iterable(blocks), offsets.taken, None)
        if not offsets.taken:
            first_events = list(islice(remaining, OVERLAP_CHECK_EVENTS))
            check_overlap(offsets.time_index, first_events, self._dedup_events)
            remaining = chain(first_events, remaining)
        while events := list(islice(remaining, min(reading.length, MAX_BATCH_EVENTS))):
            offsets.taken += len(events)
            offsets.time_index = extend_time_index(offsets.time_index, events, self._dedup_events)
            batch = RecordBatch(events)
            yield Chunk([batch], offsets.position, len(events), sum(map(len, batch.columns.texts)))
        offsets.end_round(inputs)
        offsets.earlier_ids = reader.id_clashes.saved()
        yield Chunk([], offsets.position)


class PostPipeSource(_PostSource):
    """Reads the pipes' events as they arrive. The position counts the runs that had any."""

    kind = "pipes of posts"

    def __init__(
        self, inputs: Sequence[InputFile], options: ReadOptions, *, is_resumable: bool
    ) -> None:
        """Ignore the inputs that are not pipes."""
        super().__init__([item for item in inputs if item.is_pipe], options)
        self._is_only_input = len(inputs) == 1 and not is_resumable
        self.can_rewind = not self._inputs

    def read(self, reading: Reading) -> Iterator[Chunk]:
        if not self._inputs:
            return
        run = (reading.position or 0) + 1
        reader = self._new_reader(
            [PostInput(item, self._id_prefix(item, run)) for item in self._inputs]
        )
        with closing(_ReadAhead(reader.blocks(), MAX_BATCH_EVENTS)) as read_ahead:
            while not read_ahead.ended:
                events = read_ahead.take(_WAIT_SECS)
                packed = RecordBatch(events).packed
                yield Chunk(packed, run if events else None, len(events), len(packed))
        if isinstance(read_ahead.error, DamagedInputError):
            reading.failure = read_ahead.error
        elif read_ahead.error:
            raise read_ahead.error

    def decode(self, records: bytes, reject: Reject) -> list[RecordBatch]:
        return [RecordBatch(records)]

    def check_for_cluster(self) -> None:
        for pipe in self._inputs:
            raise UsageError(f"A cluster cannot read {pipe.name}: save it, and name the file.")

    def _id_prefix(self, pipe: InputFile, run: int) -> str:
        if run > 1:
            return f"{pipe.name}({run})"
        return "" if self._is_only_input else pipe.name


def _until_damage(reader: PostReader, reading: Reading) -> Iterator[list[Event]]:
    try:
        yield from reader.blocks()
    except DamagedInputError as error:
        reading.failure = error


class _PostEventSource(PostFileSource):
    def decode(self, records: Any, reject: Reject) -> list[Event]:
        return [event for batch in records for event in batch.events]


class _ReadAhead(Generic[T]):
    """Reads on a background thread, so that all that has arrived can be taken at once.

    The thread blocks while about `capacity` items are buffered.
    """

    def __init__(self, blocks: Iterable[list[T]], capacity: int) -> None:
        self.ended = False
        """Whether the input has ended and every item has been taken."""
        self.error: Exception | None = None
        """The exception that stopped the thread, if any."""
        self._capacity = capacity
        self._items: list[T] = []
        self._reading = True
        self._changed = threading.Condition()
        # A daemon, because nothing can interrupt a read from a pipe.
        threading.Thread(target=self._read, args=[blocks], daemon=True).start()

    def take(self, wait_secs: float) -> list[T]:
        """Return the buffered items, waiting up to `wait_secs` if there are none."""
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
