"""Single requests to WebHDFS."""

import json
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from rainband.core.errors import UsageError
from rainband.core.hdfs.faults import WHERE_TO_ASK, PassingError, error_of, not_webhdfs, patiently
from rainband.core.hdfs.urls import NameNode

if TYPE_CHECKING:
    from ssl import SSLContext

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


class _Answer(NamedTuple):
    status: int
    location: str
    body: bytes


class Resource(NamedTuple):
    """A file or folder, as WebHDFS is asked about it."""

    namenode: NameNode
    path: str
    url: str
    """What messages call it."""

    def ask(self, op: str, **parameters: object) -> Any:
        """For an operation that can safely be repeated."""
        return patiently(self.url, lambda _: self.ask_once(op, **parameters))

    def ask_once(self, op: str, **parameters: object) -> Any:
        body = self._ask_namenode(op, parameters).body
        with suppress(ValueError, TypeError, KeyError):
            answer = json.loads(body or "{}")
            return answer[_ANSWERS[op]] if op in _ANSWERS else None
        raise not_webhdfs(self.url)

    def transfer_once(
        self, op: str, content: Iterable[bytes] | None = None, **parameters: object
    ) -> bytes:
        """For an operation that the NameNode passes on to a DataNode."""
        location = self._ask_namenode(op, parameters).location
        is_secure = self.namenode.origin.startswith("https:")
        if not location.startswith("https://" if is_secure else ("http://", "https://")):
            raise not_webhdfs(self.url)
        return self._checked(_exchange(_METHODS[op], location, content)).body

    def _ask_namenode(self, op: str, parameters: dict[str, object]) -> _Answer:
        origin = self.namenode.origin
        query = urlencode({"op": op, **self.namenode.credentials(), **parameters}, quote_via=quote)
        path = quote(self.path, errors="replace")
        try:
            answer = _exchange(_METHODS[op], f"{origin}/webhdfs/v1{path}?{query}", None)
        except PassingError as error:
            if origin in _reached:
                raise
            raise UsageError(f"WebHDFS at {error}: {WHERE_TO_ASK}.") from None
        _reached.add(origin)
        return self._checked(answer)

    def _checked(self, answer: _Answer) -> _Answer:
        if answer.status not in (200, 201, 307):
            raise error_of(answer.status, answer.body, self.url)
        return answer


def _exchange(method: str, url: str, content: Iterable[bytes] | None) -> _Answer:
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
                return _Answer(response.status, response.getheader("Location", ""), response.read())
    except ssl.SSLCertVerificationError as error:
        raise UsageError(
            f"The certificate of {address} is not trusted ({error.verify_message}): "
            "use the host name that is on it, and name its authority's file in SSL_CERT_FILE."
        ) from None
    except (OSError, client.HTTPException) as error:
        # Not its text, which may repeat the request and so the token.
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise PassingError(f"{address} did not answer ({cause})") from None


@cache
def _tls() -> "SSLContext":
    import ssl

    return ssl.create_default_context()
