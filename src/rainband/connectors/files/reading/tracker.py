"""Tells which of the files on disk are those that were read before, and which are new."""

import logging
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

from rainband.connectors.files.fingerprint import (
    SAMPLE_BYTES,
    Fingerprint,
    fingerprint,
    possible_heads,
)
from rainband.connectors.files.reading.content import OpenFile
from rainband.connectors.files.reading.offsets import FileOffset, FileOffsets
from rainband.core.errors import UsageError
from rainband.formats.inputs import (
    COMPRESSED_SUFFIXES,
    STANDARD_INPUT,
    natural_order,
    read_error,
    wrap_read_errors,
)
from rainband.fs import (
    Location,
    Stat,
    glob_stats,
    inodes_in,
    parse_location,
    real_path,
    stat_or_none,
)

_ROTATION = re.compile(r"(?=[._-](?:\d(?:[\d._T:-]*\d)?|old|bak)(\.[A-Za-z]\w*)?$)")


class FoundFile(NamedTuple):
    name: str
    path: str
    """Absolute, and through any links."""
    inode: int
    changed_ns: int
    size: int


def is_pipe(name: str) -> bool:
    path = Path(name)
    return name == STANDARD_INPUT or path.is_fifo() or path.is_char_device() or path.is_socket()


class FileFinder:
    """It is asked over and over, so it remembers what is slow to work out."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._real_patterns = list(map(real_path, patterns))
        self._known: dict[str, FoundFile] = {}
        self._listed: dict[str, tuple[list[str], list[str]]] = {}

    def named(self) -> dict[str, FoundFile]:
        """By path, in the order in which to read them."""
        files = [found for each in self._patterns for found in self._matching(each)]
        self._known = {found.name: found for found in files}
        by_path: dict[str, FoundFile] = {}
        for found in files:
            by_path.setdefault(found.path, found)
        return by_path

    def would_name(self, path: str) -> bool:
        return any(path == each or fnmatchcase(path, each) for each in self._real_patterns)

    def look(self, name: str) -> FoundFile | None:
        try:
            return self._found(name, stat_or_none(name))
        except OSError as error:
            raise read_error(name, error) from None

    def _found(self, name: str, status: Stat | None) -> FoundFile | None:
        if not (status and stat.S_ISREG(status.st_mode)):
            return None
        known = self._known.get(name)
        path = known.path if known and known.inode == status.st_ino else real_path(name)
        return FoundFile(name, path, status.st_ino, status.st_mtime_ns, status.st_size)

    def _matching(self, pattern: str) -> list[FoundFile]:
        if found := self.look(pattern):
            return [found]
        with wrap_read_errors(pattern):
            statuses = glob_stats(pattern)
        if self._listed.get(pattern, (None,))[0] != (names := list(statuses)):
            self._listed[pattern] = names, sorted(names, key=natural_order)
        in_order = (self._found(name, statuses[name]) for name in self._listed[pattern][1])
        return list(filter(None, in_order))


class _FolderListing:
    """One listing of a folder, in which to look for rotated files."""

    def __init__(self, path: Location) -> None:
        self.by_inode: dict[int, str] = {}
        self.by_origin: dict[str, list[str]] = defaultdict(list)
        with suppress(OSError):
            for name, inode in inodes_in(path).items():
                self.by_inode[inode] = name
                for origin in _possible_origins(name):
                    self.by_origin[origin].append(name)


def _possible_origins(path: str) -> Iterator[str]:
    """What it may have been rotated from: app.log for app.log.2.gz, or for app-20240506.log."""
    folder, separator, name = path.rpartition(os.sep)
    if name.endswith(COMPRESSED_SUFFIXES):
        name = name.rpartition(".")[0]
        yield folder + separator + name
    for rotation in _ROTATION.finditer(name):
        yield folder + separator + name[: rotation.start()] + (rotation[1] or "")


log = logging.getLogger(__name__)

T = TypeVar("T")

ROTATION_SETTLE_SECS = 2
"""How long a rotation's steps may be apart."""


