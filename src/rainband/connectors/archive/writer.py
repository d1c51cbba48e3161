"""Commits parcels to an archive's journal, and makes its files when they are due."""

import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from rainband.connectors.archive.erasure import Eraser, erase_deleted
from rainband.connectors.archive.folder import Archive, day_of
from rainband.connectors.archive.journal import Entry, OutdatedError
from rainband.connectors.files.writing.disk import explaining_errors
from rainband.core.errors import RainbandError, UsageError
from rainband.core.places import Location
from rainband.flow.sink import Parcel, Sink, Writing

log = logging.getLogger(__name__)

_FILE_BYTES = 64 << 20
_IDLE_CHECK_SECS = 1.0


class ArchiveWriter(Sink[Any]):
    """Its position is the archive's id."""

    _source_kind: str | None = None
    _has_messages = False

    def __init__(self, archive: Archive, file_secs: float) -> None:
        self._archive, self._file_secs = archive, file_secs

    def open(self, writing: Writing) -> Any:
        archive, self._writer = self._archive, writing.id
        with explaining_errors(archive.path):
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

    def _check_identity(self, head: Entry) -> None:
        if head.archive != self._id:
            raise UsageError(
                f"{self._archive} is not the archive that this state has been writing: put that "
                "one back, or give the step another name=."
            )

    @abstractmethod
    def _check_joining(self) -> None:
        """Raise unless a new state can go on with what another has archived."""

    @abstractmethod
    def _news(self, head: Entry, rows: list[Any]) -> tuple[Any, Any]:
        """A frame of what the archive lacks, and its position with that."""

    def _add(self, head: Entry, parcel: Parcel) -> Entry:
        head = self._file_if_due(head)
        writer, given = head.writer
        if writer == self._writer and parcel.first < given:
            return head
        frame, position = self._news(head, parcel.rows)
        if not len(frame) and position == head.position:
            return head
        progress = self._writer, parcel.first + len(parcel.rows)
        return self._archive.add(head, frame, time.time(), position=position, writer=progress)

    def _file_if_due(self, head: Entry) -> Entry:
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

    def _try_to(self, change: Callable[[Entry], Entry]) -> bool:
        try:
            self._change(change)
        except RainbandError as error:
            log.warning("%s The latest rows stay in the archive's journal.", error)
            return False
        return True

    def _change(self, change: Callable[[Entry], Entry]) -> Entry:
        with self._lock, explaining_errors(self._archive.path):
            while True:
                self._check_identity(head := self._archive.head())
                try:
                    head = change(head)
                except OutdatedError:
                    continue
                self._notice(head)
                return head

    def _notice(self, head: Entry) -> None:
        self._opened_at = head.opened_at
        self._eraser.notice(head)
