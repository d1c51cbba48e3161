"""Reads posts from files, patterns and pipes, as one stream in time order."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, pairwise
from zlib import crc32

import msgspec

from rainband.connectors.posts.detection import ReadOptions
from rainband.connectors.posts.ids import IdClashes
from rainband.connectors.posts.parser import PostParser, scan_if_in_order
from rainband.connectors.posts.post import Event, Post
from rainband.connectors.posts.sorter import EventSorter
from rainband.formats.inputs import DamagedInputError, InputFile, find_inputs
from rainband.fs import PathOrUrl

IdSequences = dict[int, str]
"""Maps the checksum of a file's first post to the prefix for that file's row-number ids."""

_FIRST_IDS = "0", "1"

log = logging.getLogger(__name__)

_MAX_LOGGED_BAD_RECORDS = 20
_ORDER_CHECK_TIMES = 500
_JITTER = timedelta(seconds=30)


@dataclass
class PostInput:
    source: InputFile
    id_prefix: str
    """The prefix of the ids that are generated for posts without one."""
    events: int = 0
    """How many leading events to skip. Reading advances this to the input's total."""


class PostReader:
    """Yields the files' posts and deletions in time order, then those of pipes as they arrive.

    Iterating raises `DamagedInputError` at the end if an input was truncated or corrupt.

    Args:
        inputs: Paths, HDFS URLs, glob patterns, or "-" for standard input.
    """

    def __init__(self, *inputs: PathOrUrl | PostInput, options: ReadOptions | None = None) -> None:
        found = find_inputs(item for item in inputs if not isinstance(item, PostInput))
        self._named = [PostInput(item, item.name if len(found) > 1 else "") for item in found]
        self._given = [item for item in inputs if isinstance(item, PostInput)]
        self.sources = [item.source for item in self._named + self._given]
        self.bad_records = 0
        self.unusable_times = 0
        self.total: int | None = None
        """How many events the files hold, once they have all been read."""
        self.id_sequences: IdSequences = {}
        self.earlier_ids = b""
        """What `id_clashes` saved in an earlier run."""
        self.id_clashes = IdClashes()
        self._options = options or ReadOptions()
        self._damage: list[str] = []

    def __iter__(self) -> Iterator[Event]:
        return chain.from_iterable(self.blocks())

    def blocks(self) -> Iterator[list[Event]]:
        """Yield the same events in lists, without waiting for a pipe to fill a list."""
        inputs = [*map(replace, self._named), *self._given]
        files = [item for item in inputs if not item.source.is_pipe]
        pipes = [item for item in inputs if item.source.is_pipe]
        blocks = chain.from_iterable(map(self._blocks_of, files))
        self.id_clashes = IdClashes(self.earlier_ids)
        scan = scan_if_in_order([item.source for item in files], self._options)
        self.total = None if scan is None else scan.records - sum(item.events for item in files)
        if scan and scan.has_rising_ids and not pipes:
            self.id_clashes.expect_distinct_ids()
        if self.total is None:
            with closing(EventSorter()) as sorter:
                for block in blocks:
                    sorter.add(block)
                self.total = sorter.count
                yield from sorter.blocks()
        else:
            yield from blocks
        for pipe in pipes:
            yield from _warn_if_unordered(pipe.source, self._blocks_of(pipe))
        if self._damage:
            raise DamagedInputError("\n".join(self._damage))

    def _blocks_of(self, post_input: PostInput) -> Iterator[list[Event]]:
        parser = PostParser(post_input.source, self._options, post_input.id_prefix, self._skip)
        seen = 0
        try:
            blocks = _prefix_row_ids(parser.blocks(), self.id_sequences, post_input.id_prefix)
            for block in self.id_clashes.resolve(blocks):
                unread, seen = block[post_input.events - seen :], seen + len(block)
                post_input.events += len(unread)
                if unread:
                    yield unread
        except DamagedInputError as error:
            self._damage.append(str(error))
        self.unusable_times += parser.times.unusable

    def _skip(self, location: str, reason: str) -> None:
        self.bad_records += 1
        if self.bad_records <= _MAX_LOGGED_BAD_RECORDS:
            log.warning("%s: skipped, because %s.", location, reason)


def _prefix_row_ids(
    blocks: Iterator[list[Event]], id_sequences: IdSequences, prefix: str
) -> Iterator[list[Event]]:
    """Prefix the ids of a file that numbers its own rows, so that they do not look like duplicates.

    The first such file keeps its ids. Two exports that begin with the same post share a prefix.
    """
    first_block = next(blocks, [])
    first, blocks = first_block[0] if first_block else None, chain([first_block], blocks)
    if isinstance(first, Post) and first.id in _FIRST_IDS:
        file_prefix = id_sequences.setdefault(
            crc32(first.text.encode()), prefix if id_sequences else ""
        )
        if file_prefix:
            blocks = ([_with_id_prefix(file_prefix, event) for event in block] for block in blocks)
    yield from blocks


def _with_id_prefix(prefix: str, event: Event) -> Event:
    return (
        msgspec.structs.replace(event, id=f"{prefix}#{event.id}") if event.id.isdecimal() else event
    )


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
