"""The objects of one commit, which are written locally and then uploaded."""

import hashlib
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from rainband.connectors.files.sinks.file_set import Commit, FileSet, PendingFiles
from rainband.fs import Location, ObjectPath, ReadableFile

_THREADS = 8
_LARGE_BYTES = 16 << 20
"""Larger files are sent one at a time, since an upload holds up to a few hundred MB in memory."""


class Uploads(PendingFiles):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.local: dict[ObjectPath, Path] = {}
        """The local file of each target."""

    def add(self, target: Location, written: Path | None = None) -> Path:
        assert isinstance(target, ObjectPath)
        return self.local.setdefault(
            target, written or self._folder / f"{len(self.local)}{target.suffix}"
        )

    def create_folders(self, folders: Collection[Location]) -> None:
        pass

    def send(self, upload: Callable[[ObjectPath, Path], None]) -> None:
        small = {}
        for target, file in self.local.items():
            # A lone file is also sent here, so that an interrupt ends a wait for the store.
            if len(self.local) == 1 or file.stat().st_size > _LARGE_BYTES:
                upload(target, file)
            else:
                small[target] = file
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(upload, small, small.values()))


class TextObjects(FileSet):
    """Objects that are the staged bytes as they are. An object's label is their digest."""

    kind = "text file"

    def convert(self, staged: IO[bytes], commit: Commit, files: PendingFiles) -> None:
        assert isinstance(files, Uploads)
        files.add(self.path.with_name(self.name_for(commit)), Path(staged.name))

    def read_label(self, file: ReadableFile) -> str:
        return digest_of(file)


def digest_of(file: IO[bytes] | ReadableFile) -> str:
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()[:32]
