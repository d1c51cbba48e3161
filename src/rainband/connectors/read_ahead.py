"""Reads on a thread of its own, so that all that comes meanwhile can be taken at once."""

import threading
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class ReadAhead(Generic[T]):
    """Holds about `capacity` items, and then the thread waits for them to be taken."""

    def __init__(self, blocks: Iterable[list[T]], capacity: int) -> None:
        self.ended = False
        """Whether all has been taken."""
        self.error: Exception | None = None
        """What ended the reading, if it failed."""
        self._capacity = capacity
        self._items: list[T] = []
        self._reading = True
        self._changed = threading.Condition()
        # A daemon, because nothing can interrupt a read from a pipe.
        threading.Thread(target=self._read, args=[blocks], daemon=True).start()

    def take(self, wait_secs: float) -> list[T]:
        """All that has been read since the last call. If that is nothing, it waits a while."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or not self._reading, wait_secs)
            items, self._items = self._items, []
            self.ended = not self._reading
            self._changed.notify_all()
        return items

    def close(self) -> None:
        with self._changed:
            self._reading = False
            self._changed.notify_all()

    def _read(self, blocks: Iterable[list[T]]) -> None:
        try:
            for block in blocks:
                with self._changed:
                    self._items += block
                    self._changed.notify_all()
                    while self._reading and len(self._items) >= self._capacity:
                        self._changed.wait()
                    if not self._reading:
                        return
        except Exception as error:
            self.error = error
        finally:
            self.close()
