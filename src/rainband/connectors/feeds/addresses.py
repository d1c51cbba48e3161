"""Checks the addresses that users give. No message repeats one, since it may hold a secret."""

import re
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from rainband.core.errors import UsageError


def parse_url(url: str, what: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise UsageError(f"Take the user and password out of the address of {what}.")
        is_plain = not re.search(r"[\x00-\x20\x7f]", url) and parts.port != 0
        if parts.scheme in schemes and is_plain and (parts.hostname or "").encode("idna"):
            return parts._replace(netloc=parts.netloc.lower(), fragment="")
    raise UsageError(f"Write the address of {what} as in {example}.")
