"""Local files: positional reads and writes, owner-only permissions, and fsync."""

import io
import os
import sys
from pathlib import Path
from typing import IO, Literal


class LocalFile(io.FileIO):
    """A local file with the same methods as `HdfsFile`, so that callers can use either."""

    def stat(self) -> os.stat_result:
        return os.fstat(self.fileno())

    poll = stat

    def read_at(self, offset: int, size: int) -> bytes:
        """Read at an offset, without moving the file's position."""
        if sys.platform != "win32":
            return os.pread(self.fileno(), size, offset)
        position = self.tell()  # Windows has no pread.
        try:
            self.seek(offset)
            return self.read(size)
        finally:
            self.seek(position)

    def write_at(self, offset: int, data: bytes) -> None:
        self.seek(offset)
        self._write_all(data)

    def append(self, data: bytes) -> None:
        """Append and fsync. The file must have been opened for appending."""
        self._write_all(data)
        self.sync()

    def sync(self) -> None:
        os.fsync(self.fileno())

    def on_disk(self) -> IO[bytes]:
        """Return a built-in file object for the same descriptor.

        Polars uses the descriptor only of Python's own file types, and loads other files whole.
        """
        self.seek(0)
        return open(self.fileno(), "rb", closefd=False)

    def _write_all(self, data: bytes) -> None:
        done = 0
        while done < len(data):
            done += self.write(memoryview(data)[done:])


def open_local(path: Path, mode: Literal["r", "r+", "a+"] = "r") -> LocalFile:
    """Open a file. A new one is owner-only, except on Windows, where it inherits permissions."""
    if sys.platform == "win32":
        from rainband.fs.windows import open_shared

        return LocalFile(path, mode, opener=open_shared)
    return LocalFile(path, mode, opener=owner_only)


def owner_only(path: str, flags: int) -> int:
    """An `opener` that creates files with mode 0600, for users' data."""
    return os.open(path, flags, 0o600)


def sync_path(path: Path) -> None:
    """Fsync a file or a folder."""
    # Windows syncs only what is open for writing, which a folder cannot be.
    is_windows = sys.platform == "win32"
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rainband"


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "rainband"
