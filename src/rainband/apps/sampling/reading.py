"""Turns each kind of input into blocks of rows, and says where each row stands."""

import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from glob import has_magic
from itertools import compress
from pathlib import PurePath
from typing import Any, NamedTuple

from rainband.apps.sampling.fields import BROKEN, groups_of
from rainband.apps.sampling.formats import Listed, Piece, RowFormat, Rows
from rainband.apps.sampling.inputs import Input
from rainband.apps.sampling.options import Options
from rainband.apps.sampling.shapes import JSON, Shape
from rainband.connectors import KafkaMessage, Source, read_kafka
from rainband.connectors.environment import with_secrets
from rainband.connectors.files.formats import Head
from rainband.connectors.files.reading.source import FileSource
from rainband.connectors.kafka.urls import brokers_and_topic
from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.flow.times import SECOND

POSTS = "posts"
"""The source of all posts, whichever feed brings them."""


class Block(NamedTuple):
    """Rows of one lane: a file, or a partition. It travels from a spout to a site as one tuple."""

    source: str
    """With a row's position and the seed, it gives the row's hash."""
    lane: tuple[int, str]
    """The input's number, and the lane's name in it."""
    shape: int
    rows: Rows
    positions: Sequence[int]
    groups: Sequence[str] | None = None
    times: Sequence[int] | None = None
    ranks: Sequence[int] | None = None
    """What puts the rows in order, if their positions do not."""


class Withdrawal(NamedTuple):
    """Posts that their authors have deleted."""

    positions: list[int]
    authors: set[str]


def now() -> int:
    return time.time_ns() // 1000


class Reader(ABC):
    """Making one opens nothing."""

    source: Source[Any]
    length = 100_000
    """The most rows in a chunk."""
    follows_clock = False
    """Whether the window moves on while no rows come."""

    def __init__(self, found: Input, options: Options) -> None:
        self.input, self._options, self._times = found, options, None
        if options.window:
            from rainband.apps.sampling.times import Times  # Slow to import.

            self._times = Times(options)
        self.counts = Counter[str]()
        """The rows so far in each lane, where those are the positions."""
        self.shapes: set[Shape] = set()

    @property
    def is_live(self) -> bool:
        return self.source.is_endless or not self.source.can_rewind

    @abstractmethod
    def blocks(self, records: Any, reject: Reject) -> Iterator[Block | Withdrawal]:
        """Those of a chunk that has records."""

    def _block(
        self,
        piece: Piece,
        lane: str,
        positions: Sequence[int],
        times: Sequence[int | None] | None,
        reject: Reject,
    ) -> Block:
        """A row without the group or the time that it needs is rejected."""
        self.shapes = self.shapes | {piece.shape}
        if times and self.is_live:  # One time far ahead must not empty the window.
            present = now()
            times = [each and min(each, present) for each in times]
        rows, by = piece.rows, self._options.by
        groups = None if by is None else groups_of(piece, by)
        columns: list[Any] = [positions, groups, times]
        if BROKEN in (groups or ()) or None in (times or ()):
            contents = rows.take(range(len(rows)))
            are_good = list(_checked(piece, contents, groups, times, reject))
            rows = Listed(compress(contents, are_good))
            columns = [each and list(compress(each, are_good)) for each in columns]
        number = self.input.number
        return Block(f"{number} {lane}".strip(), (number, lane), piece.shape.id, rows, *columns)


def _checked(
    piece: Piece, contents: list[bytes], groups: Any, times: Any, reject: Reject
) -> Iterator[bool]:
    for at, content in enumerate(contents):
        is_broken, is_untimed = groups and groups[at] is BROKEN, times and times[at] is None
        if is_broken or is_untimed:
            problem = "cannot be parsed" if is_broken else "has no usable time"
            reject(piece.shape.records([content])[0], f"{piece.name}: a row {problem}")
        yield not (is_broken or is_untimed)


class FileReader(Reader):
    """A row's position is its number in its file."""

    length = RowFormat.max_chunk_bytes

    def __init__(self, found: Input, options: Options) -> None:
        super().__init__(found, options)
        needs_fields = options.by is not None or options.window is not None
        self.source = FileSource(
            found.names,
            RowFormat(options.format, needs_fields, self._inspect),
            follow=options.follow and found.kind != "pipe",
            encoding=options.encoding,
        )

    def blocks(self, records: Any, reject: Reject) -> Iterator[Block]:
        if piece := self.source.decode(records, reject):
            lane = self._lane_of(piece.name)
            positions = range(self.counts[lane], self.counts[lane] + len(piece.rows))
            self.counts[lane] = positions.stop
            yield self._block(piece, lane, positions, self._times_of(piece), reject)

    def _lane_of(self, name: str) -> str:
        """For a pattern, the part of the file's path from the first wildcard on."""
        if self.input.kind != "pattern":
            return ""
        parts = PurePath(self.input.names[0]).parts
        return "/".join(PurePath(name).parts[list(map(has_magic, parts)).index(True) :])

    def _inspect(self, head: Head, shape: Shape) -> None:
        # A pipe's thread calls this, so the set is replaced and not changed.
        self.shapes = self.shapes | {shape}
        if self._times:
            self._times.inspect(head, shape)

    def _times_of(self, piece: Piece) -> Sequence[int | None] | None:
        if not self._times:
            return None
        if (times := self._times.of(piece)) is not None:
            return times
        if not self.is_live:
            raise UsageError(
                f"--window needs to know when each row of {piece.name} happened: "
                "name that column with --time-column."
            )
        self.follows_clock = True
        return [now()] * len(piece.rows)


class TopicReader(Reader):
    """A message's position is its offset in its partition."""

    def __init__(self, found: Input, options: Options) -> None:
        super().__init__(found, options)
        brokers, topic = brokers_and_topic(found.names[0])
        config = with_secrets(options.kafka_options)
        self.source = read_kafka(
            brokers, topic, decode="message", follow=options.follow, config=config
        )
        self.follows_clock = options.follow and options.time_column is None

    def blocks(self, records: Any, reject: Reject) -> Iterator[Block]:
        partitions: dict[int, list[KafkaMessage]] = defaultdict(list)
        for message in self.source.decode(records, reject):
            if message.value is not None:
                partitions[message.partition].append(message)
        for partition, messages in partitions.items():
            rows = Listed((each.value or b"").rstrip(b"\r\n") for each in messages)
            piece, times = Piece(Shape(JSON), rows, self.input.address), None
            if self._times:
                times = self._times.of(piece) or [
                    None if each.time is None else round(each.time * SECOND) for each in messages
                ]
            offsets = [each.offset for each in messages]
            yield self._block(piece, f"{partition:06}", offsets, times, reject)


def reader_of(found: Input, options: Options) -> Reader:
    if found.kind == "feeds":
        from rainband.apps.sampling.posts import PostReader  # Slow to import.

        return PostReader(found, options)
    return (TopicReader if found.kind == "topic" else FileReader)(found, options)
