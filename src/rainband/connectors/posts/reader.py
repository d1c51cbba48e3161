"""Reads posts from files, patterns and pipes, as one stream in time order."""

import logging
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain

import numpy as np

from rainband.connectors.files.reading.pipes import PipeReader
from rainband.connectors.posts.deletions import PipedDeletions
from rainband.connectors.posts.detection import ReadOptions
from rainband.connectors.posts.files import PostFiles, split_options
from rainband.connectors.posts.ids import IdClashes
from rainband.connectors.posts.parser import ParserContext, PostParser
from rainband.connectors.posts.post import Event, RecordBatch
from rainband.formats.inputs import (
    STANDARD_INPUT,
    DamagedInputError,
    Decoding,
    InputFile,
    find_inputs,
)
from rainband.fs import PathOrUrl

log = logging.getLogger(__name__)

_PIPE_WAIT_SECS = 0.25
_ORDER_CHECK_TIMES = 500
_JITTER_SECS = 30


class PostReader:
    """Yields the files' posts and deletions in time order, then those of pipes as they arrive.

    Iterating raises `DamagedInputError` at the end if an input was truncated or corrupt.

    Args:
        inputs: Paths, HDFS URLs, glob patterns, or "-" for standard input.
    """

    def __init__(self, *inputs: PathOrUrl, options: ReadOptions | None = None) -> None:
        self.sources = find_inputs(inputs)
        self._context = ParserContext(options or ReadOptions())

    @property
    def bad_records(self) -> int:
        return self._context.bad_records

    @property
    def unusable_times(self) -> int:
        return self._context.unusable_times

    def __iter__(self) -> Iterator[Event]:
        return chain.from_iterable(self.blocks())

    def blocks(self) -> Iterator[list[Event]]:
        """Yield the same events in lists, without waiting for a pipe to fill a list."""
        is_only_input = len(self.sources) == 1
        paths = [item for item in self.sources if not item.is_pipe]
        pipes = {
            "" if is_only_input else item.name: item for item in self.sources if item not in paths
        }
        files = PostFiles(paths, self._context.options, is_only_input=is_only_input)
        self._context = files.context
        yield from (batch.events for batch in files.batches() if batch)
        piped = pipe_batches(pipes, files.context, PipedDeletions(), files.position.ids)
        yield from (batch.events for batch in piped if batch)
        if failure := damage_error(files.context):
            raise failure


def pipe_batches(
    pipes: dict[str, InputFile],
    context: ParserContext,
    deletions: PipedDeletions,
    earlier_ids: bytes = b"",
) -> Generator[RecordBatch, None, None]:
    """Yield what has arrived in each pipe in turn, and an empty batch while nothing does.

    Args:
        pipes: Each pipe, by the prefix of its generated ids.
        deletions: Drops the posts that arrive after their deletion.
    """
    clashes = IdClashes(earlier_ids)
    for id_prefix, pipe in pipes.items():
        with closing(_parse_pipe(pipe, PostParser(pipe, context, id_prefix), context)) as batches:
            yield from map(deletions.filter, _warn_if_unordered(pipe, clashes.resolve(batches)))


def damage_error(context: ParserContext) -> DamagedInputError | None:
    return DamagedInputError("\n".join(dict.fromkeys(context.damage))) if context.damage else None


def _parse_pipe(
    pipe: InputFile, parser: PostParser, context: ParserContext
) -> Generator[RecordBatch, None, None]:
    options, arrived = context.options, threading.Event()
    name, decoding = str(pipe.path or STANDARD_INPUT), Decoding(options.encoding, options.sheet)
    with closing(PipeReader(name, decoding, split_options(options), arrived)) as reader:
        while not reader.is_ended:
            arrived.clear()
            yield from (parser.parse(*block) for block in reader.blocks())
            if not (reader.is_ended or arrived.wait(_PIPE_WAIT_SECS)):
                yield RecordBatch([])
    parser.finish()


def _warn_if_unordered(pipe: InputFile, batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    times = np.empty(0)
    for batch in batches:
        yield batch
        times = np.append(times, batch.seconds[~np.isnan(batch.seconds)][:_ORDER_CHECK_TIMES])
        if len(times) >= _ORDER_CHECK_TIMES:
            break
    steps = np.diff(times)
    if 4 * (steps < -_JITTER_SECS).sum() > len(steps) or steps.sum() < -_JITTER_SECS:
        log.warning(
            "%s is not in time order, so its first posts will be wrong: name the file instead, "
            "which is then sorted.",
            pipe.name,
        )
    yield from batches
