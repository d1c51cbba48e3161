"""One reading of a source's files, which takes them in turn."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

from rainband.connectors.files.fingerprint import Fingerprint, fingerprint, matches
from rainband.connectors.files.formats import HEAD_BYTES, Format
from rainband.connectors.files.reading.content import OpenFile
from rainband.connectors.files.reading.offsets import FileOffset, FileOffsets, ReadProgress
from rainband.connectors.files.reading.splitter import BlockSplitter, SizedBlock
from rainband.connectors.files.reading.tracker import ROTATION_SETTLE_SECS, FileTracker
from rainband.core.errors import UsageError
from rainband.flow.source import Reading
from rainband.formats.inputs import DamagedInputError, read_error
from rainband.fs import parse_location


class FileChangedError(Exception):
    """The file no longer begins with what was read from it."""


class FileCursor:
    def __init__(
        self, entry: FileOffset, format: Format[Any], encoding: str, reading: Reading, follow: bool
    ) -> None:
        self.progress = entry.progress
        self._name, self._follow = entry.name, follow
        self._file = OpenFile(entry.path, encoding, follow)
        self.status = self._file.stat()
        """The file's, when reading last began."""
        self.is_compressed = self._file.decoder.is_compressed
        self._splitter = BlockSplitter(entry.name, self._file.read, format, reading)
        self._splitter.count, self._splitter.inspected = (
            self.progress.passed,
            self.progress.inspected,
        )
        self._splitter.offset = 0 if self.progress.is_parquet else self.progress.offset

    def changed_ns(self) -> int:
        return self._file.stat().st_mtime_ns

    def has_changed(self) -> bool:
        now = self._file.file.poll()
        return (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns)

    def inspect(self) -> None:
        """Let the format refuse the file."""
        self._splitter.inspect(is_final=not self._follow)

    def blocks(self, is_final: bool) -> Iterator[SizedBlock]:
        """Yield what the file has by now. `progress` is always that after the last piece."""
        self.status = self._file.stat()
        if not self.progress.matches_file(self._file):
            raise FileChangedError
        raw = self._raw_fingerprint()
        if self.progress.is_done and self.progress.raw == raw:
            return
        self.progress = self.progress._replace(raw=raw, is_done=False)
        try:
            if self._splitter.inspect(is_final or self._is_whole_archive()):
                for piece in self._frames() if self._splitter.is_parquet else self._lines(is_final):
                    self._advance()
                    yield piece
            if damage := self._file.decoder.damage:
                raise DamagedInputError(f"{self._name} is cut short or damaged: {damage}.")
        except DamagedInputError as error:
            # A followed file may still be being written.
            if is_final:
                self.progress = self.progress._replace(raw=self._raw_fingerprint(), is_done=True)
                yield self._splitter.damage(str(error))
        else:
            if self.is_compressed or self._splitter.is_parquet:
                self.progress = self.progress._replace(is_done=True)

    def close(self) -> None:
        self._file.close()

    def _is_whole_archive(self) -> bool:
        """Whether it is compressed and, as far as its head shows, completely written."""
        decoder = self._file.decoder
        return self.is_compressed and bool(self._file.read(0, HEAD_BYTES)) and not decoder.damage

    def _frames(self) -> Iterator[SizedBlock]:
        with self._file.file.on_disk() if self._file.decoder.is_plain else nullcontext() as file:
            yield from self._splitter.frames(file)

    def _lines(self, is_final: bool) -> Iterator[SizedBlock]:
        decoder = self._file.decoder
        # A followed file that never stops growing must let the others have their turn.
        end = self.status.st_size if self._follow and decoder.is_plain else float("inf")
        while self._splitter.offset < end and (piece := self._splitter.next_lines(is_final=False)):
            yield piece
        is_whole = (is_final or self.is_compressed) and not decoder.damage
        while (
            is_whole
            and self._splitter.offset < end
            and (piece := self._splitter.next_lines(is_final=True))
        ):
            yield piece

    def _advance(self) -> None:
        splitter, file, before = self._splitter, self._file, self.progress
        read = fingerprint(
            file.read, splitter.inspected if splitter.is_parquet else splitter.offset
        )
        # An archive's end is where it was when it was opened, even if it has grown since.
        raw = before.raw if self.is_compressed else self._raw_fingerprint()
        # Checked last, so that nothing that was read after a truncation gets through.
        if not matches(file.raw, before.raw or before.read):
            raise FileChangedError
        self.progress = ReadProgress(
            read, raw, splitter.count, splitter.inspected, splitter.is_parquet
        )

    def _raw_fingerprint(self) -> Fingerprint | None:
        is_parquet = self._splitter.is_parquet or self.progress.is_parquet
        if self._file.decoder.is_plain and not is_parquet:
            return None
        return fingerprint(self._file.raw, self._file.file.poll().st_size)


_MAX_OPEN_FILES = 4
_SCAN_CPU_SHARE = 0.003
"""Of one core, for looking through folders."""
_POLL_SECS = 0.01
_MIN_SCAN_INTERVAL_SECS = 0.25
_EAGER_POLLS = 100
_QUIET_STRIDE = 5
"""After the eager polls have brought nothing, only one in so many asks the disk."""


