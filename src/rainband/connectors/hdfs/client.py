"""Single requests to WebHDFS."""

import errno
import logging
import os
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from rainband.connectors.hdfs.faults import PassingError, error_of, not_webhdfs, patiently
from rainband.connectors.hdfs.namenode import NameNode

if TYPE_CHECKING:
    import httpx

_TIMEOUTS_SECS = {"connect": 10, "read": 90, "write": 90, "pool": 90}
_METHODS = {
    **dict.fromkeys(["GETFILESTATUS", "LISTSTATUS", "OPEN"], "GET"),
    **dict.fromkeys(["CREATE", "MKDIRS", "RENAME", "SETPERMISSION"], "PUT"),
    "APPEND": "POST",
    "DELETE": "DELETE",
}

_answered: set[str] = set()
"""The NameNodes that have been reached. Silence from another is more likely a wrong address."""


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
        body = self._ask_namenode(op, parameters).content
        try:
            return msgspec.json.decode(body or b"{}", type=dict)
        except msgspec.DecodeError:
            raise not_webhdfs(self.url) from None

    def transfer_once(
        self, op: str, content: bytes | Iterable[bytes] = b"", **parameters: object
    ) -> bytes:
        """For an operation that the NameNode passes on to a DataNode."""
        location = self._ask_namenode(op, parameters).headers.get("Location", "")
        if not location.startswith(("https://", self.namenode.origin.partition("/")[0])):
            raise not_webhdfs(self.url)
        return self._send(op, location, content).content

    def _ask_namenode(self, op: str, parameters: dict[str, object]) -> "httpx.Response":
        origin = self.namenode.origin
        query = urlencode({"op": op, **self.namenode.credentials(), **parameters}, quote_via=quote)
        try:
            response = self._send(op, f"{origin}/webhdfs/v1{quote(self.path)}?{query}", b"")
        except _NoAnswerError as error:
            if origin in _answered:
                raise
            advice = "so write webhdfs://HOST:PORT/path with the address of the NameNode's web page"
            raise OSError(errno.ECONNREFUSED, f"{error}, {advice}", self.url) from None
        except (OSError, PassingError):
            _answered.add(origin)
            raise
        _answered.add(origin)
        return response

    def _send(self, op: str, url: str, content: bytes | Iterable[bytes]) -> "httpx.Response":
        import httpx  # Slow to import, and most runs never need it.

        request = httpx.Request(
            _METHODS[op],
            url,
            content=content,
            headers={"Content-Type": "application/octet-stream", "X-XSRF-Header": "rainband"},
            extensions={"timeout": _TIMEOUTS_SECS},
        )
        try:
            response = _transport(os.getpid()).handle_request(request)
            try:
                response.read()
            finally:
                response.close()
        except httpx.TransportError as error:
            cause = str(error).rstrip(".") or "timed out"
            raise _NoAnswerError(
                f"{request.url.netloc.decode()} did not answer ({cause})"
            ) from None
        if response.status_code >= 400:
            raise error_of(response.status_code, response.content, self.url)
        return response


class _NoAnswerError(PassingError):
    pass


@cache
def _transport(process: int) -> "httpx.HTTPTransport":
    """One for each process. A whole `httpx.Client` would log each URL, and so the token."""
    import httpx

    # The headers of a redirection have the token too.
    logging.getLogger("httpcore.http11").addFilter(
        lambda log: "delegation=" not in log.getMessage()
    )
    return httpx.HTTPTransport()
