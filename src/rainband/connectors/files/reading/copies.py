"""Recognizes a new file whose content was already read under another name."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import count
from typing import NamedTuple

from rainband.connectors.files.fingerprint import Fingerprint, ReadAt, possible_heads
from rainband.connectors.files.reading.content import OpenFile
from rainband.connectors.files.reading.offsets import FileOffset, FileOffsets
from rainband.connectors.files.reading.rotation import possible_origins
from rainband.formats.detection import COMPRESSED_SUFFIXES
from rainband.formats.inputs import Decoding

log = logging.getLogger(__name__)

MIN_COPY_BYTES = 1 << 10
"""Smaller files may be equal by chance, so only their names can show that one is a copy."""
_MAX_FILES_PER_HEAD = 8
"""Many files may share a wide header, and comparing every pair would take quadratic time."""
_COMPARED_BYTES = 1 << 16


class Copy(NamedTuple):
    original_id: int
    length: int
    """How many bytes at the start of the copy's content were read from the original."""


class CopyFinder:
    def __init__(self, offsets: FileOffsets, decoding: Decoding) -> None:
        self._offsets, self._decoding = offsets, decoding
        self._by_path: dict[str, int] = {}
        self._by_content: dict[Fingerprint, int] = {}
        self._contents: dict[int, Fingerprint] = {}
        self._by_head: dict[bytes, deque[int]] = defaultdict(
            partial(deque, maxlen=_MAX_FILES_PER_HEAD)
        )
        self._has_warned = False
        for file_id in offsets:
            self.add(file_id)

    def add(self, file_id: int) -> None:
        """Note how far a file has been read."""
        entry = self._offsets[file_id]
        if not (progress := entry.progress).offset:
            return
        if earlier := self._contents.get(file_id):
            self._by_content.pop(earlier, None)
        content = self._contents[file_id] = progress.raw or progress.read
        self._by_path[entry.path] = self._by_content[content] = file_id
        if file_id not in (same_head := self._by_head[progress.read[1]]):
            same_head.append(file_id)

    def find(self, file_id: int, read: ReadAt, on_disk: Fingerprint) -> Copy | None:
        """Return the file from which most of this file's content was read, if there is one."""
        entry, copies = self._offsets[file_id], []
        for other_id, is_related in self._candidates(file_id, read, on_disk):
            other = self._offsets[other_id]
            least = 1 if is_related or other.progress.is_parquet else MIN_COPY_BYTES
            if other.progress.offset >= least:
                if (length := self._shared_length(entry, other)) >= least:
                    copies.append(Copy(other_id, length))
            elif on_disk == (other.progress.raw or other.progress.read) and not self._has_warned:
                self._has_warned = True
                log.warning(
                    "%s has the same content as %s. Files this small are all read: "
                    "if one is a copy, leave it out.",
                    entry.name,
                    other.name,
                )
        return max(copies, key=lambda copy: copy.length, default=None)

    def _candidates(
        self, file_id: int, read: ReadAt, on_disk: Fingerprint
    ) -> Iterator[tuple[int, bool]]:
        """Yield the likely originals, and whether the names suggest a copy too."""
        path = self._offsets[file_id].path
        paths = [*possible_origins(path), *(path + suffix for suffix in COMPRESSED_SUFFIXES)]
        related = list(map(self._by_path.get, paths))
        similar = (n for head in possible_heads(read) for n in self._by_head.get(head, ()))
        for other_id in dict.fromkeys([*related, self._by_content.get(on_disk), *similar]):
            if other_id is not None and other_id != file_id and other_id in self._offsets:
                yield other_id, other_id in related

    def _shared_length(self, entry: FileOffset, other: FileOffset) -> int:
        """Return the length of the shorter content if the longer begins with it, or else 0."""
        progress = other.progress
        decoding = progress.decoding(self._decoding)
        with closing(OpenFile(entry.path, self._decoding)) as file:
            if progress.matches_file(file) and progress.has_checksum_of(file):
                return progress.offset
            if not progress.is_parquet:
                with suppress(OSError), closing(OpenFile(other.path, decoding)) as original:
                    length = _length_if_prefix(file.read, original.read)
                    is_read = 0 < length <= progress.offset and progress.matches_file(original)
                    return length if is_read else 0
        return 0


def _length_if_prefix(part: ReadAt, whole: ReadAt) -> int:
    for offset in count(0, _COMPARED_BYTES):
        piece = part(offset, _COMPARED_BYTES)
        if piece != whole(offset, len(piece)):
            break
        if len(piece) < _COMPARED_BYTES:
            return offset + len(piece)
    return 0
