"""Finds the files that names and patterns stand for."""

import os
import stat
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rainband.formats.inputs import (
    STANDARD_INPUT,
    matching_files,
    natural_order,
    read_error,
    wrap_read_errors,
)
from rainband.fs import (
    Stat,
    is_object_url,
    real_path,
    stat_or_none,
)


class FoundFile(NamedTuple):
    name: str
    path: str
    """The absolute path, with links resolved."""
    inode: int
    changed_ns: int
    size: int


class FileFinder:
    """Lists the files that some patterns match. It is polled, so it caches the slow steps."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self.has_objects = any(map(is_object_url, patterns))
        self._real_patterns = list(map(real_path, patterns))
        self._known: dict[str, FoundFile] = {}
        self._listed: dict[str, tuple[list[str], list[str]]] = {}

    def named(self) -> dict[str, FoundFile]:
        """Return the matching files by real path, in reading order."""
        files = [found for pattern in self._patterns for found in self._matching(pattern)]
        self._known = {found.name: found for found in files}
        by_path: dict[str, FoundFile] = {}
        for found in files:
            by_path.setdefault(found.path, found)
        return by_path

    def matches_path(self, path: str) -> bool:
        return any(
            path == pattern or fnmatchcase(path, pattern) or path.startswith(pattern + os.sep)
            for pattern in self._real_patterns
        )

    def stat_file(self, name: str) -> FoundFile | None:
        """Return the regular file of this name, or None."""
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
        if found := self.stat_file(pattern):
            return [found]
        with wrap_read_errors(pattern):
            statuses = matching_files(pattern)
        if self._listed.get(pattern, (None,))[0] != (names := list(statuses)):
            self._listed[pattern] = names, sorted(names, key=natural_order)
        in_order = (self._found(name, statuses[name]) for name in self._listed[pattern][1])
        return list(filter(None, in_order))


def is_pipe(name: str) -> bool:
    path = Path(name)
    return name == STANDARD_INPUT or path.is_fifo() or path.is_char_device() or path.is_socket()
