"""One interface to local files, files on HDFS, and objects in S3, GCS and Azure.

A `Location` has the common methods of `Path`, and an open file has those of `LocalFile`. The
functions here cover the remaining differences, so that callers need not check which they have.
Only writers must choose: a `FilePath` can be appended to and renamed, and an `ObjectPath` cannot.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Protocol, TypeAlias, TypeVar

from rainband.core.errors import UsageError
from rainband.fs.hdfs import urls as hdfs_urls
from rainband.fs.hdfs.file import AppendableHdfsFile, FencedHdfsFile
from rainband.fs.hdfs.path import HdfsPath
from rainband.fs.local import LocalFile, open_local, sync_path
from rainband.fs.objects import stores
from rainband.fs.objects.client import Bucket, object_status
from rainband.fs.objects.file import ObjectFile
from rainband.fs.objects.path import ObjectPath as ObjectPath
from rainband.fs.objects.prefetch import prefetching
from rainband.fs.remote_file import FileStatus
from rainband.fs.remote_file import RemoteFile as RemoteFile
from rainband.fs.remote_path import RemotePath as RemotePath

T = TypeVar("T")

FilePath: TypeAlias = Path | HdfsPath
Location: TypeAlias = FilePath | ObjectPath
PathOrUrl: TypeAlias = str | PathLike[str] | HdfsPath | ObjectPath
ReadableFile: TypeAlias = LocalFile | RemoteFile
AppendableFile: TypeAlias = LocalFile | AppendableHdfsFile
WritableFile: TypeAlias = LocalFile | FencedHdfsFile
Stat: TypeAlias = os.stat_result | FileStatus

_SCHEMES = "|".join([*hdfs_urls.SCHEMES, *stores.STORES])
# `Path` turns the two slashes of a URL into one.
_URL_PREFIX = re.compile(rf"[a-z][a-z0-9+]+://|({_SCHEMES}):/", re.IGNORECASE)


class ListedFile(Protocol):
    """A file's real path, and its status when it was listed."""

    @property
    def path(self) -> str: ...
    @property
    def inode(self) -> int: ...
    @property
    def changed_ns(self) -> int: ...
    @property
    def size(self) -> int: ...


def locate(name: PathOrUrl) -> Location:
    """Return the location for a user's path or URL. As in `hdfs dfs`, URLs have no escapes."""
    location = name if isinstance(name, RemotePath) else parse_location(os.fspath(name))
    return location.expanduser() if isinstance(location, Path) else location


def parse_location(name: str) -> Location:
    """Like `locate`, but for a name that was listed or stored: "~" is not expanded."""
    if not is_url(name):
        return Path(name)
    if is_object_url(name):
        scheme, authority, key = stores.parse_url(name)
        return ObjectPath(Bucket(scheme, authority), key)
    if (scheme := name.partition(":")[0].lower()) in hdfs_urls.SCHEMES:
        return HdfsPath(*hdfs_urls.parse_url(name))
    raise UsageError(
        f"Files at {scheme}:// cannot be used: give a local path, or a URL that begins with "
        "s3://, gs://, az:// or hdfs://."
    )


def is_url(name: str) -> bool:
    """Return whether the name is meant as a URL, even a malformed one."""
    return bool(_URL_PREFIX.match(name))


def is_object_url(name: str) -> bool:
    """Return whether the name is in an object store, where files appear whole and never grow."""
    return is_url(name) and name.partition(":")[0].lower() in stores.STORES


def local_path(name: PathOrUrl, what: str) -> Path:
    """Return a local path, or raise if `name` is a URL. `what` is the error's subject."""
    if isinstance(name, RemotePath) or is_url(os.fspath(name)):
        raise UsageError(f"{what} cannot be at a URL: give a local path.")
    return Path(name).expanduser()


def as_file_path(location: Location) -> FilePath:
    """Narrow the type, for a writer that is never chosen for an object store."""
    assert not isinstance(location, ObjectPath)
    return location


def path_for_cluster(location: Location) -> str:
    """Return the name that workers should use.

    A local path becomes relative, since only such files are shipped. Workers read URLs directly.
    """
    return (
        Path(os.path.relpath(location)).as_posix() if isinstance(location, Path) else str(location)
    )


def open_to_read(location: Location) -> ReadableFile:
    return open_local(location) if isinstance(location, Path) else location.open_raw()


def opening_ahead(items: Iterable[T], listed: Callable[[T], ListedFile]) -> Iterator[T]:
    """Yield items whose files the caller opens in turn. Small objects are fetched ahead."""

    def prefetched(file: ListedFile) -> ObjectFile | None:
        if not (
            is_object_url(file.path) and isinstance(path := parse_location(file.path), ObjectPath)
        ):
            return None
        status = object_status(file.inode, file.changed_ns, file.size)
        return ObjectFile.prefetched(path.bucket, path.key, status)

    return prefetching((item, prefetched(listed(item))) for item in items)


def open_to_write(location: FilePath) -> WritableFile:
    """Open an existing file for `write_at`."""
    return open_local(location, "r+") if isinstance(location, Path) else location.open_to_write()


def open_to_append(location: FilePath) -> AppendableFile:
    """Open a file for `append`. A new file is accessible only to its owner."""
    if isinstance(location, Path):
        return open_local(location, "a+")
    location.touch(0o600)
    return location.open_to_extend()


def sync(location: Location) -> None:
    """Make a file, or a folder's entries, durable. Remote ones always are."""
    if isinstance(location, Path):
        sync_path(location)


def is_same_file(one: Stat, other: Stat) -> bool:
    return (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)


def is_alias(one: Location, other: Location) -> bool:
    """Return whether both locations are one file, as when a NameNode has two host names."""
    with suppress(OSError):
        return one.name == other.name and is_same_file(one.stat(), other.stat())
    return False


# The next functions use strings, since followed folders are scanned often and `Path` is slow.


def real_path(name: str) -> str:
    return str(parse_location(name).resolve()) if is_url(name) else os.path.realpath(name)


def stat_or_none(name: str) -> Stat | None:
    """Return the file's status, or None if the file cannot be found."""
    if is_url(name):
        with suppress(FileNotFoundError, NotADirectoryError):
            return parse_location(name).stat()
    else:
        with suppress(OSError):
            return os.stat(name)  # noqa: PTH116
    return None


def glob_stats(pattern: str) -> dict[str, Stat | None]:
    """Return the status of each file that matches the pattern, by name.

    Wildcards skip hidden names, and in a URL also Hadoop's own files, such as _SUCCESS.
    """
    if not is_url(pattern):
        return {name: stat_or_none(name) for name in glob.iglob(pattern, recursive=True)}  # noqa: PTH207
    root, path = re.findall(r"(?s)(.*?://[^/]*)/*(.*)", str(parse_location(pattern)))[0]
    folder = parse_location(root)
    assert isinstance(folder, RemotePath)
    found = folder.search(path, _is_data_file)
    return {str(match): status for match, status in found}


def inodes_in(folder: Location) -> dict[str, int]:
    if isinstance(folder, RemotePath):
        return {str(path): status.st_ino for path, status in folder.scan().items()}
    with os.scandir(folder) as entries:
        return {entry.path: entry.inode() for entry in entries}


def _is_data_file(name: str) -> bool:
    is_marker = name.startswith("_") and "=" not in name  # As in Spark, `_day=1` is a partition.
    return not (name.startswith(".") or is_marker or name.endswith("._COPYING_"))
