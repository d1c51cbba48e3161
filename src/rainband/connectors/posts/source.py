"""Flow sources for files and pipes of posts. All but `read_posts` yield record batches."""

import logging
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from rainband.connectors.posts.deletions import PipedDeletions
from rainband.connectors.posts.detection import ReadOptions
from rainband.connectors.posts.files import PostFiles
from rainband.connectors.posts.parser import ParserContext
from rainband.connectors.posts.position import check_overlap, extend_time_index
from rainband.connectors.posts.post import MAX_BATCH_EVENTS, Event, RecordBatch
from rainband.connectors.posts.reader import damage_error, pipe_batches
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading, Reject, Source
from rainband.formats.inputs import InputFile, find_inputs
from rainband.fs import Location, PathOrUrl

log = logging.getLogger(__name__)


def read_posts(*paths: PathOrUrl, options: ReadOptions | None = None) -> Source[Event]:
    """Read the events that a `PostReader` would yield. A later run reads only what is new."""
    files = find_inputs(paths)
    for pipe in (item for item in files if item.is_pipe):
        raise UsageError(f"read_posts cannot read {pipe.name}: save it, and name the file.")
    source: Source[Any] = _PostEventSource(
        files, options or ReadOptions(), dedup_events=sys.maxsize
    )
    return source


class PostFileSource(Source[RecordBatch]):
    """Reads the files' events in time order. A later run on the state reads only what is new."""

    kind = "files of posts"

    def __init__(
        self, inputs: Sequence[InputFile], options: ReadOptions, dedup_events: int
    ) -> None:
        """Ignore any pipes. The flow drops duplicates among the last `dedup_events` posts."""
        self._inputs, self._options = [item for item in inputs if not item.is_pipe], options
        self._is_only_input, self._dedup_events = len(inputs) == 1, dedup_events
        self._files: PostFiles | None = None
        self._events_read = 0

    def read(self, reading: Reading) -> Iterator[Chunk]:
        files = self._files = PostFiles(
            self._inputs, self._options, reading.position, is_only_input=self._is_only_input
        )
        emitted, is_checked, self._events_read = files.position, False, 0
        with closing(files.batches()) as batches:
            for batch in batches:
                if batch and not (is_checked or files.position.taken):
                    check_overlap(files.position.time_index, batch, self._dedup_events)
                    is_checked = True
                for part in _parts(batch, reading):
                    index = extend_time_index(files.position.time_index, part, self._dedup_events)
                    taken = files.position.taken + len(part)
                    emitted = files.position = replace(
                        files.position, taken=taken, time_index=index
                    )
                    self._events_read += len(part)
                    size = sum(map(len, part.columns.texts))
                    yield Chunk([part], emitted.as_plain(), len(part), size)
        if self._inputs and files.position != emitted:
            yield Chunk([], files.position.as_plain())
        reading.failure = damage_error(files.context)
        if reading.position and self._inputs and not files.has_read:
            log.info(
                "Nothing is new: this state has read these files already. "
                "To read them again, use another --state."
            )

    def metrics(self) -> Mapping[str, Any]:
        if not (files := self._files) or not self._inputs:
            return {}
        return {
            **_problems(files.context),
            "bytes read": files.bytes_read,
            "events read": files.skipped + self._events_read,
            "events": files.total,
        }

    def local_files(self) -> Sequence[Location]:
        return [item.path for item in self._inputs if item.path]


class PostPipeSource(Source[RecordBatch]):
    """Reads the pipes' events as they arrive.

    The position counts the runs that had any. After a deletion, it is a pair of that count and the
    recent deletions.
    """

    kind = "pipes of posts"

    def __init__(
        self, inputs: Sequence[InputFile], options: ReadOptions, *, is_resumable: bool
    ) -> None:
        """Ignore the inputs that are not pipes."""
        self._inputs = [item for item in inputs if item.is_pipe]
        self._context = ParserContext(options)
        self._is_only_input = len(inputs) == 1 and not is_resumable
        self.can_rewind = not self._inputs

    def read(self, reading: Reading) -> Iterator[Chunk]:
        position = reading.position or 0
        runs, saved = (position, None) if isinstance(position, int) else position
        run, deletions = runs + 1, PipedDeletions(saved)
        pipes = {self._id_prefix(pipe, run): pipe for pipe in self._inputs}
        with closing(pipe_batches(pipes, self._context, deletions)) as batches:
            for batch in batches:
                position = (run, deletions.saved) if deletions.saved else run
                yield Chunk(
                    batch.packed, position if batch else None, len(batch), len(batch.packed)
                )
        reading.failure = damage_error(self._context)

    def decode(self, records: bytes, reject: Reject) -> list[RecordBatch]:
        return [RecordBatch(records)]

    def metrics(self) -> Mapping[str, Any]:
        return _problems(self._context)

    def check_for_cluster(self) -> None:
        for pipe in self._inputs:
            raise UsageError(f"A cluster cannot read {pipe.name}: save it, and name the file.")

    def _id_prefix(self, pipe: InputFile, run: int) -> str:
        if run > 1:
            return f"{pipe.name}({run})"
        return "" if self._is_only_input else pipe.name


class _PostEventSource(PostFileSource):
    def decode(self, records: Any, reject: Reject) -> list[Event]:
        return [event for batch in records for event in batch.events]


def _parts(batch: RecordBatch, reading: Reading) -> Iterator[RecordBatch]:
    """Split a batch evenly, into parts no longer than the flow wants at the time."""
    begin = 0
    while rest := len(batch) - begin:
        parts = math.ceil(rest / min(reading.length, MAX_BATCH_EVENTS))
        yield batch[begin : (begin := begin + math.ceil(rest / parts))]


def _problems(context: ParserContext) -> dict[str, int]:
    return {
        "bad records": context.bad_records,
        "unusable times": context.unusable_times,
        "empty texts": context.empty_texts,
        "inputs without authors": context.inputs_without_authors,
    }
