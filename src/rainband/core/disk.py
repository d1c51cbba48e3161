"""What local files need, and `open` does not do."""

import io
import os
from pathlib import Path
from typing import IO


class LocalFile(io.FileIO):
    """It has the methods of a file on HDFS, so that readers and writers need not know which."""

    def stat(self) -> os.stat_result:
        return os.fstat(self.fileno())

    poll = stat

    def read_at(self, offset: int, size: int) -> bytes:
        return os.pread(self.fileno(), size, offset)

    def write_at(self, offset: int, data: bytes) -> None:
        done = 0
        while done < len(data):
            done += os.pwrite(self.fileno(), memoryview(data)[done:], offset + done)

    def append(self, data: bytes) -> None:
        """It must have been opened for appending."""
        done = 0
        while done < len(data):
            done += self.write(memoryview(data)[done:])
        self.sync()

    def sync(self) -> None:
        os.fsync(self.fileno())

    def on_disk(self) -> IO[bytes]:
        """Polars uses the descriptor only of Python's own kinds of file, and loads others whole."""
        self.seek(0)
        return open(self.fileno(), "rb", closefd=False)


def owner_only(path: str, flags: int) -> int:
    """An opener for a file that holds users' data."""
    return os.open(path, flags, 0o600)


def sync_path(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
