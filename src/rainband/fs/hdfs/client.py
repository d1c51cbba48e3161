"""Single requests to WebHDFS."""

import errno
import json
import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from rainband.core.backoff import Backoff
from rainband.core.errors import ClusterError, UsageError
from rainband.fs.hdfs.urls import TOKEN_VARIABLE, NameNode, delegation_token

if TYPE_CHECKING:
    from ssl import SSLContext

T = TypeVar("T")

log = logging.getLogger(__name__)

_ADDRESS_ADVICE = "write webhdfs://HOST:PORT/path, with the address of the NameNode's web page"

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


class TransientError(Exception):
    """Trying again may help. The request may have been carried out, wholly or in part."""


class LeaseHeldError(TransientError):
    """Another writer has the file, so nothing was written."""


def _parse_error(status: int, body: bytes, url: str) -> Exception:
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
        return LeaseHeldError("another writer has it open")
    if message.startswith("Invalid path name") and ":" in url.split("/", 3)[-1]:
        return OSError(errno.EINVAL, "HDFS allows no colon in a name", url)
    code = next((code for phrase, code in _LASTING_PHRASES.items() if phrase in message), None)
    if code := code or _LASTING.get(kind):
        is_telling = code in (errno.EACCES, errno.EDQUOT, errno.EINVAL)
        return OSError(code, message, url) if is_telling else os_error(code, url)
    if kind == "StandbyException":
        return TransientError("this NameNode is on standby, so name the active one")
    return TransientError(message) if kind or status >= 500 else _not_webhdfs(url)


def os_error(code: int, url: str) -> OSError:
    return OSError(code, os.strerror(code), url)


def _not_webhdfs(url: str) -> UsageError:
    return UsageError(f"What answers for {url} is not WebHDFS: {_ADDRESS_ADVICE}.")


def with_retries(url: str, attempt: Callable[[bool], T]) -> T:
    """`attempt` is told whether an earlier one may have had some effect."""
    deadline, is_repeat = None, False
    for tries in count():
        try:
            return attempt(is_repeat)
        except TransientError as error:
            cause, is_repeat = str(error), is_repeat or not isinstance(error, LeaseHeldError)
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
    message = message.replace(delegation_token(), "...") if delegation_token() else message
    line = message.strip().partition("\n")[0][:300]
    return "".join(filter(str.isprintable, line)).rstrip(".")


_CONNECT_SECS, _SILENCE_SECS = 10, 90
_HEADERS = {"Content-Type": "application/octet-stream", "X-XSRF-Header": "rainband"}
_METHODS = {
    **dict.fromkeys(["GETFILESTATUS", "LISTSTATUS", "OPEN"], "GET"),
    **dict.fromkeys(["CREATE", "MKDIRS", "RENAME", "SETPERMISSION"], "PUT"),
    "APPEND": "POST",
    "DELETE": "DELETE",
}
_ANSWERS = {"GETFILESTATUS": "FileStatus", "LISTSTATUS": "FileStatuses"}

_reached: set[str] = set()
"""Silence from a NameNode that is not among these is more likely a wrong address than an outage."""


class _HttpResponse(NamedTuple):
    status: int
    location: str
    body: bytes


class Resource(NamedTuple):
    """A file or folder, as WebHDFS is asked about it."""

    namenode: NameNode
    path: str
    url: str
    """What messages call it."""

    def request(self, op: str, **parameters: object) -> Any:
        """For an operation that can safely be repeated."""
        return with_retries(self.url, lambda _: self.request_once(op, **parameters))

    def request_once(self, op: str, **parameters: object) -> Any:
        body = self._ask_namenode(op, parameters).body
        with suppress(ValueError, TypeError, KeyError):
            answer = json.loads(body or "{}")
            return answer[_ANSWERS[op]] if op in _ANSWERS else None
        raise _not_webhdfs(self.url)

    def transfer_once(
        self, op: str, content: Iterable[bytes] | None = None, **parameters: object
    ) -> bytes:
        """For an operation that the NameNode passes on to a DataNode."""
        location = self._ask_namenode(op, parameters).location
        is_secure = self.namenode.origin.startswith("https:")
        if not location.startswith("https://" if is_secure else ("http://", "https://")):
            raise _not_webhdfs(self.url)
        return self._checked(_exchange(_METHODS[op], location, content)).body

    def _ask_namenode(self, op: str, parameters: dict[str, object]) -> _HttpResponse:
        origin = self.namenode.origin
        query = urlencode({"op": op, **self.namenode.credentials(), **parameters}, quote_via=quote)
        path = quote(self.path, errors="replace")
        try:
            answer = _exchange(_METHODS[op], f"{origin}/webhdfs/v1{path}?{query}", None)
        except TransientError as error:
            if origin in _reached:
                raise
            raise UsageError(f"WebHDFS at {error}: {_ADDRESS_ADVICE}.") from None
        _reached.add(origin)
        return self._checked(answer)

    def _checked(self, answer: _HttpResponse) -> _HttpResponse:
        if answer.status not in (200, 201, 307):
            raise _parse_error(answer.status, answer.body, self.url)
        return answer


def _exchange(method: str, url: str, content: Iterable[bytes] | None) -> _HttpResponse:
    """The headers are sent before any of `content` is asked for."""
    import ssl  # Both are slow to import, and most runs never need them.
    from http import client

    scheme, address, path, query, _ = urlsplit(url)
    connection = (
        client.HTTPSConnection(address, timeout=_CONNECT_SECS, context=_tls())
        if scheme == "https"
        else client.HTTPConnection(address, timeout=_CONNECT_SECS)
    )
    try:
        with closing(connection):
            connection.connect()
            connection.sock.settimeout(_SILENCE_SECS)
            with suppress(ConnectionError):  # A server that refuses says why, and hangs up.
                connection.request(method, f"{path}?{query}", content, _HEADERS)
            with client.HTTPResponse(connection.sock, method=method) as response:
                response.begin()
                return _HttpResponse(
                    response.status, response.getheader("Location", ""), response.read()
                )
    except ssl.SSLCertVerificationError as error:
        raise UsageError(
            f"The certificate of {address} is not trusted ({error.verify_message}): "
            "use the host name that is on it, and name its authority's file in SSL_CERT_FILE."
        ) from None
    except (OSError, client.HTTPException) as error:
        # Not its text, which may repeat the request and so the token.
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise TransientError(f"{address} did not answer ({cause})") from None


@cache
def _tls() -> "SSLContext":
    import ssl

    return ssl.create_default_context()
