"""Open files on HDFS, for reading and for appending. HDFS cannot write at an offset."""

from __future__ import annotations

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

_MIN_FETCH_BYTES, _MAX_FETCH_BYTES = 1 << 17, 8 << 20
_CACHED_FETCHES = 3
_POLL_SECS = 0.5
_UPLOAD_BLOCK_BYTES = 1 << 20


class HdfsFile(io.RawIOBase):
    """A file open for reading. Like a descriptor, it follows the inode and not the name.

    Reads stop at the size that the last `stat` found.
    """

    def __init__(self, resource: Resource) -> None:
        self.name = resource.url
        self.status = FileStatus.of(resource.request("GETFILESTATUS"))
        if S_ISDIR(self.status.st_mode):
            raise os_error(errno.EISDIR, self.name)
        self._resource = resource._replace(path=f"/.reserved/.inodes/{self.status.st_ino}")
        self._position, self._stat_at = 0, time.monotonic()
        self._fetched: dict[int, bytes] = {}  # By offset, least recently used first.

    def stat(self) -> FileStatus:
        """Refresh and return the status. A deleted file keeps its last known status."""
        with suppress(FileNotFoundError):
            with_retries(self.name, lambda _: self._stat_once())
        self._stat_at = time.monotonic()
        return self.status

    def poll(self) -> FileStatus:
        """Like `stat`, but rate-limited, for a caller that polls."""
        return self.stat() if time.monotonic() - self._stat_at > _POLL_SECS else self.status

    def read_at(self, offset: int, size: int) -> bytes:
        """Read `size` bytes at an offset, or fewer only at the end of the file."""
        pieces, end = [], offset + size
        while offset < min(end, self.status.st_size):
            start, data = self._fetch_around(offset, end - offset)
            pieces.append(data[offset - start : end - start])
            offset += len(pieces[-1])
        return b"".join(pieces)

    @contextmanager
    def on_disk(self) -> Iterator[IO[bytes]]:
        """Yield a temporary local copy, for a library that needs a descriptor."""
        with tempfile.TemporaryFile() as copy:
            for offset in range(0, self.status.st_size, _MAX_FETCH_BYTES):
                copy.write(self.read_at(offset, _MAX_FETCH_BYTES))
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

    def _fetch_around(self, offset: int, size: int) -> tuple[int, bytes]:
        """Return the start and the bytes of a cached or fetched range that includes `offset`."""
        for start, data in self._fetched.items():
            if start <= offset < start + len(data):
                self._fetched[start] = self._fetched.pop(start)
                return start, data
            if offset == start + len(data):
                size = max(size, 4 * len(data))  # Sequential reads fetch further ahead.
        size = min(max(size, _MIN_FETCH_BYTES), _MAX_FETCH_BYTES)
        data = with_retries(self.name, partial(self._fetch_once, offset, size))
        self._fetched[offset] = data
        if len(self._fetched) > _CACHED_FETCHES:
            del self._fetched[next(iter(self._fetched))]
        return offset, data

    def _fetch_once(self, offset: int, size: int, is_retry: bool) -> bytes:
        status = self._stat_once() if is_retry else self.status  # It may have been truncated.
        if (size := min(size, status.st_size - offset)) <= 0:
            return b""
        data = self._resource.transfer_once("OPEN", offset=offset, length=size)
        if len(data) != size:
            raise TransientError("a DataNode returned incomplete data")
        return data


class AppendableHdfsFile(HdfsFile):
    """A file open for appending. Each write is durable when it returns.

    Opening waits for the lease of any other writer, even a dead one.
    """

    def __init__(self, resource: Resource) -> None:
        super().__init__(resource)
        with_retries(self.name, lambda _: self._refresh_size_once())

    def read_at(self, offset: int, size: int) -> bytes:
        if offset + size > self.status.st_size:
            self.stat()
        return super().read_at(offset, size)

    def write_at(self, offset: int, data: bytes) -> None:
        """Append the part of `data` that the file lacks. Any process may safely repeat this."""
        found = offset

        def missing() -> Iterator[bytes]:
            nonlocal found
            # Measured once the request has the file's lease: if this process hangs from here on,
            # no other can add the same bytes meanwhile.
            if (found := self.stat().st_size) >= offset:
                yield data[found - offset :]

        def attempt(is_retry: bool) -> None:
            if is_retry:
                self._refresh_size_once()
            self._resource.transfer_once("APPEND", missing())

        with_retries(self.name, attempt)
        if self.stat().st_size != max(found, offset + len(data)):
            raise OSError(errno.EBUSY, "another process is changing the file", self.name)

    def append(self, data: bytes) -> None:
        """Append `data` exactly once, after whatever other writers have appended."""
        start = self.stat().st_size

        def attempt(is_retry: bool) -> None:
            added = b""
            if is_retry:
                self._refresh_size_once()
                added = self.read_at(start, self.status.st_size - start)
            if data not in added:
                self._resource.transfer_once("APPEND", [data.removeprefix(added)])

        with_retries(self.name, attempt)

    def sync(self) -> None:
        pass

    def _refresh_size_once(self) -> None:
        """Refresh the size. An empty append closes the file, so that the NameNode learns it."""
        self._resource.transfer_once("APPEND")
        self._stat_once()


class FileStatus(NamedTuple):
    """The NameNode's metadata for a file, with the field names of `os.stat_result`."""

    st_mode: int
    st_ino: int
    st_size: int
    st_mtime_ns: int
    st_dev: int = -1

    @classmethod
    def of(cls, response: dict[str, Any]) -> Self:
        kind = S_IFDIR if response["type"] == "DIRECTORY" else S_IFREG
        mode, modified_ns = (
            kind | int(response["permission"], 8),
            response["modificationTime"] * 10**6,
        )
        return cls(mode, response["fileId"], response["length"], modified_ns)

    @property
    def st_mtime(self) -> float:
        return self.st_mtime_ns / 1e9

    @property
    def st_ctime(self) -> float:
        """The modification time, since HDFS has no change time."""
        return self.st_mtime


class BufferedUpload(io.BufferedRandom):
    """Buffers writes in a temporary file, and uploads the file on `close`."""

    def __init__(self, send: Callable[[IO[bytes]], None]) -> None:
        # On Windows, TemporaryFile returns a wrapper that behaves like a raw file.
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
    while block := content.read(_UPLOAD_BLOCK_BYTES):
        yield block
