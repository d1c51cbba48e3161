"""Looks for input files: those that are named, and what they have been rotated to."""

import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rainband.connectors.files.sources import COMPRESSED_SUFFIXES, STANDARD_INPUT, natural_order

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
        self._real_patterns = list(map(os.path.realpath, patterns))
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
            status = os.stat(name)  # noqa: PTH116
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        known = self._known.get(name)
        path = known.path if known and known.inode == status.st_ino else os.path.realpath(name)
        return Found(name, path, status.st_ino, status.st_mtime_ns, status.st_size)

    def _matching(self, pattern: str) -> list[Found]:
        if found := self.look(pattern):
            return [found]
        names = glob.glob(pattern, recursive=True)  # noqa: PTH207
        if self._listed.get(pattern, (None,))[0] != names:
            self._listed[pattern] = names, sorted(names, key=natural_order)
        return list(filter(None, map(self.look, self._listed[pattern][1])))


class Folder:
    """One listing of a folder, in which to look for rotated files."""

    def __init__(self, path: Path) -> None:
        self.by_inode: dict[int, str] = {}
        self.by_origin: dict[str, list[str]] = defaultdict(list)
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                self.by_inode[entry.inode()] = entry.path
                for origin in possible_origins(entry.path):
                    self.by_origin[origin].append(entry.path)


def possible_origins(path: str) -> Iterator[str]:
    """What it may have been rotated from: app.log for app.log.2.gz, or for app-20240506.log."""
    folder, separator, name = path.rpartition(os.sep)
    if name.endswith(COMPRESSED_SUFFIXES):
        name = name.rpartition(".")[0]
        yield folder + separator + name
    for rotation in _ROTATION.finditer(name):
        yield folder + separator + name[: rotation.start()] + (rotation[1] or "")
