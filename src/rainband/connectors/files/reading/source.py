"""`FileSource`, and the functions that create one for each built-in format.

Each function takes paths, URLs, patterns such as "logs/**/*.gz", and "-" for standard input.
With `follow` the source is unbounded: it reads appended data and new files, across rotations.
"""

import math
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from os import PathLike
from typing import Any, TypeVar

from rainband.connectors.files.formats import (
    Block,
    CsvFormat,
    Format,
    JsonFormat,
    Layout,
    LineFormat,
    ParquetFormat,
)
from rainband.connectors.files.reading.copies import CopyFinder
from rainband.connectors.files.reading.finder import FileFinder, is_pipe
from rainband.connectors.files.reading.frames import HeadTypedFormat, block_decoder
from rainband.connectors.files.reading.offsets import FileOffsets
from rainband.connectors.files.reading.pipes import PipeReader
from rainband.connectors.files.reading.reader import FileCursor, MultiFileReader
from rainband.connectors.files.reading.row_ranges import RowRange
from rainband.connectors.files.reading.splits import BoundedSplits, FileSplits, FollowedSplits
from rainband.connectors.files.reading.splitter import DAMAGE, SizedBlock, SplitOptions
from rainband.connectors.files.reading.tracker import FileTracker
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, FrameDecoder, Reading, Reject, Source, checked_schema
from rainband.formats.inputs import STANDARD_INPUT, Decoding, expand_pattern, wrap_read_errors
from rainband.formats.partitions import PartitionColumns
from rainband.fs import Location, PathOrUrl, RemotePath, is_url, locate, parse_location

T_co = TypeVar("T_co", covariant=True)

_PIPE_WAIT_SECS = 0.25
_FILE_WAIT_SECS = 0.01
_LAG_INTERVAL_SECS, _MAX_LIVE_LAG_BYTES = 0.5, 1 << 20
_TABULAR_FORMATS = (CsvFormat, JsonFormat, ParquetFormat)


class FileSource(Source[T_co]):
    """Reads paths, patterns and pipes in a `Format`: files in the order given, then pipes."""

    kind = "files"
    _unread_bytes: int | None = None

    def __init__(
        self,
        paths: Sequence[PathOrUrl],
        format: Format[T_co],
        *,
        follow: bool = False,
        encoding: str | None = None,
        schema: Mapping[str, Any] | None = None,
        sheet: str | None = None,
    ) -> None:
        if not paths or not all(isinstance(path, str | PathLike | RemotePath) for path in paths):
            raise UsageError("Give one or more paths or patterns, each as an argument of its own.")
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise UsageError(f"There is no encoding {encoding!r}: try utf-8 or cp1252.") from None
        names = dict.fromkeys(str(locate(path)) for path in paths)
        self._pipes = list(filter(is_pipe, names))
        self._patterns = [name for name in names if name not in self._pipes]
        self.format, self._decoding = format, Decoding(encoding, sheet)
        self.is_endless = follow
        self.may_block = bool(self._pipes) or any(map(is_url, names))
        self.can_rewind = not self._pipes
        self.schema = checked_schema(schema)
        # A subclass may decode otherwise, and then needs whole blocks as they always were.
        self._is_tabular = (
            type(format) in _TABULAR_FORMATS and type(self).decode is FileSource.decode
        )
        self._files: MultiFileReader | None = None
        self.skips_columns = self._is_tabular and self.can_rewind

    def read(self, reading: Reading) -> Iterator[Chunk]:
        for pattern in self._patterns:
            # A followed file need not exist yet.
            with wrap_read_errors(pattern):
                if not self.is_endless or parse_location(pattern).is_dir():
                    expand_pattern(pattern)
        offsets = FileOffsets(reading.position)
        splits = FileSplits(offsets)
        if reading.tracks_splits:
            splits = FollowedSplits(offsets) if self.is_endless else BoundedSplits(offsets)
        with closing(self._blocks(offsets, splits, reading)) as blocks:
            position = reading.position
            for sized_block in blocks:
                position = offsets.position()
                yield _chunk(sized_block, position, splits)
        # A file is marked as done only after its last chunk, so emit the final position.
        if offsets.position() != position:
            yield _chunk(None, offsets.position(), splits)

    def fetch(self, records: Any) -> Any:
        is_range = isinstance(records, tuple) and isinstance(records[0], RowRange)
        return (records[0].fetch(), *records[1:]) if is_range else records

    def decode(self, records: Any, reject: Reject) -> Any:
        if not records:
            return []
        block = _block(records)
        if block.layout.kind != DAMAGE:
            return self.format.decode(block, reject)
        reject(block.content.decode(errors="backslashreplace"), block.layout.details)
        return []

    def frame_decoder(self, records: Any, columns: frozenset[str] | None) -> FrameDecoder | None:
        if not (self._is_tabular and records) or (block := _block(records)).layout.kind == DAMAGE:
            return None
        return block_decoder(self.format, block, columns, self.schema)

    def metrics(self) -> Mapping[str, Any]:
        if (unread := self._unread_bytes) is None:
            return {}
        state = "catching up" if unread > _MAX_LIVE_LAG_BYTES else "live"
        return {"lag": {", ".join(self._patterns): {"behind_bytes": unread, "state": state}}}

    def local_files(self) -> Sequence[Location]:
        return [parse_location(found.name) for found in FileFinder(self._patterns).named().values()]

    def check_for_cluster(self) -> None:
        for name in self._pipes:
            pipe = "standard input" if name == STANDARD_INPUT else f"the pipe {name}"
            raise UsageError(f"A cluster cannot read {pipe}: save it to a file, and name that.")

    def _split_options(self, reading: Reading, finder: FileFinder) -> SplitOptions:
        partitions = PartitionColumns(
            lambda: [found.name for found in finder.named().values()], self.schema or ()
        )
        options = SplitOptions(self.format, reading, self.format.max_chunk_bytes, partitions)
        options = options._replace(packs_rows=not (self._is_tabular and reading.is_in_process))
        if not (reading.frames and self._is_tabular):
            return options
        return options._replace(
            format=HeadTypedFormat(self.format, self.schema, reading.frames.columns),
            max_block_bytes=reading.frames.max_chunk_bytes,
            columns=reading.frames.columns,
            assigns_rows=not self.is_endless,  # A followed file may be gone before a task opens it.
        )

    def _open_files(
        self, offsets: FileOffsets, splits: FileSplits, finder: FileFinder, options: SplitOptions
    ) -> MultiFileReader:
        decoding, follow = self._decoding, self.is_endless
        tracker = FileTracker(offsets, finder, decoding, follow)
        open_cursor = partial(FileCursor, decoding=decoding, options=options, follow=follow)
        copies = CopyFinder(offsets, decoding)
        return MultiFileReader(offsets, tracker, copies, splits, open_cursor, follow)

    def _blocks(
        self, offsets: FileOffsets, splits: FileSplits, reading: Reading
    ) -> Generator[SizedBlock | None, None, None]:
        """Yield each block, and None whenever no data is available."""
        options = self._split_options(reading, finder := FileFinder(self._patterns))
        files = self._files = self._open_files(offsets, splits, finder, options)
        with closing(files), closing(self._blocks_in_turn(files, options)) as blocks:
            measure_at = 0.0 if self.is_endless and self._patterns else math.inf
            for block in blocks:
                if (now := time.monotonic()) >= measure_at:
                    with suppress(OSError):  # The next read reports it.
                        self._unread_bytes = files.unread_bytes()
                    measure_at = now + _LAG_INTERVAL_SECS
                yield block

    def _blocks_in_turn(
        self, files: MultiFileReader, options: SplitOptions
    ) -> Generator[SizedBlock | None, None, None]:
        yield from files.blocks()
        followed = files if self.is_endless and self._patterns else None
        if self._pipes:
            yield from self._pipe_blocks(options, followed)
        while followed:
            if followed.is_idle():
                yield None
                if self.may_block:
                    time.sleep(_FILE_WAIT_SECS)
            else:
                yield from followed.blocks()

    def _pipe_blocks(
        self, options: SplitOptions, followed: MultiFileReader | None
    ) -> Iterator[SizedBlock | None]:
        arrived = threading.Event()
        pipes = [PipeReader(name, self._decoding, options, arrived) for name in self._pipes]
        try:
            while open_pipes := [pipe for pipe in pipes if not pipe.is_ended]:
                arrived.clear()
                for pipe in open_pipes:
                    yield from pipe.blocks()
                if followed and not followed.is_idle():
                    yield from followed.blocks()
                is_waiting = not any(pipe.is_ended for pipe in open_pipes)
                if is_waiting and not arrived.is_set():
                    yield None
                    arrived.wait(_FILE_WAIT_SECS if followed else _PIPE_WAIT_SECS)
        finally:
            for pipe in pipes:
                pipe.close()


