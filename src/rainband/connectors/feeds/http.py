"""Server-sent events, in bounded memory. An event counts only once it is complete."""

import os
import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import SplitResult, urlsplit

from rainband.connectors.feeds.context import FeedContext
from rainband.connectors.feeds.feed import FeedRefusedError, RetriableFeedError
from rainband.connectors.retry_after import parse_retry_after
from rainband.core.errors import UsageError

if TYPE_CHECKING:
    import httpx


def parse_url(url: str, what: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if "@" in parts.netloc:
            raise UsageError(f"Take the user and password out of the address of {what}.")
        is_plain = not re.search(r"[\x00-\x20\x7f]", url) and parts.port != 0
        if parts.scheme in schemes and is_plain and (parts.hostname or "").encode("idna"):
            return parts._replace(netloc=parts.netloc.lower(), fragment="")
    raise UsageError(f"Write the address of {what} as in {example}.")


_RETRIABLE_STATUSES = (408, 425, 429)


def user_agent() -> str:
    """Wikimedia refuses a library's own, and asks for a way to reach whoever runs the client."""
    contact = os.environ.get("RAINBAND_CONTACT", "").strip()
    if not (contact.isascii() and contact.isprintable()):
        raise UsageError("Set RAINBAND_CONTACT to an email address or a URL, in ASCII.")
    return f"Rainband ({contact or 'stream processing; feed reader'})"


def status_error(name: str, status: int, headers: Mapping[str, str]) -> Exception:
    problem = f"it answered with HTTP status {status}"
    if status == 401:
        return UsageError(f"Cannot read {name}, because {problem}: use one that needs no login.")
    if status < 500 and status not in _RETRIABLE_STATUSES:
        return FeedRefusedError(problem)
    return RetriableFeedError(problem, wait_secs=parse_retry_after(headers.get("retry-after", "")))


_MAX_EVENT_BYTES = 1 << 20


class ServerEvent(NamedTuple):
    kind: bytes
    data: bytes
    id: bytes | None


def check_event_stream(response: "httpx.Response") -> None:
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        raise FeedRefusedError("its answer is not a stream of events")


async def server_events(
    response: "httpx.Response", context: FeedContext
) -> AsyncGenerator[list[ServerEvent]]:
    """Yield those that come together, whenever the tap has room. The stream's end is an error."""
    parser = _ServerEventParser(context)
    async for data in response.aiter_bytes():
        if events := list(parser.events(data)):
            yield events
            await context.wait_for_capacity()
    raise RetriableFeedError("it closed the connection")


class _ServerEventParser:
    def __init__(self, context: FeedContext) -> None:
        self._context = context
        self._line = b""
        self._fields: list[tuple[bytes, bytes]] = []
        self._size = 0

    def events(self, data: bytes) -> Iterator[ServerEvent]:
        *lines, rest = (self._line + data).split(b"\n")
        for line in lines:
            if not (line := line.removesuffix(b"\r")):
                yield from self._finish()
            elif not line.startswith(b":"):
                name, _, value = line.partition(b":")
                self._size += len(line)
                if self._size <= _MAX_EVENT_BYTES:
                    self._fields.append((name, value.removeprefix(b" ")))
        self._line = rest[: _MAX_EVENT_BYTES + 2]  # Enough to show that it is too long.

    def _finish(self) -> Iterator[ServerEvent]:
        fields, size, self._fields, self._size = self._fields, self._size, [], 0
        if size > _MAX_EVENT_BYTES:
            self._context.skip(f"it is over {_MAX_EVENT_BYTES >> 20} MiB")
        elif data := [value for name, value in fields if name == b"data"]:
            last = dict(fields)
            yield ServerEvent(last.get(b"event") or b"message", b"\n".join(data), last.get(b"id"))
