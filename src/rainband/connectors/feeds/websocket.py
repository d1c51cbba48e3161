"""A WebSocket that is only read, and whose messages are taken many at a time."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import Event, State

from rainband.connectors.feeds.context import MAX_PUT_EVENTS, FeedContext
from rainband.connectors.feeds.feed import FeedUnreachableError, RetriableFeedError
from rainband.connectors.feeds.http import user_agent

MAX_MESSAGE_BYTES = 1 << 20
_FINAL_TEXT_FRAME = 0x81
_LINGER_SECS = 0.01
_MAX_BACKPRESSURE_SECS = 2
"""For room, during which pings go unanswered. Jetstream gives them five seconds."""


class BulkConnection(ClientConnection):
    """Cuts ordinary messages out of the stream itself, which is many times quicker than `recv`.

    The library gets every other frame: pings, closes, fragments and whatever is wrong.
    """

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._messages: list[bytes] = []
        self._unparsed, self._fragments = b"", bytearray()
        self._news = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._news.set()

    def data_received(self, data: bytes) -> None:
        while data and self.protocol.state is State.CONNECTING:  # Frames may follow the response.
            line, end, data = data.partition(b"\n")
            super().data_received(line + end)
        self._unparsed = self._cut_frames(self._unparsed + data)
        self._news.set()

    def process_event(self, event: Event) -> None:
        if not (isinstance(event, Frame) and event.opcode in DATA_OPCODES):
            super().process_event(event)
            return
        self._fragments += event.data
        if event.fin:
            self._messages.append(bytes(self._fragments))
            self._fragments.clear()

    async def batches(
        self, context: FeedContext, idle_timeout_secs: float
    ) -> AsyncGenerator[list[bytes]]:
        """Yield messages until the tap has been full for a while, or the connection fails."""
        while await self._has_capacity(context):
            try:
                async with asyncio.timeout(idle_timeout_secs):
                    while not self._messages and self.state is State.OPEN:
                        self._news.clear()
                        await self._news.wait()
            except TimeoutError:
                raise RetriableFeedError(f"it was silent for {idle_timeout_secs:g} s") from None
            if not self._messages:
                raise RetriableFeedError("it closed the connection")
            messages, self._messages = self._messages, []
            for begin in range(0, len(messages), MAX_PUT_EVENTS):
                yield messages[begin : begin + MAX_PUT_EVENTS]
            await asyncio.sleep(_LINGER_SECS if len(messages) < MAX_PUT_EVENTS // 4 else 0)

    async def _has_capacity(self, context: FeedContext) -> bool:
        if context.is_full:
            self.transport.pause_reading()
            with suppress(TimeoutError):
                await asyncio.wait_for(context.wait_for_capacity(), _MAX_BACKPRESSURE_SECS)
                self.transport.resume_reading()
        return not context.is_full

    def _cut_frames(self, data: bytes) -> bytes:
        """Return what is left over: the beginning of a frame."""
        at, size, add = 0, len(data), self._messages.append
        while at + 2 <= size:
            length, begin = data[at + 1], at + 2
            if length == 126:
                length, begin = int.from_bytes(data[begin : at + 4]), at + 4
            elif length > 126:
                length, begin = int.from_bytes(data[begin : at + 10]), at + 10
                if data[at + 1] != 127 or length > MAX_MESSAGE_BYTES:
                    self.transport.abort()  # It is masked or too long, as no server may send it.
                    return b""
            if (end := begin + length) > size:
                break
            if data[at] == _FINAL_TEXT_FRAME:
                add(data[begin:end])
            else:
                super().data_received(data[at:end])
            at = end
        return data[at:]


async def open_socket(url: str) -> BulkConnection:
    """Raises `InvalidStatus` if the server refuses."""
    try:
        socket = await connect(
            url,
            create_connection=BulkConnection,
            compression=None,
            user_agent_header=user_agent(),
            ping_interval=None,  # A server that has stalled still answers them.
            max_size=MAX_MESSAGE_BYTES,
        )
    except InvalidStatus:
        raise
    except (OSError, WebSocketException) as error:
        raise FeedUnreachableError(f"connecting failed ({str(error) or 'no answer'})") from None
    assert isinstance(socket, BulkConnection)
    return socket
