"""What the topology asks of its memory, beyond what the algorithm does."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from rainband.flow.sampling.memory import Candidate, Memory
from rainband.flow.sampling.rounds import Round
from rainband.state import plain
from rainband.state.checksums import sealed, unsealed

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
    def note(self, subject: str, values: Mapping[str, Any]) -> None:
        """Keep plain data under these names."""

    @abstractmethod
    def notes(self, subject: str) -> dict[str, Any]: ...

    @abstractmethod
    def close(self) -> None: ...


def unpack_round(packed: bytes | None) -> Round:
    return _unpack_round(packed) if packed else ()


def pack_note(name: str, value: object) -> bytes:
    return sealed(name, plain.dump(value))


def unpack_note(name: str, packed: bytes) -> Any:
    return plain.load(unsealed(name, packed))


def content_of(candidate: Candidate) -> bytes:
    return sealed(str(candidate.hash), pack((candidate.place, candidate.row)))


def candidate_of(hash_: int, group: bytes, time: int, content: bytes) -> Candidate:
    """A row that was withdrawn has no content."""
    place, row = _unpack_content(unsealed(str(hash_), content)) if content else (None, None)
    return Candidate(hash_, _unpack_group(group), time, place, row)
