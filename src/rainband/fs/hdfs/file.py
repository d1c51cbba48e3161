"""A file on HDFS that is open for reading."""

import errno
import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from stat import S_IFDIR, S_IFREG, S_ISDIR
from typing import IO, Any, NamedTuple, Self, cast

from rainband.fs.hdfs.client import Resource, TransientError, os_error, with_retries


class FileStatus(NamedTuple):
    """Its fields are those of `os.stat_result`."""

    st_mode: int
    st_ino: int
    st_size: int
    st_mtime_ns: int
    st_dev: int = -1

    @classmethod
    def of(cls, answer: dict[str, Any]) -> Self:
        kind = S_IFDIR if answer["type"] == "DIRECTORY" else S_IFREG
        mode, changed_ns = kind | int(answer["permission"], 8), answer["modificationTime"] * 10**6
        return cls(mode, answer["fileId"], answer["length"], changed_ns)

    @property
    def st_mtime(self) -> float:
        return self.st_mtime_ns / 1e9

    @property
    def st_ctime(self) -> float:
        """HDFS keeps no time of its own for this."""
        return self.st_mtime


_LEAST_FETCH_BYTES, _MOST_FETCH_BYTES = 1 << 17, 8 << 20
_KEPT_FETCHES = 3
_POLL_SECS = 0.5


class HdfsFile(io.RawIOBase):
    """Like a descriptor, it stays with its file through a rename, and never reads a successor.

    The file ends where it did at the last `stat`.
    """

    def __init__(self, resource: Resource) -> None:
        self.name = resource.url
        self.status = FileStatus.of(resource.request("GETFILESTATUS"))
        if S_ISDIR(self.status.st_mode):
            raise os_error(errno.EISDIR, self.name)
        self._resource = resource._replace(path=f"/.reserved/.inodes/{self.status.st_ino}")
        self._position, self._asked_at = 0, time.monotonic()
        self._fetched: dict[int, bytes] = {}  # By offset. The latest to be used is last.

    def stat(self) -> FileStatus:
        """A file that has been removed stays as it was last seen."""
        with suppress(FileNotFoundError):
            with_retries(self.name, lambda _: self._stat_once())
        self._asked_at = time.monotonic()
        return self.status

    def poll(self) -> FileStatus:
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

    def _stat_once(self) -> FileStatus:
        status = FileStatus.of(self._resource.request_once("GETFILESTATUS"))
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
        data = with_retries(self.name, partial(self._fetch_once, offset, size))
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
            raise TransientError("a DataNode gave only a part")
        return data


_PIECE_BYTES = 1 << 20


class AppendableHdfsFile(HdfsFile):
    """Opening it waits for any other writer, even a dead one. What it writes is safe at once."""

    def __init__(self, resource: Resource) -> None:
        super().__init__(resource)
        with_retries(self.name, lambda _: self._settle_once())

    def read_at(self, offset: int, size: int) -> bytes:
        if offset + size > self.status.st_size:
            self.stat()
        return super().read_at(offset, size)

    def write_at(self, offset: int, data: bytes) -> None:
        """Add what the file lacks of `data`. So a repeat is harmless, from whichever process."""
        found = offset

        def missing() -> Iterator[bytes]:
            nonlocal found
            # Measured once the request has the file's lease: if this process hangs from here on,
            # no other can add the same bytes meanwhile.
            if (found := self.stat().st_size) >= offset:
                yield data[found - offset :]

        def attempt(is_repeat: bool) -> None:
            if is_repeat:
                self._settle_once()
            self._resource.transfer_once("APPEND", missing())

        with_retries(self.name, attempt)
        if self.stat().st_size != max(found, offset + len(data)):
            raise OSError(errno.EBUSY, "something else is changing it", self.name)

    def append(self, data: bytes) -> None:
        """Add it once, after whatever others have added."""
        start = self.stat().st_size

        def attempt(is_repeat: bool) -> None:
            added = b""
            if is_repeat:
                self._settle_once()
                added = self.read_at(start, self.status.st_size - start)
            if data not in added:
                self._resource.transfer_once("APPEND", [data.removeprefix(added)])

        with_retries(self.name, attempt)

    def sync(self) -> None:
        pass

    def _settle_once(self) -> None:
        """The NameNode knows a file's size only once it is closed. Adding nothing sees to that."""
        self._resource.transfer_once("APPEND")
        self._stat_once()


class BufferedUpload(io.BufferedRandom):
    """Gathers what is written in a temporary file, and sends it when it is closed."""

    def __init__(self, send: Callable[[IO[bytes]], None]) -> None:
        # On Windows it is a wrapper that passes for a raw file.
        super().__init__(cast(io.RawIOBase, tempfile.TemporaryFile(buffering=0)))  # noqa: SIM115
        self._send = send

    def close(self) -> None:
        try:
            if not self.closed:
                self.seek(0, io.SEEK_END)  # A library may have written through the descriptor.
                self._send(self)
        finally:
            super().close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            super().close()
        self.close()


def read_blocks(content: IO[bytes]) -> Iterator[bytes]:
    content.seek(0)
    while piece := content.read(_PIECE_BYTES):
        yield piece
