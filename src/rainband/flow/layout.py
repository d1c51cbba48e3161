"""Divides a flow's steps into stages, each of which becomes one bolt.

The first stage decodes what the sources read. Each stateful step begins a stage of its own, and the
last stage has the sinks. A stateless step runs wherever its input is made.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow.graph import Graph, Step
from rainband.flow.operators.base import Nature, Operator, Setting, Stateful
from rainband.flow.operators.ends import Beginning, Ending, Read, Reply, TakeCalls, Write
from rainband.flow.ordering import turns_that_need_places
from rainband.flow.taps import with_taps

Op = TypeVar("Op", bound=Operator)

SHARDS = 128
"""A key's shard never changes, and a task owns whole shards. So it is also the most tasks."""


class Exit(NamedTuple):
    """Where a step's rows leave their stage."""

    source: int
    target: int
    input: int
    stage: "Stage"


@dataclass(eq=False)
class Stage:
    name: str
    tasks: int
    entries: list[Step] = field(default_factory=list)
    """The steps that are sent rows. A stateful one comes before its visitors."""
    steps: list[Step] = field(default_factory=list)
    """The stateless steps that follow them, upstream first."""
    exits: list[Exit] = field(default_factory=list)
    receivers: list["Stage"] = field(default_factory=list)
    senders: int = 0
    """How many tasks send it a part of every batch."""


class Layout:
    """Raises `TopologyError` if the flow cannot run."""

    def __init__(self, graph: Graph, tasks: int) -> None:
        graph = with_taps(graph)
        self.settings, self.forgotten = graph.settings, graph.forgotten
        self.panels = graph.panels
        self._tasks = min(tasks, SHARDS)
        self._readers: dict[int, list[int]] = defaultdict(list)
        for step in graph.steps:
            for each in step.inputs:
                self._readers[each].append(step.number)
        self.is_endless = any(
            isinstance(step.operator, Read) and step.operator.source.is_endless
            for step in graph.steps
        )
        self.steps: list[Step] = []
        for step in graph.steps:
            self.steps.append(self._fit(step, graph))
        self._check_ends()
        self.first, self.last = Stage("read", self._tasks, senders=1), Stage("write", 1)
        self.stages = self._make_stages()
        turns = turns_that_need_places(self.steps, self._tasks)
        self.keep_places = set(turns)
        self.branch_numbers = {
            turn: number
            for own in turns.values()
            for number, turn in enumerate(sorted(own) if len(own) > 1 else ())
        }
        """By step and input, where rows that have places go more than one way."""

    def of_type(self, kind: type[Op]) -> Iterator[tuple[Step, Op]]:
        return ((step, step.operator) for step in self.steps if isinstance(step.operator, kind))

    @property
    def functions(self) -> dict[str, Step]:
        return {calls.function: step for step, calls in self.of_type(TakeCalls)}

    @property
    def outlives_input(self) -> bool:
        return any(calls.outlives_input for _, calls in self.of_type(TakeCalls))

    @property
    def needs_pickle(self) -> bool:
        operators = (step.operator for step in self.steps)
        return any(isinstance(each, Stateful) and each.needs_pickle for each in operators)

    def _fit(self, step: Step, graph: Graph) -> Step:
        natures = {self.steps[each].gives for each in step.inputs}
        if Nature.CALL in natures and (len(natures) > 1 or isinstance(step.operator, Write)):
            raise TopologyError(
                f"{step.title} has a function's stream, which only reply() can end."
            )
        takes = Nature.UPDATES if Nature.UPDATES in natures else Nature.ROWS
        takes = natures.pop() if len(natures) == 1 else takes
        readers = [graph.steps[each].operator for each in self._readers[step.number]]
        visitors = [each.operator for each in graph.steps if each.host == step.number]
        is_call = takes is Nature.CALL
        operator = step.operator.fit(
            Setting(self.is_endless and not is_call, readers, visitors, is_call)
        )
        if (
            takes is Nature.UPDATES
            and isinstance(operator, Stateful)
            and not operator.takes_updates
        ):
            raise TopologyError(
                f"{step.title} would take each update of an endless aggregate as a new record: "
                "aggregate over windows first, or use top() or lookup()."
            )
        host = None if step.host is None else self.steps[step.host]
        if host and (host.takes is Nature.CALL or (host.is_transient and takes is Nature.ROWS)):
            raise TopologyError(
                f"{step.title} looks into {host.title.name!r}, which is not filled yet."
            )
        return replace(step, operator=operator, takes=takes, gives=operator.nature(takes))

    def _check_ends(self) -> None:
        if not any(self.of_type(Read)) or not any(self.of_type(Ending)):
            raise TopologyError("A flow needs a source and a sink: call read(), and then write().")
        for function, step in self.functions.items():
            if sum(reply.function == function for _, reply in self.of_type(Reply)) != 1:
                raise TopologyError(f"{step.title} needs one reply() at the end of its stream.")

    def _make_stages(self) -> list[Stage]:
        """Upstream first."""
        homes: dict[int, list[Stage]] = {}
        feeders: dict[Stage, dict[Stage, None]] = {self.first: {}, self.last: {self.first: None}}
        for step in self.steps:
            if (home := self._stage_entered_by(step, homes)) is None:
                homes[step.number] = list({each: None for n in step.inputs for each in homes[n]})
                for stage in homes[step.number]:
                    stage.steps.append(step)
                continue
            homes[step.number] = [home]
            home.entries.append(step)
            if home is not self.last:
                feeders[self.last][home] = None  # Any stage may have dead letters.
            for number, source in enumerate(step.inputs):
                for stage in homes[source]:
                    stage.exits.append(Exit(source, step.number, number, home))
                    feeders.setdefault(home, {})[stage] = None
        for stage, senders in feeders.items():
            for sender in senders:
                sender.receivers.append(stage)
                stage.senders += sender.tasks
        try:
            stages = list(TopologicalSorter(feeders).static_order())
        except CycleError as error:
            raise TopologyError(
                f"A lookup in {error.args[1][0].name!r} is given rows that came out of that step: "
                "look them up in a second table."
            ) from None
        for number, stage in enumerate(stages, 1):
            stage.name = f"{number}-{stage.name}"
        return stages

    def _stage_entered_by(self, step: Step, homes: dict[int, list[Stage]]) -> Stage | None:
        match step.operator:
            case Beginning():
                return self.first
            case Ending():
                return self.last
            case Stateful(is_single=is_single):
                return Stage(step.title.name, 1 if is_single else self._tasks)
        return None if step.host is None else homes[step.host][0]
