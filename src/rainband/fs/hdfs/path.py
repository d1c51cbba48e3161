"""`HdfsPath`, a path on HDFS with the interface of `pathlib.Path`."""

import errno
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from posixpath import normpath
from stat import S_IMODE, S_ISDIR
from typing import IO, Self

from rainband.fs.hdfs.client import Resource, with_retries
from rainband.fs.hdfs.file import (
    AppendableHdfsFile,
    FencedHdfsFile,
    HdfsFile,
    parse_status,
    read_blocks,
)
from rainband.fs.hdfs.urls import NameNode
from rainband.fs.remote_file import FileStatus, os_error
from rainband.fs.remote_path import RemotePath


@dataclass(frozen=True, repr=False)
class HdfsPath(RemotePath):
    """A file or folder on HDFS, made by `locate`."""

    namenode: NameNode
    path: PurePosixPath

    def __str__(self) -> str:
        return f"{self.namenode}{self.path}"

    def __truediv__(self, name: str | PurePosixPath) -> Self:
        return self._with_path(PurePosixPath(normpath(self.path / name)))

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> Self:
        return self._with_path(self.path.parent)

    def resolve(self) -> Self:
        return type(self)(self.namenode.resolve(), self.path)

    def stat(self) -> FileStatus:
        return parse_status(self._resource.request("GETFILESTATUS"))

    def scan(self) -> dict[Self, FileStatus]:
        entries = self._resource.request("LISTSTATUS")["FileStatus"]
        if not all(entry["pathSuffix"] for entry in entries):
            raise self._error(errno.ENOTDIR)
        return {self / entry["pathSuffix"]: parse_status(entry) for entry in entries}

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
                self._create_appendable(mode & 0o755)

    def open_raw(self) -> HdfsFile:
        return HdfsFile(self._resource)

    def open_to_extend(self) -> AppendableHdfsFile:
        return AppendableHdfsFile(self._resource)

    def open_to_write(self) -> FencedHdfsFile:
        return FencedHdfsFile(self._resource)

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

    def _with_path(self, path: PurePosixPath) -> Self:
        return type(self)(self.namenode, path)

    def _error(self, code: int) -> OSError:
        return os_error(code, str(self))

    def _create(self, content: IO[bytes] | None, mode: int, **options: str) -> None:
        def attempt(_: bool) -> None:
            blocks = read_blocks(content) if content else None
            self._resource.transfer_once("CREATE", blocks, permission=f"{mode:o}", **options)

        with_retries(str(self), attempt)

    def _create_appendable(self, mode: int) -> None:
        """In an erasure-coded folder, WebHDFS can append only to a file that is replicated."""
        try:
            self._create(None, mode, overwrite="false", createflag="create,should_replicate")
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self._create(None, mode, overwrite="false")  # Hadoop 2 does not know the flag.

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
