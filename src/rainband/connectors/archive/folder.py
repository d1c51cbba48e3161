"""An archive's folder: Parquet files, and a journal with the latest rows.

Rows are numbered from 0. Each file has a run of them, which its name tells.
"""

import io
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from rainband.connectors.archive.journal import ArchiveJournal, CommitConflictError, JournalEntry
from rainband.core.errors import RainbandError, UsageError
from rainband.fs import Location, PathOrUrl, locate, sync

_FILE = re.compile(r"date=(\d{4}-\d\d-\d\d)/rows-(\d+)-(\d+)\.parquet")
_MIN_ENTRY_BYTES = 16 << 10  # So that a limit on the journal's size is one on its files too.


class RowRange(NamedTuple):
    """Consecutive rows."""

    first: int
    end: int
    parquet: bytes
    where: str


class ArchiveFile(NamedTuple):
    first: int
    end: int
    day: str
    path: Location

    def read(self) -> RowRange:
        if not _has_valid_checksum(content := self.path.read_bytes()):
            raise _corruption_error(self.path)
        return RowRange(self.first, self.end, content, str(self.path))


class Archive:
    def __init__(self, path: PathOrUrl) -> None:
        self.path = locate(path)
        self._records = self.path / "records"
        self.journal = ArchiveJournal(self.path / "_journal")
        self._polars = import_module("polars")  # Not a statement, or it would always go to Storm.

    def __str__(self) -> str:
        return str(self.path)

    def check_for_cluster(self) -> None:
        if isinstance(self.path, Path) and not self.path.is_absolute():
            raise UsageError(
                f"A cluster cannot reach the archive {self}: give an HDFS URL, or an absolute "
                "path on a disk that all workers share."
            )

    def head(self) -> JournalEntry:
        if not self.journal.exists():
            self._check_is_not_records()
            raise UsageError(f"There is no archive at {self}: check the name.")
        return self.journal.head()

    def first_row(self, since: date | None) -> int:
        """The number of the first that was archived on this day or later."""
        if since is None:
            return 0
        head, day = self.head(), f"{since:%Y-%m-%d}"
        latest = head.filed if head.opened_at and day_of(head.opened_at) >= day else head.total
        return min([latest, *(file.first for file in self.files() if file.day >= day)])

    def files(self) -> list[ArchiveFile]:
        return sorted(
            ArchiveFile(int(found[2]), int(found[3]) + 1, found[1], path)
            for path in self._records.glob("date=*/rows-*.parquet")
            if (found := _FILE.fullmatch(f"{path.parent.name}/{path.name}"))
        )

    def runs(self, first: int, head: JournalEntry) -> Iterator[RowRange]:
        """Those that have the rows from `first` to `head.total`, and perhaps some others."""
        end = head.total
        while first < end:
            try:
                is_filed = first < head.filed
                for run in self._filed(first, head) if is_filed else [self._unfiled(first, head)]:
                    yield run
                    first = run.end
            except CommitConflictError:
                head = self.head()

    def runs_backward(self, head: JournalEntry) -> Iterator[RowRange]:
        """As far as there is no gap."""
        yield from reversed(list(self.runs(first := head.filed, head)))
        for file in reversed(self.files()):
            if file.end == first:
                yield file.read()
                first = file.first

    def frame_of(self, run: RowRange) -> Any:
        errors = self._polars.exceptions
        with suppress(errors.PolarsError, errors.PanicException):
            frame = self._polars.read_parquet(io.BytesIO(run.parquet))
            if len(frame) == run.end - run.first:
                return frame
        raise _corruption_error(run.where)

    def create(self, source: str | None, *, has_messages: bool) -> None:
        """Unless it exists."""
        if not self.journal.exists():
            self._check_is_not_records()
            # Asked again, since the files may be those of a job that has just made the journal.
            if any(self._records.glob("*")) and not self.journal.exists():
                raise UsageError(f"{self._records} is not of an archive: write to another folder.")
            self.journal.create(JournalEntry(secrets.token_hex(6), source, has_messages))

    def add(self, head: JournalEntry, frame: Any, now: float, **changes: Any) -> JournalEntry:
        """Commit the rows together with the changes to the head, or raise `CommitConflictError`."""
        pl, total = self._polars, head.total + len(frame)
        numbered = frame.select(
            pl.int_range(head.total, total, dtype=pl.Int64).alias("number"),
            pl.repeat(round(now * 1000), len(frame), dtype=pl.Int64)
            .cast(pl.Datetime("ms", "UTC"))
            .alias("archived_at"),
            pl.all(),
        )
        if not head.has_messages and frame["is_deletion"].any():
            first, end = head.deletions
            changes["deletions"] = first if first < end else head.total, total
        following = head._replace(
            total=total,
            parent=head.name,
            rows=as_parquet(numbered) if len(frame) else b"",
            opened_at=head.opened_at or now,
            size_bytes=head.size_bytes + max(numbered.estimated_size(), _MIN_ENTRY_BYTES),
            **changes,
        )
        return self.journal.commit(head, following)

    def file(self, head: JournalEntry) -> JournalEntry:
        """Move the journal's rows to a file, or raise `CommitConflictError`.

        The seal fixes the file's name and content, so anyone may finish the work, or repeat it.
        """
        if head.opened_at is None:
            return head
        day = day_of(head.opened_at)
        if not head.is_sealed:
            sealed = head._replace(parent=head.name, rows=b"", is_sealed=True)
            head = self.journal.commit(head, sealed)
        path = self._records / f"date={day}" / f"rows-{head.filed:012}-{head.total - 1:012}.parquet"
        if head.total > head.filed and not path.exists():
            self._publish(head, path)
        fresh = head._replace(
            filed=head.total, parent=None, opened_at=None, size_bytes=0, is_sealed=False
        )
        self.journal.sweep(head := self.journal.commit(head, fresh))
        return head

    def _check_is_not_records(self) -> None:
        """Other tools are given that folder, so it is easily taken for the archive."""
        if self.path.name == "records" and ArchiveJournal(self.path.parent / "_journal").exists():
            raise UsageError(f"{self} is only a part of an archive: give {self.path.parent}.")

    def _publish(self, head: JournalEntry, path: Location) -> None:
        run, scratch = self._unfiled(head.filed, head), self.journal.scratch(head)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            scratch.write_bytes(run.parquet)
            sync(scratch)
            if not path.exists():  # Another's may have had posts erased from it since.
                scratch.rename(path)  # type: ignore[arg-type]
        except (FileExistsError, FileNotFoundError):
            if not path.exists():
                raise
        for folder in (path.parent, self._records, self.path):
            sync(folder)

    def _filed(self, first: int, head: JournalEntry) -> Iterator[RowRange]:
        """A missing file is noticed before any is read."""
        files = [file for file in self.files() if first < file.end <= head.filed]
        for begin, end in [*(file[:2] for file in files), (head.filed, head.filed)]:
            if begin > first:
                raise RainbandError(
                    f"The archive {self} lacks its rows {first} to {begin - 1}: restore their "
                    "files, or leave out their days with since=."
                )
            first = end
        return map(ArchiveFile.read, files)

    def _unfiled(self, first: int, head: JournalEntry) -> RowRange:
        where, begin, frames = f"The journal of {self}", head.filed, []
        for entry in self.journal.unfiled(head):
            if entry.total > first:
                frames.append(self.frame_of(RowRange(begin, entry.total, entry.rows, where)))
            begin = entry.total
        frame = self._polars.concat(frames, rechunk=True)
        return RowRange(head.total - len(frame), head.total, as_parquet(frame), where)


