"""A worker's connections: one to the foreman, and local sockets to and from its peers."""

import os
import pickle
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import AuthenticationError, current_process
from multiprocessing.connection import Client, Connection, Listener
from multiprocessing.util import get_temp_dir
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from rainband.core.drpc import Call
from rainband.core.runtime.frames import Frame
from rainband.engines.local.engine import TaskStatus

WorkerAddress = str


class PeerAddresses(NamedTuple):
    addresses: list[WorkerAddress | None]
    """By worker, or None while it is down."""


class StatusRequest(NamedTuple):
    number: int
    active: bool
    stopping: bool
    handing_over: bool
    input_over: bool


class FinishComponent(NamedTuple):
    component: str


class CloseWorker(NamedTuple):
    pass


class CallRequest(NamedTuple):
    function: str
    call: Call


# From a worker to the foreman, as are log records and errors.


class WorkerReady(NamedTuple):
    address: WorkerAddress


class SpoutExhausted(NamedTuple):
    """A spout is done, so a `StatusRequest` is worth its while."""


class WorkerStatus(NamedTuple):
    """The answer to a `StatusRequest`."""

    tasks: Mapping[int, TaskStatus]
    is_idle: bool
    frames: int
    """How many it has sent and received. If that holds still everywhere, none is on its way."""
    poll: int


class CallResult(NamedTuple):
    given_at: float
    """By `perf_counter`, since on Windows `monotonic` may stand still for 16 ms."""
    request: str
    text: str
    succeeded: bool


# Between workers.


class FrameTransfer(NamedTuple):
    task: int
    frame: Frame
    sender: WorkerAddress
    number: int | None
    """For `FrameSettled`, if a spout is tracking the frame."""


class FrameProcessed(NamedTuple):
    """The task has worked through one more of the sender's frames."""

    task: int
    by: WorkerAddress


class FrameSettled(NamedTuple):
    """The outcome of a frame, and of all that was anchored to it."""

    number: int
    succeeded: bool


class Mailbox:
    """Threads take in all that arrives, so no two workers can block on writing to each other."""

    def __init__(self, foreman: "Connection[Any, Any]") -> None:
        self._key = current_process().authkey
        self._listener = Listener(backlog=128, authkey=self._key)
        self.address: WorkerAddress = str(self._listener.address)
        self._foreman, self._foreman_lock = foreman, threading.Lock()
        self._peers: dict[WorkerAddress, Any] = {}
        self._arrived: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._accept, daemon=True).start()
        threading.Thread(target=self._follow_foreman, daemon=True).start()

    def receive(self, timeout: float) -> list[Any]:
        messages = []
        with suppress(Empty):
            messages.append(pickle.loads(self._arrived.get(timeout=timeout)))
            while True:
                messages.append(pickle.loads(self._arrived.get_nowait()))
        return messages

    def wake(self) -> None:
        """Make `receive` return, with a message of None."""
        self._arrived.put(pickle.dumps(None))

    def send_to_supervisor(self, message: object) -> None:
        with self._foreman_lock, suppress(OSError):
            self._foreman.send(message)

    def send(self, peer: WorkerAddress, content: bytes) -> None:
        """If the peer is dead, the foreman is about to say so."""
        with suppress(OSError, EOFError):
            if peer not in self._peers:
                self._peers[peer] = Client(peer, authkey=self._key)
            self._peers[peer].send_bytes(content)

    def _accept(self) -> None:
        while True:
            with suppress(OSError, EOFError, AuthenticationError):
                peer = self._listener.accept()
                threading.Thread(target=self._take_in, args=[peer], daemon=True).start()

    def _take_in(self, connection: "Connection[Any, Any]") -> None:
        with suppress(OSError, EOFError):
            while True:
                self._arrived.put(connection.recv_bytes())

    def _follow_foreman(self) -> None:
        self._take_in(self._foreman)
        # The foreman is gone, perhaps by kill -9, and no worker may outlive it.
        shutil.rmtree(get_temp_dir(), ignore_errors=True)
        os._exit(1)
