"""The rows that a lagging sink has not taken yet, each an entry `unsent/SINK/ROW` of the store."""

from collections import OrderedDict, deque
from threading import Lock
from typing import Any

from rainband.core.printing import count_of
from rainband.flow.runtime.journal import number_in, numbered, read_all, write_all
from rainband.flow.sink import Lag, Parcel
from rainband.state import plain
from rainband.state.store import Store


class Backlog:
    """One thread adds rows and another removes them, each with its own instance of the store."""

    def __init__(self, sink: str, lag: Lag) -> None:
        self._prefix, self._lag = f"unsent/{sink}/", lag
        self._lock = Lock()
        self._sizes: OrderedDict[int, int] = OrderedDict()
        self._bytes = 0
        self.given_up = deque[tuple[str, str]]()
        """The name of each such row's entry, and the reason."""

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
        write_all(store, attempt, {self._name(row): each for row, each in contents.items()})
        with self._lock:
            self._sizes.update((row, len(each)) for row, each in contents.items())
            self._bytes += sum(map(len, contents.values()))
        most_rows, most_bytes = self._lag.most_rows, self._lag.most_bytes
        limit = f"At most {count_of(most_rows, 'row')} or {most_bytes / (1 << 20):g} MiB can wait."
        while len(self) > most_rows or self._bytes > most_bytes:
            self.give_up(self.oldest, limit)

    def read(self, store: Store, row: int) -> list[Any]:
        """A list of that row, or an empty one if it has become a dead letter."""
        return [plain.load(each) for each in store.read([self._name(row)]) if each is not None]

    def remove(self, store: Store, attempt: int, row: int) -> None:
        store.write(attempt, {}, [self._name(row)])
        with self._lock:
            self._bytes -= self._sizes.pop(row, 0)

    def give_up(self, row: int | None, reason: str) -> None:
        """It stays in the store until it is a dead letter, so a crash only has it sent again."""
        with self._lock:
            if row is not None and row in self._sizes:
                self._bytes -= self._sizes.pop(row)
                self.given_up.append((self._name(row), reason))

    def _name(self, row: int) -> str:
        return numbered(self._prefix, row)
