"""The messages between the supervisor and its workers, and a worker's connections for them."""

import os
import pickle
import selectors
import shutil
import socket
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import AuthenticationError, current_process
from multiprocessing.connection import Client, Connection, Listener
from multiprocessing.reduction import ForkingPickler
from multiprocessing.util import get_temp_dir
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from rainband.core.drpc import Call
from rainband.core.runtime.frames import Frame
from rainband.engines.local.engine import TaskStatus

WorkerAddress = str


# From the supervisor to a worker.


class PeerAddresses(NamedTuple):
    addresses: list[WorkerAddress | None]
    """Each worker's address, or None while that worker is down."""


class StatusRequest(NamedTuple):
    """Sets the worker's control flags, and requests a `WorkerStatus`."""

    number: int
    active: bool
    stopping: bool
    handing_over: bool
    input_over: bool


class StopNotice(NamedTuple):
    """Sets `Mailbox.is_job_stopping`, even while the worker is too busy to take a message."""


_STOP_NOTICE = bytes(ForkingPickler.dumps(StopNotice()))


class FinishComponent(NamedTuple):
    component: str


class CloseWorker(NamedTuple):
    """Tells a worker to close. The worker sends it back once it has closed."""


class CallRequest(NamedTuple):
    function: str
    call: Call


# From a worker to the supervisor. Workers also send log records and errors.


class WorkerReady(NamedTuple):
    address: WorkerAddress


class SpoutExhausted(NamedTuple):
    """Prompts an early `StatusRequest`, since the job may now be able to finish."""


class WorkerStatus(NamedTuple):
    """The reply to a `StatusRequest`."""

    tasks: Mapping[int, TaskStatus]
    is_idle: bool
    frames: int
    """Frames sent plus frames received. If no worker's count changes, no frame is in transit."""
    poll: int


class TaskMetrics(NamedTuple):
    """Sent unasked, since no worker is asked for its status while any is busy with a slow frame."""

    tasks: Mapping[int, TaskStatus]


class CallResult(NamedTuple):
    answered_at: float
    """From `perf_counter`, since on Windows `monotonic` may stand still for 16 ms."""
    request: str
    text: str
    succeeded: bool


# Between workers.


class FrameTransfer(NamedTuple):
    task: int
    frame: Frame
    sender: WorkerAddress
    number: int | None
    """The id to return in `FrameSettled`, or None if no spout tracks the frame."""


class FrameProcessed(NamedTuple):
    """Returns one credit: the task has processed one more of the sender's frames."""

    task: int
    worker: WorkerAddress


class FrameSettled(NamedTuple):
    """The ack or failure of a frame, together with all frames anchored to it."""

    number: int
    succeeded: bool


class Mailbox:
    """A worker's pipe to the supervisor, and its local sockets to and from the other workers.

    A thread reads from the peers, so two workers cannot deadlock by writing to each other.
    """

    def __init__(self, supervisor: "Connection[Any, Any]") -> None:
        self._key = current_process().authkey
        self._listener = Listener(backlog=128, authkey=self._key)
        self.address: WorkerAddress = str(self._listener.address)
        self._supervisor, self._supervisor_lock = supervisor, threading.Lock()
        self._peers: dict[WorkerAddress, Any] = {}
        self._received: SimpleQueue[bytes] = SimpleQueue()
        self.is_job_stopping = False
        self._senders = selectors.DefaultSelector()
        for loop in self._accept, self._read_peers, self._watch_supervisor:
            threading.Thread(target=_exit_on_error, args=[loop], daemon=True).start()

    def receive(self, timeout: float) -> list[Any]:
        messages = []
        with suppress(Empty):
            messages.append(pickle.loads(self._received.get(timeout=timeout)))
            while True:
                messages.append(pickle.loads(self._received.get_nowait()))
        return messages

    def wake(self) -> None:
        """Make `receive` return, with a message of None."""
        self._received.put(pickle.dumps(None))

    def send_to_supervisor(self, message: object) -> None:
        with self._supervisor_lock, suppress(OSError):
            self._supervisor.send(message)

    def send(self, peer: WorkerAddress, content: bytes) -> None:
        """Send to another worker. Errors are ignored, since the supervisor reports a dead peer."""
        with suppress(OSError, EOFError):
            if peer not in self._peers:
                self._peers[peer] = _as_socket(Client(peer, authkey=self._key))
            self._peers[peer].sendall(len(content).to_bytes(8) + content)

    def _accept(self) -> None:
        while True:
            with suppress(OSError, EOFError, AuthenticationError):
                peer = _as_socket(self._listener.accept())
                self._senders.register(peer, selectors.EVENT_READ, peer)

    def _read_peers(self) -> None:
        while True:
            for peer in (key.data for key, _ in self._senders.select()):
                try:
                    self._received.put(_receive(peer, int.from_bytes(_receive(peer, 8))))
                except (OSError, EOFError):
                    self._senders.unregister(peer)
                    peer.close()

    def _watch_supervisor(self) -> None:
        with suppress(OSError, EOFError):
            while True:
                if (content := self._supervisor.recv_bytes()) == _STOP_NOTICE:
                    self.is_job_stopping = True
                else:
                    self._received.put(content)
        # The supervisor has died, perhaps by kill -9, and no worker may outlive it.
        shutil.rmtree(get_temp_dir(), ignore_errors=True)
        os._exit(1)


def _exit_on_error(loop: Callable[[], None]) -> None:
    """A worker that no longer reads would hang the job, while one that exits is restarted."""
    try:
        loop()
    except Exception:
        traceback.print_exc()
        os._exit(1)


def _as_socket(connection: "Connection[Any, Any]") -> socket.socket:
    """A `Connection` reads a large message in small pieces, and waits for the GIL after each."""
    with connection:
        peer = socket.socket(fileno=os.dup(connection.fileno()))
    peer.setblocking(True)  # The user's code may have set a default timeout.
    return peer


def _receive(peer: socket.socket, size: int) -> bytes:
    content = b""
    while len(content) < size:
        if not (piece := peer.recv(size - len(content), socket.MSG_WAITALL)):
            raise EOFError
        content += piece
    return content
