"""The memory for a job that has one process, and no state to keep."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rainband.apps.sampling.memory.shared import SharedMemory
from rainband.flow.sampling.memory import LocalMemory


class ProcessMemory(LocalMemory, SharedMemory):
    """All the tasks have the same instance, and run on one thread."""

    def __init__(self) -> None:
        super().__init__()
        self._notes: dict[str, dict[str, Any]] = defaultdict(dict)

    def withdraw(self, hashes: Sequence[int]) -> None:
        wanted = set(hashes)
        for held in self._held.values():
            for each in held.keys() & wanted:
                held[each] = held[each]._replace(place=None, row=None)

    def note(self, subject: str, values: Mapping[str, Any]) -> None:
        self._notes[subject].update(values)

    def notes(self, subject: str) -> dict[str, Any]:
        return dict(self._notes[subject])

    def close(self) -> None:
        pass


in_use: dict[str, ProcessMemory] = {}


@contextmanager
def process_memory(name: str) -> Iterator[str]:
    """Yield the place at which `open_memory` finds a new one."""
    in_use[place := f"process://{name}"] = ProcessMemory()
    try:
        yield place
    finally:
        del in_use[place]
