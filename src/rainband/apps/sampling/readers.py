"""Feeds of posts. A post's position is made of its id, which a replay and a deletion both have."""

import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from glob import has_magic
from itertools import compress
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from rainband.apps.sampling.fields import UNPARSABLE, groups_of
from rainband.apps.sampling.formats import DecodedBlock, RowFormat, RowList, RowSequence
from rainband.apps.sampling.inputs import SampleInput
from rainband.apps.sampling.options import SampleOptions
from rainband.apps.sampling.schemas import JSON, RowSchema
from rainband.connectors import KafkaMessage, Source, read_kafka
from rainband.connectors.environment import parse_secrets
from rainband.connectors.feeds import read_feeds, record_row
from rainband.connectors.files.formats import Head
from rainband.connectors.files.reading.source import FileSource
from rainband.connectors.kafka.client import brokers_and_topic
from rainband.connectors.posts.post import Deletion, Post
from rainband.core.errors import UsageError
from rainband.flow.sampling.rounds import hash_text
from rainband.flow.source import Reject
from rainband.flow.times import SECOND, timestamp_micros

POSTS = "posts"
"""The source of all posts, whichever feed brings them."""


class RowBatch(NamedTuple):
    """Rows of one lane: a file, or a partition. It travels from a spout to a site as one tuple."""

    source: str
    """With a row's position and the seed, it gives the row's hash."""
    lane: tuple[int, str]
    """The input's number, and the lane's name in it."""
    shape: int
    rows: RowSequence
    positions: Sequence[int]
    groups: Sequence[str] | None = None
    times: Sequence[int] | None = None
    ranks: Sequence[int] | None = None
    """What puts the rows in order, if their positions do not."""


class DeletedPosts(NamedTuple):
    """Posts that their authors have deleted."""

    positions: list[int]
    authors: set[str]


def now_micros() -> int:
    return time.time_ns() // 1000


class InputReader(ABC):
    """Making one opens nothing."""

    source: Source[Any]
    length = 100_000
    """The most rows in a chunk."""
    follows_clock = False
    """Whether the window moves on while no rows come."""

    def __init__(self, found: SampleInput, options: SampleOptions) -> None:
        self.input, self._options, self._times = found, options, None
        if options.window:
            from rainband.apps.sampling.timestamps import TimestampExtractor  # Slow to import.

            self._times = TimestampExtractor(options)
        self.counts = Counter[str]()
        """The rows so far in each lane, where those are the positions."""
        self.shapes: set[RowSchema] = set()

    @property
    def is_live(self) -> bool:
        return self.source.is_endless or not self.source.can_rewind

    @abstractmethod
    def blocks(self, records: Any, reject: Reject) -> Iterator[RowBatch | DeletedPosts]:
        """Those of a chunk that has records."""

    def _block(
        self,
        piece: DecodedBlock,
        lane: str,
        positions: Sequence[int],
        times: Sequence[int | None] | None,
        reject: Reject,
    ) -> RowBatch:
        """A row without the group or the time that it needs is rejected."""
        self.shapes = self.shapes | {piece.shape}
        if times and self.is_live:  # One time far ahead must not empty the window.
            present = now_micros()
            times = [each and min(each, present) for each in times]
        rows, by = piece.rows, self._options.by
        groups = None if by is None else groups_of(piece, by)
        columns: list[Any] = [positions, groups, times]
        if UNPARSABLE in (groups or ()) or None in (times or ()):
            contents = rows.take(range(len(rows)))
            are_good = list(_validate_rows(piece, contents, groups, times, reject))
            rows = RowList(compress(contents, are_good))
            columns = [each and list(compress(each, are_good)) for each in columns]
        number = self.input.number
        return RowBatch(f"{number} {lane}".strip(), (number, lane), piece.shape.id, rows, *columns)


