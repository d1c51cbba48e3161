"""The rows that a lagging sink has not taken yet, each an entry `unsent/SINK/ROW` of the store."""

import logging
import math
import time
from collections import OrderedDict
from threading import Lock
from typing import Any

from rainband.core.printing import count_of
from rainband.flow.runtime.journal import number_in, numbered, read_all, write_all
from rainband.flow.sink import Lag, Parcel
from rainband.state import plain
from rainband.state.store import Store

log = logging.getLogger(__name__)

_SECS_BETWEEN_WARNINGS = 60


class Backlog:
    """One thread adds rows and another removes them, each with its own instance of the store."""

    def __init__(self, sink: str, label: object, lag: Lag) -> None:
        self._prefix, self._label, self._lag = f"unsent/{sink}/", label, lag
        self._lock = Lock()
        self._sizes: OrderedDict[int, int] = OrderedDict()
        self._bytes = 0
        self._dropped, self._warned_at = 0, -math.inf

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def oldest(self) -> int | None:
        with self._lock:
            return next(iter(self._sizes), None)

    def restore(self, store: Store, added: int) -> None:
        """Rows from the number `added` on are of a parcel that will be added again."""
        names = [name for name in store.names(self._prefix) if number_in(name) < added]
        sizes = map(len, read_all(store, names))
        self._sizes.update(zip(map(number_in, names), sizes, strict=True))
        self._bytes = sum(self._sizes.values())

    def add(self, store: Store, attempt: int, parcel: Parcel) -> None:
        contents = dict(enumerate(map(plain.dump, parcel.rows), parcel.first))
        write_all(store, attempt, {self._name(row): each for row, each in contents.items()}, ())
        dropped = []
        with self._lock:
            self._sizes.update((row, len(each)) for row, each in contents.items())
            self._bytes += sum(map(len, contents.values()))
            while len(self) > self._lag.most_rows or self._bytes > self._lag.most_bytes:
                row, size = self._sizes.popitem(last=False)
                self._bytes -= size
                dropped.append(row)
        if dropped:
            self._dropped, self._last_dropped = self._dropped + len(dropped), dropped[-1]
            store.write(attempt, {}, list(map(self._name, dropped)))

    def read(self, store: Store, row: int) -> list[Any]:
        """A list of that row, or an empty one if it has been dropped."""
        return [plain.load(each) for each in store.read([self._name(row)]) if each is not None]

    def remove(self, store: Store, attempt: int, row: int) -> None:
        store.write(attempt, {}, [self._name(row)])
        with self._lock:
            self._bytes -= self._sizes.pop(row, 0)

    def warn_of_dropped(self, *, is_last: bool = False) -> None:
        now = time.monotonic()
        if self._dropped and (is_last or now - self._warned_at >= _SECS_BETWEEN_WARNINGS):
            log.warning(
                "%s dropped its oldest %s, up to number %d: at most %s or %g MiB can wait.",
                self._label,
                count_of(self._dropped, "unsent row"),
                self._last_dropped,
                count_of(self._lag.most_rows, "row"),
                self._lag.most_bytes / (1 << 20),
            )
            self._dropped, self._warned_at = 0, now

    def _name(self, row: int) -> str:
        return numbered(self._prefix, row)
