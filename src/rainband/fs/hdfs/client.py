"""WebHDFS requests: sends them, classifies their errors, and retries the transient ones."""

from __future__ import annotations

import errno
import json
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from rainband.core.errors import UsageError
from rainband.fs.hdfs.urls import TOKEN_VARIABLE, NameNode, delegation_token
from rainband.fs.remote_file import os_error
from rainband.fs.retries import RetryPolicy, TransientError

if TYPE_CHECKING:
    from ssl import SSLContext

with_retries = RetryPolicy("HDFS", "RAINBAND_HDFS_PATIENCE").call

_ADDRESS_ADVICE = "write webhdfs://HOST:PORT/path, with the address of the NameNode's web page"

_LEASE_ERRORS = ("AlreadyBeingCreatedException", "RecoveryInProgressException")
_AUTHENTICATION_ERRORS = ("InvalidToken", "SecurityException")
_PERMANENT_ERRORS = {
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
# HDFS has no exception classes for these errors.
_PERMANENT_ERROR_PHRASES = {
    "(is not a directory)": errno.ENOTDIR,
    "Path is not a file": errno.EISDIR,
    "already exists as a directory": errno.EISDIR,
    "must both be directories": errno.EISDIR,
    "destination directory is not empty": errno.ENOTEMPTY,
    "is a directory or file under source": errno.EINVAL,
    "XAttr operation has been rejected": errno.ENOTSUP,
}


_CONNECT_TIMEOUT_SECS, _READ_TIMEOUT_SECS = 10, 90
_HEADERS = {"Content-Type": "application/octet-stream", "X-XSRF-Header": "rainband"}
_METHODS = {
    **dict.fromkeys(
        ["GETFILESTATUS", "GETXATTRS", "GET_BLOCK_LOCATIONS", "LISTSTATUS", "OPEN"], "GET"
    ),
    **dict.fromkeys(
        ["CREATE", "MKDIRS", "REMOVEXATTR", "RENAME", "SETPERMISSION", "SETXATTR"], "PUT"
    ),
    "APPEND": "POST",
    "DELETE": "DELETE",
}
_RESPONSE_KEYS = {
    "GETFILESTATUS": "FileStatus",
    "GETXATTRS": "XAttrs",
    "GET_BLOCK_LOCATIONS": "LocatedBlocks",
    "LISTSTATUS": "FileStatuses",
}

_reached_origins: set[str] = set()
"""NameNodes that have responded. For any other, no response suggests a wrong address."""


class Resource(NamedTuple):
    """A file or folder, as the target of WebHDFS requests."""

    namenode: NameNode
    path: str
    url: str
    """The name to show in messages."""

    def request(self, op: str, **parameters: object) -> Any:
        """Run an idempotent operation on the NameNode, with retries."""
        return with_retries(self.url, lambda _: self.request_once(op, **parameters))

    def request_once(self, op: str, **parameters: object) -> Any:
        body = self._request_namenode(op, parameters).body
        with suppress(ValueError, TypeError, KeyError):
            response = json.loads(body or "{}")
            if op == "RENAME" and response == {"boolean": False}:  # HttpFS never overwrites.
                raise OSError(errno.EEXIST, "This server refused to rename it", self.url)
            return response[_RESPONSE_KEYS[op]] if op in _RESPONSE_KEYS else None
        raise _not_webhdfs(self.url)

    def transfer_once(
        self, op: str, content: Iterable[bytes] | None = None, **parameters: object
    ) -> bytes:
        """Run an operation that the NameNode redirects to a DataNode, and return the body."""
        status, location, body = self._request_namenode(op, parameters)
        if op == "OPEN" and status == 200:  # HttpFS serves the data itself.
            return body
        is_secure = self.namenode.origin.startswith("https:")
        if not location.startswith("https://" if is_secure else ("http://", "https://")):
            raise _not_webhdfs(self.url)
        return self._checked(_send(_METHODS[op], location, content)).body

    def is_behind_gateway(self) -> bool:
        """Return whether appends go to a server such as HttpFS or Knox, and not to a DataNode."""
        response = with_retries(self.url, lambda _: self._request_namenode("APPEND", {}))
        return "namenoderpcaddress=" not in response.location

    def _request_namenode(self, op: str, parameters: dict[str, object]) -> _HttpResponse:
        origin = self.namenode.origin
        query = urlencode({"op": op, **self.namenode.credentials(), **parameters}, quote_via=quote)
        path = quote(self.path, errors="replace")
        try:
            response = _send(_METHODS[op], f"{origin}/webhdfs/v1{path}?{query}", None)
        except TransientError as error:
            if origin in _reached_origins:
                raise
            raise UsageError(f"WebHDFS at {error}: {_ADDRESS_ADVICE}.") from None
        _reached_origins.add(origin)
        return self._checked(response)

    def _checked(self, response: _HttpResponse) -> _HttpResponse:
        if response.status not in (200, 201, 307):
            raise _parse_error(response.status, response.body, self.url)
        return response


class LeaseHeldError(TransientError):
    """Another writer holds the file's lease, so nothing was written."""

    may_have_had_effect = False


class _HttpResponse(NamedTuple):
    status: int
    location: str
    body: bytes


def _parse_error(status: int, body: bytes, url: str) -> Exception:
    try:
        remote = json.loads(body)["RemoteException"]
        kind, message = remote["exception"], _one_line(remote["message"] or remote["exception"])
    except (ValueError, LookupError, TypeError):
        kind, message = None, f"HTTP status {status}"
    if status == 401 or kind in _AUTHENTICATION_ERRORS:
        return UsageError(
            f"HDFS refused to authenticate you for {url} ({message}): "
            f"put a valid delegation token in {TOKEN_VARIABLE}."
        )
    if kind in _LEASE_ERRORS:
        return LeaseHeldError("another writer has it open")
    if message.startswith("Invalid path name") and ":" in url.split("/", 3)[-1]:
        return OSError(errno.EINVAL, "HDFS allows no colon in a name", url)
    if "Append on EC file" in message:
        return OSError(errno.EINVAL, "WebHDFS cannot append to an erasure-coded file", url)
    code = next(
        (code for phrase, code in _PERMANENT_ERROR_PHRASES.items() if phrase in message), None
    )
    if code := code or _PERMANENT_ERRORS.get(kind):
        is_informative = code in (errno.EACCES, errno.EDQUOT, errno.EINVAL)
        return OSError(code, message, url) if is_informative else os_error(code, url)
    if kind == "StandbyException":
        return TransientError("this NameNode is on standby, so name the active one")
    return TransientError(message) if kind or status >= 500 else _not_webhdfs(url)


def _not_webhdfs(url: str) -> UsageError:
    return UsageError(f"The server at {url} is not WebHDFS: {_ADDRESS_ADVICE}.")


def _one_line(message: str) -> str:
    message = message.replace(delegation_token(), "...") if delegation_token() else message
    line = message.strip().partition("\n")[0][:300]
    return "".join(filter(str.isprintable, line)).rstrip(".")


def _send(method: str, url: str, content: Iterable[bytes] | None) -> _HttpResponse:
    """Send one HTTP request. The headers are sent before `content` is first iterated."""
    import ssl  # Both are slow to import, and most runs never need them.
    from http import client

    scheme, address, path, query, _ = urlsplit(url)
    connection = (
        client.HTTPSConnection(address, timeout=_CONNECT_TIMEOUT_SECS, context=_tls())
        if scheme == "https"
        else client.HTTPConnection(address, timeout=_CONNECT_TIMEOUT_SECS)
    )
    try:
        with closing(connection):
            connection.connect()
            connection.sock.settimeout(_READ_TIMEOUT_SECS)
            with suppress(ConnectionError):  # A refusing server responds, then disconnects.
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
        # The error's text is not used, since it may quote the request and its token.
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise TransientError(f"{address} did not answer ({cause})") from None


@cache
def _tls() -> SSLContext:
    import ssl

    return ssl.create_default_context()