def _validate_rows(
    piece: DecodedBlock, contents: list[bytes], groups: Any, times: Any, reject: Reject
) -> Iterator[bool]:
    for at, content in enumerate(contents):
        is_broken, is_untimed = groups and groups[at] is UNPARSABLE, times and times[at] is None
        if is_broken or is_untimed:
            problem = "cannot be parsed" if is_broken else "has no usable time"
            reject(piece.shape.records([content])[0], f"{piece.name}: a row {problem}")
        yield not (is_broken or is_untimed)


class FileInputReader(InputReader):
    """A row's position is its number in its file."""

    length = RowFormat.max_chunk_bytes

    def __init__(self, found: SampleInput, options: SampleOptions) -> None:
        super().__init__(found, options)
        needs_fields = options.by is not None or options.window is not None
        self.source = FileSource(
            found.names,
            RowFormat(options.format, needs_fields, self._inspect),
            follow=options.follow and found.kind != "pipe",
            encoding=options.encoding,
        )

    def blocks(self, records: Any, reject: Reject) -> Iterator[RowBatch]:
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

    def _inspect(self, head: Head, shape: RowSchema) -> None:
        # A pipe's thread calls this, so the set is replaced and not changed.
        self.shapes = self.shapes | {shape}
        if self._times:
            self._times.inspect(head, shape)

    def _times_of(self, piece: DecodedBlock) -> Sequence[int | None] | None:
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
        return [now_micros()] * len(piece.rows)


class KafkaInputReader(InputReader):
    """A message's position is its offset in its partition."""

    def __init__(self, found: SampleInput, options: SampleOptions) -> None:
        super().__init__(found, options)
        brokers, topic = brokers_and_topic(found.names[0])
        config = parse_secrets(options.kafka_options)
        self.source = read_kafka(
            brokers, topic, decode="message", follow=options.follow, config=config
        )
        self.follows_clock = options.follow and options.time_column is None

    def blocks(self, records: Any, reject: Reject) -> Iterator[RowBatch]:
        partitions: dict[int, list[KafkaMessage]] = defaultdict(list)
        for message in self.source.decode(records, reject):
            if message.value is not None:
                partitions[message.partition].append(message)
        for partition, messages in partitions.items():
            rows = RowList((each.value or b"").rstrip(b"\r\n") for each in messages)
            piece, times = DecodedBlock(RowSchema(JSON), rows, self.input.address), None
            if self._times:
                times = self._times.of(piece) or [
                    None if each.time is None else round(each.time * SECOND) for each in messages
                ]
            offsets = [each.offset for each in messages]
            yield self._block(piece, f"{partition:06}", offsets, times, reject)


def create_reader(found: SampleInput, options: SampleOptions) -> InputReader:
    if found.kind == "feeds":
        return FeedInputReader(found, options)
    return (KafkaInputReader if found.kind == "topic" else FileInputReader)(found, options)


class FeedInputReader(InputReader):
    follows_clock = True

    def __init__(self, found: SampleInput, options: SampleOptions) -> None:
        super().__init__(found, options)
        self.source = read_feeds(found.names)

    def blocks(self, records: Any, reject: Reject) -> Iterator[RowBatch | DeletedPosts]:
        events = self.source.decode(records, reject)
        if posts := [each for each in events if isinstance(each, Post)]:
            rows = RowList(msgspec.json.encode(record_row(each)) for each in posts)
            times = [timestamp_micros(each.time) if each.time else now_micros() for each in posts]
            positions = [hash_text(each.id) for each in posts]
            piece = DecodedBlock(RowSchema(JSON), rows, "a feed")
            block = self._block(
                piece, "", positions, times if self._options.window else None, reject
            )
            yield block._replace(source=POSTS, ranks=times)
        if deletions := [each for each in events if isinstance(each, Deletion)]:
            ids = [hash_text(each.id) for each in deletions if not each.author]
            yield DeletedPosts(ids, {each.author for each in deletions if each.author})
