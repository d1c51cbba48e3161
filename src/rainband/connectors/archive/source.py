"""Reads an archive, and then perhaps the source that it came from."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, overload

from rainband.connectors.archive.folder import Archive, check_since, wrap_archive_errors
from rainband.connectors.archive.journal import JournalEntry
from rainband.connectors.archive.messages import messages_in
from rainband.connectors.archive.records import deletions_in, records_in, without_deleted
from rainband.connectors.brokers import LossError, lag_metric
from rainband.connectors.files.reading.source import FileSource
from rainband.connectors.kafka import KafkaSource
from rainband.connectors.kafka.client import Partition
from rainband.connectors.kafka.source import Position
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading, Reject, Source
from rainband.fs import Location, PathOrUrl

T = TypeVar("T")

_IN_ARCHIVE = "in archive"
_CHUNK_BYTES = 1 << 20


@overload
def read_archive(path: PathOrUrl, *, then: Source[T], since: date | None = None) -> Source[T]: ...
@overload
def read_archive(path: PathOrUrl, *, since: date | None = None) -> Source[Any]: ...
def read_archive(
    path: PathOrUrl, *, then: Source[Any] | None = None, since: date | None = None
) -> Source[Any]:
    """The records that `write_archive` has kept, in their order, less the posts that were deleted.

    Args:
        then: The source that was archived. It is read from where the archive ends. Without it, the
            input ends there, and Kafka's messages come whole.
        since: Leave out what was archived before this day, in UTC.
    """
    if then is not None and not (isinstance(then, Source) and then.can_rewind):
        raise UsageError(
            "then= takes a source that can be read from an earlier position, such as read_kafka()."
        )
    check_since(since)
    return ArchiveSource(Archive(path), then, since)


def source_kind(source: Source[Any]) -> str:
    """Sources that agree in this have the same kind of position, and of record."""
    return f"files, {source.format.name}" if isinstance(source, FileSource) else source.kind


class _ArchivedRows(NamedTuple):
    frame: Any
    has_messages: bool


class ArchiveSource(Source[Any]):
    """Its position is (_IN_ARCHIVE, archive's id, next row), and later the live source's own.

    So a state that has read the live source by itself goes on as it was.
    """

    kind = "archive"
    may_block = False

    def __init__(self, archive: Archive, live: Source[Any] | None, since: date | None) -> None:
        self.archive, self.live, self._since = archive, live, since
        self._rows_left = 0
        if live:
            self.kind, self.is_endless, self.may_block = live.kind, live.is_endless, live.may_block

    def read(self, reading: Reading) -> Iterator[Chunk]:
        archive = Archive(self.archive.path)  # An earlier reading may still be using its own.
        if reading.position is None or _is_in_archive(reading.position):
            yield from _as_history(self._replay(archive, reading), archive, reading)
        while self.live:
            try:
                yield from _track_position(self.live.read(reading), reading)
                return
            except LossError as loss:
                if not isinstance(self.live, KafkaSource):
                    raise
                yield from _as_history(_backfill(archive, reading, loss), archive, reading)

    def decode(self, records: Any, reject: Reject) -> Any:
        if not isinstance(records, _ArchivedRows):
            return self.live.decode(records, reject) if self.live else records
        if not records.has_messages:
            return records_in(records.frame, reject)
        messages = messages_in(records.frame)
        if isinstance(self.live, KafkaSource):
            return self.live.decode(self.live.subscription.records_of(messages), reject)
        return messages

    def metrics(self) -> Mapping[str, Any]:
        if self._rows_left and self.is_endless:
            return {"lag": {"archive": lag_metric(None, self._rows_left, 0, is_down=False)}}
        return self.live.metrics() if self.live else {}

    def local_files(self) -> Sequence[Location]:
        return self.live.local_files() if self.live else ()

    def check_for_cluster(self) -> None:
        self.archive.check_for_cluster()
        if self.live:
            self.live.check_for_cluster()

    def _replay(self, archive: Archive, reading: Reading) -> Iterator[Chunk]:
        head = archive.head()
        self._check(head, reading.position)
        number = reading.position[2] if reading.position else archive.first_row(self._since)
        while number < head.total:
            deletions = list(_unerased_deletions(archive, number, head))
            for run in archive.runs(number, head):
                frame = without_deleted(archive.frame_of(run), deletions)
                for rows in _slices(frame.slice(number - run.first), reading):
                    number += len(rows)
                    self._rows_left = max(head.total - number, 0)
                    yield _chunk(rows, head.has_messages, (_IN_ARCHIVE, head.archive, number))
            if self.live:  # It may by now have dropped what was archived meanwhile.
                head = archive.head()
        if self.live:
            yield Chunk([], head.position)

    def _check(self, head: JournalEntry, position: Any) -> None:
        if position and position[1] != head.archive:
            raise UsageError(
                f"{self.archive} is not the archive that this state has been reading: put that "
                "one back, or use a new state."
            )
        if self.live is None:
            return
        if head.source is None:
            raise UsageError(
                f"{self.archive} was not written straight from a source that can rewind, so it "
                "cannot tell where to go on: leave out then=."
            )
        is_kafka = isinstance(self.live, KafkaSource)
        if (head.source, head.has_messages) != (source_kind(self.live), is_kafka):
            raise UsageError(
                f"{self.archive} came from another kind of source ({head.source}): give that one "
                "as then=."
            )
        if isinstance(self.live, KafkaSource) and head.total:
            topics = self.live.subscription.topics
            if head.position.keys().isdisjoint(topics):
                raise UsageError(
                    f"{self.archive} has nothing of {', '.join(topics)}, only of "
                    f"{', '.join(sorted(head.position))}: check the topic, or use another folder."
                )


def _unerased_deletions(archive: Archive, number: int, head: JournalEntry) -> Iterator[Any]:
    first, end = max(head.deletions[0], number), head.deletions[1]
    for run in archive.runs(first, head) if first < end else ():
        yield deletions_in(archive.frame_of(run))
        if run.end >= end:
            return


def _backfill(archive: Archive, reading: Reading, loss: LossError) -> Iterator[Chunk]:
    rescue = _KafkaBackfill(archive, reading.position or {})
    if (first_row := rescue.first_row()) is None:
        raise loss
    for frame in rescue.frames(first_row):
        for rows in _slices(frame, reading):
            yield _chunk(rows, True, rescue.move_past(rows))
    yield Chunk([], rescue.move_to_end())


def _as_history(chunks: Iterator[Chunk], archive: Archive, reading: Reading) -> Iterator[Chunk]:
    reading.is_behind = True
    with wrap_archive_errors(archive):
        for chunk in _track_position(chunks, reading):
            yield chunk._replace(is_history=True)
    reading.is_behind = False


def _track_position(chunks: Iterator[Chunk], reading: Reading) -> Iterator[Chunk]:
    """Leaves `reading.position` where the chunks stop, for whatever reads next."""
    position = reading.position
    try:
        for chunk in chunks:
            position = position if chunk.position is None else chunk.position
            yield chunk
    finally:
        reading.position = position


def _slices(frame: Any, reading: Reading) -> Iterator[Any]:
    """Only the first row of each may follow a silence."""
    most_rows, at = _CHUNK_BYTES * len(frame) // (frame.estimated_size() + 1) + 1, 0
    for end in (*frame["silence"].is_not_null().arg_true(), len(frame)):
        while at < end:
            yield (rows := frame.slice(at, min(reading.length, most_rows, end - at)))
            at += len(rows)


def _chunk(rows: Any, has_messages: bool, position: Any) -> Chunk:
    history, silence = _ArchivedRows(rows, has_messages), rows["silence"][0] or 0
    return Chunk(history, position, len(rows), rows.estimated_size(), silence=silence)


def _is_in_archive(position: Any) -> bool:
    return isinstance(position, tuple) and position[:1] == (_IN_ARCHIVE,)


class _KafkaBackfill:
    """It takes a job from its position to the archive's, in the partitions where it is behind."""

    def __init__(self, archive: Archive, position: Position) -> None:
        self._archive, self._head, self.position = archive, archive.head(), position
        self._starts: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}
        held: Position = (self._head.has_messages and self._head.position) or {}
        for topic in held.keys() & position.keys():
            (topic_id, starts), (held_id, ends) = position[topic], held[topic]
            for number, end in enumerate(ends if topic_id == held_id else ()):
                if end > (start := starts[number] if number < len(starts) else 0):
                    self._starts[topic, number], self._ends[topic, number] = start, end

    def first_row(self) -> int | None:
        """One from which the archive has all that the job lacks. None if it cannot help."""
        unproved = set(self._starts)
        for run in self._archive.runs_backward(self._head) if unproved else ():
            rows = self._with_starts(self._archive.frame_of(run))
            early = rows.filter(rows["offset"] <= rows["start"])
            unproved -= set(early.select("topic", "partition").unique().rows())
            if not unproved:
                return run.first
        return None

    def frames(self, first_row: int) -> Iterator[Any]:
        """The rows that the job lacks."""
        for run in self._archive.runs(first_row, self._head):
            rows = self._with_starts(self._archive.frame_of(run))
            yield rows.filter(rows["offset"] >= rows["start"])

    def move_past(self, rows: Any) -> Position:
        places = rows.select("topic", "partition", "offset").rows()
        return self._move({(topic, number): offset + 1 for topic, number, offset in places})

    def move_to_end(self) -> Position:
        return self._move(self._ends)

    def _with_starts(self, frame: Any) -> Any:
        pl = import_module("polars")
        schema = {"topic": pl.String, "partition": pl.Int32, "start": pl.Int64}
        starts = pl.DataFrame([(*it, at) for it, at in self._starts.items()], schema, orient="row")
        return frame.join(starts, ["topic", "partition"], maintain_order="left")

    def _move(self, offsets: dict[Partition, int]) -> Position:
        self.position = {name: (it, list(at)) for name, (it, at) in self.position.items()}
        for (topic, number), offset in offsets.items():
            own = self.position[topic][1]
            own += [0] * (number + 1 - len(own))
            own[number] = max(own[number], offset)
        return self.position
