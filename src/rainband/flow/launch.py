"""Connects a flow to the engines: configures and checks a run, and outlines it for monitoring."""

import logging
import secrets
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rainband.core.component import Spec
from rainband.core.errors import TopologyError, UsageError
from rainband.core.runtime.dead_letters import DEAD_LETTERS_URL
from rainband.core.settings import DRAIN_TIME, FRAME_SIZE, PANELS, TIMEOUT, RuntimeSettings
from rainband.core.terminal import count_of
from rainband.core.topology import Placement, Topology
from rainband.engines.local.runner import Rescalable
from rainband.engines.outline import OutlineNode, OutlineProvider
from rainband.flow.graph import Graph
from rainband.flow.operators.endpoints import Read, Write
from rainband.flow.outline import COORDINATOR, outline_steps
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.checkpoints import CheckpointLog
from rainband.flow.runtime.committer import SinkCommitter
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.runtime.coordinator import FlowCoordinator
from rainband.flow.runtime.manifest import adopt_state, new_state_id
from rainband.flow.runtime.sinks import DeadLetterFileSink
from rainband.flow.runtime.stage_bolt import StageBolt
from rainband.flow.source import DEAD_LETTERS_KIND
from rainband.fs import Location, is_alias, parse_location
from rainband.fs.leftovers import folder_of_run
from rainband.fs.temporary import temporary_path
from rainband.state import is_folder, open_store

log = logging.getLogger(__name__)

_RUN_KEY = "flow.run"


class _RunConfig(NamedTuple):
    """One run's options. They travel to the workers in the config, so they are JSON values."""

    id: str
    state: str
    is_durable: bool
    workers: int
    timeout_secs: float
    dead_letter_file: str | None
    is_rescaled: bool = False


class Launchable(OutlineProvider, Rescalable):
    """Anything that can build a flow's graph from a config. Each worker builds it again."""

    @abstractmethod
    def graph(self, config: Mapping[str, Any]) -> Graph: ...

    def configure(self, config: Mapping[str, Any], placement: Placement) -> dict[str, Any]:
        settings = RuntimeSettings.read(config, f"Flow {self.name}")
        run_id, state = secrets.token_hex(8), placement.state
        # Only the embedded engine has a local file of dead letters.
        file = placement.dead_letter_file
        local_file = parse_location(file) if file else None
        if state and is_folder(state):
            state = str(Path(state).expanduser().absolute())
        run = _RunConfig(
            id=run_id,
            state=str(temporary_path(run_id)) if state is None else state,
            is_durable=state is not None,
            workers=placement.workers,
            timeout_secs=settings.timeout_secs,
            dead_letter_file=str(local_file) if local_file else None,
        )
        config = {
            DRAIN_TIME: settings.timeout_secs,
            **config,
            **ENGINE_CONFIG,
            _RUN_KEY: run._asdict(),
        }
        context = self._context(config)
        with closing(context.open_store()) as store:  # Opening checks the URL and the extra.
            if context.plan.needs_pickle:
                store.signer.check()
            if local_file is None:
                store.check_for_cluster()
                _check_for_cluster(context.plan, placement)
        _check_files(context.plan, local_file)
        return config

    def topology(self, config: Mapping[str, Any]) -> type[Topology]:
        if _RUN_KEY not in config:
            raise TopologyError(f"{self.name} is a flow: test it with rainband.testing.FlowDriver.")
        return make_topology(self._context(config))

    @contextmanager
    def running(self, config: Mapping[str, Any]) -> Iterator[None]:
        run = _RunConfig(**config[_RUN_KEY])
        if run.is_durable:
            yield
            return
        context = self._context(config)
        hidden = f".*.{new_state_id(context)}-*"  # A sink's hidden files have its `Writing.id`.
        with folder_of_run(Path(run.state), _outputs(context.plan), hidden):
            yield

    def is_bounded(self, config: Mapping[str, Any]) -> bool:
        return not self._context(config).plan.is_unbounded

    def input_files(self, config: Mapping[str, Any]) -> Sequence[Path]:
        """Return the files to ship. An absolute path is assumed to be on a shared disk."""
        inputs = _inputs(self._context(config).plan)
        return [path for path in inputs if isinstance(path, Path) and not path.is_absolute()]

    def collect(self, config: Mapping[str, Any]) -> None:
        """Publish to the local sinks the rows that a run on a cluster left in the store."""
        context = self._context(config)
        with closing(context.open_store()) as store:
            store.acquire(context.run)
            epoch = store.next_epoch()
            state_id = adopt_state(store, epoch, context)
            committed = CheckpointLog(store).last.batch
            file = config.get(DEAD_LETTERS_URL) or f"{self.name}.dead-letters.jsonl"
            file_sink = DeadLetterFileSink(parse_location(file))
            dead_letters = SinkCommitter.of_dead_letters(file_sink, store, state_id)
            dead_letters.open(epoch)
            dead_letters.publish(epoch, committed)
            before = dead_letters.rows
            for step, write in context.plan.of_type(Write):
                if context.is_collected(write.sink):
                    committer = SinkCommitter.of(
                        step, write.sink, store, state_id, context, dead_letters
                    )
                    committer.open(epoch)
                    with closing(committer):
                        committer.publish(epoch, committed)
            if count := dead_letters.rows - before:
                log.warning("%s went to the dead letters: %s", count_of(count, "record"), file)

    def outline(self, config: Mapping[str, Any]) -> list[OutlineNode]:
        return outline_steps(self._context(config).plan)

    def rescale_blocker(self, config: Mapping[str, Any]) -> str | None:
        plan = self._context(config).plan
        for step, read in plan.of_type(Read):
            if not (read.source.can_rewind or read.source.survives_restart):
                return (
                    f"The source {step.title.name!r} cannot be read again, so a restart could "
                    "lose some of its input."
                )
        for step, write in plan.of_type(Write):
            if write.sink.stays_in_process:
                return f"The sink {step.title.name!r} belongs to this process, not to a worker."
        return None

    def rescaled(self, config: Mapping[str, Any], workers: int) -> dict[str, Any]:
        run = _RunConfig(**config[_RUN_KEY])
        run = run._replace(id=secrets.token_hex(8), workers=workers, is_rescaled=True)
        return {**config, _RUN_KEY: run._asdict()}

    def _context(self, config: Mapping[str, Any]) -> RuntimeContext:
        run = _RunConfig(**config[_RUN_KEY])
        settings = RuntimeSettings.read(config, f"Flow {self.name}")
        is_on_cluster = not run.dead_letter_file
        file = run.dead_letter_file or config.get(DEAD_LETTERS_URL)
        return RuntimeContext(
            self.name,
            FlowPlan(self.graph(config), settings.tasks or run.workers),
            replace(settings, timeout_secs=run.timeout_secs),
            run.id,
            partial(open_store, run.state, self.name, waits_for_disk=run.is_durable),
            run.is_durable,
            dead_letter_sink=DeadLetterFileSink(parse_location(file)) if file else None,
            is_on_cluster=is_on_cluster,
            loses_frames=is_on_cluster,
            can_recover=run.is_durable or run.workers > 1 or run.is_rescaled,
            is_rescaled=run.is_rescaled,
        )


