"""A file on HDFS that is open for reading."""

import errno
import io
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from stat import S_ISDIR
from typing import IO, Any

from rainband.core.hdfs.client import Resource
from rainband.core.hdfs.faults import PassingError, os_error, patiently
from rainband.core.hdfs.status import Status

_LEAST_FETCH_BYTES, _MOST_FETCH_BYTES = 1 << 17, 8 << 20
_KEPT_FETCHES = 3
_POLL_SECS = 0.5


class HdfsFile(io.RawIOBase):
    """Like a descriptor, it stays with its file through a rename, and never reads a successor.

    The file ends where it did at the last `stat`.
    """

    def __init__(self, resource: Resource) -> None:
        self.name = resource.url
        self.status = Status.of(resource.ask("GETFILESTATUS"))
        if S_ISDIR(self.status.st_mode):
            raise os_error(errno.EISDIR, self.name)
        self._resource = resource._replace(path=f"/.reserved/.inodes/{self.status.st_ino}")
        self._position, self._asked_at = 0, time.monotonic()
        self._fetched: dict[int, bytes] = {}  # By offset. The latest to be used is last.

    def stat(self) -> Status:
        """A file that has been removed stays as it was last seen."""
        with suppress(FileNotFoundError):
            patiently(self.name, lambda _: self._stat_once())
        self._asked_at = time.monotonic()
        return self.status

    def poll(self) -> Status:
        """As `stat`, for a caller that asks over and over."""
        return self.stat() if time.monotonic() - self._asked_at > _POLL_SECS else self.status

    def read_at(self, offset: int, size: int) -> bytes:
        """It gives less only at the end."""
        pieces, end = [], offset + size
        while offset < min(end, self.status.st_size):
            start, data = self._around(offset, end - offset)
            pieces.append(data[offset - start : end - start])
            offset += len(pieces[-1])
        return b"".join(pieces)

    @contextmanager
    def on_disk(self) -> Iterator[IO[bytes]]:
        """A copy, for a library that needs a descriptor."""
        with tempfile.TemporaryFile() as copy:
            for offset in range(0, self.status.st_size, _MOST_FETCH_BYTES):
                copy.write(self.read_at(offset, _MOST_FETCH_BYTES))
            copy.seek(0)
            yield copy

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        data = self.read_at(self._position, self.status.st_size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.status.st_size)[whence]
        if position < 0:
            raise os_error(errno.EINVAL, self.name)
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self._fetched = {}
        super().close()

    def _stat_once(self) -> Status:
        status = Status.of(self._resource.ask_once("GETFILESTATUS"))
        if status != self.status:
            self.status, self._fetched = status, {}
        return status

    def _around(self, offset: int, size: int) -> tuple[int, bytes]:
        """Some bytes that include this offset, and where they start."""
        for start, data in self._fetched.items():
            if start <= offset < start + len(data):
                self._fetched[start] = self._fetched.pop(start)
                return start, data
            if offset == start + len(data):
                size = max(size, 4 * len(data))  # It is being read in order.
        size = min(max(size, _LEAST_FETCH_BYTES), _MOST_FETCH_BYTES)
        data = patiently(self.name, partial(self._fetch_once, offset, size))
        self._fetched[offset] = data
        if len(self._fetched) > _KEPT_FETCHES:
            del self._fetched[next(iter(self._fetched))]
        return offset, data

    def _fetch_once(self, offset: int, size: int, is_repeat: bool) -> bytes:
        status = self._stat_once() if is_repeat else self.status  # It may have been truncated.
        if (size := min(size, status.st_size - offset)) <= 0:
            return b""
        data = self._resource.transfer_once("OPEN", offset=offset, length=size)
        if len(data) != size:
            raise PassingError("a DataNode gave only a part")
        return data
