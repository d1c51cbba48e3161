"""`HdfsPath`, a path on HDFS with the interface of `pathlib.Path`."""

import errno
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import total_ordering
from glob import has_magic
from pathlib import PurePosixPath
from posixpath import normpath
from stat import S_IMODE, S_ISDIR
from typing import IO, Any, Literal, overload

from rainband.fs.hdfs.client import Resource, os_error, with_retries
from rainband.fs.hdfs.file import (
    AppendableHdfsFile,
    BufferedUpload,
    FileStatus,
    HdfsFile,
    read_blocks,
)
from rainband.fs.hdfs.urls import NameNode

_ABSENT = (FileNotFoundError, NotADirectoryError)


@total_ordering
@dataclass(frozen=True, repr=False)
class HdfsPath:
    """A path on HDFS, made by `locate`. Not an `os.PathLike`, so never mistaken for a local one.

    As is usual on HDFS, writing a file creates its parent folders.
    """

    namenode: NameNode
    path: PurePosixPath

    def __str__(self) -> str:
        return f"{self.namenode}{self.path}"

    def __repr__(self) -> str:
        return f"locate({str(self)!r})"

    def __lt__(self, other: "HdfsPath") -> bool:
        return self.path < other.path

    def __truediv__(self, name: str | PurePosixPath) -> "HdfsPath":
        return self._with_path(PurePosixPath(normpath(self.path / name)))

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def stem(self) -> str:
        return self.path.stem

    @property
    def suffix(self) -> str:
        return self.path.suffix

    @property
    def suffixes(self) -> list[str]:
        return self.path.suffixes

    @property
    def parent(self) -> "HdfsPath":
        return self._with_path(self.path.parent)

    def with_name(self, name: str) -> "HdfsPath":
        return self._with_path(self.path.with_name(name))

    def with_stem(self, stem: str) -> "HdfsPath":
        return self._with_path(self.path.with_stem(stem))

    def with_suffix(self, suffix: str) -> "HdfsPath":
        return self._with_path(self.path.with_suffix(suffix))

    def resolve(self) -> "HdfsPath":
        """Return the canonical form that all URLs with this host and path share."""
        return HdfsPath(self.namenode.resolve(), self.path)

    def absolute(self) -> "HdfsPath":
        return self

    def is_absolute(self) -> bool:
        return True

    def stat(self) -> FileStatus:
        return FileStatus.of(self._resource.request("GETFILESTATUS"))

    def exists(self) -> bool:
        return self._status() is not None

    def is_dir(self) -> bool:
        return (status := self._status()) is not None and S_ISDIR(status.st_mode)

    def is_file(self) -> bool:
        return (status := self._status()) is not None and not S_ISDIR(status.st_mode)

    def is_fifo(self) -> bool:
        return False

    def scan(self) -> "dict[HdfsPath, FileStatus]":
        """Return the folder's entries with their statuses, using one request."""
        entries = self._resource.request("LISTSTATUS")["FileStatus"]
        if not all(entry["pathSuffix"] for entry in entries):
            raise self._error(errno.ENOTDIR)
        return {self / entry["pathSuffix"]: FileStatus.of(entry) for entry in entries}

    def iterdir(self) -> "Iterator[HdfsPath]":
        return iter(self.scan())

    def glob(self, pattern: str) -> "Iterator[HdfsPath]":
        return (path for path, _ in self.search(pattern))

    def search(
        self, pattern: str, is_visible: Callable[[str], bool] = bool
    ) -> "Iterator[tuple[HdfsPath, FileStatus]]":
        """Like `glob`, but also yields each status. Wildcards match only visible names."""
        first, _, rest = pattern.partition("/")
        if not has_magic(first):
            if rest:
                yield from (self / first).search(rest, is_visible)
            elif status := (self / first)._status():
                yield self / first, status
            return
        children = {}
        with suppress(*_ABSENT):
            children = self.scan()
        if first == "**":
            yield from self.search(rest or "*", is_visible)
            rest = pattern
        for path, status in children.items():
            if fnmatchcase(path.name, first) and (is_visible(path.name) or not is_visible(first)):
                if not rest:
                    yield path, status
                elif S_ISDIR(status.st_mode):
                    yield from path.search(rest, is_visible)

    def mkdir(self, mode: int = 0o755, parents: bool = False, exist_ok: bool = False) -> None:
        if not exist_ok and self.exists():
            raise self._error(errno.EEXIST)
        if not parents:
            self.parent.stat()
        self._resource.request("MKDIRS", permission=f"{mode:o}")

    def chmod(self, mode: int) -> None:
        self._resource.request("SETPERMISSION", permission=f"{mode & 0o1777:o}")

    def touch(self, mode: int = 0o666) -> None:
        """Create an empty file if none exists. HDFS's usual umask, 022, applies to the mode."""
        if not self.exists():
            with suppress(FileExistsError):
                self._create(None, mode & 0o755, overwrite="false")

    def open_raw(self) -> HdfsFile:
        return HdfsFile(self._resource)

    def open_to_extend(self) -> AppendableHdfsFile:
        return AppendableHdfsFile(self._resource)

    @overload
    def open(self, mode: Literal["rb"]) -> io.BufferedReader: ...
    @overload
    def open(self, mode: Literal["wb"]) -> IO[bytes]: ...
    def open(self, mode: str) -> IO[Any]:
        """Open the file. Written data reaches HDFS when the file is closed."""
        if mode not in ("rb", "wb"):
            raise ValueError(f'A file on HDFS opens as "rb" or "wb", not as {mode!r}.')
        return (
            io.BufferedReader(self.open_raw())
            if mode == "rb"
            else BufferedUpload(self._replace_content)
        )

    def read_bytes(self) -> bytes:
        with self.open_raw() as file:
            return file.readall()

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def write_bytes(self, data: bytes) -> None:
        self._replace_content(io.BytesIO(data))

    def write_text(self, text: str, encoding: str = "utf-8") -> None:
        self.write_bytes(text.encode(encoding))

    def append_bytes(self, data: bytes) -> None:
        """Append to the file, creating it if needed. Other writers may append concurrently."""
        self.touch()
        with self.open_to_extend() as file:
            file.append(data)

    def rename(self, target: "HdfsPath") -> "HdfsPath":
        """Rename atomically. Raises `FileExistsError` if the target exists."""
        return self._move(target, "NONE")

    def replace(self, target: "HdfsPath") -> "HdfsPath":
        """Rename atomically, overwriting the target if it exists."""
        return self._move(target, "OVERWRITE")

    def unlink(self, missing_ok: bool = False) -> None:
        if status := self._status():
            if S_ISDIR(status.st_mode):
                raise self._error(errno.EISDIR)
            self._resource.request("DELETE")
        elif not missing_ok:
            raise self._error(errno.ENOENT)

    def rmtree(self) -> None:
        """Remove the folder and its contents, if it exists."""
        self._resource.request("DELETE", recursive="true")

    @property
    def _resource(self) -> Resource:
        return Resource(self.namenode, str(self.path), str(self))

    def _with_path(self, path: PurePosixPath) -> "HdfsPath":
        return HdfsPath(self.namenode, path)

    def _error(self, code: int) -> OSError:
        return os_error(code, str(self))

    def _status(self) -> FileStatus | None:
        with suppress(*_ABSENT):
            return self.stat()
        return None

    def _create(self, content: IO[bytes] | None, mode: int, **options: str) -> None:
        def attempt(_: bool) -> None:
            blocks = read_blocks(content) if content else None
            self._resource.transfer_once("CREATE", blocks, permission=f"{mode:o}", **options)

        with_retries(str(self), attempt)

    def _replace_content(self, content: IO[bytes]) -> None:
        status = self._status()
        self._create(content, S_IMODE(status.st_mode) if status else 0o644, overwrite="true")

    def _move(self, target: "HdfsPath", option: str) -> "HdfsPath":
        if target.namenode.origin != self.namenode.origin:
            raise self._error(errno.EXDEV)
        inode = self.stat().st_ino

        def attempt(is_retry: bool) -> None:
            # An earlier attempt may have succeeded, with only its response lost.
            if not (is_retry and (moved := target._status()) and moved.st_ino == inode):
                self._resource.request_once("RENAME", destination=target.path, renameoptions=option)

        with_retries(str(self), attempt)
        return target
