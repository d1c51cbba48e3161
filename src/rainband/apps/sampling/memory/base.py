"""The interface of a shared memory, its serialization, and the in-process implementation."""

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
    """The sampler's `Memory`, plus deletion and metadata for the topology.

    Each task opens its own instance. A change is durable when the method returns.

    A candidate's group is a string or None, its sort key is (input number, partition, position),
    and its row is (schema id, bytes).
    """

    @abstractmethod
    def withdraw(self, hashes: Sequence[int]) -> None:
        """Erase these rows, but keep their hashes so that a replay cannot add them again."""

    @abstractmethod
    def put_metadata(self, section: str, values: Mapping[str, Any]) -> None:
        """Store plain data under these names in a section, leaving its other names as they are."""

    @abstractmethod
    def get_metadata(self, section: str) -> dict[str, Any]: ...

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
    """Rebuild a stored candidate. A withdrawn row has empty content."""
    place, row = _unpack_content(strip_checksum(str(hash_), content)) if content else (None, None)
    return SampleCandidate(hash_, _unpack_group(group), time, place, row)


class ProcessMemory(LocalMemory, SharedMemory):
    """The memory of a single-process job without a state. All tasks share it, on one thread."""

    def __init__(self) -> None:
        super().__init__()
        self._metadata: dict[str, dict[str, Any]] = defaultdict(dict)

    def withdraw(self, hashes: Sequence[int]) -> None:
        wanted = set(hashes)
        for by_hash in self._candidates.values():
            for hash_ in by_hash.keys() & wanted:
                by_hash[hash_] = by_hash[hash_]._replace(place=None, row=None)

    def put_metadata(self, section: str, values: Mapping[str, Any]) -> None:
        self._metadata[section].update(values)

    def get_metadata(self, section: str) -> dict[str, Any]:
        return dict(self._metadata[section])

    def close(self) -> None:
        pass


process_memories: dict[str, ProcessMemory] = {}


@contextmanager
def process_memory(name: str) -> Iterator[str]:
    """Create a `ProcessMemory`, and yield the location to pass to `open_memory`."""
    process_memories[location := f"process://{name}"] = ProcessMemory()
    try:
        yield location
    finally:
        del process_memories[location]
