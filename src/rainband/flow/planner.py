"""Divides a flow's steps into stages, each of which becomes one bolt.

The first stage decodes what the sources read. Each stateful step begins a stage of its own, and the
last stage has the sinks. A stateless step is chained into the stage that produces its input.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, TypeVar

from rainband.core.errors import TopologyError
from rainband.flow.graph import Graph, Step
from rainband.flow.operators.base import (
    ChangelogMode,
    Operator,
    PlanContext,
    Stateful,
    Turns,
    UsedColumns,
)
from rainband.flow.operators.endpoints import (
    InputOperator,
    OutputOperator,
    Prepare,
    Read,
    ReadCalls,
    Reply,
    SortAndPrepare,
    SourceTap,
    Write,
)
from rainband.flow.operators.joins import JoinOperator
from rainband.flow.operators.rows import KEY_GROUPS
from rainband.flow.operators.stateless import MergeStreams
from rainband.flow.operators.windows import WindowOperator
from rainband.flow.ordering import inputs_needing_sequence
from rainband.flow.time_inputs import TimePlan

Op = TypeVar("Op", bound=Operator)


class FlowPlan:
    """The physical plan of a flow. The constructor raises `TopologyError` if it cannot run."""

    def __init__(self, graph: Graph, tasks: int) -> None:
        graph = _with_taps(graph)
        self.settings, self.forgotten = graph.settings, graph.forgotten
        self.panels, self.migrations = graph.panels, graph.migrations
        self._tasks = min(tasks, KEY_GROUPS)
        self._consumers: dict[int, list[int]] = defaultdict(list)
        for step in graph.steps:
            for source in step.inputs:
                self._consumers[source].append(step.number)
        self.is_unbounded = any(
            isinstance(step.operator, Read) and step.operator.source.is_endless
            for step in graph.steps
        )
        self.time = TimePlan(graph)
        self._used_columns = _used_columns(graph.steps)
        self.steps: list[Step] = []
        for step in graph.steps:
            self.steps.append(self._specialize(step, graph))
        self._bypass_join_watermarks()
        self._check_ends()
        self._sort_before_preparing()
        self.dataframe_steps = _steps_wanting_dataframes(self.steps)
        """The steps that use the column types of their input, or pass them on to one that does."""
        self.first, self.last = Stage("read", self._tasks, Turns.WORKING), Stage("write", 1)
        self.stages = self._make_stages()
        sequenced_inputs = inputs_needing_sequence(self.steps, self._tasks)
        self.sequenced_steps = set(sequenced_inputs)
        self.branch_numbers = {
            consumer: number
            for consumers in sequenced_inputs.values()
            for number, consumer in enumerate(sorted(consumers) if len(consumers) > 1 else ())
        }
        """By (step, input), its index among the consumers of rows that have sequence numbers."""

    def of_type(self, kind: type[Op]) -> Iterator[tuple[Step, Op]]:
        return ((step, step.operator) for step in self.steps if isinstance(step.operator, kind))

    def input_columns(self, step: Step) -> UsedColumns:
        """Return the columns of the step's input that it, or a later step, may use."""
        return step.operator.input_columns(self._used_columns[step.number])

    def passes_dataframes(self, step: int) -> bool:
        """Return whether a later step would use the step's output as a frame."""
        return not self.dataframe_steps.isdisjoint(self._consumers[step])

    @property
    def functions(self) -> dict[str, Step]:
        return {calls.function: step for step, calls in self.of_type(ReadCalls)}

    @property
    def call_steps(self) -> set[str]:
        """The names of the steps that process calls, not input."""
        return {step.title.name for step in self.steps if step.input_mode is ChangelogMode.CALL}

    @property
    def outlives_input(self) -> bool:
        return any(calls.outlives_input for _, calls in self.of_type(ReadCalls))

    @property
    def step_adding_a_table(self) -> Step | None:
        """A step that saves a table's final rows as new records, so it can take them only once."""
        with_table: set[int] = set()
        for step in self.steps:
            operator, takes_table = step.operator, not with_table.isdisjoint(step.inputs)
            adds = isinstance(operator, Stateful) and not operator.accepts_updates
            if takes_table and adds and not step.is_transient:
                return step
            if takes_table or step.output_mode is ChangelogMode.FINAL:
                with_table.add(step.number)
        return None

    @property
    def rewritable_sinks(self) -> set[str]:
        """The sinks of windows, if all of those get only windows' rows, and can replace or upsert.

        When such a flow goes live after a backfill, it writes all its windows again.
        """
        some, only = set[int](), set[int]()
        for step in self.steps:
            is_window = isinstance(step.operator, WindowOperator)
            if is_window or not some.isdisjoint(step.inputs):
                some.add(step.number)
            if is_window or (step.inputs and only.issuperset(step.inputs)):
                only.add(step.number)
        writes = [(step, write.sink) for step, write in self.of_type(Write) if step.number in some]
        if all(
            step.number in only and (sink.can_replace or sink.is_keyed) for step, sink in writes
        ):
            return {step.title.name for step, _ in writes}
        return set()

    @property
    def needs_pickle(self) -> bool:
        operators = (step.operator for step in self.steps)
        return any(
            isinstance(operator, Stateful) and operator.needs_pickle for operator in operators
        )

    def _specialize(self, step: Step, graph: Graph) -> Step:
        modes = {self.steps[source].output_mode for source in step.inputs}
        if ChangelogMode.CALL in modes and (len(modes) > 1 or isinstance(step.operator, Write)):
            raise TopologyError(
                f"{step.title} has a function's stream, which only reply() can end."
            )
        input_mode = (
            ChangelogMode.UPDATES if ChangelogMode.UPDATES in modes else ChangelogMode.APPEND
        )
        input_mode = modes.pop() if len(modes) == 1 else input_mode
        consumers = [graph.steps[consumer].operator for consumer in self._consumers[step.number]]
        queries = [other.operator for other in graph.steps if other.host == step.number]
        is_call = input_mode is ChangelogMode.CALL
        is_unbounded, used = self.is_unbounded and not is_call, self._used_columns[step.number]
        operator = step.operator.specialize(
            PlanContext(is_unbounded, consumers, queries, is_call, used)
        )
        if type(operator) is Read and self._is_read_as_columns(step, operator, graph):
            from rainband.flow.columns.reading import ReadColumns  # Polars is slow to import.

            operator = ReadColumns(operator.source, used)
        if (
            input_mode is ChangelogMode.UPDATES
            and isinstance(operator, Stateful)
            and not operator.accepts_updates
        ):
            raise TopologyError(
                f"{step.title} would take each update of an unbounded aggregate as a new record: "
                "aggregate over windows first, or use top() or lookup()."
            )
        host = None if step.host is None else self.steps[step.host]
        if host and (
            host.input_mode is ChangelogMode.CALL
            or (host.is_transient and input_mode is ChangelogMode.APPEND)
        ):
            raise TopologyError(
                f"{step.title} queries {host.title.name!r}, which is empty until its whole input "
                "arrives: query a step that takes the source's records instead."
            )
        return replace(
            step,
            operator=operator,
            input_mode=input_mode,
            output_mode=operator.output_mode(input_mode),
        )

    def _is_read_as_columns(self, step: Step, read: Read, graph: Graph) -> bool:
        return read.source.schema is not None or self._feeds_column_step(step.number, graph)

    def _feeds_column_step(self, step: int, graph: Graph) -> bool:
        """Return whether a column step gets these records before any Python function does."""
        operators = ((number, graph.steps[number].operator) for number in self._consumers[step])
        return any(
            operator.needs_columns
            or (operator.passes_frames and self._feeds_column_step(number, graph))
            for number, operator in operators
        )

    def _bypass_join_watermarks(self) -> None:
        """Send both sides straight to a join that needs no watermarks, since nothing is late."""
        for step in self.steps:
            before = self.steps[step.inputs[0]] if len(step.inputs) == 1 else step
            if isinstance(step.operator, JoinOperator) and isinstance(
                before.operator, MergeStreams
            ):
                # The step stays on the left side, because it is part of stored fingerprints.
                left, right = before.inputs
                self.steps[before.number] = replace(before, inputs=(left,))
                self.steps[step.number] = replace(step, inputs=(before.number, right))

    def _sort_before_preparing(self) -> None:
        sequenced = inputs_needing_sequence(self.steps, self._tasks)
        columnar: set[int] = set()
        for step in self.steps:
            operator, has_columns = step.operator, not columnar.isdisjoint(step.inputs)
            if operator.gives_columns or (has_columns and operator.only_routes):
                columnar.add(step.number)
            elif (
                isinstance(operator, Prepare)
                and has_columns
                and operator.accepts_dataframes
                and step.number in sequenced
            ):
                self.steps[step.number] = replace(step, operator=SortAndPrepare(operator.sink))

    def _check_ends(self) -> None:
        if not any(self.of_type(Read)) or not any(self.of_type(OutputOperator)):
            raise TopologyError("A flow needs a source and a sink: call read(), and then write().")
        for function, step in self.functions.items():
            if sum(reply.function == function for _, reply in self.of_type(Reply)) != 1:
                raise TopologyError(f"{step.title} needs one reply() at the end of its stream.")

    def _make_stages(self) -> list[Stage]:
        """Return the stages, upstream first."""
        stages_by_step: dict[int, list[Stage]] = {}
        upstream: dict[Stage, dict[Stage, None]] = {self.first: {}, self.last: {self.first: None}}
        for step in self.steps:
            if (entered := self._stage_entered_by(step, stages_by_step)) is None:
                stages_by_step[step.number] = list(
                    {stage: None for n in step.inputs for stage in stages_by_step[n]}
                )
                for stage in stages_by_step[step.number]:
                    stage.steps.append(step)
                    stage.needs_source_records |= step.number in self.time.position_steps
                continue
            stages_by_step[step.number] = [entered]
            entered.entries.append(step)
            if entered is not self.last:
                upstream[self.last][entered] = None  # Any stage may have dead letters.
            if step.number in self.time.position_steps:
                entered.needs_source_records = True
            for number, source in enumerate(step.inputs):
                for stage in stages_by_step[source]:
                    stage.edges.append(StageEdge(source, step.number, number, entered))
                    upstream.setdefault(entered, {})[stage] = None
        for stage, senders in upstream.items():
            if stage.needs_source_records and stage is not self.first:
                senders[self.first] = None
            for sender in senders:
                sender.receivers.append(stage)
                stage.senders.append(sender)
        try:
            stages = list(TopologicalSorter(upstream).static_order())
        except CycleError as error:
            raise TopologyError(
                f"A lookup in {error.args[1][0].name!r} is given rows that came out of that step: "
                "look them up in a second table."
            ) from None
        for number, stage in enumerate(stages, 1):
            stage.name = f"{number}-{stage.name}"
        return stages

    def _stage_entered_by(self, step: Step, stages_by_step: dict[int, list[Stage]]) -> Stage | None:
        match step.operator:
            case InputOperator():
                return self.first
            case OutputOperator():
                return self.last
            case Stateful(is_single=is_single, turns=turns):
                return Stage(step.title.name, 1 if is_single else self._tasks, turns)
        return None if step.host is None else stages_by_step[step.host][0]