class FileTracker:
    """Content decides, always. Inodes and names only say which file to try first."""

    def __init__(
        self, offsets: FileOffsets, finder: FileFinder, encoding: str, follow: bool
    ) -> None:
        self.locations: dict[int, FoundFile] = {}
        """Where the file of each mark is, if it is an input of this run."""
        self._offsets, self._finder, self._encoding, self._follow = (
            offsets,
            finder,
            encoding,
            follow,
        )
        self._wanted = {n for n in offsets if follow and finder.would_name(offsets[n].origin)}
        self._doubted: set[int] = set()
        self._loose: dict[int, FileOffset] = {}
        self._free: dict[str, FoundFile] = {}

    def doubt(self, file_id: int) -> None:
        """Check this mark's file at the next `update`, even if it looks unchanged."""
        self._doubted.add(file_id)

    def update(self) -> list[int]:
        """Look again, and return the marks whose files may have more, in reading order."""
        before, named = self.locations, self._finder.named()
        self.locations, self._loose, self._free = {}, {}, dict(named)
        for file_id in self._offsets:
            self._keep_or_loosen(file_id, before.get(file_id))
        origins = self._add_rotated_files()
        if self._free:
            self._place_moved_marks()
            self._place_short_copies()
        self._give_up_on_loose_marks(named)
        self._add_marks(named, origins)
        changed = [n for n, f in self.locations.items() if f != before.get(n) or n in self._doubted]
        self._wanted, self._doubted = set(self.locations), set()
        ranks = {path: rank for rank, path in enumerate(named)} if changed else {}

        def order(file_id: int) -> tuple[int, int]:
            entry = self._offsets[file_id]
            if self._follow and (entry.path != entry.origin or entry.path not in ranks):
                return bool(not entry.progress.offset), entry.changed_ns
            return 2, ranks[entry.path]

        return sorted(changed, key=order)

    def _keep_or_loosen(self, file_id: int, before: FoundFile | None) -> None:
        entry = self._offsets[file_id]
        found = self._free.get(entry.path)
        if not found and file_id in self._wanted:
            found = self._finder.look(entry.path)
        if found and found == before and file_id not in self._doubted:
            self.locations[file_id] = found
            self._free.pop(found.path, None)
        elif (
            found
            and found.inode == entry.inode
            and entry.progress.offset
            and self._is(found, entry)
        ):
            self._place(file_id, found)
        else:
            self._loose[file_id] = entry

    def _add_rotated_files(self) -> dict[str, str]:
        """Add what loose marks' files may have become. Return the origins of unseen generations."""
        folder, origins = cache(_FolderListing), {}
        taken = {found.path for found in self.locations.values()} if self._loose else set()
        for entry in (self._loose[file_id] for file_id in self._wanted & self._loose.keys()):
            beside = folder(parse_location(entry.origin).parent)
            rotated = beside.by_origin[entry.origin]
            for name in filter(None, [beside.by_inode.get(entry.inode), *rotated]):
                found = self._finder.look(name)
                if found and found.path not in taken and found.changed_ns >= entry.changed_ns:
                    self._free.setdefault(found.path, found)
                    # An empty file shows no sign of rotation, so a name must leave no doubt.
                    is_plain = entry.progress.offset or name.startswith(entry.origin)
                    if name in rotated and is_plain and found.changed_ns > entry.changed_ns:
                        origins[found.path] = entry.origin
        return origins

    def _place_moved_marks(self) -> None:
        for hint in map(attrgetter, ("inode", "path", "name")):
            by_hint = {hint(found): found for found in self._free.values()}
            for file_id, entry in list(self._loose.items()):
                found = by_hint.get(hint(entry))
                if found and found.path in self._free and self._is(found, entry):
                    self._place(file_id, found)
        for found, file_ids in self._alike():
            for file_id in file_ids:
                entry = self._loose[file_id]
                if self._is(found, entry) and not self._is_still_there(entry):
                    self._place(file_id, found)
                    break

    def _place_short_copies(self) -> None:
        """Lines that were read between a copy and a truncation are not in the copy."""
        for found, file_ids in self._alike() if self._wanted & self._loose.keys() else ():
            origins = set(_possible_origins(found.path))
            file_id = next((n for n in file_ids if self._loose[n].origin in origins), None)
            if file_id is None or not (whole := self._ask(found, _fingerprint_if_plain)):
                continue
            entry = self._loose[file_id]
            if found.size < entry.progress.offset:
                self._offsets[file_id] = entry._replace(
                    progress=entry.progress._replace(read=whole)
                )
                self._place(file_id, found)

    def _alike(self) -> Iterator[tuple[FoundFile, Iterator[int]]]:
        """Each free file, with the loose marks that begin as it does."""
        by_head: dict[bytes, list[int]] = defaultdict(list)
        for file_id, entry in sorted(
            self._loose.items(), key=lambda each: -each[1].progress.offset
        ):
            if entry.progress.offset:
                by_head[entry.progress.read[1]].append(file_id)
        for found in list(self._free.values()) if by_head else ():
            heads = self._ask(found, lambda file: possible_heads(file.read)) or ()
            yield found, (n for head in heads for n in by_head.get(head, ()) if n in self._loose)

    def _give_up_on_loose_marks(self, named: dict[str, FoundFile]) -> None:
        names = {found.name for found in named.values()} if self._loose else set()
        for file_id, entry in self._loose.items():
            is_replaced = entry.path in named or (
                entry.name in names and not self._is_still_there(entry)
            )
            if is_replaced and entry.progress.offset and not self._follow:
                raise UsageError(
                    f"{entry.name} was replaced or shortened after it was read: "
                    "put it back, give the new file another name, or start with a new state."
                )
            if is_replaced or file_id in self._wanted:
                del self._offsets[file_id]
                is_unread = entry.size > entry.progress.offset and not entry.progress.is_done
                if self._follow and (is_unread or (is_replaced and entry.progress.offset)):
                    log.warning(
                        "%s was replaced or removed, and is not to be found beside it: "
                        "whatever it had after byte %d is lost.",
                        entry.name,
                        entry.progress.offset,
                    )

    def _add_marks(self, named: dict[str, FoundFile], origins: dict[str, str]) -> None:
        originals: dict[str, list[FoundFile]] = defaultdict(list)
        for file_id, found in self.locations.items() if self._follow and self._free else ():
            for path in {found.path, self._offsets[file_id].origin}:
                originals[path].append(found)
        for path, found in self._free.items():
            related = (each for origin in _possible_origins(path) for each in originals[origin])
            is_input = path in named or path in origins
            if is_input and not any(self._is_being_copied(each, found) for each in related):
                entry = FileOffset(found.name, path, origins.get(path, path), *found[2:])
                self.locations[self._offsets.add(entry)] = found

    def _is_being_copied(self, original: FoundFile, copy: FoundFile) -> bool:
        """If so, the original is about to go, and its mark will pass to the copy."""
        with suppress(OSError):
            status = parse_location(copy.path).stat()
            # A copy may be given its original's mtime, and on Windows ctime is when it was begun.
            if time.time() - max(status.st_ctime, status.st_mtime) < ROTATION_SETTLE_SECS:
                whole, part = (
                    self._ask(each, lambda file: file.read(0, SAMPLE_BYTES)) or b""
                    for each in (original, copy)
                )
                return whole.startswith(part)
        return False

    def _place(self, file_id: int, found: FoundFile) -> None:
        entry = self._offsets[file_id]
        is_rotated = (
            file_id in self._wanted
            and parse_location(found.path).name != parse_location(entry.origin).name
        )
        origin = entry.origin if is_rotated else found.path
        self._offsets[file_id] = FileOffset(
            found.name, found.path, origin, *found[2:], entry.progress
        )
        self.locations[file_id] = found
        self._loose.pop(file_id, None)
        self._free.pop(found.path, None)

    def _is_still_there(self, entry: FileOffset) -> bool:
        """If so, another file with the same content is another input."""
        found = self._finder.look(entry.path)
        return found is not None and self._is(found, entry)

    def _is(self, found: FoundFile, entry: FileOffset) -> bool:
        return bool(self._ask(found, entry.progress.matches_file))

    def _ask(self, found: FoundFile, question: Callable[[OpenFile], T]) -> T | None:
        """None if the file has gone meanwhile."""
        try:
            with closing(OpenFile(found.path, self._encoding)) as file:
                return question(file)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise read_error(found.name, error) from None


def _fingerprint_if_plain(file: OpenFile) -> Fingerprint | None:
    return fingerprint(file.raw, file.stat().st_size) if file.decoder.is_plain else None