class MultiFileReader:
    """The files that grew last stay open, so they are read at once, and even after removal."""

    def __init__(
        self,
        offsets: FileOffsets,
        tracker: FileTracker,
        open_cursor: Callable[[FileOffset], FileCursor],
        follow: bool,
    ) -> None:
        self._offsets, self._tracker, self._follow = offsets, tracker, follow
        self._open_cursor = open_cursor
        self._open: dict[int, FileCursor] = {}
        self._unended: set[int] = set()
        """Rotated files whose last line has no end yet."""
        self._due = tracker.update()
        self._next_look = self._rest_s = 0.0
        self._quiet_polls = 0
        self._rechecked: set[int] = set()
        for file_id in self._due:
            with self._watching(file_id), closing(open_cursor(offsets[file_id])) as cursor:
                cursor.inspect()

    def is_idle(self) -> bool:
        """Whether `blocks` has nothing to do. It is asked at every poll, so it does little."""
        self._rest_s -= _POLL_SECS
        self._quiet_polls += 1
        if self._due or self._rest_s <= 0:
            return False
        if self._quiet_polls > _EAGER_POLLS and self._quiet_polls % _QUIET_STRIDE:
            return True
        return not (self._is_rested() or any(map(FileCursor.has_changed, self._open.values())))

    def blocks(self) -> Iterator[SizedBlock]:
        """Yield what the files have by now."""
        if not self._due:
            for file_id in [n for n, cursor in self._open.items() if cursor.has_changed()]:
                yield from self._read(file_id)
            if self._is_rested():
                self._look()
        due, self._due = self._due, []
        for file_id in due:
            yield from self._read(file_id)

    def close(self) -> None:
        for file_id in list(self._open):
            self._close(file_id)

    def _is_rested(self) -> bool:
        return self._rest_s <= 0 or time.monotonic() >= self._next_look

    def _look(self) -> None:
        began, before = time.thread_time(), self._tracker.locations
        self._due = self._tracker.update()
        locations = self._tracker.locations
        for file_id in list(self._open):
            if file_id not in locations or locations[file_id].inode != before[file_id].inode:
                self._close(file_id)
        self._unended &= locations.keys()
        self._due[:0] = filter(self._is_final, self._unended.difference(self._due))
        # Recognising new files is work, not idling.
        is_idle = before.keys() == locations.keys()
        self._rest_s = max(
            (time.thread_time() - began) / _SCAN_CPU_SHARE * is_idle, _MIN_SCAN_INTERVAL_SECS
        )
        self._next_look = time.monotonic() + self._rest_s

    def _read(self, file_id: int) -> Iterator[SizedBlock]:
        with self._watching(file_id):
            entry, is_final = self._offsets[file_id], self._is_final(file_id)
            cursor = self._open.pop(file_id) if file_id in self._open else self._open_cursor(entry)
            self._open[file_id] = cursor
            if self._follow and (
                cursor.status.st_ino != entry.inode or self._needs_recheck(file_id)
            ):
                raise FileChangedError
            self._quiet_polls = 0
            for piece in cursor.blocks(is_final):
                self._record(file_id, cursor)
                yield piece
            self._record(file_id, cursor)
            is_waiting = not is_final and cursor.status.st_size > cursor.progress.offset
            if is_waiting and self._is_rotated(file_id):
                self._unended.add(file_id)
            else:
                self._unended.discard(file_id)
            if cursor.is_compressed or cursor.progress.is_parquet or not self._follow:
                self._close(file_id)
            elif len(self._open) > _MAX_OPEN_FILES:
                self._close(next(iter(self._open)))

    def _needs_recheck(self, file_id: int) -> bool:
        """With nothing read yet, only the files beside it can show that it was truncated.

        Never twice running, or a busy file would not be read at all.
        """
        entry = self._offsets[file_id]
        is_doubtful = (
            not entry.progress.offset and self._open[file_id].changed_ns() != entry.changed_ns
        )
        if is_doubtful and file_id not in self._rechecked:
            self._rechecked.add(file_id)
            return True
        self._rechecked.discard(file_id)
        return False

    def _record(self, file_id: int, cursor: FileCursor) -> None:
        status = cursor.status
        self._offsets[file_id] = self._offsets[file_id]._replace(
            progress=cursor.progress, changed_ns=status.st_mtime_ns, size=status.st_size
        )

    def _is_final(self, file_id: int) -> bool:
        """Whether a last line without an end is all that will come."""
        if not self._follow:
            return True
        is_quiet = time.time() - self._offsets[file_id].changed_ns / 1e9 > ROTATION_SETTLE_SECS
        is_growing = file_id in self._open and self._open[file_id].has_changed()
        return is_quiet and not is_growing and self._is_rotated(file_id)

    def _is_rotated(self, file_id: int) -> bool:
        entry = self._offsets[file_id]
        return entry.path != entry.origin and parse_location(entry.origin).exists()

    def _close(self, file_id: int) -> None:
        if cursor := self._open.pop(file_id, None):
            cursor.close()

    @contextmanager
    def _watching(self, file_id: int) -> Iterator[None]:
        """A followed file may be rotated at any moment. Another must stay as it is."""
        name = self._offsets[file_id].name
        try:
            yield
        except (FileChangedError, FileNotFoundError):
            if not self._follow:
                raise UsageError(
                    f"{name} was replaced, shortened or removed while it was being read: "
                    "put it back, or start with a new state."
                ) from None
            self._close(file_id)
            self._tracker.doubt(file_id)
            self._rest_s = 0
        except OSError as error:
            raise read_error(name, error) from None
