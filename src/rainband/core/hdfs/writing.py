"""Files on HDFS that are open for writing. HDFS can add to a file, but not write at an offset."""

import errno
import io
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, cast

from rainband.core.hdfs.client import Resource
from rainband.core.hdfs.faults import patiently
from rainband.core.hdfs.file import HdfsFile

_PIECE_BYTES = 1 << 20


class GrowingFile(HdfsFile):
    """Opening it waits for any other writer, even a dead one. What it writes is safe at once."""

    def __init__(self, resource: Resource) -> None:
        super().__init__(resource)
        patiently(self.name, lambda _: self._settle_once())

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

        patiently(self.name, attempt)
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

        patiently(self.name, attempt)

    def sync(self) -> None:
        pass

    def _settle_once(self) -> None:
        """The NameNode knows a file's size only once it is closed. Adding nothing sees to that."""
        self._resource.transfer_once("APPEND")
        self._stat_once()


class Spool(io.BufferedRandom):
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


def pieces_of(content: IO[bytes]) -> Iterator[bytes]:
    content.seek(0)
    while piece := content.read(_PIECE_BYTES):
        yield piece
