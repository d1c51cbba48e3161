"""A durable map from names to bytes, which only the latest attempt may change."""

import hmac
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from zlib import crc32

from rainband.core.errors import RainbandError, UsageError

KEY_VARIABLE = "RAINBAND_STATE_KEY"
_SHORTEST_KEY = 16


class Signer:
    """For a store that only its owner can write, where a signature would add nothing."""

    def check(self) -> None:
        """Raise `UsageError` if it could not sign."""

    def sign(self, step: str, content: bytes) -> bytes:
        return b""

    def verify(self, step: str, content: bytes, signature: object) -> None:
        """Raise `UsageError` unless `sign` gave this signature for this step's content."""


@dataclass
class KeySigner(Signer):
    """It holds only the name of the key, which each process finds in its own environment."""

    variable: str
    owner: str
    """The state's name. It is signed too, so that one flow's pickle cannot pass for another's."""

    def check(self) -> None:
        self._key()

    def sign(self, step: str, content: bytes) -> bytes:
        signature = hmac.new(self._key(), ascii((self.owner, step)).encode(), "sha256")
        signature.update(content)
        return signature.digest()

    def verify(self, step: str, content: bytes, signature: object) -> None:
        expected = self.sign(step, content)
        if not (isinstance(signature, bytes) and hmac.compare_digest(signature, expected)):
            raise UsageError(
                f"The saved model of {step!r} is not signed with the key in {self.variable}, so it "
                "was not loaded: set the key that it was saved with, or use a new state."
            )

    def _key(self) -> bytes:
        if len(key := os.environ.get(self.variable, "")) < _SHORTEST_KEY:
            raise UsageError(
                f"A model in Redis is signed: set {self.variable} to a secret of {_SHORTEST_KEY} "
                "characters or more, the same for every run, and on Storm for each Supervisor too."
            )
        return os.fsencode(key)


Content = bytes | memoryview

FORMAT = 2
"""The version of all that a state holds. docs/state-format.md says when it must be raised."""


class StoreError(RainbandError):
    """The store could not be read or written. What it had committed is still there."""


class FencedError(StoreError):
    """A later attempt has begun, so this one's work is no longer wanted."""

    def __init__(self) -> None:
        super().__init__("Another run has taken over this state, so this one has stopped.")


class StateInUseError(UsageError):
    def __init__(self, place: str) -> None:
        super().__init__(f"Another run is using the state in {place}: stop that run first.")


def check_format(found: int) -> None:
    if found > FORMAT:
        raise UsageError(
            f"The state has format {found}, and this Rainband knows only {FORMAT}: upgrade it."
        )


class Store(ABC):
    """Each task has its own instance, and uses it from one thread.

    Every method but `next_epoch` is safe to repeat. Any may raise `StoreError`.
    """

    signer = Signer()
    """For the steps that need pickle."""

    @abstractmethod
    def acquire(self, run: str) -> None:
        """Keep other runs out until `close`, or until this process dies.

        Raises:
            StateInUseError: A run that is alive has it.
            UsageError: It has a later format.
        """

    @abstractmethod
    def next_epoch(self) -> int:
        """Fence off every earlier attempt, forget their claims, and return a higher number.

        Only for the instance that has acquired the store. `FencedError` says that it has lost it.
        """

    @abstractmethod
    def claim(self, epoch: int, name: str, token: str) -> bool:
        """Whether this is the latest attempt, and `token` the first to claim `name` in it."""

    @abstractmethod
    def write(
        self, epoch: int, values: Mapping[str, Content], removed: Collection[str] = ()
    ) -> None:
        """Make all the changes or none, and return once they are durable.

        Raises:
            FencedError: This is not the latest attempt. The check and the changes are one step.
        """

    @abstractmethod
    def read(self, names: Sequence[str]) -> list[bytes | None]:
        """None for a name that it lacks. A value that was damaged raises `UsageError`."""

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """Those that begin with `prefix`, sorted."""

    @abstractmethod
    def close(self) -> None: ...

    def scrub(self) -> None:  # noqa: B027
        """Leave no trace of removed values, as far as that is in the store's power."""

    def check_for_cluster(self) -> None:
        """Raise `UsageError` if it cannot serve other machines."""
        raise UsageError(
            "On a cluster, all tasks must reach the state: add --state redis://HOST:PORT."
        )


_CHECKSUM_BYTES = 4


def checksum_of(name: str, content: Content) -> bytes:
    return crc32(content, crc32(name.encode())).to_bytes(_CHECKSUM_BYTES)


def verify_checksum(name: str, content: object, checksum: object) -> bytes:
    if isinstance(content, bytes) and checksum == checksum_of(name, content):
        return content
    raise UsageError(
        f"The state's entry {name!r} is damaged: restore the state from a backup, or use a new one."
    )


def with_checksum(name: str, content: Content) -> bytes:
    return checksum_of(name, content) + content


def strip_checksum(name: str, stored: bytes) -> bytes:
    return verify_checksum(name, stored[_CHECKSUM_BYTES:], stored[:_CHECKSUM_BYTES])
