"""A read-only WebSocket client that delivers messages in batches."""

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
"""How long to wait for queue capacity. Pings go unanswered meanwhile, and Jetstream allows 5 s."""


class BulkConnection(ClientConnection):
    """Parses unfragmented text frames itself, which is many times faster than `recv`.

    The library handles every other frame: pings, closes, fragments and invalid ones.
    """

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._messages: list[bytes] = []
        self._unparsed, self._fragments = b"", bytearray()
        self._data_arrived = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._data_arrived.set()

    def data_received(self, data: bytes) -> None:
        while data and self.protocol.state is State.CONNECTING:  # Frames may follow the response.
            line, end, data = data.partition(b"\n")
            super().data_received(line + end)
        self._unparsed = self._parse_frames(self._unparsed + data)
        self._data_arrived.set()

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
        """Yield messages until the queue has been full for too long, or the connection fails."""
        while await self._has_capacity(context):
            try:
                async with asyncio.timeout(idle_timeout_secs):
                    while not self._messages and self.state is State.OPEN:
                        self._data_arrived.clear()
                        await self._data_arrived.wait()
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

    def _parse_frames(self, data: bytes) -> bytes:
        """Consume the complete frames, and return the bytes of an incomplete last frame."""
        offset, size, add = 0, len(data), self._messages.append
        while offset + 2 <= size:
            length, begin = data[offset + 1], offset + 2
            if length == 126:
                length, begin = int.from_bytes(data[begin : offset + 4]), offset + 4
            elif length > 126:
                length, begin = int.from_bytes(data[begin : offset + 10]), offset + 10
                if data[offset + 1] != 127 or length > MAX_MESSAGE_BYTES:
                    self.transport.abort()  # Masked or too long, which a server must not send.
                    return b""
            if (end := begin + length) > size:
                break
            if data[offset] == _FINAL_TEXT_FRAME:
                add(data[begin:end])
            else:
                super().data_received(data[offset:end])
            offset = end
        return data[offset:]


async def open_socket(url: str) -> BulkConnection:
    """Connect, or raise `InvalidStatus` if the server rejects the handshake."""
    try:
        socket = await connect(
            url,
            create_connection=BulkConnection,
            compression=None,
            user_agent_header=user_agent(),
            ping_interval=None,  # A stalled server still answers pings.
            max_size=MAX_MESSAGE_BYTES,
        )
    except InvalidStatus:
        raise
    except (OSError, WebSocketException) as error:
        raise FeedUnreachableError(f"connecting failed ({str(error) or 'no answer'})") from None
    assert isinstance(socket, BulkConnection)
    return socket
