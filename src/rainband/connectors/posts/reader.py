"""Reads posts from files, patterns and pipes, as one stream."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, pairwise

from rainband.connectors.files.sources import DamagedInputError, Source, find_sources
from rainband.connectors.posts.formats import ReadOptions
from rainband.connectors.posts.numberings import Numberings, kept_apart
from rainband.connectors.posts.ordering import TimeOrder
from rainband.connectors.posts.parsing import Parser
from rainband.connectors.posts.post import Event
from rainband.connectors.posts.tidy import count_if_in_order
from rainband.core.places import PathOrUrl

log = logging.getLogger(__name__)

REPORTED_BAD_RECORDS = 20
_JUDGED_TIMES = 500
_JITTER = timedelta(seconds=30)


@dataclass
class Input:
    source: Source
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

    def __init__(self, *inputs: PathOrUrl | Input, options: ReadOptions | None = None) -> None:
        found = find_sources(each for each in inputs if not isinstance(each, Input))
        self._named = [Input(each, each.name if len(found) > 1 else "") for each in found]
        self._given = [each for each in inputs if isinstance(each, Input)]
        self.sources = [each.source for each in self._named + self._given]
        self.bad_records = 0
        self.unusable_times = 0
        self.total: int | None = None
        """How many events the files hold, once they have all been read."""
        self.numberings: Numberings = {}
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
            with closing(TimeOrder()) as order:
                for block in blocks:
                    order.add(block)
                self.total = order.count
                yield from order.blocks()
        else:
            yield from blocks
        for pipe in pipes:
            yield from _warning_if_backwards(pipe.source, self._blocks_of(pipe))
        if self._damage:
            raise DamagedInputError("\n".join(self._damage))

    def _blocks_of(self, given: Input) -> Iterator[list[Event]]:
        parser, seen = Parser(given.source, self._options, given.id_prefix, self._skip), 0
        try:
            for block in kept_apart(parser.blocks(), self.numberings, given.id_prefix):
                fresh, seen = block[given.events - seen :], seen + len(block)
                given.events += len(fresh)
                if fresh:
                    yield fresh
        except DamagedInputError as error:
            self._damage.append(str(error))
        self.unusable_times += parser.times.unusable

    def _skip(self, place: str, reason: str) -> None:
        self.bad_records += 1
        if self.bad_records <= REPORTED_BAD_RECORDS:
            log.warning("%s: skipped, because %s.", place, reason)


def _warning_if_backwards(pipe: Source, blocks: Iterator[list[Event]]) -> Iterator[list[Event]]:
    times: list[datetime] = []
    for block in blocks:
        yield block
        times += (event.time for event in block[:_JUDGED_TIMES] if event.time)
        if len(times) >= _JUDGED_TIMES:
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