@contextmanager
def wrap_archive_errors(archive: Archive) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RainbandError(f"{archive} could not be read: {error.strerror or error}.") from None


def check_since(since: object) -> None:
    if since is not None and not isinstance(since, date):
        raise UsageError(f"since= cannot be {since!r}: give a day, such as date(2026, 12, 1).")


def day_of(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"


def _corruption_error(where: object) -> RainbandError:
    return RainbandError(f"{where} is damaged: restore it from a backup.")


_CHECKSUM_PREFIX, _CHECKSUM_DIGITS = "crc32:", 8


def as_parquet(frame: Any) -> bytes:
    metadata = {"rainband.checksum": _CHECKSUM_PREFIX + "0" * _CHECKSUM_DIGITS}
    frame.write_parquet(content := io.BytesIO(), metadata=metadata)
    return _with_checksum(content.getvalue())


def _has_valid_checksum(content: bytes) -> bool:
    return _with_checksum(content) == content


def _with_checksum(content: bytes) -> bytes:
    """The metadata comes after all values, so the last mark is the one."""
    before, mark, rest = content.rpartition(_CHECKSUM_PREFIX.encode())
    after = rest[_CHECKSUM_DIGITS:]
    return b"%b%b%08x%b" % (before, mark, crc32(after, crc32(before)), after)
