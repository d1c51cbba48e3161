"""Turns what goes wrong on HDFS into Python's own errors, and waits for what will pass."""

import errno
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TypeVar

import msgspec

from rainband.connectors.hdfs.namenode import TOKEN_VARIABLE

T = TypeVar("T")

log = logging.getLogger(__name__)

_PATIENCE_VARIABLE = "RAINBAND_HDFS_PATIENCE"
# A dead writer's lease lasts for a minute, and then has to be recovered.
_PATIENCE_SECS = 180
_QUIET_TRIES, _LONGEST_PAUSE_SECS = 5, 2
_LASTING = {
    "FileNotFoundException": errno.ENOENT,
    "FileAlreadyExistsException": errno.EEXIST,
    "ParentNotDirectoryException": errno.ENOTDIR,
    "PathIsNotEmptyDirectoryException": errno.ENOTEMPTY,
    **dict.fromkeys(
        ["AccessControlException", "AuthorizationException", "InvalidToken", "SecurityException"],
        errno.EACCES,
    ),
    **dict.fromkeys(["DSQuotaExceededException", "NSQuotaExceededException"], errno.EDQUOT),
    "PathComponentTooLongException": errno.ENAMETOOLONG,
    "MaxDirectoryItemsExceededException": errno.EMLINK,
    "InvalidPathException": errno.EINVAL,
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


class _Remote(msgspec.Struct):
    exception: str
    message: str | None = None


def error_of(status: int, body: bytes, url: str) -> OSError | PassingError:
    remote = _Remote("", f"HTTP status {status}")
    with suppress(msgspec.DecodeError, KeyError):
        remote = msgspec.json.decode(body, type=dict[str, _Remote])["RemoteException"]
    message = _one_line(remote.message or remote.exception)
    code = next((code for phrase, code in _LASTING_PHRASES.items() if phrase in message), None)
    code = code or _LASTING.get(remote.exception)
    if status == 401 and not code:
        advice = f"HDFS asks for Kerberos, so put a delegation token in {TOKEN_VARIABLE}"
        return OSError(errno.EACCES, advice, url)
    if code or status == 400:
        is_telling = code in (None, errno.EACCES, errno.EDQUOT, errno.EINVAL)
        return OSError(code or errno.EINVAL, message if is_telling else os.strerror(code or 0), url)
    if remote.exception == "StandbyException":
        return PassingError("this NameNode is on standby, so name the active one")
    if remote.exception or status >= 500:
        return PassingError(message)
    return not_webhdfs(url)


def not_webhdfs(url: str) -> OSError:
    advice = "the answer is not from WebHDFS, so give the port of the NameNode's web page"
    return OSError(errno.EPROTO, advice, url)


def patiently(url: str, attempt: Callable[[bool], T]) -> T:
    """`attempt` is told whether it is a repeat."""
    patience_secs = float(os.environ.get(_PATIENCE_VARIABLE) or _PATIENCE_SECS)
    deadline = None
    for tries in count():
        try:
            return attempt(tries > 0)
        except PassingError as error:
            deadline = deadline or time.monotonic() + patience_secs
            if time.monotonic() >= deadline:
                reason = f"HDFS still failed after {patience_secs:g} s ({error})"
                break
            if tries == _QUIET_TRIES:
                log.warning("Waiting for HDFS to serve %s: %s.", url, error)
            time.sleep(min(0.05 * 2 ** min(tries, 10), _LONGEST_PAUSE_SECS))
    raise OSError(errno.ETIMEDOUT, reason, url)


def _one_line(message: str) -> str:
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        message = message.replace(token, "...")
    line = message.strip().partition("\n")[0][:300]
    return "".join(filter(str.isprintable, line)).rstrip(".")
