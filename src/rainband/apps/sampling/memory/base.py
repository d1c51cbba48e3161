"""The interface of a shared memory, its serialization, and the in-process implementation."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from rainband.flow.sampling.candidates import Labels, Origin, SampleCandidate
from rainband.flow.sampling.memory import LocalMemory, Memory
from rainband.flow.sampling.rounds import Round
from rainband.state import plain
from rainband.state.store import strip_checksum, with_checksum

pack = msgspec.msgpack.Encoder().encode
_unpack_group = msgspec.msgpack.Decoder(str | None).decode
_unpack_round = msgspec.msgpack.Decoder(tuple[int, ...]).decode
_unpack_content = msgspec.msgpack.Decoder(tuple[tuple[int, str, int], tuple[int, bytes]]).decode
_origin = lru_cache(Origin)


class SharedMemory(Memory):
    """The sampler's `Memory`, plus deletion and metadata for the topology.

    Each task opens its own instance. A change is durable when the method returns.

    A candidate's group is a string or None, its partition is the input's number and a name, and
    its row is bytes.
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
    hash_, _, _, origin, position, row = candidate
    assert origin
    return with_checksum(str(hash_), pack(((*origin.partition, position), (origin.schema_id, row))))


def unpack_candidate(hash_: int, group: bytes, time: int, content: bytes) -> SampleCandidate:
    """Rebuild a stored candidate. A withdrawn row has empty content."""
    if not content:
        return SampleCandidate(hash_, _unpack_group(group), time, None, 0, None)
    place, (schema_id, row) = _unpack_content(strip_checksum(str(hash_), content))
    origin = _origin(place[:2], schema_id)
    return SampleCandidate(hash_, _unpack_group(group), time, origin, place[2], row)


class ProcessMemory(LocalMemory, SharedMemory):
    """The memory of a single-process job without a state. All tasks share it, on one thread."""

    def __init__(self) -> None:
        super().__init__()
        self._metadata: dict[str, dict[str, Any]] = defaultdict(dict)

    def withdraw(self, hashes: Sequence[int]) -> None:
        held = self.candidates()
        if len(erased := np.flatnonzero(np.isin(held.hashes, hashes))):
            held.rows[erased] = None
            held.origins.codes[erased] = self._origins.encode(Labels.repeat(None, 1)).codes
            held.origins = self._origins.join([held.origins])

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
