"""Reads posts from files, patterns and pipes, as one stream."""

import logging
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from os import PathLike

from rainband.connectors.files.sources import DamagedInputError, Source, find_sources
from rainband.connectors.posts.formats import ReadOptions
from rainband.connectors.posts.ordering import TimeOrder
from rainband.connectors.posts.parsing import Parser
from rainband.connectors.posts.post import Event
from rainband.connectors.posts.tidy import count_if_in_order

log = logging.getLogger(__name__)

REPORTED_BAD_RECORDS = 20


class PostReader:
    """The files' posts and deletions in time order, and then those of any pipes as they come.

    Iterating raises `DamagedInputError` at the end if an input was cut short.

    Args:
        inputs: Paths, glob patterns, or "-" for standard input.
    """

    def __init__(self, *inputs: str | PathLike[str], options: ReadOptions | None = None) -> None:
        self.sources = find_sources(inputs)
        self.bad_records = 0
        self.unusable_times = 0
        self.total: int | None = None
        """How many events the files hold, once they have all been read."""
        self._options = options or ReadOptions()
        self._damage: list[str] = []

    def __iter__(self) -> Iterator[Event]:
        return chain.from_iterable(self.blocks())

    def blocks(self) -> Iterator[list[Event]]:
        """The same events, in lists. None waits for a pipe to bring more."""
        files = [source for source in self.sources if not source.is_pipe]
        pipes = [source for source in self.sources if source.is_pipe]
        blocks = chain.from_iterable(map(self._blocks_of, files))
        self.total = count_if_in_order(files, self._options)
        if self.total is None:
            with closing(TimeOrder()) as order:
                for block in blocks:
                    order.add(block)
                self.total = order.count
                yield from order.blocks()
        else:
            yield from blocks
        for pipe in pipes:
            yield from self._blocks_of(pipe)
        if self._damage:
            raise DamagedInputError("\n".join(self._damage))

    def _blocks_of(self, source: Source) -> Iterator[list[Event]]:
        id_prefix = source.name if len(self.sources) > 1 else ""
        parser = Parser(source, self._options, id_prefix, self._skip)
        try:
            yield from filter(None, parser.blocks())
        except DamagedInputError as error:
            self._damage.append(str(error))
        self.unusable_times += parser.times.unusable

    def _skip(self, place: str, reason: str) -> None:
        self.bad_records += 1
        if self.bad_records <= REPORTED_BAD_RECORDS:
            log.warning("%s: skipped, because %s.", place, reason)
