"""The base of the fake services: a threaded HTTP server with injectable connection faults."""

import socket
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

_TIMEOUT_SECS = 60


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "_Server"

    @property
    def route(self) -> str:
        return urlsplit(self.path).path

    @property
    def query(self) -> dict[str, str]:
        return {name: values[-1] for name, values in parse_qs(urlsplit(self.path).query).items()}

    def do_GET(self) -> None:
        self.close_connection = True
        with suppress(OSError):  # The client has gone, or was dropped.
            self.server.fake.receive(self)

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status: int, body: bytes = b"", headers: Mapping[str, str] = {}) -> None:
        self.begin(status, {**headers, "Content-Length": str(len(body)), "Connection": "close"})
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingHTTPServer):
    fake: "FakeServer"


@dataclass(eq=False)
class Client:
    """A connection to a stream."""

    request: Request
    is_dropped: bool = False
    is_stalled: bool = False
    cuts_next_event: bool = False
    """Whether to cut the connection in the middle of the next event."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def send(self, events: list[bytes]) -> None:
        with self.lock:
            if self.cuts_next_event and events:
                self.request.wfile.write(events[0][: len(events[0]) * 3 // 4])
                self.drop()
            else:
                self.request.wfile.write(b"".join(events))

    def drop(self) -> None:
        self.is_dropped = True
        with suppress(OSError):
            self.request.connection.shutdown(socket.SHUT_RDWR)


class FakeServer(ABC):
    """An HTTP server on a loopback port. Its methods are thread-safe."""

    def __init__(self, port: int = 0) -> None:
        self.requests: deque[Request] = deque(maxlen=1000)
        """The latest requests, each with its `route`, `query` and `headers`."""
        self.clients: list[Client] = []
        self.connections = 0
        """The number of streams started so far."""
        self._refusals: deque[tuple[int, Mapping[str, str]]] = deque()
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", port), Request)
        self._server.fake = self
        self.port = self._server.server_port
        self.host = f"127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self.drop_connections()

    def wait_for_connection(self, number: int = 1) -> None:
        """Block until `number` streams have started.

        Call it before publishing, since a client with no cursor gets only later events.
        """
        self.wait_until(lambda: self.connections >= number)

    def wait_until(self, condition: Callable[[], object]) -> None:
        with self._changed:
            if not self._changed.wait_for(condition, _TIMEOUT_SECS):
                raise TimeoutError("The fake server timed out waiting for a condition.")

    # Faults.

    def refuse(self, status: int, times: int = 1, headers: Mapping[str, str] = {}) -> None:
        """Answer the next requests with this status."""
        self._refusals += [(status, headers)] * times

    def drop_connections(self) -> None:
        with self._changed:
            for client in self.clients:
                client.drop()
            self._changed.notify_all()

    def stall(self) -> None:
        """Keep the current connections open, but send them no more events."""
        with self._changed:
            for client in self.clients:
                client.is_stalled = True

    def cut_in_mid_event(self) -> None:
        """Send the current connections part of their next event, and then drop them."""
        with self._changed:
            for client in self.clients:
                client.cuts_next_event = True

    # For subclasses.

    def receive(self, request: Request) -> None:
        with self._changed:
            self.requests.append(request)
            refusal = self._refusals.popleft() if self._refusals else None
            self._changed.notify_all()
        if refusal:
            request.reply(refusal[0], headers=refusal[1])
        else:
            self._serve(request)

    @abstractmethod
    def _serve(self, request: Request) -> None: ...

    @contextmanager
    def _streaming(self, request: Request) -> Iterator[Client]:
        with self._changed:
            self.clients.append(client := Client(request))
            self.connections += 1
            self._changed.notify_all()
        try:
            yield client
        finally:
            with self._changed:
                self.clients.remove(client)
                self._changed.notify_all()

    def _wait_for_events(
        self, client: Client, sent: int, end: Callable[[], int], secs: float
    ) -> bool:
        """Return whether there are events to send, from number `sent` on."""

        def is_due() -> bool:
            return sent < end() and not client.is_stalled

        with self._changed:
            self._changed.wait_for(lambda: client.is_dropped or is_due(), secs)
            return is_due()
