"""What Rainband's HTTP servers share: binding a port, and checking a request's token and host."""

import errno
import re
import secrets
import socket
from ipaddress import ip_address

from rainband.core.errors import UsageError

TOKEN_FORM = "a secret of 16 to 1,000 ASCII characters, without spaces"

_TOKEN = re.compile(r"[!-~]{16,1000}")
_HOST_HEADER = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?")


class PortInUseError(UsageError):
    """Another process is listening on the port."""


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def resolve_host(host: str, server_name: str) -> str:
    """Return the IP address that `host` stands for, preferring IPv4."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UsageError(
            f"{server_name} cannot listen on {host!r}: use one of this machine's addresses."
        ) from None
    *_, address = min(found)
    return str(address[0])


def bind_server(host: str, port: int, server_name: str) -> socket.socket:
    """Return a listening TCP socket. `server_name` is the subject of any error message."""
    if not 0 <= port <= 65535:
        raise UsageError(f"There is no port {port}: use one up to 65535.")
    address = resolve_host(host, server_name)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise (PortInUseError if error.errno == errno.EADDRINUSE else UsageError)(
            f"{server_name} cannot listen on {host} at port {port} ({cause}): use another address."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def http_origin(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def new_token() -> str:
    return secrets.token_urlsafe(24)


def is_valid_token(token: str) -> bool:
    return bool(_TOKEN.fullmatch(token))


def has_bearer_token(authorization_header: str, token: str) -> bool:
    scheme, _, given = authorization_header.partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), token.encode())


def is_loopback_host_header(host_header: str) -> bool:
    """Return whether a Host header names loopback, with any port: a tunnel may change the port."""
    found = _HOST_HEADER.fullmatch(host_header.lower())
    return found is not None and is_loopback(found[1] or found[2])
