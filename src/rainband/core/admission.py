"""What Rainband's HTTP servers ask of a request: a token, or that it is addressed to loopback."""

import re
import secrets

from rainband.core.network import is_loopback

TOKEN_FORM = "a secret of 16 to 1,000 ASCII characters, without spaces"

_TOKEN = re.compile(r"[!-~]{16,1000}")
_HOST = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?")


def is_fit_token(token: str) -> bool:
    return bool(_TOKEN.fullmatch(token))


def bears_token(authorization_header: str, token: str) -> bool:
    scheme, _, given = authorization_header.partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), token.encode())


def names_loopback(host_header: str) -> bool:
    """With any port, since a tunnel may have another."""
    found = _HOST.fullmatch(host_header.lower())
    return found is not None and is_loopback(found[1] or found[2])
