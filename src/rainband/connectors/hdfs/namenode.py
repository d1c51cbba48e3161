"""Which cluster a URL means, and who asks."""

import getpass
import os
import re
from typing import NamedTuple, Self

from rainband.core.errors import UsageError

SCHEMES = ("hdfs", "webhdfs", "swebhdfs")
TOKEN_VARIABLE = "RAINBAND_HDFS_TOKEN"

_HTTP_PORT, _HTTPS_PORT = 9870, 9871
_USUAL_RPC_PORTS = (8020, 9000, 9820)
_AUTHORITY = re.compile(
    r"(?:(?P<user>[^:]+)@)?(?P<host>[\w.-]+|\[[0-9a-f:]+\])(?::(?P<port>\d{1,5}))?",
    re.IGNORECASE | re.ASCII,
)


class NameNode(NamedTuple):
    """As a URL names it."""

    scheme: str
    user: str | None
    host: str
    port: int | None

    @classmethod
    def parse(cls, scheme: str, authority: str) -> Self:
        if ":" in authority.rpartition("@")[0]:
            raise UsageError(f"An HDFS URL takes no password: put a token in {TOKEN_VARIABLE}.")
        if not (found := _AUTHORITY.fullmatch(authority)) or int(found["port"] or 0) > 65535:
            raise UsageError(f"Name the NameNode in the URL, as in {scheme}://namenode/path.")
        host, port = found["host"].lower(), int(found["port"] or 0) or None
        if scheme == "hdfs" and port not in (None, _HTTP_PORT, *_USUAL_RPC_PORTS):
            # The usual HTTP port of that host may well be another cluster's.
            raise UsageError(
                f"The HTTP port that goes with hdfs://{host}:{port} is not known: "
                f"write webhdfs://{host}:PORT/path, with the port of the NameNode's web page."
            )
        return cls(scheme, found["user"], host, port)

    def __str__(self) -> str:
        user, port = f"{self.user}@" if self.user else "", f":{self.port}" if self.port else ""
        return f"{self.scheme}://{user}{self.host}{port}"

    def resolve(self) -> Self:
        """With the scheme and the port that are really used."""
        port = None if self.port in _USUAL_RPC_PORTS else self.port
        if self.scheme == "swebhdfs":
            return self._replace(port=port or _HTTPS_PORT)
        return self._replace(scheme="webhdfs", port=port or _HTTP_PORT)

    @property
    def origin(self) -> str:
        """Where its WebHDFS is."""
        return f"http{'s' * (self.scheme == 'swebhdfs')}://{self.host}:{self.resolve().port}"

    def credentials(self) -> dict[str, str]:
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            return {"delegation": token}
        return {"user.name": self.user or os.environ.get("HADOOP_USER_NAME") or getpass.getuser()}
