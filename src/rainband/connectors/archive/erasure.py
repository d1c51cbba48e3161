"""Takes deleted posts out of an archive's files.

The journal tells which rows have deletions that the files do not obey yet. Readers apply those for
themselves, so a pass through the files may be slow, and may be cut short at any point.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rainband.connectors.archive.folder import Archive, ArchiveFile, as_parquet
from rainband.connectors.archive.journal import CommitConflictError, JournalEntry
from rainband.connectors.archive.records import deletions_in, without_deleted
from rainband.connectors.files.writing.atomic import commit_file, wrap_write_errors
from rainband.core.errors import RainbandError
from rainband.fs import Location, PathOrUrl, sync

log = logging.getLogger(__name__)

_SLEEP_TO_WORK_RATIO = 9
_RETRY_SECS = 600
_CLOSING_SECS = 5


def erase_deleted(path: PathOrUrl) -> None:
    """Take every deleted post out of an archive's files now. Jobs may be using it meanwhile."""
    archive = Archive(path)
    with wrap_write_errors(archive.path):
        while True:
            with suppress(CommitConflictError):
                archive.file(archive.head())
                for _ in _erase_files(archive):
                    pass
                return


class Eraser:
    """Erases beside a running job, for a tenth of the time at most."""

    def __init__(self, path: Location) -> None:
        self._archive = Archive(path)
        self._thread: threading.Thread | None = None
        self._closed, self._is_due = threading.Event(), False

    def notice(self, head: JournalEntry) -> None:
        self._is_due = head.is_erasure_due
        is_running = self._thread and self._thread.is_alive()
        if self._is_due and not (is_running or self._closed.is_set()):
            self._thread = threading.Thread(target=self._run, name="eraser", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()
        deadline = time.monotonic() + _CLOSING_SECS
        with self._warning():
            if self._is_due and any(
                time.monotonic() > deadline for _ in _erase_files(self._archive)
            ):
                raise RainbandError("There was no time to erase in all files.")

    def _run(self) -> None:
        with self._warning():
            began = time.monotonic()
            for _ in _erase_files(self._archive):
                if self._closed.wait(_SLEEP_TO_WORK_RATIO * (time.monotonic() - began)):
                    break
                began = time.monotonic()
            return
        self._closed.wait(_RETRY_SECS)

    @contextmanager
    def _warning(self) -> Iterator[None]:
        try:
            with suppress(CommitConflictError), wrap_write_errors(self._archive.path):
                yield
        except RainbandError as error:
            log.warning(
                "%s Deleted posts stay in %s for now: erase_deleted(path) takes them out.",
                error,
                self._archive,
            )


def _erase_files(archive: Archive) -> Iterator[None]:
    """Yields between files. `CommitConflictError` says that another eraser has taken over."""
    while archive.head().is_erasure_due:
        head, scratch = _take_over(archive)
        first, end = head.deletions
        files = [file for file in archive.files() if file.first < min(end, head.filed)]
        deletions = []
        for file in reversed(files):  # A deletion comes after its post, and mostly soon after.
            frame = archive.frame_of(file.read())
            if file.end > first:
                deletions.append(deletions_in(frame))
            if (erased := without_deleted(frame, deletions)) is not frame:
                _replace(archive, file, erased, scratch)
            yield
        _commit_erased(archive, head.filed)


def _take_over(archive: Archive) -> tuple[JournalEntry, Location]:
    """An eraser that hung must not put back a post which a later one has erased.

    Either it sees the new name in the head, or the file that it would put in place is gone.
    """
    head = archive.journal.amend(lambda _: {"eraser": f"erasing-{secrets.token_hex(6)}"})
    for stale in archive.journal.folder.glob("erasing-*"):
        stale.unlink(missing_ok=True)
    return head, archive.journal.folder / head.eraser


def _replace(archive: Archive, file: ArchiveFile, frame: Any, scratch: Location) -> None:
    try:
        scratch.write_bytes(as_parquet(frame))
        if archive.head().eraser != scratch.name:
            raise CommitConflictError
        commit_file(scratch, file.path)
        sync(file.path.parent)
    except FileNotFoundError:
        raise CommitConflictError from None
    finally:
        scratch.unlink(missing_ok=True)


def _commit_erased(archive: Archive, end: int) -> None:
    archive.journal.amend(lambda it: {"deletions": (max(it.deletions[0], end), it.deletions[1])})
