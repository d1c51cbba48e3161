"""Splits an input into blocks of whole records, of about the length that the flow requests."""

import codecs
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from rainband.connectors.files.fingerprint import ReadAt, checksum
from rainband.connectors.files.formats import PARQUET, Block, Format, Head, Layout
from rainband.connectors.files.formats.base import HEAD_BYTES, Dialect, end_of_lines
from rainband.connectors.files.formats.csv import detect_dialect
from rainband.connectors.files.reading.offsets import ReadProgress
from rainband.connectors.files.reading.row_ranges import RowAssigner, RowRange
from rainband.core.errors import UsageError
from rainband.flow.source import Reading
from rainband.formats.detection import content_suffix, is_parquet
from rainband.formats.encodings import MIN_HOLE
from rainband.formats.json import has_joined_objects
from rainband.formats.parquet import as_ipc, iter_dataframes
from rainband.formats.partitions import PartitionColumns
from rainband.formats.text import check_record_size, needs_longer_head
from rainband.fs import ReadableFile

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

DAMAGE = "damage"
"""The layout kind of a block that only reports damage. Its `details` hold the message."""

_MAX_COUNTED_BYTES = 256 << 10
_TAIL_BYTES = 16 << 10
_DATAFRAME_ROWS = 1 << 17

SizedBlock = tuple[Block, int]
"""A block, and its approximate number of records."""


class SplitOptions(NamedTuple):
    """How one `read` of a source divides its inputs."""

    format: Format[Any]
    reading: Reading
    max_block_bytes: int
    partitions: PartitionColumns
    columns: frozenset[str] | None = None
    """The columns of Parquet that are read, or None for all."""
    packs_rows: bool = True
    """Whether Parquet's rows become bytes. If not, a block's content is a DataFrame."""
    assigns_rows: bool = False
    """Whether it may be a `RowRange`, while the flow allows that."""
    counts_lines: bool = False
    """Whether to count the lines of large blocks too, so that their lengths are exact."""
    keeps_checksum: bool = True
    """Whether to keep the CRC-32 of text, which shows later edits and tells copies apart."""


