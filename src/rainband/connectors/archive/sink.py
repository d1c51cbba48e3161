"""Three ways to tell what an archive lacks: by number, by position, and by Kafka's offsets."""

import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from rainband.connectors.archive import messages, records
from rainband.connectors.archive.erasure import Eraser, erase_deleted
from rainband.connectors.archive.folder import Archive, day_of
from rainband.connectors.archive.journal import CommitConflictError, JournalEntry
from rainband.connectors.archive.source import ArchiveSource, source_kind
from rainband.connectors.files.writing.atomic import wrap_write_errors
from rainband.connectors.kafka import KafkaSource
from rainband.core.errors import RainbandError, UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.flow.source import Passage, Source
from rainband.flow.times import SECOND, Duration, duration_micros
from rainband.fs import Location, PathOrUrl

log = logging.getLogger(__name__)

_FILE_BYTES = 64 << 20
_IDLE_CHECK_SECS = 1.0


class _ArchiveSink(Sink[Any]):
    """Its position is the archive's id."""

    _source_kind: str | None = None
    _has_messages = False

    def __init__(self, archive: Archive, file_secs: float) -> None:
        self._archive, self._file_secs = archive, file_secs

    def open(self, writing: Writing) -> Any:
        archive, self._writer = self._archive, writing.id
        with wrap_write_errors(archive.path):
            if writing.position is None:
                archive.create(self._source_kind, has_messages=self._has_messages)
            head = archive.head()
        self._id = writing.position or head.archive
        self._check_identity(head)
        if (head.source, head.has_messages) != (self._source_kind, self._has_messages):
            raise UsageError(f"{archive} has another kind of stream: write to another folder.")
        if writing.position is None and head.total and head.writer[0] != self._writer:
            self._check_joining()
        self._eraser = Eraser(archive.path)
        self._notice(head)
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._file_when_idle, args=[self._closed], daemon=True).start()
        return head.archive

    def write(self, parcel: Parcel) -> Any:
        return self._change(lambda head: self._add(head, parcel)).archive

    def finish(self, position: Any) -> Any:
        if self._change(self._archive.file).is_erasure_due:
            erase_deleted(self._archive.path)
        return position

    def close(self) -> None:
        self._closed.set()
        if self._opened_at is not None:
            self._try_to(self._archive.file)
        with self._lock:
            self._eraser.close()

    def local_files(self) -> Sequence[Location]:
        return [self._archive.path]

    def check_for_cluster(self) -> None:
        self._archive.check_for_cluster()

    def _check_identity(self, head: JournalEntry) -> None:
        if head.archive != self._id:
            raise UsageError(
                f"{self._archive} is not the archive that this state has been writing: put that "
                "one back, or give the step another name=."
            )

    @abstractmethod
    def _check_joining(self) -> None:
        """Raise unless a new state can go on with what another has archived."""

    @abstractmethod
    def _news(self, head: JournalEntry, rows: list[Any]) -> tuple[Any, Any]:
        """A frame of what the archive lacks, and its position with that."""

    def _add(self, head: JournalEntry, parcel: Parcel) -> JournalEntry:
        head = self._file_if_due(head)
        writer, given = head.writer
        if writer == self._writer and parcel.first < given:
            return head
        frame, position = self._news(head, parcel.rows)
        if not len(frame) and position == head.position:
            return head
        progress = self._writer, parcel.first + len(parcel.rows)
        return self._archive.add(head, frame, time.time(), position=position, writer=progress)

    def _file_if_due(self, head: JournalEntry) -> JournalEntry:
        is_due = head.is_sealed or head.size_bytes >= _FILE_BYTES or self._is_old(head.opened_at)
        return self._archive.file(head) if is_due else head

    def _is_old(self, opened_at: float | None) -> bool:
        now = time.time()
        return opened_at is not None and (
            now >= opened_at + self._file_secs or day_of(now) != day_of(opened_at)
        )

    def _file_when_idle(self, closed: threading.Event) -> None:
        while not closed.wait(min(self._file_secs, _IDLE_CHECK_SECS)):
            if self._is_old(self._opened_at) and not self._try_to(self._file_if_due):
                closed.wait(self._file_secs)

    def _try_to(self, change: Callable[[JournalEntry], JournalEntry]) -> bool:
        try:
            self._change(change)
        except RainbandError as error:
            log.warning("%s The latest rows stay in the archive's journal.", error)
            return False
        return True

    def _change(self, change: Callable[[JournalEntry], JournalEntry]) -> JournalEntry:
        with self._lock, wrap_write_errors(self._archive.path):
            while True:
                self._check_identity(head := self._archive.head())
                try:
                    head = change(head)
                except CommitConflictError:
                    continue
                self._notice(head)
                return head

    def _notice(self, head: JournalEntry) -> None:
        self._opened_at = head.opened_at
        self._eraser.notice(head)


