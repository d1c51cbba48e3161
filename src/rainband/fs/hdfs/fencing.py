"""`FencingToken`, which shows that the lease on a file belongs to this writer's request.

WebHDFS has no conditional append, and a DataNode never says that it has taken the lease: even its
"100 Continue" comes before. The NameNode shows only that some request has the lease. So a writer
puts its token on the file, waits until the file is closed, and sends its request's headers. If the
file is then open and still has that token, no other writer can append before this request ends.
"""

import errno
import secrets
import time
from contextlib import suppress

from rainband.fs.hdfs.client import LeaseHeldError, Resource
from rainband.fs.retries import TransientError

_ATTRIBUTE = "user.rainband.writer"
_LEASE_WAIT_SECS = 10


class FencingToken:
    """The token of one write, kept in an extended attribute.

    Args:
        is_supported: If not, or if the NameNode has no extended attributes, nothing is checked.
    """

    def __init__(self, resource: Resource, *, is_supported: bool) -> None:
        self._resource, self._is_supported = resource, is_supported
        self._value, self._was_set = f"0x{secrets.token_hex(8)}", False

    def take(self) -> None:
        """Replace any other token, as its writer may be dead. A retry waits for a later one."""
        if not self._is_supported:
            return
        if self._was_set and self._current() not in (None, self._value):
            raise LeaseHeldError("another writer has it open")
        attribute = {"xattr.name": _ATTRIBUTE, "xattr.value": self._value}
        try:
            self._resource.request_once("SETXATTR", flag="CREATE,REPLACE", **attribute)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
            self._is_supported = False
        self._was_set = True

    def is_file_open(self) -> bool:
        return self._is_supported and bool(
            self._resource.request_once("GET_BLOCK_LOCATIONS", length=1)["isUnderConstruction"]
        )

    def has_lease(self) -> bool:
        """Wait for the lease of the request whose headers were just sent."""
        deadline, pause_secs = time.monotonic() + _LEASE_WAIT_SECS, 0.002
        while self._is_supported and not self.is_file_open():
            if time.monotonic() > deadline:
                return False
            time.sleep(pause_secs := pause_secs * 1.5)
        return self.is_held()

    def is_held(self) -> bool:
        return not self._is_supported or self._current() == self._value

    def release(self) -> None:
        """Say that this writer's request has ended. The next write replaces a token that stays."""
        if self._is_supported:
            with suppress(TransientError, OSError):
                self._resource.request_once("REMOVEXATTR", **{"xattr.name": _ATTRIBUTE})

    def _current(self) -> str | None:
        attributes = self._resource.request_once("GETXATTRS", encoding="hex") or ()
        return next((each["value"] for each in attributes if each["name"] == _ATTRIBUTE), None)
