"""Tells which of the files on disk are those that were read before, and which are new."""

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
    fingerprint,
    possible_heads,
)
from rainband.connectors.files.reading.content import OpenFile
from rainband.connectors.files.reading.finding import Finder, Folder, Found, possible_origins
from rainband.connectors.files.reading.marks import Mark, Marks
from rainband.connectors.files.sources import unreadable
from rainband.core.errors import UsageError
from rainband.core.places import at

log = logging.getLogger(__name__)

T = TypeVar("T")

SETTLING_S = 2
"""How long a rotation's steps may be apart."""


class Roster:
    """Content decides, always. Inodes and names only say which file to try first."""

    def __init__(self, marks: Marks, finder: Finder, encoding: str, follow: bool) -> None:
        self.places: dict[int, Found] = {}
        """Where the file of each mark is, if it is an input of this run."""
        self._marks, self._finder, self._encoding, self._follow = marks, finder, encoding, follow
        self._wanted = {n for n in marks if follow and finder.would_name(marks[n].origin)}
        self._doubted: set[int] = set()
        self._loose: dict[int, Mark] = {}
        self._free: dict[str, Found] = {}

    def doubt(self, number: int) -> None:
        """Check this mark's file at the next `update`, even if it looks unchanged."""
        self._doubted.add(number)

    def update(self) -> list[int]:
        """Look again, and return the marks whose files may have more, in reading order."""
        before, named = self.places, self._finder.named()
        self.places, self._loose, self._free = {}, {}, dict(named)
        for number in self._marks:
            self._keep_or_loosen(number, before.get(number))
        origins = self._add_rotated_files()
        if self._free:
            self._place_moved_marks()
            self._place_short_copies()
        self._give_up_on_loose_marks(named)
        self._add_marks(named, origins)
        changed = [n for n, f in self.places.items() if f != before.get(n) or n in self._doubted]
        self._wanted, self._doubted = set(self.places), set()
        ranks = {path: rank for rank, path in enumerate(named)} if changed else {}

        def order(number: int) -> tuple[int, int]:
            mark = self._marks[number]
            if self._follow and (mark.path != mark.origin or mark.path not in ranks):
                return bool(not mark.progress.offset), mark.changed_ns
            return 2, ranks[mark.path]

        return sorted(changed, key=order)

    def _keep_or_loosen(self, number: int, before: Found | None) -> None:
        mark = self._marks[number]
        found = self._free.get(mark.path)
        if not found and number in self._wanted:
            found = self._finder.look(mark.path)
        if found and found == before and number not in self._doubted:
            self.places[number] = found
            self._free.pop(found.path, None)
        elif found and found.inode == mark.inode and mark.progress.offset and self._is(found, mark):
            self._place(number, found)
        else:
            self._loose[number] = mark

    def _add_rotated_files(self) -> dict[str, str]:
        """Add what loose marks' files may have become. Return the origins of unseen generations."""
        folder, origins = cache(Folder), {}
        taken = {found.path for found in self.places.values()} if self._loose else set()
        for mark in (self._loose[number] for number in self._wanted & self._loose.keys()):
            beside = folder(at(mark.origin).parent)
            rotated = beside.by_origin[mark.origin]
            for name in filter(None, [beside.by_inode.get(mark.inode), *rotated]):
                found = self._finder.look(name)
                if found and found.path not in taken and found.changed_ns >= mark.changed_ns:
                    self._free.setdefault(found.path, found)
                    # An empty file shows no sign of rotation, so a name must leave no doubt.
                    is_plain = mark.progress.offset or name.startswith(mark.origin)
                    if name in rotated and is_plain and found.changed_ns > mark.changed_ns:
                        origins[found.path] = mark.origin
        return origins

    def _place_moved_marks(self) -> None:
        for hint in map(attrgetter, ("inode", "path", "name")):
            by_hint = {hint(found): found for found in self._free.values()}
            for number, mark in list(self._loose.items()):
                found = by_hint.get(hint(mark))
                if found and found.path in self._free and self._is(found, mark):
                    self._place(number, found)
        for found, numbers in self._alike():
            for number in numbers:
                mark = self._loose[number]
                if self._is(found, mark) and not self._is_still_there(mark):
                    self._place(number, found)
                    break

    def _place_short_copies(self) -> None:
        """Lines that were read between a copy and a truncation are not in the copy."""
        for found, numbers in self._alike() if self._wanted & self._loose.keys() else ():
            origins = set(possible_origins(found.path))
            number = next((n for n in numbers if self._loose[n].origin in origins), None)
            if number is None or not (whole := self._ask(found, _whole_if_plain)):
                continue
            mark = self._loose[number]
            if found.size < mark.progress.offset:
                self._marks[number] = mark._replace(progress=mark.progress._replace(read=whole))
                self._place(number, found)

    def _alike(self) -> Iterator[tuple[Found, Iterator[int]]]:
        """Each free file, with the loose marks that begin as it does."""
        by_head: dict[bytes, list[int]] = defaultdict(list)
        for number, mark in sorted(self._loose.items(), key=lambda each: -each[1].progress.offset):
            if mark.progress.offset:
                by_head[mark.progress.read[1]].append(number)
        for found in list(self._free.values()) if by_head else ():
            heads = self._ask(found, lambda file: possible_heads(file.read)) or ()
            yield found, (n for head in heads for n in by_head.get(head, ()) if n in self._loose)

    def _give_up_on_loose_marks(self, named: dict[str, Found]) -> None:
        names = {found.name for found in named.values()} if self._loose else set()
        for number, mark in self._loose.items():
            is_replaced = mark.path in named or (
                mark.name in names and not self._is_still_there(mark)
            )
            if is_replaced and mark.progress.offset and not self._follow:
                raise UsageError(
                    f"{mark.name} was replaced or shortened after it was read: "
                    "put it back, give the new file another name, or start with a new state."
                )
            if is_replaced or number in self._wanted:
                del self._marks[number]
                is_unread = mark.size > mark.progress.offset and not mark.progress.is_done
                if self._follow and (is_unread or (is_replaced and mark.progress.offset)):
                    log.warning(
                        "%s was replaced or removed, and is not to be found beside it: "
                        "whatever it had after byte %d is lost.",
                        mark.name,
                        mark.progress.offset,
                    )

    def _add_marks(self, named: dict[str, Found], origins: dict[str, str]) -> None:
        originals: dict[str, list[Found]] = defaultdict(list)
        for number, found in self.places.items() if self._follow and self._free else ():
            for path in {found.path, self._marks[number].origin}:
                originals[path].append(found)
        for path, found in self._free.items():
            related = (each for origin in possible_origins(path) for each in originals[origin])
            is_input = path in named or path in origins
            if is_input and not any(self._is_being_copied(each, found) for each in related):
                mark = Mark(found.name, path, origins.get(path, path), *found[2:])
                self.places[self._marks.add(mark)] = found

    def _is_being_copied(self, original: Found, copy: Found) -> bool:
        """If so, the original is about to go, and its mark will pass to the copy."""
        with suppress(OSError):
            status = at(copy.path).stat()
            # A copy may be given its original's mtime, and on Windows ctime is when it was begun.
            if time.time() - max(status.st_ctime, status.st_mtime) < SETTLING_S:
                whole, part = (
                    self._ask(each, lambda file: file.read(0, SAMPLE_BYTES)) or b""
                    for each in (original, copy)
                )
                return whole.startswith(part)
        return False

    def _place(self, number: int, found: Found) -> None:
        mark = self._marks[number]
        is_rotated = number in self._wanted and at(found.path).name != at(mark.origin).name
        origin = mark.origin if is_rotated else found.path
        self._marks[number] = Mark(found.name, found.path, origin, *found[2:], mark.progress)
        self.places[number] = found
        self._loose.pop(number, None)
        self._free.pop(found.path, None)

    def _is_still_there(self, mark: Mark) -> bool:
        """If so, another file with the same content is another input."""
        found = self._finder.look(mark.path)
        return found is not None and self._is(found, mark)

    def _is(self, found: Found, mark: Mark) -> bool:
        return bool(self._ask(found, mark.progress.is_of))

    def _ask(self, found: Found, question: Callable[[OpenFile], T]) -> T | None:
        """None if the file has gone meanwhile."""
        try:
            with closing(OpenFile(found.path, self._encoding)) as file:
                return question(file)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise unreadable(found.name, error) from None


def _whole_if_plain(file: OpenFile) -> Fingerprint | None:
    return fingerprint(file.raw, file.stat().st_size) if file.unpacker.is_plain else None
