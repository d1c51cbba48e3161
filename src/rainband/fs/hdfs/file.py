"""Open files on HDFS, for reading and for appending. HDFS cannot write at an offset."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from stat import S_IFDIR, S_IFREG, S_ISDIR
from typing import IO, Any

from rainband.fs.hdfs.client import LeaseHeldError, Resource, with_retries
from rainband.fs.hdfs.fencing import FencingToken
from rainband.fs.remote_file import FileStatus, RemoteFile, os_error
from rainband.fs.retries import TransientError

_POLL_SECS = 0.5
_UPLOAD_BLOCK_BYTES = 1 << 20


class HdfsFile(RemoteFile):
    """A file open for reading. Like a descriptor, it follows the inode and not the name."""

    def __init__(self, resource: Resource) -> None:
        super().__init__(resource.url, parse_status(resource.request("GETFILESTATUS")))
        if S_ISDIR(self.status.st_mode):
            raise os_error(errno.EISDIR, self.name)
        # An inode's id leads to the live file, even if it was found in a snapshot.
        by_inode = resource._replace(path=f"/.reserved/.inodes/{self.status.st_ino}")
        self._resource = resource if "/.snapshot/" in resource.path else by_inode
        self._stat_at = time.monotonic()

    def stat(self) -> FileStatus:
        """Refresh and return the status. A deleted file keeps its last known status."""
        with suppress(FileNotFoundError):
            with_retries(self.name, lambda _: self._stat_once())
        self._stat_at = time.monotonic()
        return self.status

    def poll(self) -> FileStatus:
        return self.stat() if time.monotonic() - self._stat_at > _POLL_SECS else self.status

    def _stat_once(self) -> FileStatus:
        status = parse_status(self._resource.request_once("GETFILESTATUS"))
        if status != self.status:
            self.status, self._fetched = status, {}
        return status

    def _fetch(self, offset: int, size: int) -> tuple[int, bytes]:
        return offset, with_retries(self.name, partial(self._fetch_once, offset, size))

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
        self._await_other_writers()

    def read_at(self, offset: int, size: int) -> bytes:
        if offset + size > self.status.st_size:
            self.stat()
        return super().read_at(offset, size)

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

    def _await_other_writers(self) -> None:
        with_retries(self.name, lambda _: self._refresh_size_once())

    def _refresh_size_once(self) -> None:
        """Refresh the size. An empty append closes the file, so that the NameNode learns it."""
        self._resource.transfer_once("APPEND")
        self._stat_once()


class FencedHdfsFile(AppendableHdfsFile):
    """A file open for `write_at`. Of the processes that write the same bytes, only one appends."""

    def write_at(self, offset: int, data: bytes) -> None:
        """Append the part of `data` that the file lacks. Any process may safely repeat this."""
        found, has_lease = offset, False

        def missing(token: FencingToken) -> Iterator[bytes]:
            nonlocal found, has_lease
            # Measured once the request has the file's lease: if this process hangs from here on,
            # no other can add the same bytes meanwhile.
            if (has_lease := token.has_lease()) and (found := self.stat().st_size) >= offset:
                yield data[found - offset :]

        def append(token: FencingToken, is_retry: bool) -> bool:
            if is_retry or token.is_file_open():
                self._refresh_size_once()
            self._resource.transfer_once("APPEND", missing(token))
            return has_lease

        self._with_token(append)
        if self.stat().st_size != max(found, offset + len(data)):
            raise OSError(errno.EBUSY, "another process is changing the file", self.name)

    def _await_other_writers(self) -> None:
        """Even an empty append needs the token, or its lease could mislead another writer."""

        def refresh(token: FencingToken, _: bool) -> bool:
            self._refresh_size_once()
            return token.is_held()

        # A gateway may take the lease only when the data comes.
        self._is_fenced = not self._resource.is_behind_gateway()
        self._with_token(refresh)

    def _with_token(self, work: Callable[[FencingToken, bool], bool]) -> None:
        """Retry `work` until it returns that no other writer came between."""
        token = FencingToken(self._resource, is_supported=self._is_fenced)

        def attempt(is_retry: bool) -> None:
            token.take()
            if not work(token, is_retry):
                raise LeaseHeldError("this writer did not get the file's lease")

        with_retries(self.name, attempt)
        token.release()


def parse_status(response: dict[str, Any]) -> FileStatus:
    mode = (S_IFDIR if response["type"] == "DIRECTORY" else S_IFREG) | int(
        response["permission"], 8
    )
    modified_ns = response["modificationTime"] * 10**6
    return FileStatus(mode, response["fileId"], response["length"], modified_ns)


def read_blocks(content: IO[bytes]) -> Iterator[bytes]:
    content.seek(0)
    while block := content.read(_UPLOAD_BLOCK_BYTES):
        yield block
