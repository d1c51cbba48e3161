"""Reads a source's files in turn from their saved offsets, and polls followed files for more."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rainband.connectors.files.fingerprint import Fingerprint, checksum, fingerprint, matches
from rainband.connectors.files.formats.base import HEAD_BYTES
from rainband.connectors.files.reading.content import OpenFile, limited
from rainband.connectors.files.reading.copies import CopyFinder
from rainband.connectors.files.reading.offsets import FileOffset, FileOffsets, ReadProgress
from rainband.connectors.files.reading.rotation import ROTATION_SETTLE_SECS
from rainband.connectors.files.reading.splits import FileSplits
from rainband.connectors.files.reading.splitter import BlockSplitter, SizedBlock, SplitOptions
from rainband.connectors.files.reading.tracker import FileTracker
from rainband.core.errors import UsageError
from rainband.formats.inputs import DamagedInputError, Decoding, read_error
from rainband.fs import is_object_url, is_url, opening_ahead, parse_location

log = logging.getLogger(__name__)

_MAX_OPEN_FILES = 4
_MAX_CHECKSUMMED_PARQUET_BYTES = 64 << 20
"""A flow may need few columns of a large file, whose size and footer show an edit well enough."""
_SCAN_CPU_SHARE = 0.003
"""The share of one core that scanning folders may use while idle."""
_POLL_SECS = 0.01
_MIN_SCAN_INTERVAL_SECS = 0.25
_EAGER_POLLS = 100
_QUIET_STRIDE = 5
"""After `_EAGER_POLLS` polls without data, only one poll in this many checks the disk."""


class FileChangedError(Exception):
    """The file no longer begins with the content that was read from it."""


class FileCursor:
    """Reads one file, starting at its saved offset, and up to the offset `end` if that is given."""

    def __init__(
        self,
        entry: FileOffset,
        decoding: Decoding,
        options: SplitOptions,
        follow: bool,
        end: int | None = None,
    ) -> None:
        self.progress = entry.progress
        self._name, self._follow = entry.name, follow
        self._file = OpenFile(entry.path, entry.progress.decoding(decoding), follow)
        if self.progress.offset and self.progress.sheet != self._file.decoder.sheet:
            self._file.close()
            raise UsageError(
                f"This state has read another sheet of {entry.name}: "
                "name the sheet as before, or start with a new state."
            )
        self._is_local = not is_url(entry.path)
        self.status = self._file.stat()
        """The file's status when `blocks` was last called."""
        self.is_compressed = self._file.decoder.is_compressed
        read = self._file.read if end is None else limited(self._file.read, end)
        self._splitter = BlockSplitter(entry.name, read, options, self._can_seek)
        # The writer of a rotated log may finish a line late, which must not stop a job for good.
        self._splitter.resume(self.progress, may_split_record=follow and entry.path != entry.origin)

    @property
    def file(self) -> OpenFile:
        return self._file

    @property
    def bytes_read(self) -> int:
        """About how much of the file on disk lies behind `progress`. For Parquet, 0."""
        return self._splitter.offset if self._file.decoder.is_plain else self._file.file.tell()

    def has_changed(self) -> bool:
        now = self._file.file.poll()
        return (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns)

    def inspect(self) -> None:
        """Detect the layout now, so that the format can reject the file early."""
        self._splitter.inspect(is_final=not self._follow)

    def skip_copied(self, length: int, original: ReadProgress) -> None:
        """Pass over the first bytes of the content, which were read from another file."""
        if original.is_parquet:
            self.progress = original
        elif self._splitter.inspect(is_final=True):
            self._splitter.skip_to(length)
            if length == original.offset:
                self._splitter.unterminated_bytes = original.unterminated_bytes
            self.progress = self.progress._replace(raw=self._raw_fingerprint())
            self._advance()
        self.progress = self.progress._replace(is_copy=True)
        self._splitter.resume(self.progress, may_split_record=False)

    def blocks(self, is_final: bool) -> Iterator[SizedBlock]:
        """Yield what the file holds now. `progress` always includes the last block yielded."""
        self.status = self._file.stat()
        if not self.progress.matches_file(self._file):
            raise FileChangedError
        raw = self._raw_fingerprint()
        if self.progress.is_done and self.progress.raw == raw:
            return
        self.progress = self.progress._replace(raw=raw, is_done=False)
        try:
            if self._splitter.inspect(is_final or self._is_complete_compressed()):
                is_parquet = self._splitter.is_parquet
                for block in self._parquet_blocks() if is_parquet else self._text_blocks(is_final):
                    self._advance()
                    yield block
            if damage := self._file.decoder.damage:
                raise DamagedInputError(f"{self._name} is cut short or damaged: {damage}.")
        except DamagedInputError as error:
            # A followed file may still be being written.
            if is_final:
                self.progress = self.progress._replace(raw=self._raw_fingerprint(), is_done=True)
                yield self._splitter.damage_block(str(error))
        else:
            if self.is_compressed or self._splitter.is_parquet:
                self.progress = self.progress._replace(is_done=True)

    def close(self) -> None:
        self._file.close()

    def _can_seek(self) -> bool:
        return self._file.decoder.is_plain and self._is_local

    def _is_complete_compressed(self) -> bool:
        """Return whether the file is compressed and, judging by its head, fully written."""
        decoder = self._file.decoder
        return self.is_compressed and bool(self._file.read(0, HEAD_BYTES)) and not decoder.damage

    def _parquet_blocks(self) -> Iterator[SizedBlock]:
        return self._splitter.parquet_blocks(
            self._file.file if self._file.decoder.is_plain else None
        )

    def _text_blocks(self, is_final: bool) -> Iterator[SizedBlock]:
        decoder = self._file.decoder
        while self._has_turn() and (block := self._splitter.next_lines(is_final=False)):
            yield block
        is_whole = (is_final or self.is_compressed) and not decoder.damage
        while is_whole and self._has_turn() and (block := self._splitter.next_lines(is_final=True)):
            yield block

    def _has_turn(self) -> bool:
        """Stop at the current size, so that a file that keeps growing starves no others."""
        is_limited = self._follow and self._file.decoder.is_plain
        return not is_limited or self._splitter.offset < self.status.st_size

    def _advance(self) -> None:
        splitter, file, before = self._splitter, self._file, self.progress
        read = fingerprint(
            file.read, splitter.inspected_bytes if splitter.is_parquet else splitter.offset
        )
        # A compressed file ends where it did when it was opened, even if it has grown since.
        raw = before.raw if self.is_compressed else self._raw_fingerprint()
        # Check last, so that nothing read after a truncation gets through.
        if not matches(file.raw, before.raw or before.read):
            raise FileChangedError
        self.progress = ReadProgress(
            read,
            raw,
            splitter.row_count,
            splitter.inspected_bytes,
            splitter.is_parquet,
            checksum=self._parquet_checksum() if splitter.is_parquet else splitter.checksum,
            unterminated_bytes=splitter.unterminated_bytes,
            sheet=file.decoder.sheet,
            encoding=file.decoder.transcoder.encoding,
        )

    def _parquet_checksum(self) -> int | None:
        size = self.status.st_size
        if self.progress.offset or not self._is_local or size > _MAX_CHECKSUMMED_PARQUET_BYTES:
            return self.progress.checksum
        return checksum(self._file.raw, size)

    def _raw_fingerprint(self) -> Fingerprint | None:
        is_parquet = self._splitter.is_parquet or self.progress.is_parquet
        if self._file.decoder.is_plain and not is_parquet:
            return None
        return fingerprint(self._file.raw, self._file.file.poll().st_size)


