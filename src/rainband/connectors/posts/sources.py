"""Files and pipes of posts, as a flow's sources. Their records are pages."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

from rainband.connectors.files import sources as files
from rainband.connectors.files.sources import DamagedInputError
from rainband.connectors.posts import overlap
from rainband.connectors.posts.bookmark import Bookmark
from rainband.connectors.posts.formats import ReadOptions
from rainband.connectors.posts.page import PAGE_EVENTS, Page
from rainband.connectors.posts.post import Event
from rainband.connectors.posts.reader import Input, PostReader
from rainband.connectors.read_ahead import ReadAhead
from rainband.core.errors import UsageError
from rainband.core.places import Location
from rainband.flow.source import Chunk, Reading, Reject, Source

log = logging.getLogger(__name__)

_WAIT_SECS = 0.5


class _Posts(Source[Page]):
    def __init__(self, inputs: Sequence[files.Source], options: ReadOptions) -> None:
        self._inputs, self._options = inputs, options
        self._readers: list[PostReader] = []

    def metrics(self) -> Mapping[str, Any]:
        return {
            "bad records": sum(reader.bad_records for reader in self._readers),
            "unusable times": sum(reader.unusable_times for reader in self._readers),
        }

    def _new_reader(self, inputs: Sequence[Input]) -> PostReader:
        self._readers.append(PostReader(*inputs, options=self._options))
        return self._readers[-1]


class PostFiles(_Posts):
    """The files' events in time order. A later run on the same state reads only what is new."""

    kind = "files of posts"

    def __init__(self, inputs: Sequence[files.Source], options: ReadOptions, memory: int) -> None:
        """Pipes are left to `PostPipes`. The flow drops repeats among the latest `memory` posts."""
        super().__init__([each for each in inputs if not each.is_pipe], options)
        self._is_alone, self._memory = len(inputs) == 1, memory
        self._bookmark = Bookmark(None)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        self._readers, self._bookmark = [], (bookmark := Bookmark(reading.position))
        options, sources = self._options, list(self._inputs)
        order = repr((sorted(options.columns.items()), options.format, options.day_first))
        yield from self._read_round(bookmark.resume_round(sources, order), bookmark, reading)
        fresh = bookmark.begin_round(sources, order, is_alone=self._is_alone)
        yield from self._read_round(fresh, bookmark, reading)
        if reading.position and sources and not self._readers:
            log.info("Nothing is new: this state has read these files already.")

    def metrics(self) -> Mapping[str, Any]:
        if not self._readers:
            return {}
        reader = self._readers[-1]
        return {
            **super().metrics(),
            "bytes read": sum(source.bytes_read for source in reader.sources),
            "events read": self._bookmark.taken,
            "events": reader.total,
        }

    def local_files(self) -> Sequence[Location]:
        return [each.path for each in self._inputs if each.path]

    def _read_round(
        self, inputs: list[Input], bookmark: Bookmark, reading: Reading
    ) -> Iterator[Chunk]:
        if not inputs:
            return
        reader = self._new_reader(inputs)
        reader.numberings = bookmark.numberings
        blocks = _until_damage(reader, reading)
        remaining: Iterator[Event] = islice(chain.from_iterable(blocks), bookmark.taken, None)
        if not bookmark.taken:
            opening = list(islice(remaining, overlap.OPENING_EVENTS))
            overlap.refuse_forgotten(bookmark.trail, opening, self._memory)
            remaining = chain(opening, remaining)
        while events := list(islice(remaining, min(reading.length, PAGE_EVENTS))):
            bookmark.taken += len(events)
            bookmark.trail = overlap.extended(bookmark.trail, events, self._memory)
            page = Page(events)
            yield Chunk([page], bookmark.position, len(events), sum(map(len, page.columns.texts)))
        bookmark.end_round(inputs)
        yield Chunk([], bookmark.position)


class PostPipes(_Posts):
    """The pipes' events as they come. A position is how many runs have had any."""

    kind = "pipes of posts"

    def __init__(
        self, inputs: Sequence[files.Source], options: ReadOptions, *, is_resumable: bool
    ) -> None:
        """Files among the inputs are left to `PostFiles`."""
        super().__init__([each for each in inputs if each.is_pipe], options)
        self._is_alone = len(inputs) == 1 and not is_resumable
        self.can_rewind = not self._inputs

    def read(self, reading: Reading) -> Iterator[Chunk]:
        if not self._inputs:
            return
        run = (reading.position or 0) + 1
        reader = self._new_reader(
            [Input(each, self._id_prefix(each, run)) for each in self._inputs]
        )
        with closing(ReadAhead(reader.blocks(), PAGE_EVENTS)) as ahead:
            while not ahead.ended:
                events = ahead.take(_WAIT_SECS)
                packed = Page(events).packed
                yield Chunk(packed, run if events else None, len(events), len(packed))
        if isinstance(ahead.error, DamagedInputError):
            reading.failure = ahead.error
        elif ahead.error:
            raise ahead.error

    def decode(self, records: bytes, reject: Reject) -> list[Page]:
        return [Page(records)]

    def check_for_cluster(self) -> None:
        for pipe in self._inputs:
            raise UsageError(f"A cluster cannot read {pipe.name}: save it, and name the file.")

    def _id_prefix(self, pipe: files.Source, run: int) -> str:
        if run > 1:
            return f"{pipe.name}({run})"
        return "" if self._is_alone else pipe.name


def _until_damage(reader: PostReader, reading: Reading) -> Iterator[list[Event]]:
    try:
        yield from reader.blocks()
    except DamagedInputError as error:
        reading.failure = error
