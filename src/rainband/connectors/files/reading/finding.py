"""Looks for input files: those that are named, and what they have been rotated to."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rainband.connectors.files.sources import (
    COMPRESSED_SUFFIXES,
    STANDARD_INPUT,
    explaining_reads,
    natural_order,
    unreadable,
)
from rainband.core.places import Location, Stat, inodes_in, matching, real_name, status_of

_ROTATION = re.compile(r"(?=[._-](?:\d(?:[\d._T:-]*\d)?|old|bak)(\.[A-Za-z]\w*)?$)")


class Found(NamedTuple):
    name: str
    path: str
    """Absolute, and through any links."""
    inode: int
    changed_ns: int
    size: int


def is_pipe(name: str) -> bool:
    path = Path(name)
    return name == STANDARD_INPUT or path.is_fifo() or path.is_char_device() or path.is_socket()


class Finder:
    """It is asked over and over, so it remembers what is slow to work out."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._real_patterns = list(map(real_name, patterns))
        self._known: dict[str, Found] = {}
        self._listed: dict[str, tuple[list[str], list[str]]] = {}

    def named(self) -> dict[str, Found]:
        """By path, in the order in which to read them."""
        files = [found for each in self._patterns for found in self._matching(each)]
        self._known = {found.name: found for found in files}
        by_path: dict[str, Found] = {}
        for found in files:
            by_path.setdefault(found.path, found)
        return by_path

    def would_name(self, path: str) -> bool:
        return any(path == each or fnmatchcase(path, each) for each in self._real_patterns)

    def look(self, name: str) -> Found | None:
        try:
            return self._found(name, status_of(name))
        except OSError as error:
            raise unreadable(name, error) from None

    def _found(self, name: str, status: Stat | None) -> Found | None:
        if not (status and stat.S_ISREG(status.st_mode)):
            return None
        known = self._known.get(name)
        path = known.path if known and known.inode == status.st_ino else real_name(name)
        return Found(name, path, status.st_ino, status.st_mtime_ns, status.st_size)

    def _matching(self, pattern: str) -> list[Found]:
        if found := self.look(pattern):
            return [found]
        with explaining_reads(pattern):
            statuses = matching(pattern)
        if self._listed.get(pattern, (None,))[0] != (names := list(statuses)):
            self._listed[pattern] = names, sorted(names, key=natural_order)
        in_order = (self._found(name, statuses[name]) for name in self._listed[pattern][1])
        return list(filter(None, in_order))


class Folder:
    """One listing of a folder, in which to look for rotated files."""

    def __init__(self, path: Location) -> None:
        self.by_inode: dict[int, str] = {}
        self.by_origin: dict[str, list[str]] = defaultdict(list)
        with suppress(OSError):
            for name, inode in inodes_in(path).items():
                self.by_inode[inode] = name
                for origin in possible_origins(name):
                    self.by_origin[origin].append(name)


def possible_origins(path: str) -> Iterator[str]:
    """What it may have been rotated from: app.log for app.log.2.gz, or for app-20240506.log."""
    folder, separator, name = path.rpartition(os.sep)
    if name.endswith(COMPRESSED_SUFFIXES):
        name = name.rpartition(".")[0]
        yield folder + separator + name
    for rotation in _ROTATION.finditer(name):
        yield folder + separator + name[: rotation.start()] + (rotation[1] or "")
