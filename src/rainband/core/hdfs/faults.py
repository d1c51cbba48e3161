"""Sorts what goes wrong on HDFS, and waits for what will pass.

Only a fault of one file is an `OSError`. So an outage is never taken for a missing file.
"""

import errno
import json
import logging
import os
import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from rainband.core.backoff import Backoff
from rainband.core.errors import ClusterError, UsageError
from rainband.core.hdfs.urls import TOKEN_VARIABLE, token

T = TypeVar("T")

log = logging.getLogger(__name__)

WHERE_TO_ASK = "write webhdfs://HOST:PORT/path, with the address of the NameNode's web page"

_PATIENCE_VARIABLE = "RAINBAND_HDFS_PATIENCE"
# A dead writer's lease lasts for a minute, and then has to be recovered.
_PATIENCE_SECS = 180
_BACKOFF = Backoff(initial_secs=0.05, max_secs=2)
_QUIET_TRIES = 5
_LEASED = ("AlreadyBeingCreatedException", "RecoveryInProgressException")
_NOT_ADMITTED = ("InvalidToken", "SecurityException")
_LASTING = {
    "FileNotFoundException": errno.ENOENT,
    "FileAlreadyExistsException": errno.EEXIST,
    "ParentNotDirectoryException": errno.ENOTDIR,
    "PathIsNotEmptyDirectoryException": errno.ENOTEMPTY,
    "AccessControlException": errno.EACCES,
    "DSQuotaExceededException": errno.EDQUOT,
    "NSQuotaExceededException": errno.EDQUOT,
    "PathComponentTooLongException": errno.ENAMETOOLONG,
    "MaxDirectoryItemsExceededException": errno.EMLINK,
    "InvalidPathException": errno.EINVAL,
    "IllegalArgumentException": errno.EINVAL,
    "UnsupportedOperationException": errno.EINVAL,
}
# HDFS has no exceptions of their own for these.
_LASTING_PHRASES = {
    "(is not a directory)": errno.ENOTDIR,
    "Path is not a file": errno.EISDIR,
    "already exists as a directory": errno.EISDIR,
    "must both be directories": errno.EISDIR,
    "destination directory is not empty": errno.ENOTEMPTY,
    "is a directory or file under source": errno.EINVAL,
}


class PassingError(Exception):
    """Trying again may help. The request may have been carried out, wholly or in part."""


class LeasedError(PassingError):
    """Another writer has the file, so nothing was written."""


def error_of(status: int, body: bytes, url: str) -> Exception:
    try:
        remote = json.loads(body)["RemoteException"]
        kind, message = remote["exception"], _one_line(remote["message"] or remote["exception"])
    except (ValueError, LookupError, TypeError):
        kind, message = None, f"HTTP status {status}"
    if status == 401 or kind in _NOT_ADMITTED:
        return UsageError(
            f"HDFS did not admit you to {url} ({message}): "
            f"put a valid delegation token in {TOKEN_VARIABLE}."
        )
    if kind in _LEASED:
        return LeasedError("another writer has it open")
    if message.startswith("Invalid path name") and ":" in url.split("/", 3)[-1]:
        return OSError(errno.EINVAL, "HDFS allows no colon in a name", url)
    code = next((code for phrase, code in _LASTING_PHRASES.items() if phrase in message), None)
    if code := code or _LASTING.get(kind):
        is_telling = code in (errno.EACCES, errno.EDQUOT, errno.EINVAL)
        return OSError(code, message, url) if is_telling else os_error(code, url)
    if kind == "StandbyException":
        return PassingError("this NameNode is on standby, so name the active one")
    return PassingError(message) if kind or status >= 500 else not_webhdfs(url)


def os_error(code: int, url: str) -> OSError:
    return OSError(code, os.strerror(code), url)


def not_webhdfs(url: str) -> UsageError:
    return UsageError(f"What answers for {url} is not WebHDFS: {WHERE_TO_ASK}.")


def patiently(url: str, attempt: Callable[[bool], T]) -> T:
    """`attempt` is told whether an earlier one may have had some effect."""
    deadline, is_repeat = None, False
    for tries in count():
        try:
            return attempt(is_repeat)
        except PassingError as error:
            cause, is_repeat = str(error), is_repeat or not isinstance(error, LeasedError)
        deadline = deadline or time.monotonic() + _patience_secs()
        if time.monotonic() >= deadline:
            break
        if tries == _QUIET_TRIES:
            log.warning("Waiting for HDFS to serve %s: %s.", url, cause)
        time.sleep(_BACKOFF.delay_secs(tries + 1))
    raise ClusterError(f"HDFS did not serve {url} within {_patience_secs()} s: {cause}.")


def _patience_secs() -> int:
    if not (text := os.environ.get(_PATIENCE_VARIABLE) or str(_PATIENCE_SECS)).isdecimal():
        raise UsageError(f"Set {_PATIENCE_VARIABLE} to a whole number of seconds.")
    return int(text)


def _one_line(message: str) -> str:
    message = message.replace(token(), "...") if token() else message
    line = message.strip().partition("\n")[0][:300]
    return "".join(filter(str.isprintable, line)).rstrip(".")
