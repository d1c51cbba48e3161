"""The memory for a job that has one process, and no state to keep."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from rainband.flow.sampling.memory import LocalMemory, Memory, SampleCandidate
from rainband.flow.sampling.rounds import Round
from rainband.state import plain
from rainband.state.store import strip_checksum, with_checksum

pack = msgspec.msgpack.Encoder().encode
_unpack_group = msgspec.msgpack.Decoder(str | None).decode
_unpack_round = msgspec.msgpack.Decoder(tuple[int, ...]).decode
_unpack_content = msgspec.msgpack.Decoder(tuple[tuple[int, str, int], tuple[int, bytes]]).decode


class SharedMemory(Memory):
    """Each task has its own instance. A change is durable when its method returns.

    A group is text or None, a place is (input, lane, position), and a row is (shape, bytes).
    """

    @abstractmethod
    def withdraw(self, hashes: Sequence[int]) -> None:
        """Erase these rows. Their hashes stay, so that a replay cannot bring them back."""

    @abstractmethod
    def put_metadata(self, subject: str, values: Mapping[str, Any]) -> None:
        """Keep plain data under these names."""

    @abstractmethod
    def get_metadata(self, subject: str) -> dict[str, Any]: ...

    @abstractmethod
    def close(self) -> None: ...


def unpack_round(packed: bytes | None) -> Round:
    return _unpack_round(packed) if packed else ()


def pack_metadata(name: str, value: object) -> bytes:
    return with_checksum(name, plain.dump(value))


def unpack_metadata(name: str, packed: bytes) -> Any:
    return plain.load(strip_checksum(name, packed))


def pack_candidate(candidate: SampleCandidate) -> bytes:
    return with_checksum(str(candidate.hash), pack((candidate.place, candidate.row)))


def unpack_candidate(hash_: int, group: bytes, time: int, content: bytes) -> SampleCandidate:
    """A row that was withdrawn has no content."""
    place, row = _unpack_content(strip_checksum(str(hash_), content)) if content else (None, None)
    return SampleCandidate(hash_, _unpack_group(group), time, place, row)


class ProcessMemory(LocalMemory, SharedMemory):
    """All the tasks have the same instance, and run on one thread."""

    def __init__(self) -> None:
        super().__init__()
        self._notes: dict[str, dict[str, Any]] = defaultdict(dict)

    def withdraw(self, hashes: Sequence[int]) -> None:
        wanted = set(hashes)
        for held in self._candidates.values():
            for each in held.keys() & wanted:
                held[each] = held[each]._replace(place=None, row=None)

    def put_metadata(self, subject: str, values: Mapping[str, Any]) -> None:
        self._notes[subject].update(values)

    def get_metadata(self, subject: str) -> dict[str, Any]:
        return dict(self._notes[subject])

    def close(self) -> None:
        pass


process_memories: dict[str, ProcessMemory] = {}


@contextmanager
def process_memory(name: str) -> Iterator[str]:
    """Yield the place at which `open_memory` finds a new one."""
    process_memories[place := f"process://{name}"] = ProcessMemory()
    try:
        yield place
    finally:
        del process_memories[place]
