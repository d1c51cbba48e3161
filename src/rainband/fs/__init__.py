"""One interface to local files and files on HDFS.

A `Location` has the common methods of `Path`, and an open file has those of `LocalFile`. The
functions here cover the remaining differences, so that callers need not check which they have.
"""

import glob
import os
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from rainband.core.errors import UsageError
from rainband.fs.hdfs.file import AppendableHdfsFile, FileStatus, HdfsFile
from rainband.fs.hdfs.path import HdfsPath
from rainband.fs.hdfs.urls import is_url, parse_url
from rainband.fs.local import LocalFile, open_local, sync_path

Location: TypeAlias = Path | HdfsPath
PathOrUrl: TypeAlias = str | PathLike[str] | HdfsPath
ReadableFile: TypeAlias = LocalFile | HdfsFile
WritableFile: TypeAlias = LocalFile | AppendableHdfsFile
Stat: TypeAlias = os.stat_result | FileStatus


def locate(name: PathOrUrl) -> Location:
    """Return the location for a user's path or URL. As in `hdfs dfs`, URLs have no escapes."""
    location = name if isinstance(name, HdfsPath) else parse_location(os.fspath(name))
    return location.expanduser() if isinstance(location, Path) else location


def parse_location(name: str) -> Location:
    """Like `locate`, but for a name that was listed or stored: "~" is not expanded."""
    return HdfsPath(*parse_url(name)) if is_url(name) else Path(name)


def local_path(name: PathOrUrl, what: str) -> Path:
    """Return a local path, or raise if `name` is a URL. `what` is the error's subject."""
    if isinstance(name, HdfsPath) or is_url(os.fspath(name)):
        raise UsageError(f"{what} cannot be at a URL: give a local path.")
    return Path(name).expanduser()


def path_for_cluster(location: Location) -> str:
    """Return the name that workers should use.

    A local path becomes relative, since only such files are shipped. Workers read HDFS directly.
    """
    return (
        Path(os.path.relpath(location)).as_posix() if isinstance(location, Path) else str(location)
    )


def open_to_read(location: Location) -> ReadableFile:
    return open_local(location) if isinstance(location, Path) else location.open_raw()


def open_to_write(location: Location) -> WritableFile:
    """Open an existing file for `write_at`."""
    return open_local(location, "r+") if isinstance(location, Path) else location.open_to_extend()


def open_to_append(location: Location) -> WritableFile:
    """Open a file for `append`. A new file is accessible only to its owner."""
    if isinstance(location, Path):
        return open_local(location, "a+")
    location.touch(0o600)
    return location.open_to_extend()


def sync(location: Location) -> None:
    """Make a file, or a folder's entries, durable. On HDFS they always are."""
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

    Wildcards skip hidden names, and on HDFS also Hadoop's own files, such as _SUCCESS.
    """
    if not is_url(pattern):
        return {name: stat_or_none(name) for name in glob.iglob(pattern, recursive=True)}  # noqa: PTH207
    namenode, path = parse_url(pattern)
    found = (HdfsPath(namenode, path) / "/").search(str(path).lstrip("/"), _is_data_file)
    return {str(match): status for match, status in found}


def inodes_in(folder: Location) -> dict[str, int]:
    if isinstance(folder, HdfsPath):
        return {str(path): status.st_ino for path, status in folder.scan().items()}
    with os.scandir(folder) as entries:
        return {entry.path: entry.inode() for entry in entries}


def _is_data_file(name: str) -> bool:
    return not (name.startswith((".", "_")) or name.endswith("._COPYING_"))
