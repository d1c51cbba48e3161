"""A flipped bit can leave a value readable and wrong, so the stores keep a checksum with each."""

from zlib import crc32

from rainband.core.errors import UsageError
from rainband.state.store import Content

_CHECKSUM_BYTES = 4


def checksum_of(name: str, content: Content) -> bytes:
    return crc32(content, crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)


def verified(name: str, content: object, checksum: object) -> bytes:
    if isinstance(content, bytes) and checksum == checksum_of(name, content):
        return content
    raise UsageError(
        f"The state's entry {name!r} is damaged: restore the state from a backup, or use a new one."
    )


def sealed(name: str, content: Content) -> bytes:
    return checksum_of(name, content) + content


def unsealed(name: str, stored: bytes) -> bytes:
    return verified(name, stored[_CHECKSUM_BYTES:], stored[:_CHECKSUM_BYTES])
