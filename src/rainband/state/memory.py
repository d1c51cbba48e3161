"""An in-memory store, for tests."""

from collections.abc import Collection, Mapping, Sequence

from rainband.state.store import Content, FencedError, Store


class MemoryStore(Store):
    """All tasks share one instance, so `acquire` has no other run to lock out."""

    def __init__(self) -> None:
        self.epoch = 0
        self.entries: dict[str, bytes] = {}
        self._claims: dict[str, str] = {}

    def acquire(self, run: str) -> None:
        pass

    def next_epoch(self) -> int:
        self._claims.clear()
        self.epoch += 1
        return self.epoch

    def claim(self, epoch: int, name: str, token: str) -> bool:
        return epoch == self.epoch and self._claims.setdefault(name, token) == token

    def write(
        self, epoch: int, values: Mapping[str, Content], removed: Collection[str] = ()
    ) -> None:
        if epoch != self.epoch:
            raise FencedError
        for name in removed:
            self.entries.pop(name, None)
        self.entries.update(zip(values, map(bytes, values.values()), strict=True))

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        return list(map(self.entries.get, names))

    def names(self, prefix: str) -> list[str]:
        return sorted(name for name in self.entries if name.startswith(prefix))

    def close(self) -> None:
        pass