@dataclass(eq=False)
class Stage:
    name: str
    tasks: int
    turns: Turns = Turns.NONE
    entries: list[Step] = field(default_factory=list)
    """The steps that receive rows from other stages. A stateful step precedes its queries."""
    steps: list[Step] = field(default_factory=list)
    """The stateless steps that follow them, upstream first."""
    edges: list[StageEdge] = field(default_factory=list)
    receivers: list[Stage] = field(default_factory=list)
    senders: list[Stage] = field(default_factory=list)
    needs_source_records: bool = False


class StageEdge(NamedTuple):
    """Carries rows from the step `source` to an input of the step `target`, in another `stage`."""

    source: int
    target: int
    input: int
    stage: Stage


def _used_columns(steps: Sequence[Step]) -> list[UsedColumns]:
    """Return, by step, the columns of its output that later steps may use, or None for all."""
    used: list[UsedColumns] = [frozenset()] * len(steps)
    for step in reversed(steps):
        needed = step.operator.input_columns(used[step.number])
        for source in step.inputs:
            before = used[source]
            used[source] = None if needed is None or before is None else before | needed
    return used


def _steps_wanting_dataframes(steps: Sequence[Step]) -> set[int]:
    wanting: set[int] = set()
    feeding: set[int] = set()
    for step in reversed(steps):
        operator = step.operator
        if step.number in feeding if operator.only_routes else operator.accepts_dataframes:
            wanting.add(step.number)
            feeding.update(step.inputs)
    return wanting


def _with_taps(graph: Graph) -> Graph:
    """Connect each sink that archives raw input directly to its source. See `Sink.tapping`."""
    tapped = copy(graph)
    tapped.steps = steps = list(graph.steps)
    for write in graph.steps:
        if isinstance(write.operator, Write):
            prepare = steps[write.inputs[0]]
            read = steps[prepare.inputs[0]]
            while read.gives_event_time and read.inputs:
                read = steps[read.inputs[0]]
            match read.operator, prepare.operator:
                case Read(source), Prepare(original) if sink := original.tapping(source):
                    steps[prepare.number] = replace(
                        prepare, operator=SourceTap(read.number, sink), inputs=()
                    )
                    steps[write.number] = replace(write, operator=Write(sink))
    return tapped
