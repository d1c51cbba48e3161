"""Reads files of posts in time order, from a saved position.

The files' unread parts are sorted together. If a check of their ids and times shows that they are
in order already, they are passed on one block at a time, and a later run seeks to its block.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from rainband.connectors.files.reading.copies import CopyFinder
from rainband.connectors.files.reading.finder import FileFinder, FoundFile
from rainband.connectors.files.reading.offsets import FileOffsets, ReadProgress
from rainband.connectors.files.reading.reader import FileCursor, MultiFileReader
from rainband.connectors.files.reading.splits import FileSplits
from rainband.connectors.files.reading.splitter import SizedBlock, SplitOptions
from rainband.connectors.files.reading.tracker import FileTracker
from rainband.connectors.posts import format_1
from rainband.connectors.posts.detection import PostFormat, ReadOptions
from rainband.connectors.posts.ids import IdClashes, are_distinct
from rainband.connectors.posts.parser import ParserContext, PostParser
from rainband.connectors.posts.position import FileDetails, Stretch, interrupted
from rainband.connectors.posts.post import MAX_BATCH_EVENTS, RecordBatch, rebatch
from rainband.connectors.posts.sorter import EventSorter, is_in_order
from rainband.core.errors import UsageError
from rainband.flow.source import Reading
from rainband.formats.inputs import Decoding, InputFile
from rainband.formats.partitions import PartitionColumns

MIN_CHECKED_BYTES = 1 << 20
"""Files whose mean size is less are sorted without a check, which would take longer."""
BLOCK_LINES = MAX_BATCH_EVENTS * 9 // 10
"""A block's length is an estimate, and should seldom exceed that of a batch."""


def split_options(options: ReadOptions, names: Sequence[str] = ()) -> SplitOptions:
    format, partitions = PostFormat(options), PartitionColumns(lambda: names, ())
    split = SplitOptions(format, Reading(length=BLOCK_LINES), format.max_chunk_bytes, partitions)
    return split._replace(packs_rows=False, counts_lines=True)


class _FileBlock(NamedTuple):
    file_id: int
    before: ReadProgress
    block: SizedBlock