def write_archive(path: PathOrUrl, *, file_every: Duration = "10m") -> Sink[Any]:
    """Keep each record once and in order, as Parquet files in a folder for each day.

    Given a source's own stream, it also keeps what could not be decoded, and the source's
    position, so that `read_archive(path, then=source)` can go on from its end.

    Args:
        path: A folder, on this machine or on HDFS.
        file_every: How long rows wait in the archive's journal before they become a file.
    """
    return _RecordArchiveSink(Archive(path), duration_micros(file_every, "file_every") / SECOND)


class _RecordArchiveSink(_ArchiveSink):
    """It knows a repeat only by its rows' numbers, so the archive belongs to one state."""

    kind = "archive"

    def tapping(self, source: Source[Any]) -> Sink[Passage] | None:
        is_replayed = False
        if isinstance(source, ArchiveSource):
            if source.live is None or source.archive.path.resolve() != self._archive.path.resolve():
                return None
            source, is_replayed = source.live, True
        if isinstance(source, KafkaSource):
            return _KafkaArchiveSink(
                self._archive, self._file_secs, source, is_replayed=is_replayed
            )
        if source.can_rewind:
            return _SourceArchiveSink(
                self._archive, self._file_secs, source, is_replayed=is_replayed
            )
        return None

    def prepare(self, row: Any) -> Any:
        return records.as_row(row)

    def _check_joining(self) -> None:
        raise self._foreign()

    def _news(self, head: JournalEntry, rows: list[Any]) -> tuple[Any, Any]:
        if head.total and head.writer[0] != self._writer:
            raise self._foreign()
        return records.as_df(rows), None

    def _foreign(self) -> RainbandError:
        return UsageError(
            f"{self._archive} was written from another state, so records could be doubled: "
            "use that state, or write to another folder."
        )


class _SourceArchiveSink(_ArchiveSink):
    """Positions mean nothing to it, so a passage must begin just where the archive ends."""

    kind = "archive of a source"

    def __init__(
        self, archive: Archive, file_secs: float, source: Source[Any], *, is_replayed: bool
    ) -> None:
        super().__init__(archive, file_secs)
        self._source, self._is_replayed = source, is_replayed
        self._source_kind = source_kind(source)

    def prepare(self, row: Passage) -> Any:
        rows: list[records.Row] = []
        if row.records is not None:
            decoded = self._source.decode(
                row.records, lambda *bad: rows.append(records.as_row(*bad))
            )
            rows += map(
                records.as_row, decoded.to_dicts() if hasattr(decoded, "to_dicts") else decoded
            )
        return row.before, row.after, _with_silence(rows, row.silence)

    def _check_joining(self) -> None:
        if not self._is_replayed:
            raise UsageError(
                f"{self._archive} was written from another state, so records could be doubled: "
                "read it first, with read_archive(path, then=source), or write to another folder."
            )

    def _news(self, head: JournalEntry, rows: list[Any]) -> tuple[Any, Any]:
        before, after = rows[0][0], rows[-1][1]
        if head.total and before != head.position:
            raise RainbandError(
                f"{self._archive} does not end where this job has got to, as when another job "
                "writes to it too: let only one do so, or write to another folder."
            )
        return records.as_df([row for *_, own in rows for row in own]), after


class _KafkaArchiveSink(_SourceArchiveSink):
    _has_messages = True
    _source: KafkaSource[Any]

    def prepare(self, row: Passage) -> Any:
        if row.records and not row.originals:
            raise UsageError("To be archived, a KafkaSource's chunks must keep their `originals`.")
        rows = list(map(messages.as_row, row.originals or ()))
        return row.before or {}, row.after, _with_silence(rows, row.silence)

    def _check_joining(self) -> None:
        pass

    def _news(self, head: JournalEntry, rows: list[Any]) -> tuple[Any, Any]:
        news, position = [], head.position or {}
        may_skip = self._source.subscription.if_lost == "skip"
        for passage in rows:
            try:
                unseen, position = messages.deduplicate(position, *passage, may_skip=may_skip)
            except messages.OffsetGapError as gap:
                raise RainbandError(
                    f"{self._archive} cannot go on from here, since {gap}: write to another folder."
                ) from None
            news += unseen
        return messages.as_df(news), position


def _with_silence(rows: list[Any], silence: int) -> list[Any]:
    """It is the last column of the row that ended it."""
    return [(*rows[0][:-1], silence), *rows[1:]] if silence and rows else rows
