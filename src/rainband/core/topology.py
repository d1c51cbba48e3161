"""How a topology is declared. `plan` checks the declaration."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from pickle import PicklingError
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from rainband.core.errors import UsageError

if TYPE_CHECKING:
    pass


class Topology:
    """A graph of spouts and bolts, declared as class attributes made by `.spec()`.

    A subclass may replace a component by reusing its attribute's name.
    """

    config: ClassVar[Mapping[str, Any]] = {}


PROGRESS_METRIC = "records committed"
"""A metric. While it grows, restarts are doing some good."""
INPUT_ENDED_METRIC = "input ended"
"""A metric of a flow that outlives its input. It is true once the last results are written."""


class Placement(NamedTuple):
    state: str | None
    workers: int
    dead_letter_file: str | None
    """None on a cluster, where each worker has its own."""
    is_awaited: bool = True
    """Whether the user's machine waits for the end, and so can collect results."""


class TopologyFactory(ABC):
    name: str

    @abstractmethod
    def configure(self, config: Mapping[str, Any], placement: Placement) -> dict[str, Any]:
        """Check that it can run there, and return the config of this one run."""

    @abstractmethod
    def topology(self, config: Mapping[str, Any]) -> type[Topology]:
        """Every worker calls this, with what `configure` returned."""

    @abstractmethod
    def running(self, config: Mapping[str, Any]) -> AbstractContextManager[None]:
        """Entered around an embedded run."""

    @abstractmethod
    def input_files(self, config: Mapping[str, Any]) -> Sequence[Path]:
        """Those that must travel to a cluster."""

    @abstractmethod
    def collect(self, config: Mapping[str, Any]) -> None:
        """Fetch the results of a run on a cluster, which has finished and been removed."""

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, as a class is: workers import it, so its functions need not be pickled."""
        for name, module in reversed(list(sys.modules.items())):
            for attribute, value in list(getattr(module, "__dict__", {}).items()):
                if value is self:
                    return _import_factory, (name, attribute)
        raise PicklingError(f"{self.name} is not at the top level of a module")


Runnable = type[Topology] | TopologyFactory


def refuse_state(state: object) -> None:
    if state is not None:
        raise UsageError("Only a Flow keeps state, and this is a Topology: leave the state out.")


def _import_factory(module: str, attribute: str) -> Any:
    if (blueprint := getattr(import_module(module), attribute, None)) is None:
        raise UsageError(
            f"Workers import the flow, but found no {attribute!r}: define it outside "
            'if __name__ == "__main__".'
        )
    return blueprint
