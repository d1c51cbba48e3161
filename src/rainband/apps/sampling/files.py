"""Gives each file a partition, whose rows are numbered, and shares the files among the spouts.

The file tracker of flows decides which file is which. A file's partition is in the `details` of
its offset, so it stays with the file when that is moved, rotated or compressed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from glob import has_magic
from itertools import cycle
from pathlib import PurePath
from typing import Any

from rainband.apps.sampling.inputs import SampleInput, assign_numbers
from rainband.apps.sampling.memory.base import REMOVED, SharedMemory
from rainband.apps.sampling.options import SampleOptions
from rainband.connectors.files.fingerprint import possible_heads
from rainband.connectors.files.reading.content import OpenFile
from rainband.connectors.files.reading.copies import MIN_COPY_BYTES
from rainband.connectors.files.reading.finder import FileFinder
from rainband.connectors.files.reading.offsets import FileOffset, FileOffsets, ReadProgress
from rainband.connectors.files.reading.reader import MultiFileReader
from rainband.connectors.files.reading.rotation import possible_origins
from rainband.connectors.files.reading.source import FileSource
from rainband.connectors.files.reading.splits import FileSplits
from rainband.connectors.files.reading.splitter import SplitOptions
from rainband.connectors.files.reading.tracker import FileTracker
from rainband.flow.source import Chunk, Reading
from rainband.formats.inputs import Decoding, wrap_read_errors
from rainband.fs import real_path

POSITIONS = "positions"
"""The metadata that has each source's acked position, and its partitions' row counts by then."""
UNACKED = "unacked"
"""The metadata that has the offset of each file whose rows are on their way to the memory.

A crash may leave those rows in the sample, so their file must be known, and must not change.
"""
SHARE = "files "
"""Begins the name of a share's position."""

Partition = tuple[int, str]
"""An input's number, and for a pattern, the file's path from the first wildcard on."""


def partition_in(entry: FileOffset) -> Partition:
    assert entry.details
    number, name = entry.details
    return number, name


class Partitioner:
    """Finds the partition of a new file. A rotated file continues that of its original name."""

    def __init__(self, inputs: Sequence[SampleInput]) -> None:
        files = [input_ for input_ in inputs if input_.kind == "file"]
        self._numbers = {real_path(input_.names[0]): input_.number for input_ in files}
        self._numbers |= {input_.names[0]: input_.number for input_ in files}
        self._patterns = [input_ for input_ in inputs if input_.kind == "pattern"]
        self._first_number = inputs[0].number

    def partition_of(self, entry: FileOffset) -> Partition:
        if (number := self._numbers.get(entry.origin, self._numbers.get(entry.name))) is not None:
            return number, ""
        for input_ in self._patterns:
            for name, pattern in ((entry.name, input_.names[0]), (entry.origin, input_.address)):
                if fnmatchcase(name, pattern.replace("**/", "*")):
                    fixed = list(map(has_magic, PurePath(pattern).parts)).index(True)
                    return input_.number, "/".join(PurePath(name).parts[fixed:])
        return self._first_number, entry.name


class RowFileSource(FileSource[Any]):
    """The records of a chunk from a file are (those of `FileSource`, the file's id, its offset)."""

    partitioner: Partitioner | None = None
    """None for a pipe, whose records are only those of `FileSource`."""
    files: MultiFileReader | None = None
    keeps_checksum = True

    def read(self, reading: Reading) -> Iterator[Chunk]:
        for chunk in super().read(reading):
            if not (chunk.records and self.partitioner and self.files):
                yield chunk
                continue
            if not (entry := self._offsets[file_id := self.files.last_block_start[0]]).details:
                entry = entry._replace(details=self.partitioner.partition_of(entry))
                self._offsets[file_id] = entry
            records = chunk.records, file_id, entry
            yield chunk._replace(records=records, position=self._offsets.position())

    def _split_options(self, reading: Reading, finder: FileFinder) -> SplitOptions:
        options = super()._split_options(reading, finder)
        packs_rows = not reading.is_in_process
        return options._replace(packs_rows=packs_rows, keeps_checksum=self.keeps_checksum)

    def _open_files(
        self, offsets: FileOffsets, splits: FileSplits, finder: FileFinder, options: SplitOptions
    ) -> MultiFileReader:
        self._offsets, self.files = offsets, super()._open_files(offsets, splits, finder, options)
        return self.files


