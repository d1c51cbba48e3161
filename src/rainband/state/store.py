"""A durable map from names to bytes, which only the latest attempt may change."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from rainband.core.errors import RainbandError, UsageError
from rainband.state.signing import Signer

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

    Every method but `next_attempt` is safe to repeat. Any may raise `StoreError`.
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
    def next_attempt(self) -> int:
        """Fence off every earlier attempt, forget their claims, and return a higher number.

        Only for the instance that has acquired the store. `FencedError` says that it has lost it.
        """

    @abstractmethod
    def claim(self, attempt: int, name: str, token: str) -> bool:
        """Whether this is the latest attempt, and `token` the first to claim `name` in it."""

    @abstractmethod
    def write(
        self, attempt: int, values: Mapping[str, Content], removed: Collection[str] = ()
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
