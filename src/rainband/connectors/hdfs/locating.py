"""Tells a URL from a local path."""

import re
from os import PathLike, fspath
from pathlib import Path, PurePosixPath
from posixpath import normpath
from typing import TypeAlias

from rainband.connectors.hdfs.namenode import SCHEMES, NameNode
from rainband.connectors.hdfs.path import HdfsPath
from rainband.core.errors import UsageError

Location: TypeAlias = Path | HdfsPath

# `Path` turns the two slashes of a URL into one.
_SCHEME = re.compile(rf"([a-z][a-z0-9+]+(?=://)|(?:{'|'.join(SCHEMES)})(?=:/))", re.IGNORECASE)
_URL = re.compile(r"\w+://(?P<authority>[^/]*)(?P<path>.*)", re.DOTALL)
_QUERY = re.compile(r"[?&](delegation|user\.name|op)=", re.IGNORECASE)


def locate(name: str | PathLike[str] | HdfsPath) -> Location:
    """What follows a URL's host is the path as it is, as for `hdfs dfs`: nothing is escaped."""
    if isinstance(name, HdfsPath):
        return name
    text = fspath(name)
    if not (start := _SCHEME.match(text)):
        return Path(text).expanduser()
    if (scheme := start[0].lower()) not in SCHEMES:
        raise UsageError(
            f"Files at {scheme}:// cannot be used: give a local path, or a URL such as "
            "hdfs://namenode/path or webhdfs://namenode:9870/path."
        )
    if not (url := _URL.fullmatch(text)):
        raise UsageError(f"Write {scheme}://namenode/path, with two slashes, and not as a Path.")
    if _QUERY.search(text):
        raise UsageError(
            "An HDFS URL takes no query: name the user in HADOOP_USER_NAME, "
            "and put a token in RAINBAND_HDFS_TOKEN."
        )
    path = PurePosixPath(normpath("/" + url["path"].lstrip("/")))
    return HdfsPath(NameNode.parse(scheme, url["authority"]), path)
