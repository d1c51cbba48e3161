"""Tells those who sent posts when the posts are safe."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial


class Receipts:
    """Chunks are saved in order, so each confirmation covers all earlier receipts too."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._open: deque[tuple[int, asyncio.Future[bool]]] = deque()
        self._issued = 0
        self.is_closed = False

    def issue(self) -> tuple[asyncio.Future[bool], Callable[[], None]]:
        """Whether the posts were saved, and the function by which any thread says that they are."""
        self._issued += 1
        self._open.append((self._issued, receipt := self._loop.create_future()))
        return receipt, partial(self._confirm, self._issued)

    def close(self) -> None:
        self.is_closed = True
        self._settle(self._issued, False)

    def _confirm(self, number: int) -> None:
        with suppress(RuntimeError):  # The loop has ended, and the sender was told to try again.
            self._loop.call_soon_threadsafe(self._settle, number, True)

    def _settle(self, number: int, is_saved: bool) -> None:
        while self._open and self._open[0][0] <= number:
            if not (receipt := self._open.popleft()[1]).done():
                receipt.set_result(is_saved)