def number_and_share(
    inputs: Sequence[SampleInput], options: SampleOptions, memory: SharedMemory, shares: int
) -> list[SampleInput]:
    """Match the files to those that the state has read, and save the position of each share."""
    if not (names := [input_.names[0] for input_ in inputs if input_.is_files]):
        return assign_numbers(inputs, memory, {})
    earlier = {n: saved for n, saved in memory.get_metadata(POSITIONS).items() if SHARE in n}
    acked = _merge([position for position, _ in earlier.values()])
    claims = memory.get_metadata(UNACKED)
    unacked = {
        n: entry
        for n, entry in _merge(list(claims.values())).items()
        if n not in acked or reach_of(entry) > reach_of(acked[n])
    }
    offsets = FileOffsets(position_of(acked | unacked))
    decoding = Decoding(options.encoding, options.sheet)
    (tracker := FileTracker(offsets, FileFinder(names), decoding, options.follow)).update()

    known = {offsets[n].origin: offsets[n].details for n in tracker.locations}
    known_files = {
        path: details[0] for path, details in known.items() if details and not details[1]
    }
    inputs = assign_numbers(inputs, memory, known_files)
    partitioner = Partitioner([input_ for input_ in inputs if input_.is_files])
    entries = {}
    for n in offsets:
        entry = offsets[n]
        entries[n] = entry._replace(details=tuple(entry.details or partitioner.partition_of(entry)))
    still_unacked = {str(n): position_of({n: entries[n]}) for n in unacked if n in entries}
    for n in unacked.keys() & entries.keys():
        entries[n] = entries[n]._replace(
            progress=acked[n].progress if n in acked else ReadProgress()
        )

    share_of: dict[str, int] = defaultdict(int)
    if shares > 1 and len(names) > 1 and not options.follow:
        unrelated = _unrelated_paths(entries, tracker, decoding)
        share_of.update(zip(unrelated, cycle([*range(1, shares), 0])))
    counts = Counter[Partition]()
    for _, saved_counts in earlier.values():
        counts |= saved_counts
    memory.put_metadata(
        {
            POSITIONS: dict.fromkeys(earlier, REMOVED) | _positions(entries, counts, share_of),
            UNACKED: dict.fromkeys(claims, REMOVED) | still_unacked,
        }
    )
    return [input_._replace(share=share_of[input_.address]) for input_ in inputs]


def position_of(entries: Mapping[int, FileOffset]) -> Any:
    offsets = FileOffsets(None)
    for file_id, entry in entries.items():
        offsets[file_id] = entry
    return offsets.position()


def reach_of(entry: FileOffset) -> int:
    """Return a number that grows as the file is read."""
    return (entry.progress.row_count or 0) if entry.progress.is_parquet else entry.progress.offset


def _merge(positions: Sequence[Any]) -> dict[int, FileOffset]:
    """Return the entries of the files from which anything was read."""
    every = ((n, offsets[n]) for offsets in map(FileOffsets, positions) for n in offsets)
    return {n: entry for n, entry in every if entry.progress.offset or entry.progress.is_done}


def _positions(
    entries: Mapping[int, FileOffset], counts: Counter[Partition], share_of: Mapping[str, int]
) -> dict[str, Any]:
    """Divide the entries and counts among the shares. The first keeps those of files that left."""
    shared: dict[int, dict[int, FileOffset]] = defaultdict(dict, {0: {}})
    for file_id, entry in entries.items():
        shared[share_of[entry.path]][file_id] = entry
    positions = {}
    for share, own in sorted(shared.items(), reverse=True):
        partitions = list(map(partition_in, own.values()) if share else counts)
        own_counts = {key: counts.pop(key) for key in partitions if key in counts}
        positions[f"{SHARE}{share}"] = position_of(own), own_counts
    return positions


def _unrelated_paths(
    entries: Mapping[int, FileOffset], tracker: FileTracker, decoding: Decoding
) -> Iterator[str]:
    """Yield the files that share neither content nor a partition with another.

    Only those can go to any source, since a source recognizes copies among its own files only.
    """
    paths = {entry.path for entry in entries.values()}
    traits: dict[int, set[Any]] = {}
    for n, entry in entries.items():
        heads = [entry.progress.read[1]]
        if n in tracker.locations:
            with wrap_read_errors(entry.name), closing(OpenFile(entry.path, decoding)) as file:
                heads = possible_heads(file.read)
        long_heads = heads[: 1 - MIN_COPY_BYTES.bit_length()] or heads[:1]
        names = {entry.path, *paths.intersection(possible_origins(entry.path))}
        traits[n] = {entry.details, *long_heads, *names}
    files_with = Counter(trait for own in traits.values() for trait in own)
    return (
        entries[n].path for n in tracker.locations if all(files_with[t] == 1 for t in traits[n])
    )
