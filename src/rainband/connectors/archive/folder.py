"""An archive's folder: checksummed Parquet files, and a journal with the latest rows.

Rows are numbered from 0. Each file holds a consecutive range of rows, given in its name.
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

from rainband.connectors.archive.deletions import RAW_POSTS_MODULE, deletions_in, without_deleted
from rainband.connectors.archive.journal import ArchiveJournal, CommitConflictError, JournalEntry
from rainband.core.errors import RainbandError, UsageError
from rainband.fs import Location, ObjectPath, PathOrUrl, as_file_path, locate, sync

_FILE = re.compile(r"date=(\d{4}-\d\d-\d\d)/rows-(\d+)-(\d+)\.parquet")
_MIN_ENTRY_BYTES = 16 << 10  # So the journal's size limit also bounds its number of entries.
_LATE_POST_ROWS = 2_000_000
"""For how many rows a deletion waits for a post that has not come yet."""
_CHECKSUM_PREFIX, _CHECKSUM_DIGITS = "crc32:", 8


class RowRange(NamedTuple):
    """The rows from `first` up to `end`, as Parquet. `where` names them in error messages."""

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
        # An import statement would make every job that uses a connector upload Polars to Storm.
        self._polars = import_module("polars")
        import_module(RAW_POSTS_MODULE)
        self._recent_deletions: Any = None
        """The deletions in the latest rows before `_deletions_end`."""
        self._deletions_end = 0

    def __str__(self) -> str:
        return str(self.path)

    def check_for_cluster(self) -> None:
        if isinstance(self.path, Path) and not self.path.is_absolute():
            raise UsageError(
                f"A cluster cannot reach the archive {self}: give a URL, or an absolute "
                "path on a disk that all workers share."
            )

    def head(self) -> JournalEntry:
        if not self.journal.exists():
            self._check_is_not_records()
            raise UsageError(f"There is no archive at {self}: check the name.")
        return self.journal.head()

    def first_row(self, since: date | None) -> int:
        """Return the number of the first row that was archived on or after this day."""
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

    def ranges(self, first: int, head: JournalEntry) -> Iterator[RowRange]:
        """Yield ranges that cover the rows from `first` to `head.total`, and possibly more."""
        end = head.total
        while first < end:
            try:
                is_flushed = first < head.filed
                for rows in (
                    self._read_files(first, head)
                    if is_flushed
                    else [self._read_journal(first, head)]
                ):
                    yield rows
                    first = rows.end
            except CommitConflictError:
                head = self.head()

    def ranges_backward(self, head: JournalEntry) -> Iterator[RowRange]:
        """Yield ranges from newest to oldest, stopping at the first missing file."""
        yield from reversed(list(self.ranges(first := head.filed, head)))
        for file in reversed(self.files()):
            if file.end == first:
                yield file.read()
                first = file.first

    def read_df(self, rows: RowRange) -> Any:
        errors = self._polars.exceptions
        with suppress(errors.PolarsError, errors.PanicException):
            df = self._polars.read_parquet(io.BytesIO(rows.parquet))
            if len(df) == rows.end - rows.first:
                return df
        raise _corruption_error(rows.where)

    def create(self, source: str | None, *, has_messages: bool) -> None:
        """Create the archive, unless it exists."""
        if not self.journal.exists():
            self._check_is_not_records()
            # Check again: another job may have just created the journal and these files.
            if any(self._records.glob("*")) and not self.journal.exists():
                raise UsageError(
                    f"{self._records} is not part of an archive: write to another folder."
                )
            self.journal.create(JournalEntry(secrets.token_hex(6), source, has_messages))

    def append(self, head: JournalEntry, df: Any, now: float, **changes: Any) -> JournalEntry:
        """Commit the rows and the changes to the head together, or raise `CommitConflictError`."""
        pl, total = self._polars, head.total + len(df)
        numbered = df.select(
            pl.int_range(head.total, total, dtype=pl.Int64).alias("number"),
            pl.repeat(round(now * 1000), len(df), dtype=pl.Int64)
            .cast(pl.Datetime("ms", "UTC"))
            .alias("archived_at"),
            pl.all(),
        )
        deletions = deletions_in(numbered)
        numbered = without_deleted(numbered, [deletions, *self._deletions_before(head)])
        if len(deletions):
            first, end = head.deletions
            changes["deletions"] = first if first < end else head.total, total
        successor = head._replace(
            total=total,
            parent=head.name,
            rows=as_parquet(numbered) if len(df) else b"",
            opened_at=head.opened_at or now,
            size_bytes=head.size_bytes + max(numbered.estimated_size(), _MIN_ENTRY_BYTES),
            **changes,
        )
        return self.journal.commit(head, successor)

    def flush(self, head: JournalEntry) -> JournalEntry:
        """Move the journal's rows to a Parquet file, or raise `CommitConflictError`.

        Sealing the head fixes the file's name and content, so any writer may finish or redo this.
        """
        if head.opened_at is None:
            return head
        day = day_of(head.opened_at)
        if not head.is_sealed:
            sealed = head._replace(parent=head.name, rows=b"", is_sealed=True)
            head = self.journal.commit(head, sealed)
        path = self._records / f"date={day}" / f"rows-{head.filed:012}-{head.total - 1:012}.parquet"
        if head.total > head.filed and not path.exists():
            self._write_file(head, path)
        fresh = head._replace(
            filed=head.total, parent=None, opened_at=None, size_bytes=0, is_sealed=False
        )
        self.journal.prune(head := self.journal.commit(head, fresh))
        return head

    def _deletions_before(self, head: JournalEntry) -> list[Any]:
        """Return the latest rows' deletions, whichever writer has added them."""
        pl, oldest, end = self._polars, head.total - _LATE_POST_ROWS, head.deletions[1]
        dfs = [] if self._recent_deletions is None else [self._recent_deletions]
        if (first := max(self._deletions_end, oldest)) < end:
            if first < head.filed:  # Old days may have been removed.
                first = max(first, self._first_of_unbroken_files(head))
            dfs += (deletions_in(self.read_df(rows)) for rows in self.ranges(first, head))
        if dfs:
            is_recent = pl.col("number") >= oldest
            self._recent_deletions = pl.concat(dfs).filter(is_recent)
        self._deletions_end = head.total
        return [self._recent_deletions] if dfs else []

    def _first_of_unbroken_files(self, head: JournalEntry) -> int:
        first = head.filed
        for file in reversed(self.files()):
            if file.end == first:
                first = file.first
        return first

    def _check_is_not_records(self) -> None:
        """Refuse an archive's `records` subfolder, which is the path that other tools are given."""
        if self.path.name == "records" and ArchiveJournal(self.path.parent / "_journal").exists():
            raise UsageError(f"{self} is only a part of an archive: give {self.path.parent}.")

    def _write_file(self, head: JournalEntry, path: Location) -> None:
        rows, temp_path = self._read_journal(head.filed, head), self.journal.temp_path(head)
        if isinstance(path, ObjectPath):
            with suppress(FileExistsError):
                path.create(rows.parquet)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temp_path.write_bytes(rows.parquet)
            sync(temp_path)
            if not path.exists():  # Another writer's copy may already have had posts erased.
                as_file_path(temp_path).rename(path)  # type: ignore[arg-type]
        except (FileExistsError, FileNotFoundError):
            if not path.exists():
                raise
        for folder in (path.parent, self._records, self.path):
            sync(folder)

    def _read_files(self, first: int, head: JournalEntry) -> Iterator[RowRange]:
        """Read the flushed ranges, after checking that no file is missing."""
        files = [file for file in self.files() if first < file.end <= head.filed]
        for begin, end in [*(file[:2] for file in files), (head.filed, head.filed)]:
            if begin > first:
                raise RainbandError(
                    f"The archive {self} is missing rows {first} to {begin - 1}: restore their "
                    "files, or leave out their days with since=."
                )
            first = end
        return map(ArchiveFile.read, files)

    def _read_journal(self, first: int, head: JournalEntry) -> RowRange:
        where, begin, dfs = f"The journal of {self}", head.filed, []
        for entry in self.journal.unflushed(head):
            if entry.total > first:
                dfs.append(self.read_df(RowRange(begin, entry.total, entry.rows, where)))
            begin = entry.total
        df = self._polars.concat(dfs, rechunk=True)
        return RowRange(head.total - len(df), head.total, as_parquet(df), where)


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
    """Return the UTC date of a Unix time."""
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"


def _corruption_error(where: object) -> RainbandError:
    return RainbandError(f"{where} is damaged: restore it from a backup.")


def as_parquet(df: Any) -> bytes:
    """Return Parquet with a CRC-32 in its metadata.

    Polars writes no checksum of its own, and would read wrong values from a damaged file.
    """
    metadata = {"rainband.checksum": _CHECKSUM_PREFIX + "0" * _CHECKSUM_DIGITS}
    df.write_parquet(content := io.BytesIO(), metadata=metadata)
    return _with_checksum(content.getvalue())


def _has_valid_checksum(content: bytes) -> bool:
    return _with_checksum(content) == content


def _with_checksum(content: bytes) -> bytes:
    """Fill in the checksum. The metadata follows all values, so the last prefix is the real one."""
    before, prefix, rest = content.rpartition(_CHECKSUM_PREFIX.encode())
    after = rest[_CHECKSUM_DIGITS:]
    return b"%b%b%08x%b" % (before, prefix, crc32(after, crc32(before)), after)