class PostFiles:
    """Reads these files once.

    Args:
        is_only_input: Whether there is one file and no pipe, so that its ids need no prefix.
    """

    def __init__(
        self,
        inputs: Sequence[InputFile],
        options: ReadOptions,
        saved: Any = None,
        *,
        is_only_input: bool,
    ) -> None:
        self.position = format_1.as_position(saved)
        """It follows all the events before the latest batch, and `taken` counts on from there."""
        self.context = ParserContext(options, dict(self.position.id_sequences))
        self.total: int | None = None
        """How many events are to be read, once that is known."""
        self.skipped = 0
        """How many of the `total` an interrupted run had taken."""
        self.has_read = False
        self._inputs, self._is_only_input = {item.name: item for item in inputs}, is_only_input
        self._offsets = FileOffsets(self.position.files)
        self._decoding = Decoding(options.encoding, options.sheet)
        self._open_cursor = partial(
            FileCursor,
            decoding=self._decoding,
            options=split_options(options, list(self._inputs)),
            follow=False,
        )
        self._files: MultiFileReader | None = None
        self._cursor_bytes = 0

    @property
    def bytes_read(self) -> int:
        return (self._files and self._files.bytes_read) or self._cursor_bytes

    def batches(self) -> Generator[RecordBatch, None, None]:
        """Yield the events after the position. Some batches are empty, and only move it."""
        offsets, options = self._offsets, _options_key(self.context.options)
        if self.position.is_interrupted and options != self.position.options:
            raise UsageError(
                "The last run on this state was interrupted: finish it with the same options for "
                "the input's format, columns and dates."
            )
        tracker = FileTracker(offsets, _InputFinder(self._inputs.values()), self._decoding, False)
        copies = CopyFinder(offsets, self._decoding)
        files = self._files = MultiFileReader(
            offsets, tracker, copies, FileSplits(offsets), self._open_cursor, follow=False
        )
        with closing(files):
            if self.position.format_1_files:
                self._migrate(files, list(tracker.locations), copies)
            for stretch in self.position.pending:
                if stretch.file_id not in tracker.locations:
                    raise interrupted(offsets[stretch.file_id].path)
            if self.position.pending:
                yield from self._resume()
            self._name_files(due := files.due)
            is_known = any(offsets[file_id].progress.offset for file_id in tracker.locations)
            if is_known and not due and options != self.position.options:
                raise UsageError(
                    "This state has read these files already, and other options for their format, "
                    "columns or dates cannot change that: use a new state."
                )
            self._move(options=options if due else self.position.options)
            if due:
                blocks = (_FileBlock(*files.last_block_start, block) for block in files.blocks())
                self.total, self.skipped = self._count_if_in_order(due), 0
                yield from self._sort(blocks) if self.total is None else self._pass_on(blocks)
        yield self._end_pending()

    def _sort(self, blocks: Iterator[_FileBlock]) -> Iterator[RecordBatch]:
        pending: list[Stretch] = []

        def parse(blocks: Iterator[_FileBlock]) -> Iterator[RecordBatch]:
            for number, (stretch, batch) in enumerate(self._parse(blocks)):
                pending.extend([] if number else [stretch])
                yield batch

        files = (parse(own) for _, own in groupby(blocks, attrgetter("file_id")))
        clashes = IdClashes(self.position.ids)
        for batch in self._sorted(files, clashes):
            if pending:
                self._move(pending=tuple(pending), is_in_order=False, taken=0)
                pending.clear()
            yield batch
        yield self._end_pending(ids=clashes.saved())

    def _sorted(
        self, files: Iterable[Iterator[RecordBatch]], clashes: IdClashes
    ) -> Iterator[RecordBatch]:
        with closing(EventSorter()) as sorter:
            for batches in files:
                # Batches of a fixed length, so that the result does not depend on the blocks.
                for batch in clashes.resolve(rebatch(batches)):
                    sorter.add(batch)
            self.total = sorter.count
            yield from rebatch(sorter.batches())

    def _pass_on(self, blocks: Iterator[_FileBlock]) -> Iterator[RecordBatch]:
        ids = IdClashes(self.position.ids)
        for _, own in groupby(blocks, attrgetter("file_id")):
            for stretch, batch in self._parse(own):
                saved = ids.saved() if ids.note_distinct(batch) else self.position.ids
                self._move(pending=(stretch,), is_in_order=True, taken=0, ids=saved)
                yield batch

    def _parse(self, blocks: Iterator[_FileBlock]) -> Iterator[tuple[Stretch, RecordBatch]]:
        """Parse one file's blocks, and keep its count of events."""
        parser, offsets, self.has_read = None, self._offsets, True
        for file_id, before, block in blocks:
            details = FileDetails.of(offsets[file_id])
            parser = parser or self._parser(file_id, details.events, self.context)
            batch = parser.parse(*block)
            counted = details.id_prefix, parser.events
            offsets[file_id] = offsets[file_id]._replace(details=counted)
            yield Stretch(file_id, before, details.events, details.events), batch
        if parser:
            parser.finish()

    def _resume(self) -> Iterator[RecordBatch]:
        """Read the stretches again that an interrupted run had only partly passed on."""
        position, self.has_read = self.position, True
        files, clashes = map(self._parse_again, position.pending), IdClashes(position.ids)
        batches = next(files) if position.is_in_order else self._sorted(files, clashes)
        skip = self.skipped = position.taken
        for batch in batches:
            rest, skip = batch[skip:], max(skip - len(batch), 0)
            yield rest
        yield self._end_pending(ids=clashes.saved())

    def _parse_again(self, stretch: Stretch) -> Iterator[RecordBatch]:
        file_id, progress, events, first = stretch
        parser = self._parser(file_id, events, self.context)
        end = FileDetails.of(self._offsets[file_id]).events
        for block in self._blocks_from(file_id, progress):
            begin = parser.events
            yield parser.parse(*block)[max(first - begin, 0) : end - begin]
            if parser.events > end or (parser.events == end and self.position.is_in_order):
                return
        parser.finish()

    def _count_if_in_order(self, due: Sequence[int]) -> int | None:
        """Count the unread events if their ids and times show that they need no sorting."""
        entries = [self._offsets[file_id] for file_id in due]
        unread = sum(e.size - (0 if e.progress.raw else e.progress.offset) for e in entries)
        if unread < MIN_CHECKED_BYTES * len(due):
            return None
        context = ParserContext(self.context.options, dict(self.context.id_sequences), True)
        total, last = 0, RecordBatch([])
        for file_id, entry in zip(due, entries, strict=True):
            parser = self._parser(file_id, FileDetails.of(entry).events, context)
            for block in self._blocks_from(file_id, entry.progress):
                if (keys := parser.parse_keys(*block)) is None:
                    return None
                joint = RecordBatch.concat([last, keys[:1]])
                for some in (keys, joint):
                    if not (is_in_order(some) and are_distinct(some, self.position.ids)):
                        return None
                total, last = total + len(keys), keys[-1:] or last
        return total

    def _blocks_from(self, file_id: int, progress: ReadProgress) -> Iterator[SizedBlock]:
        """Read a file without moving its offset."""
        assert self._files
        entry = self._offsets[file_id]._replace(progress=progress)
        with self._files.handle_changes(file_id), closing(self._open_cursor(entry)) as cursor:
            for block in cursor.blocks(is_final=True):
                self._cursor_bytes = cursor.bytes_read
                yield block

    def _parser(self, file_id: int, events: int, context: ParserContext) -> PostParser:
        entry, from_start = self._offsets[file_id], partial(self._blocks_from, file_id)
        source, prefix = self._inputs[entry.name], FileDetails.of(entry).id_prefix
        return PostParser(source, context, prefix, events, lambda: from_start(ReadProgress()))

    def _name_files(self, due: Sequence[int]) -> None:
        """Give each new file a prefix of its own for generated ids."""
        offsets = self._offsets
        prefixes = [FileDetails.of(offsets[n]).id_prefix for n in offsets if offsets[n].details]
        prefixes += [file.id_prefix for file in self.position.format_1_files]
        known, taken = len(prefixes), set(prefixes)
        for file_id in (file_id for file_id in due if not offsets[file_id].details):
            prefix = "" if self._is_only_input and not known else offsets[file_id].name
            prefix += f"({known})" * (prefix in taken)
            offsets[file_id] = offsets[file_id]._replace(details=(prefix, 0))

    def _migrate(self, files: MultiFileReader, present: Sequence[int], copies: CopyFinder) -> None:
        offsets, saved = self._offsets, self.position.format_1_files
        new = {file_id: offsets[file_id] for file_id in present if not offsets[file_id].details}
        context = replace(self.context, is_quiet=True, damage=[])
        pending: dict[int, Stretch] = {}
        matches = format_1.match_files(saved, new, self._decoding)
        for file_id, (known, end) in matches.items():
            offsets[file_id] = entry = new[file_id]._replace(details=(known.id_prefix, 0))
            parser = self._parser(file_id, 0, context)
            with (
                files.handle_changes(file_id),
                closing(self._open_cursor(entry, end=end)) as cursor,
            ):
                for block in cursor.blocks(is_final=True):
                    if known.is_pending:
                        parser.parse(*block)
            details = known.id_prefix, max(parser.events, known.events)
            progress = cursor.progress._replace(is_done=end is None and cursor.progress.is_done)
            offsets[file_id] = entry._replace(progress=progress, details=details)
            copies.add(file_id)
            if known.is_pending:
                pending[saved.index(known)] = Stretch(file_id, ReadProgress(), 0, known.events)
        matched = [known for known, _ in matches.values()]
        self._move(
            format_1_files=format_1.remaining(saved, matched),
            pending=self.position.pending or tuple(pending[n] for n in sorted(pending)),
        )

    def _end_pending(self, **changes: Any) -> RecordBatch:
        self._move(pending=(), taken=0, **changes)
        return RecordBatch([])

    def _move(self, **changes: Any) -> None:
        files, sequences = self._offsets.position(), dict(self.context.id_sequences)
        self.position = msgspec.structs.replace(
            self.position, files=files, id_sequences=sequences, **changes
        )


class _InputFinder(FileFinder):
    """Finds files that have been listed already, under the names that their user gave them."""

    def __init__(self, inputs: Iterable[InputFile]) -> None:
        self._labels = {str(item.path): item.name for item in inputs}
        super().__init__(list(self._labels))

    def named(self) -> dict[str, FoundFile]:
        found = super().named().items()
        return {path: file._replace(name=self._labels[file.name]) for path, file in found}


def _options_key(options: ReadOptions) -> str:
    key = repr((sorted(options.columns.items()), options.format, options.day_first))
    return key + (options.sheet or "")
