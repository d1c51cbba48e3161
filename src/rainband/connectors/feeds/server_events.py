"""Server-sent events, in bounded memory. An event counts only once it is complete."""

from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rainband.connectors.feeds.feed import InterruptedFeedError, RefusedError
from rainband.connectors.feeds.tap import Tap

if TYPE_CHECKING:
    import httpx

_MAX_EVENT_BYTES = 1 << 20


class ServerEvent(NamedTuple):
    kind: bytes
    data: bytes
    id: bytes | None


def check_stream(response: "httpx.Response") -> None:
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        raise RefusedError("its answer is not a stream of events")


async def server_events(response: "httpx.Response", tap: Tap) -> AsyncGenerator[list[ServerEvent]]:
    """Yield those that come together, whenever the tap has room. The stream's end is an error."""
    parser = _Parser(tap)
    async for data in response.aiter_bytes():
        if events := list(parser.events(data)):
            yield events
            await tap.room()
    raise InterruptedFeedError("it closed the connection")


class _Parser:
    def __init__(self, tap: Tap) -> None:
        self._tap = tap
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
            self._tap.skip(f"it is over {_MAX_EVENT_BYTES >> 20} MiB")
        elif data := [value for name, value in fields if name == b"data"]:
            last = dict(fields)
            yield ServerEvent(last.get(b"event") or b"message", b"\n".join(data), last.get(b"id"))