class BlockSplitter:
    def __init__(
        self,
        name: str,
        read: ReadAt,
        options: SplitOptions,
        can_seek: Callable[[], bool] = lambda: False,
    ) -> None:
        self.offset = 0
        self.row_count: int | None = 0
        """The number of lines or Parquet rows so far, or None if they are no longer counted."""
        self.inspected_bytes = 0
        """The size of the head from which the layout was detected."""
        self.checksum: int | None = None
        """The CRC-32 of the content before `offset`, or None if it is not kept."""
        self.unterminated_bytes: int | None = 0
        """The length of the last record if the input's end cut it off, or None if unknown."""
        self.layout: Layout | None = None
        self._dialect = Dialect()
        self._start = 0
        """Where the content begins, after any hole that a truncation left."""
        self._checksummed_bytes = 0
        self._may_split_record = False
        self._name, self._read, self._options = name, read, options
        self._format, self._reading = options.format, options.reading
        self._line_bytes, self._can_seek = 64.0, can_seek

    @property
    def is_parquet(self) -> bool:
        return self.layout is not None and self.layout.kind == PARQUET

    def resume(self, progress: ReadProgress, may_split_record: bool) -> None:
        """Continue a file. Unless `may_split_record`, refuse the rest of a half-written record."""
        self.row_count, self._may_split_record = progress.row_count, may_split_record
        self.inspected_bytes = progress.inspected_bytes if progress.offset else 0
        self.offset = self._checksummed_bytes = 0 if progress.is_parquet else progress.offset
        self.checksum = progress.checksum if progress.offset else 0
        self.checksum = self.checksum if self._options.keeps_checksum else None
        self.unterminated_bytes = progress.unterminated_bytes if progress.offset else 0

    def skip_to(self, offset: int) -> None:
        if offset > self.offset:
            self.offset, self.row_count, self.unterminated_bytes = offset, None, 0
            self._extend_checksum()

    def inspect(self, is_final: bool) -> bool:
        """Detect the layout, and return whether there was enough data to do so."""
        if self.layout:
            return True
        data, is_full = self._read_head()
        is_growing = not (is_final or is_full or self.inspected_bytes)
        if (is_full or is_growing) and not (is_parquet(data) or has_joined_objects(data)):
            data = data[: end_of_lines(data) or (None if is_full else 0)]
        content = data.removeprefix(codecs.BOM_UTF8)
        head = Head(self._name, content_suffix(self._name), content, is_growing)
        self.layout = self._format.inspect(head) if content else None
        if self.layout:
            self._dialect = detect_dialect(head, self.layout)
        if self.layout and not self.inspected_bytes:
            self.inspected_bytes = self._start + len(data)
            if not self.is_parquet:
                above = data[: len(data) - len(content) + self.layout.start]
                self.offset, self.row_count = self._start + len(above), _count_lines(above)
                self._extend_checksum()
        return self.layout is not None

    def next_lines(self, is_final: bool) -> SizedBlock | None:
        """Return the next whole records, or None. If `is_final`, an unterminated one counts."""
        assert self.layout
        self._skip_line_end()
        if self.unterminated_bytes != 0 and self._read(self.offset, 1):
            self._continue_record(self.layout)
        lines = max(self._reading.length, 1)
        size = min(int(lines * self._line_bytes) + 1, self._options.max_block_bytes)
        if size > _MAX_COUNTED_BYTES and self._can_seek():
            # Read up to a line ending, so that cutting the block does not have to copy it.
            size -= _TAIL_BYTES
            size += end_of_lines(self._read(self.offset + size, _TAIL_BYTES)) or _TAIL_BYTES
        while True:
            data = self._read(self.offset, size)
            candidate = _first_lines(data, lines)
            is_all = len(candidate) == len(data) < size
            if size > self._options.max_block_bytes:
                check_record_size(self._name, data.partition(b"\n")[0])
            end = self._format.cut(self._dialect.masked(candidate), self.layout)
            if is_all and is_final and data:
                self.unterminated_bytes, end = len(data) - end, len(data)
            if end or is_all:
                return self._take(candidate[:end], self.layout) if end else None
            if len(candidate) < len(data):
                lines *= 2
            else:
                check_record_size(self._name, data)
                size, lines = 2 * size, max(lines, 2 * _estimate_lines(data))

    def parquet_blocks(self, file: ReadableFile | None = None) -> Iterator[SizedBlock]:
        """Yield the remaining rows. Without a seekable `file`, the content is loaded whole."""
        options, reading = self._options, self._reading
        partition = options.partitions.of(self._name)

        @cache
        def assigner() -> RowAssigner:
            assert file
            return RowAssigner(self._name, file, options.columns, partition)

        def next_range() -> RowRange | None:
            if not (file and options.assigns_rows and reading.may_assign):
                return None
            return assigner().range_from(
                self.row_count or 0, reading.length, options.max_block_bytes
            )

        while True:
            while rows := next_range():
                yield self._parquet_block(rows, len(rows.rows))
            for df in self._parquet_frames(file or self._read(0, 1 << 62), partition):
                yield self._parquet_block(as_ipc(df) if options.packs_rows else df, len(df))
                if next_range():
                    break
            else:
                return

    def damage_block(self, message: str) -> SizedBlock:
        """Return a block that becomes a dead letter for the unreadable remainder."""
        rest = b"" if self.is_parquet else self._read(self.offset, HEAD_BYTES)
        return Block(rest, Layout(DAMAGE, details=message), self._name, self.offset, None), 1

    def _parquet_frames(
        self, content: ReadableFile | bytes, partition: Mapping[str, Any]
    ) -> "Iterator[pl.DataFrame]":
        options = self._options
        for df in iter_dataframes(
            self._name, content, _DATAFRAME_ROWS, self.row_count or 0, options.columns, partition
        ):
            max_rows = int(options.max_block_bytes * len(df) / (df.estimated_size() or 1))
            while len(df):
                length = max(min(self._reading.length, max_rows), 1)
                rows, df = df.head(length), df.slice(length)
                yield rows

    def _parquet_block(self, content: Any, length: int) -> SizedBlock:
        assert self.layout
        first = self.row_count or 0
        self.row_count = first + length
        return Block(content, self.layout, self._name, 0, first + 1), length

    def _read_head(self) -> tuple[bytes, bool]:
        """Return the bytes from which to detect the layout, and whether more may follow them."""
        # A writer that does not append leaves zero bytes where its file was truncated.
        data = self._read(self._start, HEAD_BYTES)
        while data.startswith(b"\0" if self._start else MIN_HOLE):
            self._start += len(data) - len(data.lstrip(b"\0"))
            data = self._read(self._start, HEAD_BYTES)
        if self.inspected_bytes > self._start:
            return self._read(self._start, self.inspected_bytes - self._start), False
        size = HEAD_BYTES
        while len(data) == size and needs_longer_head(data):
            data = self._read(self._start, size := 2 * size)
        return data, len(data) == size

    def _continue_record(self, layout: Layout) -> None:
        """Handle data that follows a record which was taken without its end."""
        length, self.unterminated_bytes = self.unterminated_bytes, 0
        begin = self.offset - (length or 1)
        half = self._read(begin, self.offset - begin)
        if length is None:
            if half in b"\r\n" or self._format.cut(half, layout):
                return
        elif not len(self._format.decode(Block(half, layout, self._name, begin, None), _ignore)):
            # The first half gave no record, so nothing is counted twice.
            self.offset = begin
            self.row_count = self.row_count and self.row_count - _count_lines(half)
            return
        elif end_of_lines(half) == len(half):
            return  # Whole lines, behind a stray quote.
        place = Block(b"", layout, self._name, begin, self._line_number()).place(0)
        problem = f"{place}: this line was half written when it was read"
        if length and not self._may_split_record:
            raise UsageError(
                f"{problem}, so the state has a wrong record. Start with a new state, and follow "
                "a file that is still being written."
            )
        log.warning("%s, so it makes two records.", problem)

    def _line_number(self) -> int | None:
        return None if self.row_count is None else self.row_count + 1

    def _extend_checksum(self, last: bytes = b"") -> None:
        """Bring the checksum up to `offset`. `last` is what lies just before, if it is at hand."""
        if self.checksum is not None and self.offset > self._checksummed_bytes:
            done, begin = self._checksummed_bytes, self.offset - len(last)
            before = checksum(self._read, begin, done, self.checksum)
            self.checksum = crc32(last[max(done - begin, 0) :], before)
            self._checksummed_bytes = self.offset

    def _take(self, content: bytes, layout: Layout) -> SizedBlock:
        rows = self._dialect.standardized(content)
        block = Block(rows, layout, self._name, self.offset, self._line_number())
        is_counted = self._options.counts_lines or len(content) <= _MAX_COUNTED_BYTES
        lines = _count_lines(content) if is_counted else _estimate_lines(content)
        self.offset += len(content)
        self._extend_checksum(content)
        self.row_count = (
            self.row_count + lines if self.row_count is not None and is_counted else None
        )
        self._line_bytes = len(content) / (lines or 1)
        return block, lines or 1

    def _skip_line_end(self) -> None:
        """Skip the rest of a line ending that arrived after the previous block was taken."""
        length = self.offset - self._start
        if length <= len(codecs.BOM_UTF8) and codecs.BOM_UTF8.startswith(
            self._read(self._start, max(length, 0))
        ):
            return
        around = self._read(self.offset - 1, 3)
        before, after = around[:1], around[1:]
        if before == b"\r":
            self.offset += after.startswith(b"\n")
        elif before != b"\n" and after.startswith((b"\r", b"\n")):
            self.offset += 2 if after == b"\r\n" else 1
            self.unterminated_bytes = 0
            self.row_count = None if self.row_count is None else self.row_count + 1


def _ignore(*_: object) -> None:
    pass


def _estimate_lines(data: bytes) -> int:
    if len(data) > _MAX_COUNTED_BYTES:
        return _count_lines(data[:HEAD_BYTES]) * len(data) // HEAD_BYTES
    return _count_lines(data)


def _count_lines(data: bytes) -> int:
    returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return len(data) - len(data.replace(b"\n", b"")) + returns  # Three times as fast as `count`.


def _first_lines(data: bytes, count: int) -> bytes:
    if len(data) <= count or _estimate_lines(data) <= count * 1.25:
        return data
    return b"".join(data.splitlines(keepends=True)[:count])
