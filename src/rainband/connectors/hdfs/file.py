"""Open files on HDFS."""

import errno
import io
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from stat import S_ISDIR
from typing import IO, Any

from rainband.connectors.hdfs.client import Resource
from rainband.connectors.hdfs.faults import PassingError, patiently
from rainband.connectors.hdfs.status import Status

_LEAST_FETCH_BYTES, _MOST_FETCH_BYTES = 1 << 17, 8 << 20
_KEPT_FETCHES = 3
_PIECE_BYTES = 1 << 20


class HdfsFile(io.RawIOBase):
    """Like a descriptor, it stays with its file through a rename, and never reads a successor.

    The file ends where it did at the last `stat`.
    """

    def __init__(self, resource: Resource) -> None:
        self.name = resource.url
        self.status = Status.of(resource.ask("GETFILESTATUS")["FileStatus"])
        if S_ISDIR(self.status.st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), self.name)
        self._resource = resource._replace(path=f"/.reserved/.inodes/{self.status.st_ino}")
        self._position = 0
        self._fetched: dict[int, bytes] = {}  # By offset. The latest to be used is last.

    def stat(self) -> Status:
        return patiently(self.name, lambda _: self._stat_once())

    def read_at(self, offset: int, size: int) -> bytes:
        """It gives less only at the end."""
        pieces, end = [], offset + size
        while offset < min(end, self.status.st_size):
            start, data = self._around(offset, end - offset)
            pieces.append(data[offset - start : end - start])
            offset += len(pieces[-1])
        return b"".join(pieces)

    def settle(self) -> Status:
        """Wait until no other writer has the file. Only then does the NameNode know its size."""
        patiently(self.name, lambda _: self._resource.transfer_once("APPEND"))
        return self.stat()

    def append(self, content: IO[bytes]) -> None:
        """Add `content` once, however often it must be sent. There must be no other writer."""
        start, size = self.status.st_size, content.seek(0, os.SEEK_END)

        def attempt(is_repeat: bool) -> None:
            if is_repeat:
                self._resource.transfer_once("APPEND")  # As in `settle`.
                self._stat_once()
            if 0 <= (arrived := self.status.st_size - start) < size:
                self._resource.transfer_once("APPEND", pieces_of(content, arrived))
                if self._stat_once().st_size < start + size:
                    raise PassingError("a DataNode took only a part")

        patiently(self.name, attempt)
        if self.status.st_size != start + size:
            raise OSError(errno.EBUSY, "something else is writing to it", self.name)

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
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._position = position
        return position

    def close(self) -> None:
        self._fetched = {}
        super().close()

    def _stat_once(self) -> Status:
        status = Status.of(self._resource.ask_once("GETFILESTATUS")["FileStatus"])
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


class Spool(io.BufferedRandom):
    """Gathers what is written in a temporary file, and sends it when it is closed."""

    def __init__(self, send: Callable[[IO[bytes]], None]) -> None:
        super().__init__(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._send = send

    def close(self) -> None:
        try:
            if not self.closed:
                self._send(self)
        finally:
            super().close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            super().close()
        self.close()


def pieces_of(content: IO[bytes], start: int = 0) -> Iterator[bytes]:
    content.seek(start)
    while piece := content.read(_PIECE_BYTES):
        yield piece
