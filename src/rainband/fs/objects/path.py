"""`ObjectPath`, a key in an object store with the interface of `pathlib.Path`."""

import errno
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from rainband.fs.objects.client import FOLDER, Bucket
from rainband.fs.objects.file import ObjectFile
from rainband.fs.objects.prefetch import take_prefetched
from rainband.fs.remote_file import FileStatus, os_error
from rainband.fs.remote_path import RemotePath
from rainband.fs.temporary import temporary_folder


@dataclass(frozen=True, repr=False)
class ObjectPath(RemotePath):
    """An object, or a folder: a prefix of some objects' keys.

    An object is written whole and atomically. It can be neither appended to nor renamed.
    """

    bucket: Bucket
    key: str

    def __str__(self) -> str:
        return self.bucket.url(self.key).rstrip("/")

    def __truediv__(self, name: str | PurePosixPath) -> Self:
        return type(self)(self.bucket, f"{self.key}/{name}" if self.key else str(name))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.bucket, self.key.rpartition("/")[0])

    def resolve(self) -> Self:
        return type(self)(self.bucket._replace(scheme=self.bucket.store.schemes[0]), self.key)

    def stat(self) -> FileStatus:
        return self.bucket.status_of(self._info())

    def scan(self) -> dict[Self, FileStatus]:
        infos = self.bucket.request(self.key, lambda fs, name: fs.ls(name, detail=True))
        return dict(self._below(infos))

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing: a folder exists for as long as it has objects."""

    def open_raw(self) -> ObjectFile:
        return take_prefetched(str(self)) or ObjectFile(self.bucket, self.key, self.stat())

    def write_bytes(self, data: bytes) -> None:
        self._put(data)

    def create(self, content: bytes | Path) -> None:
        """Write the object from bytes or a local file, or raise `FileExistsError`.

        After an outage the object that exists may be this call's own.
        """
        self._put(content, mode="create")

    def replace_if(self, content: bytes | Path, check: Callable[[], object]) -> None:
        """Write the object unless `check` raises.

        If the object changes after the check, the check is made again. So a process that hangs
        after its check does not overwrite what its successor wrote meanwhile.
        """
        while True:
            condition = {"mode": "create"}
            with suppress(FileNotFoundError):
                condition = self.bucket.store.if_unchanged(self._info())
            check()
            with suppress(FileExistsError):
                return self._put(content, **condition)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok and self.stat() == FOLDER:
            raise os_error(errno.EISDIR, str(self))
        with suppress(FileNotFoundError):
            self.bucket.request(self.key, lambda fs, name: fs.rm_file(name))

    def _info(self) -> Any:
        return self.bucket.request(self.key, lambda fs, name: fs.info(name))

    def _put(self, content: bytes | Path, **options: str) -> None:
        def put(fs: Any, name: str) -> None:
            if isinstance(content, Path):
                fs.put_file(str(content), name, **options)
            else:
                fs.pipe_file(name, content, **options)

        self.bucket.request(self.key, put)

    def _replace_content(self, content: IO[bytes]) -> None:
        content.seek(0)
        with temporary_folder() as folder:  # fsspec uploads only files that have names.
            with (copy := folder / "upload").open("wb") as file:
                shutil.copyfileobj(content, file)
            self._put(copy)

    def _lister(self, pattern: str) -> Callable[[Self, str], Mapping[Self, FileStatus]]:
        """List all the keys that may match at once, instead of folder by folder."""
        prefix = re.split(r"[*?\[]", pattern)[0]
        prefix = prefix if prefix.strip(".") else ""  # MinIO refuses to list the prefix ".".
        if not (prefix or "/" in pattern or pattern == "**"):
            return super()._lister(pattern)
        found, tree = {}, defaultdict[Self, dict[Self, FileStatus]](dict)
        with suppress(FileNotFoundError):
            found = self.bucket.request(
                self.key, lambda fs, name: fs.find(name, prefix=prefix, detail=True)
            )
        for path, status in self._below(found.values() if isinstance(found, dict) else ()):
            tree[path.parent].setdefault(path, status)
            while (path := path.parent) != self and path not in tree[path.parent]:
                tree[path.parent][path] = FOLDER
        return lambda folder, _: tree[folder]

    def _below(self, infos: Iterable[Mapping[str, Any]]) -> Iterator[tuple[Self, FileStatus]]:
        """Yield the entries of a listing, without this path itself."""
        prefix = f"{self.key}/" if self.key else ""
        for info in infos:
            key = info["name"].strip("/").partition("/")[2]
            if key.startswith(prefix) and key != prefix:
                yield type(self)(self.bucket, key), self.bucket.status_of(info)
