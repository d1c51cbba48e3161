"""How a topology is declared. `plan` checks the declaration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from rainband.core.grouping import Grouping

if TYPE_CHECKING:
    from rainband.core.component import Component


@dataclass(frozen=True, eq=False)
class Spec:
    """A component's place in a topology. `spec["name"]` selects one of its streams."""

    component_class: type["Component"]
    name: str | None
    inputs: "Inputs | None"
    par: int | str
    config: Mapping[str, Any]
    args: Sequence[Any]

    __iter__ = None  # Or Python would iterate by calling __getitem__ for ever.

    def __getitem__(self, stream: str) -> "StreamRef":
        return StreamRef(self, stream)


class StreamRef(NamedTuple):
    spec: Spec
    stream: str


Inputs = Spec | StreamRef | Sequence[Spec | StreamRef] | Mapping[Any, Grouping]


class Topology:
    """A graph of spouts and bolts, declared as class attributes made by `.spec()`.

    A subclass may replace a component by reusing its attribute's name.
    """

    config: ClassVar[Mapping[str, Any]] = {}