def read_lines(*paths: PathOrUrl, follow: bool = False, encoding: str | None = None) -> Source[str]:
    """Read each line without its line ending, including empty lines."""
    return FileSource(paths, LineFormat(), follow=follow, encoding=encoding)


def read_csv(
    *paths: PathOrUrl,
    follow: bool = False,
    encoding: str | None = None,
    separator: str | None = None,
    columns: Sequence[str] = (),
    schema: Mapping[str, Any] | None = None,
    sheet: str | None = None,
) -> Source[dict[str, Any]]:
    """Read each row as a dict of text, keyed by the header's names.

    Args:
        separator: By default, whichever of comma, tab, semicolon and bar fits each file.
        columns: The names, for files that have no header.
        schema: The types of some or all columns. Rows are then typed, and no longer only text.
        sheet: The name of the sheet to read from each workbook.
    """
    format = CsvFormat(separator, columns)
    return FileSource(paths, format, follow=follow, encoding=encoding, schema=schema, sheet=sheet)


def read_jsonl(
    *paths: PathOrUrl,
    follow: bool = False,
    encoding: str | None = None,
    schema: Mapping[str, Any] | None = None,
) -> Source[Any]:
    """Read the JSON value on each line, or each object of an array that fills the file.

    Args:
        schema: The types of some or all columns. A record that does not fit is a dead letter.
    """
    return FileSource(paths, JsonFormat(), follow=follow, encoding=encoding, schema=schema)


def read_parquet(
    *paths: PathOrUrl, follow: bool = False, schema: Mapping[str, Any] | None = None
) -> Source[dict[str, Any]]:
    """Read each row as a dict, preserving the column types.

    A folder stands for the Parquet files in it. A folder named `key=value` adds a column.

    Args:
        schema: The types of some or all columns. A row that does not fit is a dead letter.
    """
    return FileSource(paths, ParquetFormat(), follow=follow, schema=schema)


def _chunk(sized_block: SizedBlock | None, position: Any, splits: FileSplits) -> Chunk:
    lags, number = splits.current()
    if sized_block is None:
        return Chunk([], position, 0, 0, splits=lags)
    block, length = sized_block
    content: Any = block.content
    if isinstance(content, RowRange):
        size = content.size_bytes
    else:
        size = len(content) if isinstance(content, bytes) else int(content.estimated_size())
    # Plain tuples, because a pipe's chunks are saved in the store.
    records = content, tuple(block.layout), *block[2:]
    return Chunk(records, position, length, size, splits=lags, split_numbers=number)


def _block(records: Any) -> Block:
    content, layout, *location = records
    return Block(content, Layout(*layout), *location)
