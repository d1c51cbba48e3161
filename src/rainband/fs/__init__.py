"""TODO: say what this package holds."""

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
    """A path or URL, as a user gives it. In a URL nothing is escaped, as for `hdfs dfs`."""
    place = name if isinstance(name, HdfsPath) else parse_location(os.fspath(name))
    return place.expanduser() if isinstance(place, Path) else place


def parse_location(name: str) -> Location:
    """For a name that was found or stored, where "~" is just a letter."""
    return HdfsPath(*parse_url(name)) if is_url(name) else Path(name)


def local_path(name: PathOrUrl, what: str) -> Path:
    if isinstance(name, HdfsPath) or is_url(os.fspath(name)):
        raise UsageError(f"{what} cannot be at a URL: give a local path.")
    return Path(name).expanduser()


def path_for_cluster(place: Location) -> str:
    """Only a file with a relative path travels there. Workers read HDFS for themselves."""
    return Path(os.path.relpath(place)).as_posix() if isinstance(place, Path) else str(place)


def open_to_read(place: Location) -> ReadableFile:
    return open_local(place) if isinstance(place, Path) else place.open_raw()


def open_to_write(place: Location) -> WritableFile:
    """For `write_at`. The file must exist."""
    return open_local(place, "r+") if isinstance(place, Path) else place.open_to_extend()


def open_to_append(place: Location) -> WritableFile:
    """For `append`. A new file is its owner's alone."""
    if isinstance(place, Path):
        return open_local(place, "a+")
    place.touch(0o600)
    return place.open_to_extend()


def sync(place: Location) -> None:
    """Wait until a file, or a folder's list of names, is safe. On HDFS it always is."""
    if isinstance(place, Path):
        sync_path(place)


def is_same_file(one: Stat, other: Stat) -> bool:
    return (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)


def is_alias(one: Location, other: Location) -> bool:
    """Whether both lead to one file, as when a NameNode is called by two names."""
    with suppress(OSError):
        return one.name == other.name and is_same_file(one.stat(), other.stat())
    return False


# The rest take text, since followed folders are looked through often and `Path` is slow.


def real_path(name: str) -> str:
    return str(parse_location(name).resolve()) if is_url(name) else os.path.realpath(name)


def stat_or_none(name: str) -> Stat | None:
    """None if nothing is to be found there."""
    if is_url(name):
        with suppress(FileNotFoundError, NotADirectoryError):
            return parse_location(name).stat()
    else:
        with suppress(OSError):
            return os.stat(name)  # noqa: PTH116
    return None


def glob_stats(pattern: str) -> dict[str, Stat | None]:
    """Wildcards pass over hidden names, and on HDFS over Hadoop's own, such as _SUCCESS."""
    if not is_url(pattern):
        return {name: stat_or_none(name) for name in glob.iglob(pattern, recursive=True)}  # noqa: PTH207
    namenode, path = parse_url(pattern)
    found = (HdfsPath(namenode, path) / "/").search(str(path).lstrip("/"), _is_data)
    return {str(each): status for each, status in found}


def inodes_in(folder: Location) -> dict[str, int]:
    if isinstance(folder, HdfsPath):
        return {str(path): status.st_ino for path, status in folder.scan().items()}
    with os.scandir(folder) as entries:
        return {entry.path: entry.inode() for entry in entries}


def _is_data(name: str) -> bool:
    return not (name.startswith((".", "_")) or name.endswith("._COPYING_"))