class MultiFileReader:
    """Reads the files that the tracker reports, and records their offsets.

    The files that grew most recently stay open, so new data is read at once, even after removal.
    """

    def __init__(
        self,
        offsets: FileOffsets,
        tracker: FileTracker,
        copies: CopyFinder,
        splits: FileSplits,
        open_cursor: Callable[[FileOffset], FileCursor],
        follow: bool,
    ) -> None:
        self._offsets, self._tracker, self._follow = offsets, tracker, follow
        self._splits, self._open_cursor, self._copies = splits, open_cursor, copies
        self._open: dict[int, FileCursor] = {}
        self._unterminated: set[int] = set()
        """Rotated files whose last line has no line ending yet."""
        self._due = tracker.update()
        splits.on_scan(tracker.locations, self._due)
        self._next_scan_at = self._secs_until_scan = 0.0
        self._quiet_polls = 0
        self._rechecked: set[int] = set()
        self._unread: dict[int, None] = {}
        """The files whose turn has yet to come in this pass."""
        self.last_block_start = -1, ReadProgress()
        """The file from which the latest block came, and its progress before that block."""
        self.total_bytes = self.bytes_read = 0
        """The size on disk of the files of this pass, and how much of that has been passed."""
        for file_id in opening_ahead(self._due, offsets.__getitem__):
            with self.handle_changes(file_id), closing(open_cursor(offsets[file_id])) as cursor:
                cursor.inspect()

    @property
    def due(self) -> list[int]:
        """The files that the next call of `blocks` reads, in order."""
        return [n for n in self._due if self._follow or self._offsets[n].may_have_more]

    def unread_bytes(self) -> int:
        """Return about how much of the followed files, as they are on disk, is yet to be read."""
        waiting = (self._offsets[n] for n in {*self._due, *self._unread} - self._open.keys())
        return sum(
            entry.size if entry.progress.raw else entry.size - entry.progress.offset
            for entry in waiting
            if entry.may_have_more
        ) + sum(
            max(cursor.file.file.poll().st_size - cursor.bytes_read, 0)
            for cursor in self._open.values()
        )

    def is_idle(self) -> bool:
        """Return whether `blocks` has nothing to do. Called at every poll, so it must be cheap."""
        self._secs_until_scan -= _POLL_SECS
        self._quiet_polls += 1
        if self._due or self._secs_until_scan <= 0:
            return False
        if self._quiet_polls > _EAGER_POLLS and self._quiet_polls % _QUIET_STRIDE:
            return True
        return not (self._is_scan_due() or any(map(FileCursor.has_changed, self._open.values())))

    def blocks(self) -> Iterator[SizedBlock]:
        """Yield what the files hold now."""
        if not self._due:
            changed = [n for n, cursor in self._open.items() if cursor.has_changed()]
            self._splits.on_growth(changed)
            for file_id in changed:
                yield from self._read(file_id)
            if self._is_scan_due():
                self._scan()
        due, self._due = self.due, []
        self._unread = dict.fromkeys(due)
        self.total_bytes, self.bytes_read = sum(self._offsets[n].size for n in due), 0
        for file_id in opening_ahead(due, self._offsets.__getitem__):
            if file_id in self._unread:
                yield from self._read(file_id)

    def close(self) -> None:
        for file_id in list(self._open):
            self._close(file_id)

    def _is_scan_due(self) -> bool:
        return self._secs_until_scan <= 0 or time.monotonic() >= self._next_scan_at

    def _scan(self) -> None:
        began, before = time.thread_time(), self._tracker.locations
        self._due = self._tracker.update()
        locations = self._tracker.locations
        for file_id in list(self._open):
            if file_id not in locations or locations[file_id].inode != before[file_id].inode:
                self._close(file_id)
        self._unterminated &= locations.keys()
        self._due[:0] = filter(self._is_final, self._unterminated.difference(self._due))
        self._splits.on_scan(locations, self._due)
        # Time spent identifying new files does not count against the idle CPU share.
        is_idle = before.keys() == locations.keys()
        self._secs_until_scan = max(
            (time.thread_time() - began) / _SCAN_CPU_SHARE * is_idle,
            _MIN_SCAN_INTERVAL_SECS,
            self._tracker.rest_secs,
        )
        self._next_scan_at = time.monotonic() + self._secs_until_scan

    def _read(self, file_id: int, as_split: int | None = None) -> Iterator[SizedBlock]:
        self._unread.pop(file_id, None)
        with self.handle_changes(file_id):
            entry, is_final = self._offsets[file_id], self._is_final(file_id)
            cursor = self._open.pop(file_id) if file_id in self._open else self._open_cursor(entry)
            self._open[file_id] = cursor
            if self._follow and (
                cursor.status.st_ino != entry.inode or self._needs_recheck(file_id)
            ):
                raise FileChangedError
            self._quiet_polls = 0
            self._splits.on_begin(file_id if as_split is None else as_split)
            if not entry.progress.offset or (entry.progress.is_copy and entry.may_have_more):
                yield from self._skip_copied(file_id, cursor)
            before, earlier_bytes = cursor.progress, self.bytes_read
            for block in cursor.blocks(is_final):
                self.last_block_start, before = (file_id, before), cursor.progress
                self.bytes_read = earlier_bytes + cursor.bytes_read
                self._save_progress(file_id, cursor)
                yield block
            self.bytes_read = earlier_bytes + cursor.status.st_size
            self._save_progress(file_id, cursor)
            self._copies.add(file_id)
            self._splits.on_end(file_id)
            is_waiting = not is_final and cursor.status.st_size > cursor.progress.offset
            if is_waiting and self._is_rotated(file_id):
                self._unterminated.add(file_id)
            else:
                self._unterminated.discard(file_id)
            if cursor.is_compressed or cursor.progress.is_parquet or not self._follow:
                self._close(file_id)
            elif len(self._open) > _MAX_OPEN_FILES:
                self._close(next(n for n in self._open if n != as_split))

    def _skip_copied(self, file_id: int, cursor: FileCursor) -> Iterator[SizedBlock]:
        file = cursor.file
        on_disk = fingerprint(file.raw, file.stat().st_size)
        copy = self._copies.find(file_id, file.read, on_disk)
        if copy and copy.original_id in self._unread:
            # The rest of the original may be in the copy too.
            yield from self._read(copy.original_id, as_split=file_id)
            copy = self._copies.find(file_id, file.read, on_disk)
        if copy and copy.length > cursor.progress.offset:
            original = self._offsets[copy.original_id]
            log.warning(
                "%s has content that was read from %s. That content counts once.",
                self._offsets[file_id].name,
                original.name,
            )
            cursor.skip_copied(copy.length, original.progress)

    def _needs_recheck(self, file_id: int) -> bool:
        """Return whether the tracker must look for a rotation before this file is read.

        If nothing was read yet, only the neighbouring files can reveal a truncation. A file that
        changed without growing may have been edited. This is never true twice in a row, or a busy
        file would not be read at all.
        """
        entry, now = self._offsets[file_id], self._open[file_id].file.stat()
        is_suspect = now.st_mtime_ns != entry.changed_ns and (
            not entry.progress.offset or now.st_size == entry.size
        )
        if is_suspect and file_id not in self._rechecked:
            self._rechecked.add(file_id)
            return True
        self._rechecked.discard(file_id)
        return False

    def _save_progress(self, file_id: int, cursor: FileCursor) -> None:
        status = cursor.status
        self._offsets[file_id] = self._offsets[file_id]._replace(
            progress=cursor.progress, changed_ns=status.st_mtime_ns, size=status.st_size
        )

    def _is_final(self, file_id: int) -> bool:
        """Return whether a last line without a line ending should be taken as complete."""
        if not self._follow or is_object_url(self._offsets[file_id].path):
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
    def handle_changes(self, file_id: int) -> Iterator[None]:
        """Rescan if a followed file has changed or gone. For any other file that is an error."""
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
            self._tracker.invalidate(file_id)
            self._secs_until_scan = 0
        except OSError as error:
            raise read_error(name, error) from None
