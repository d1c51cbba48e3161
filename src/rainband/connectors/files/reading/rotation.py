"""Log rotation: the names that it gives to files, and how long it takes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from rainband.formats.detection import COMPRESSED_SUFFIXES
from rainband.fs import (
    Location,
    inodes_in,
)

_ROTATION = re.compile(r"(?=[._-](?:\d(?:[\d._T:-]*\d)?|old|bak)(\.[A-Za-z]\w*)?$)")
ROTATION_SETTLE_SECS = 2
"""The longest expected time between the steps of one rotation."""


class FolderListing:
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
    """Yield the paths that a rotated file may have had: app.log for app.log.2.gz.

    A date, as in app-20240506.log, also counts as a rotation suffix.
    """
    folder, separator, name = path.rpartition(os.sep)
    if name.endswith(COMPRESSED_SUFFIXES):
        name = name.rpartition(".")[0]
        yield folder + separator + name
    for rotation in _ROTATION.finditer(name):
        yield folder + separator + name[: rotation.start()] + (rotation[1] or "")
