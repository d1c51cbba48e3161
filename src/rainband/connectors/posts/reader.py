"""Reads posts from files, patterns and pipes, as one stream."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, pairwise
from zlib import crc32

import msgspec

from rainband.connectors.posts.detection import ReadOptions
from rainband.connectors.posts.parser import PostParser, count_if_in_order
from rainband.connectors.posts.post import Event, Post
from rainband.connectors.posts.sorter import EventSorter
from rainband.formats.inputs import DamagedInputError, InputFile, find_inputs
from rainband.fs import PathOrUrl

IdSequences = dict[int, str]
"""From the checksum of a first post's text, to the prefix of the ids that count on from it."""

_FIRST_IDS = "0", "1"


def _prefix_row_ids(
    blocks: Iterator[list[Event]], id_sequences: IdSequences, prefix: str
) -> Iterator[list[Event]]:
    """The first numbering stays as it is. Two exports that begin alike have the same one."""
    opening = next(blocks, [])
    first, blocks = opening[0] if opening else None, chain([opening], blocks)
    if isinstance(first, Post) and first.id in _FIRST_IDS:
        own = id_sequences.setdefault(crc32(first.text.encode()), prefix if id_sequences else "")
        if own:
            blocks = ([_with_id_prefix(own, event) for event in block] for block in blocks)
    yield from blocks


def _with_id_prefix(prefix: str, event: Event) -> Event:
    return (
        msgspec.structs.replace(event, id=f"{prefix}#{event.id}") if event.id.isdecimal() else event
    )


log = logging.getLogger(__name__)

_MAX_LOGGED_BAD_RECORDS = 20
_ORDER_CHECK_TIMES = 500
_JITTER = timedelta(seconds=30)


@dataclass
class PostInput:
    source: InputFile
    id_prefix: str
    """For posts that have no id."""
    events: int = 0
    """How many of its first events to pass over. Reading raises this to how many it has."""


class PostReader:
    """The files' posts and deletions in time order, and then those of any pipes as they come.

    Iterating raises `DamagedInputError` at the end if an input was cut short.

    Args:
        inputs: Paths, HDFS URLs, glob patterns, or "-" for standard input.
    """

    def __init__(self, *inputs: PathOrUrl | PostInput, options: ReadOptions | None = None) -> None:
        found = find_inputs(each for each in inputs if not isinstance(each, PostInput))
        self._named = [PostInput(each, each.name if len(found) > 1 else "") for each in found]
        self._given = [each for each in inputs if isinstance(each, PostInput)]
        self.sources = [each.source for each in self._named + self._given]
        self.bad_records = 0
        self.unusable_times = 0
        self.total: int | None = None
        """How many events the files hold, once they have all been read."""
        self.id_sequences: IdSequences = {}
        self._options = options or ReadOptions()
        self._damage: list[str] = []

    def __iter__(self) -> Iterator[Event]:
        return chain.from_iterable(self.blocks())

    def blocks(self) -> Iterator[list[Event]]:
        """The same events, in lists. None waits for a pipe to bring more."""
        inputs = [*map(replace, self._named), *self._given]
        files = [each for each in inputs if not each.source.is_pipe]
        pipes = [each for each in inputs if each.source.is_pipe]
        blocks = chain.from_iterable(map(self._blocks_of, files))
        records = count_if_in_order([each.source for each in files], self._options)
        self.total = records and records - sum(each.events for each in files)
        if self.total is None:
            with closing(EventSorter()) as order:
                for block in blocks:
                    order.add(block)
                self.total = order.count
                yield from order.blocks()
        else:
            yield from blocks
        for pipe in pipes:
            yield from _warn_if_unordered(pipe.source, self._blocks_of(pipe))
        if self._damage:
            raise DamagedInputError("\n".join(self._damage))

    def _blocks_of(self, given: PostInput) -> Iterator[list[Event]]:
        parser, seen = PostParser(given.source, self._options, given.id_prefix, self._skip), 0
        try:
            for block in _prefix_row_ids(parser.blocks(), self.id_sequences, given.id_prefix):
                fresh, seen = block[given.events - seen :], seen + len(block)
                given.events += len(fresh)
                if fresh:
                    yield fresh
        except DamagedInputError as error:
            self._damage.append(str(error))
        self.unusable_times += parser.times.unusable

    def _skip(self, place: str, reason: str) -> None:
        self.bad_records += 1
        if self.bad_records <= _MAX_LOGGED_BAD_RECORDS:
            log.warning("%s: skipped, because %s.", place, reason)


def _warn_if_unordered(pipe: InputFile, blocks: Iterator[list[Event]]) -> Iterator[list[Event]]:
    times: list[datetime] = []
    for block in blocks:
        yield block
        times += (event.time for event in block[:_ORDER_CHECK_TIMES] if event.time)
        if len(times) >= _ORDER_CHECK_TIMES:
            break
    steps = [later - earlier for earlier, later in pairwise(times)]
    if 4 * sum(step < -_JITTER for step in steps) > len(steps) or (
        times and times[-1] < times[0] - _JITTER
    ):
        log.warning(
            "%s is not in time order, so its first posts will be wrong: name the file instead, "
            "which is then sorted.",
            pipe.name,
        )
    yield from blocks
