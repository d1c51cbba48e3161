"""The logical graph: the steps of a flow, as its user declared them."""

import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from rainband.core.errors import TopologyError
from rainband.core.settings import Panel
from rainband.flow.migration import Migration
from rainband.flow.operators.base import ChangelogMode, Operator
from rainband.flow.operators.endpoints import Read

_PACKAGE_DIR = str(Path(__file__).parent)


class StepTitle(NamedTuple):
    """Identifies a step in messages and in the store. The step's helper steps share it."""

    name: str
    kind: str
    is_user_named: bool
    """If false, the name depends on how many steps of its kind came before it."""
    declared_at: str

    def __str__(self) -> str:
        return f"Step {self.name!r} ({self.declared_at})"


@dataclass(frozen=True)
class Step:
    number: int
    title: StepTitle
    operator: Operator
    inputs: tuple[int, ...]
    host: int | None = None
    """For a `StateQuery`, the stateful step whose state it reads."""
    gives_event_time: bool = False
    """Whether it gives a source's records their timestamps."""
    lateness: int | None = None
    idle: int | None = None
    """What the user gave to a source, or to a step with a watermark, in microseconds."""
    # The planner sets these.
    input_mode: ChangelogMode = ChangelogMode.APPEND
    output_mode: ChangelogMode = ChangelogMode.APPEND

    @property
    def is_transient(self) -> bool:
        """Whether all the step's input comes in one batch, so that it has no state to save."""
        return self.input_mode in (ChangelogMode.FINAL, ChangelogMode.CALL)


class Graph:
    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self.name, self.settings = name, dict(settings)
        self.steps: list[Step] = []
        self.forgotten: set[str] = set()
        self.migrations: list[Migration] = []
        self.panels: list[Panel] = []
        self._names: set[str] = set()
        self._unnamed = Counter[str]()

    def title(self, kind: str, name: str | None = None) -> StepTitle:
        """Reserve a step's name. An unnamed step is called `kind`, then `kind-2`, and so on."""
        if name is None:
            self._unnamed[kind] += 1
            given = f"{kind}-{self._unnamed[kind]}" if self._unnamed[kind] > 1 else kind
        else:
            given = checked_name(name, "a step")
        if given in self._names:
            raise TopologyError(f"Two steps are called {given!r}: give one another name=.")
        self._names.add(given)
        return StepTitle(given, kind, name is not None, caller_location())

    def add(self, title: StepTitle, operator: Operator, *inputs: int, **fields: Any) -> int:
        """Return the number of a new step. `fields` are those of a `Step`."""
        self.steps.append(Step(len(self.steps), title, operator, inputs, **fields))
        return len(self.steps) - 1

    def sources(self, *steps: int) -> list[Step]:
        return [step for step in self.upstream(*steps) if isinstance(step.operator, Read)]

    def unbounded_sources(self, *steps: int) -> list[Step]:
        """Return the sources of these steps that never end."""
        return [
            step for step in self.sources(*steps) if cast(Read, step.operator).source.is_endless
        ]

    def upstream(self, *steps: int) -> list[Step]:
        """Return these steps, and all that they depend on, in order."""
        wanted = set(steps)
        for step in reversed(self.steps):
            if step.number in wanted:
                wanted.update(step.inputs, () if step.host is None else [step.host])
        return [step for step in self.steps if step.number in wanted]


def caller_location() -> str:
    """Return "file:line" of the nearest caller outside this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_DIR):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def checked_name(name: object, what: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", name, re.ASCII)):
        raise TopologyError(f"{name!r} cannot name {what}: use letters, digits, - and _.")
    return name