def workers_in(config: Mapping[str, Any]) -> int:
    """Return the number of workers, for `Launchable.graph`. A rescale changes it."""
    return _RunConfig(**config[_RUN_KEY]).workers


def _inputs(plan: FlowPlan) -> list[Location]:
    return [path for _, read in plan.of_type(Read) for path in read.source.local_files()]


def _outputs(plan: FlowPlan) -> list[Location]:
    return [path for _, write in plan.of_type(Write) for path in write.sink.local_files()]


def _check_files(plan: FlowPlan, dead_letter_file: Location | None) -> None:
    inputs, outputs = _inputs(plan), _outputs(plan)
    if dead_letter_file and all(
        read.source.kind != DEAD_LETTERS_KIND for _, read in plan.of_type(Read)
    ):
        outputs.append(dead_letter_file)
    uses: dict[Location, str] = dict.fromkeys((path.resolve() for path in inputs), "is an input")
    for path in outputs:
        known = next((input_path for input_path in inputs if is_alias(input_path, path)), path)
        if use := uses.get(known.resolve()):
            raise UsageError(f"{path} {use}, and would be destroyed: write to another name.")
        uses[path.resolve()] = "has another step's output"


def _check_for_cluster(plan: FlowPlan, placement: Placement) -> None:
    for _, read in plan.of_type(Read):
        read.source.check_for_cluster()
    for step, write in plan.of_type(Write):
        write.sink.check_for_cluster()
        if write.sink.is_local and (
            plan.is_unbounded or plan.outlives_input or not placement.is_awaited
        ):
            raise UsageError(
                f"{step.title} writes on this machine, so its rows are fetched only when the flow "
                "ends: submit a bounded flow with --wait, or write to a server or a URL."
            )


ENGINE_CONFIG = {FRAME_SIZE: 1, TIMEOUT: 6 * 3600}
"""Each part is sent at once, in its own frame. The coordinator has its own, shorter, timeout."""


def make_topology(context: RuntimeContext) -> type[Topology]:
    plan = context.plan
    spout: type[FlowCoordinator] = type(
        "Coordinator", (FlowCoordinator,), {"functions": list(plan.functions)}
    )
    specs: dict[str, Spec] = {COORDINATOR: spout.spec(args=[context])}
    for stage in plan.stages:
        upstream = [specs[sender.name] for sender in plan.stages if stage in sender.receivers]
        inputs = upstream or [specs[COORDINATOR]]
        specs[stage.name] = StageBolt.spec(inputs=inputs, par=stage.tasks, args=[context, stage])
    return type(context.name, (Topology,), {**specs, "config": {PANELS: plan.panels}})
