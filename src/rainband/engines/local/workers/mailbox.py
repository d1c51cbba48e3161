"""A worker's connections: one to the foreman, and local sockets to and from its peers."""

import os
import pickle
import shutil
import threading
from contextlib import suppress
from multiprocessing import AuthenticationError, current_process
from multiprocessing.connection import Client, Connection, Listener
from multiprocessing.util import get_temp_dir
from queue import Empty, SimpleQueue
from typing import Any

from rainband.engines.local.workers.messages import Address


class Mailbox:
    """Threads take in all that arrives, so no two workers can block on writing to each other."""

    def __init__(self, foreman: "Connection[Any, Any]") -> None:
        self._key = current_process().authkey
        self._listener = Listener(backlog=128, authkey=self._key)
        self.address: Address = str(self._listener.address)
        self._foreman, self._foreman_lock = foreman, threading.Lock()
        self._peers: dict[Address, Any] = {}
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

    def tell_foreman(self, message: object) -> None:
        with self._foreman_lock, suppress(OSError):
            self._foreman.send(message)

    def send(self, peer: Address, content: bytes) -> None:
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
