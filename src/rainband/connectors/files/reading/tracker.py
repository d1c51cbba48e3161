"""Matches input files to saved offsets across renames and log rotations."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from operator import attrgetter
from typing import TypeVar

from rainband.connectors.files.fingerprint import (
    SAMPLE_BYTES,
    Fingerprint,
    checksum,
    fingerprint,
    possible_heads,
)
from rainband.connectors.files.reading.content import OpenFile
from rainband.connectors.files.reading.finder import FileFinder, FoundFile
from rainband.connectors.files.reading.offsets import FileOffset, FileOffsets, ReadProgress
from rainband.connectors.files.reading.rotation import (
    ROTATION_SETTLE_SECS,
    FolderListing,
    possible_origins,
)
from rainband.core.errors import UsageError
from rainband.formats.inputs import (
    Decoding,
    read_error,
)
from rainband.fs import (
    is_object_url,
    parse_location,
)

_MIN_REST_SECS, _REST_PER_LISTING = 2, 10

log = logging.getLogger(__name__)

T = TypeVar("T")


class FileTracker:
    """Decides which files on disk were read before, and which are new.

    Only content identifies a file. Inodes and names merely suggest which file to try first.
    """

    def __init__(
        self, offsets: FileOffsets, finder: FileFinder, decoding: Decoding, follow: bool
    ) -> None:
        self.locations: dict[int, FoundFile] = {}
        """By file id, the current location of each input of this run."""
        self.rest_secs = 0.0
        """How long the next `update` should wait, because an object store charges for listings."""
        self._offsets, self._finder = offsets, finder
        self._decoding, self._follow = decoding, follow
        self._tracked = {n for n in offsets if follow and finder.matches_path(offsets[n].origin)}
        self._invalidated: set[int] = set()
        self._orphans: dict[int, FileOffset] = {}
        """During an update: the saved offsets whose file has not been found yet."""
        self._unclaimed: dict[str, FoundFile] = {}
        """During an update: the files, by path, that match no saved offset yet."""
        self._edited: set[tuple[FileOffset, str]] = set()
        """During an update: each offset and path whose ends match, but whose checksums differ."""

    def invalidate(self, file_id: int) -> None:
        """Check this file's content at the next `update`, even if it looks unchanged."""
        self._invalidated.add(file_id)

    def update(self) -> list[int]:
        """Scan again, and return the ids of the files that may have new data, in reading order."""
        began = time.monotonic()
        before, named = self.locations, self._finder.named()
        if self._finder.has_objects:
            self.rest_secs = max((time.monotonic() - began) * _REST_PER_LISTING, _MIN_REST_SECS)
        self.locations, self._orphans, self._unclaimed = {}, {}, dict(named)
        self._edited = set()
        for file_id in self._offsets:
            self._match_in_place(file_id, before.get(file_id))
        origins = self._add_rotated_files()
        if self._unclaimed:
            self._match_moved_files()
            self._match_short_copies()
        self._drop_orphans(named)
        self._add_new_files(named, origins)
        changed = [
            n for n, f in self.locations.items() if f != before.get(n) or n in self._invalidated
        ]
        self._tracked, self._invalidated = set(self.locations), set()
        ranks = {path: rank for rank, path in enumerate(named)} if changed else {}

        def order(file_id: int) -> tuple[int, int]:
            entry = self._offsets[file_id]
            if self._follow and (entry.path != entry.origin or entry.path not in ranks):
                return bool(not entry.progress.offset), entry.changed_ns
            return 2, ranks[entry.path]

        changed.sort(key=order)
        # Opening every old object would make each start slower. The last file names a split.
        return [n for n in changed[:-1] if not self._is_finished_object(n)] + changed[-1:]

    def _is_finished_object(self, file_id: int) -> bool:
        entry = self._offsets[file_id]
        return is_object_url(entry.path) and not entry.may_have_more

    def _match_in_place(self, file_id: int, before: FoundFile | None) -> None:
        entry = self._offsets[file_id]
        found = self._unclaimed.get(entry.path)
        if not found and file_id in self._tracked:
            found = self._finder.stat_file(entry.path)
        if found and found == before and file_id not in self._invalidated:
            self.locations[file_id] = found
            self._unclaimed.pop(found.path, None)
        elif (
            found
            and found.inode == entry.inode
            and entry.progress.offset
            and self._has_content(found, entry, is_watched=before is not None)
        ):
            self._assign(file_id, found)
        else:
            self._orphans[file_id] = entry

    def _add_rotated_files(self) -> dict[str, str]:
        """Add the files that the orphans may have been rotated to, as candidates.

        Return the original path of each rotated file that is newer than the saved offset.
        """
        folder, origins = cache(FolderListing), {}
        taken = {found.path for found in self.locations.values()} if self._orphans else set()
        for entry in (self._orphans[file_id] for file_id in self._tracked & self._orphans.keys()):
            listing = folder(parse_location(entry.origin).parent)
            rotated = listing.by_origin[entry.origin]
            for name in filter(None, [listing.by_inode.get(entry.inode), *rotated]):
                found = self._finder.stat_file(name)
                if found and found.path not in taken and found.changed_ns >= entry.changed_ns:
                    self._unclaimed.setdefault(found.path, found)
                    # An empty file has no content to match, so the name must be unambiguous.
                    is_plain = entry.progress.offset or name.startswith(entry.origin)
                    if name in rotated and is_plain and found.changed_ns > entry.changed_ns:
                        origins[found.path] = entry.origin
        return origins

    def _match_moved_files(self) -> None:
        for key in map(attrgetter, ("inode", "path", "name")):
            by_key = {key(found): found for found in self._unclaimed.values()}
            for file_id, entry in list(self._orphans.items()):
                found = by_key.get(key(entry))
                if found and found.path in self._unclaimed and self._has_content(found, entry):
                    self._assign(file_id, found)
        for found, file_ids in self._candidates():
            for file_id in file_ids:
                entry = self._orphans[file_id]
                if self._has_content(found, entry) and not self._is_still_there(entry):
                    self._assign(file_id, found)
                    break

    def _match_short_copies(self) -> None:
        """Handle copytruncate: the copy lacks lines that were read just before the truncation."""
        for found, file_ids in self._candidates() if self._tracked & self._orphans.keys() else ():
            origins = set(possible_origins(found.path))
            file_id = next((n for n in file_ids if self._orphans[n].origin in origins), None)
            if file_id is None or not (whole := self._with_file(found, _fingerprint_if_plain)):
                continue
            entry = self._orphans[file_id]
            if found.size < entry.progress.offset:
                self._offsets[file_id] = entry._replace(
                    progress=entry.progress._replace(
                        read=whole, checksum=None, unterminated_bytes=0
                    )
                )
                self._assign(file_id, found)

    def _candidates(self) -> Iterator[tuple[FoundFile, Iterator[int]]]:
        """Yield each unclaimed file, with the ids of the orphans that share its head."""
        by_head: dict[bytes, list[int]] = defaultdict(list)
        for file_id, entry in sorted(
            self._orphans.items(), key=lambda item: -item[1].progress.offset
        ):
            if entry.progress.offset:
                by_head[entry.progress.read[1]].append(file_id)
        for found in list(self._unclaimed.values()) if by_head else ():
            heads = self._with_file(found, lambda file: possible_heads(file.read)) or ()
            yield found, (n for head in heads for n in by_head.get(head, ()) if n in self._orphans)

    def _drop_orphans(self, named: dict[str, FoundFile]) -> None:
        names = {found.name for found in named.values()} if self._orphans else set()
        for file_id, entry in self._orphans.items():
            is_replaced = entry.path in named or (
                entry.name in names and not self._is_still_there(entry)
            )
            is_edited = (entry, entry.path) in self._edited
            if is_edited or (is_replaced and entry.progress.offset and not self._follow):
                raise UsageError(
                    f"{entry.name} was edited, replaced or shortened after it was read: "
                    "put it back as it was, or start with a new state. "
                    "If it has only new records, give it another name."
                )
            if is_replaced or file_id in self._tracked:
                del self._offsets[file_id]
                is_unread = entry.size > entry.progress.offset and not entry.progress.is_done
                is_lost = is_replaced and entry.progress.offset and not self._has_copy(entry)
                if self._follow and (is_unread or is_lost):
                    log.warning(
                        "%s was replaced or removed, and is not to be found beside it: "
                        "whatever it had after byte %d is lost.%s",
                        entry.name,
                        entry.progress.offset,
                        " The new file is read from its start." * is_replaced,
                    )

    def _has_copy(self, entry: FileOffset) -> bool:
        """Return whether a rotation copied the file so long ago that the copy has an offset."""
        return any(
            self._offsets[file_id].progress.is_copy and entry.origin in possible_origins(found.path)
            for file_id, found in self.locations.items()
        )

    def _add_new_files(self, named: dict[str, FoundFile], origins: dict[str, str]) -> None:
        originals: dict[str, list[FoundFile]] = defaultdict(list)
        for file_id, found in self.locations.items() if self._follow and self._unclaimed else ():
            for path in {found.path, self._offsets[file_id].origin}:
                originals[path].append(found)
        for path, found in self._unclaimed.items():
            related = (
                original for origin in possible_origins(path) for original in originals[origin]
            )
            is_input = path in named or path in origins
            if is_input and not any(self._is_being_copied(original, found) for original in related):
                entry = FileOffset(found.name, path, origins.get(path, path), *found[2:])
                self.locations[self._offsets.add(entry)] = found

    def _is_being_copied(self, original: FoundFile, copy: FoundFile) -> bool:
        """Detect a rotation in progress: the original will go, and the copy inherit its offset."""
        with suppress(OSError):
            status = parse_location(copy.path).stat()
            # A copy may be given its original's mtime, and on Windows ctime is when it was begun.
            if time.time() - max(status.st_ctime, status.st_mtime) < ROTATION_SETTLE_SECS:
                whole, part = (
                    self._with_file(version, lambda file: file.read(0, SAMPLE_BYTES)) or b""
                    for version in (original, copy)
                )
                return whole.startswith(part)
        return False

    def _assign(self, file_id: int, found: FoundFile) -> None:
        entry = self._offsets[file_id]
        is_rotated = (
            file_id in self._tracked
            and parse_location(found.path).name != parse_location(entry.origin).name
        )
        origin = entry.origin if is_rotated else found.path
        progress = entry.progress
        if progress.checksum is None and progress.offset and not progress.raw:
            crc = self._with_file(
                found, lambda file: checksum(file.read, entry.progress.offset), progress
            )
            progress = progress._replace(checksum=crc)
        self._offsets[file_id] = entry._replace(**found._asdict(), origin=origin, progress=progress)
        self.locations[file_id] = found
        self._orphans.pop(file_id, None)
        self._unclaimed.pop(found.path, None)

    def _is_still_there(self, entry: FileOffset) -> bool:
        """Return whether the file is at its saved path, so that a copy is a separate input."""
        found = self._finder.stat_file(entry.path)
        return found is not None and self._has_content(found, entry)

    def _has_content(self, found: FoundFile, entry: FileOffset, is_watched: bool = False) -> bool:
        """Return whether the file begins with what was read. Only a changed file is read whole.

        A file that grows while it is watched is trusted, or every append would cost a whole read.
        """
        is_unchanged = found[2:] == (entry.inode, entry.changed_ns, entry.size)
        if is_unchanged and is_object_url(found.path):  # An object's inode names its version.
            return True
        is_trusted = is_unchanged or (is_watched and found.size > entry.size)

        def has_content(file: OpenFile) -> bool:
            if (entry, found.path) in self._edited or not entry.progress.matches_file(file):
                return False
            if is_trusted or entry.progress.has_checksum_of(file):
                return True
            # A rotation may have truncated the file while it was being compared.
            if entry.progress.matches_file(file):
                self._edited.add((entry, found.path))
            return False

        return bool(self._with_file(found, has_content, entry.progress))

    def _with_file(
        self,
        found: FoundFile,
        function: Callable[[OpenFile], T],
        progress: ReadProgress | None = None,
    ) -> T | None:
        """Call the function with the open file, or return None if the file has gone."""
        decoding = progress.decoding(self._decoding) if progress else self._decoding
        try:
            with closing(OpenFile(found.path, decoding)) as file:
                return function(file)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise read_error(found.name, error) from None


def _fingerprint_if_plain(file: OpenFile) -> Fingerprint | None:
    return fingerprint(file.raw, file.stat().st_size) if file.decoder.is_plain else None
