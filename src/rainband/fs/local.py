"""What local files need, and `open` does not do."""

import io
import os
import sys
from pathlib import Path
from typing import IO, Literal


class LocalFile(io.FileIO):
    """It has the methods of a file on HDFS, so that readers and writers need not know which."""

    def stat(self) -> os.stat_result:
        return os.fstat(self.fileno())

    poll = stat

    def read_at(self, offset: int, size: int) -> bytes:
        """It leaves the file's position where it was."""
        if sys.platform != "win32":
            return os.pread(self.fileno(), size, offset)
        position = self.tell()  # Windows has no such call.
        try:
            self.seek(offset)
            return self.read(size)
        finally:
            self.seek(position)

    def write_at(self, offset: int, data: bytes) -> None:
        self.seek(offset)
        self._write_all(data)

    def append(self, data: bytes) -> None:
        """It must have been opened for appending."""
        self._write_all(data)
        self.sync()

    def sync(self) -> None:
        os.fsync(self.fileno())

    def on_disk(self) -> IO[bytes]:
        """Polars uses the descriptor only of Python's own kinds of file, and loads others whole."""
        self.seek(0)
        return open(self.fileno(), "rb", closefd=False)

    def _write_all(self, data: bytes) -> None:
        done = 0
        while done < len(data):
            done += self.write(memoryview(data)[done:])


def open_local(path: Path, mode: Literal["r", "r+", "a+"] = "r") -> LocalFile:
    """A file that this makes is its owner's alone. On Windows it has its folder's rights."""
    if sys.platform == "win32":
        from rainband.fs.windows import open_shared

        return LocalFile(path, mode, opener=open_shared)
    return LocalFile(path, mode, opener=owner_only)


def owner_only(path: str, flags: int) -> int:
    """An opener for a file that holds users' data."""
    return os.open(path, flags, 0o600)


def sync_path(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    is_windows = sys.platform == "win32"  # It syncs only what is open for writing, so no folder.
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
