"""Fits a flow to the place where it is to run."""

import secrets
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rainband.core.blueprint import Placement
from rainband.core.errors import TopologyError, UsageError
from rainband.core.places import Location, at, is_alias
from rainband.core.runtime.dead_letters import SHARED_FILE
from rainband.core.settings import DRAIN_TIME, Settings
from rainband.core.topology import Topology
from rainband.engines.local.relay import Rescalable
from rainband.engines.outline import Outlined, Outlining
from rainband.flow.graph import Graph
from rainband.flow.layout import Layout
from rainband.flow.operators.ends import Read, Write
from rainband.flow.outline import outline
from rainband.flow.runtime.journal import Journal
from rainband.flow.runtime.letters import LetterFile
from rainband.flow.runtime.manifest import adopt_state
from rainband.flow.runtime.publisher import Publisher
from rainband.flow.runtime.surroundings import Surroundings
from rainband.flow.runtime.topology import ENGINE_CONFIG, make_topology
from rainband.flow.source import LETTERS_KIND
from rainband.state import is_folder, open_store

_RUN = "flow.run"


class _Run(NamedTuple):
    """It travels to the workers in the config, so it holds only JSON values."""

    id: str
    state: str
    is_lasting: bool
    workers: int
    timeout_secs: float
    dead_letter_file: str | None
    is_rescaled: bool = False


class Launchable(Outlining, Rescalable):
    @abstractmethod
    def graph(self, config: Mapping[str, Any]) -> Graph: ...

    def configure(self, config: Mapping[str, Any], placement: Placement) -> dict[str, Any]:
        settings = Settings.read(config, f"Flow {self.name}")
        name, state, letters = secrets.token_hex(8), placement.state, placement.dead_letter_file
        if state and is_folder(state):
            state = str(Path(state).expanduser().absolute())
        run = _Run(
            id=name,
            state=str(Path(tempfile.gettempdir(), f"rainband-{name}")) if state is None else state,
            is_lasting=state is not None,
            workers=placement.workers,
            timeout_secs=settings.timeout_secs,
            dead_letter_file=str(letters) if letters else None,
        )
        config = {DRAIN_TIME: settings.timeout_secs, **config, **ENGINE_CONFIG, _RUN: run._asdict()}
        around = self._surroundings(config)
        with closing(around.open_store()) as store:  # Making one checks its name and its extra.
            if around.layout.needs_pickle:
                store.signer.check()
            if letters is None:
                store.check_for_cluster()
                _check_for_cluster(around.layout, placement)
        _check_files(around.layout, letters)
        return config

    def topology(self, config: Mapping[str, Any]) -> type[Topology]:
        if _RUN not in config:
            raise TopologyError(f"{self.name} is a flow: test it with rainband.testing.FlowDriver.")
        return make_topology(self._surroundings(config))

    @contextmanager
    def running(self, config: Mapping[str, Any]) -> Iterator[None]:
        try:
            yield
        finally:
            if not (run := _Run(**config[_RUN])).is_lasting:
                shutil.rmtree(run.state, ignore_errors=True)

    def input_files(self, config: Mapping[str, Any]) -> Sequence[Path]:
        """One with an absolute path is taken to be on a disk that the workers share."""
        inputs = _inputs(self._surroundings(config).layout)
        return [path for path in inputs if isinstance(path, Path) and not path.is_absolute()]

    def collect(self, config: Mapping[str, Any]) -> None:
        around = self._surroundings(config)
        with closing(around.open_store()) as store:
            store.acquire(around.run)
            attempt = store.next_attempt()
            state, committed = adopt_state(store, attempt, around), Journal(store).last.batch
            for step, write in around.layout.of_type(Write):
                if around.is_collected(write.sink):
                    publisher = Publisher.of(step, write.sink, store, state, around)
                    publisher.open(attempt)
                    with closing(publisher):
                        publisher.publish(attempt, committed)

    def outline(self, config: Mapping[str, Any]) -> list[Outlined]:
        return outline(self._surroundings(config).layout)

    def obstacle(self, config: Mapping[str, Any]) -> str | None:
        layout = self._surroundings(config).layout
        for step, read in layout.of_type(Read):
            if not (read.source.can_rewind or read.source.survives_restart):
                return (
                    f"The source {step.title.name!r} cannot be read again, so a restart could "
                    "lose some of its input."
                )
        for step, write in layout.of_type(Write):
            if write.sink.stays_in_process:
                return f"The sink {step.title.name!r} belongs to this process, not to a worker."
        return None

    def rescaled(self, config: Mapping[str, Any], workers: int) -> dict[str, Any]:
        run = _Run(**config[_RUN])
        run = run._replace(id=secrets.token_hex(8), workers=workers, is_rescaled=True)
        return {**config, _RUN: run._asdict()}

    def _surroundings(self, config: Mapping[str, Any]) -> Surroundings:
        run = _Run(**config[_RUN])
        letters, settings = run.dead_letter_file, Settings.read(config, f"Flow {self.name}")
        letter_file = letters or config.get(SHARED_FILE)
        return Surroundings(
            self.name,
            Layout(self.graph(config), settings.tasks or run.workers),
            replace(settings, timeout_secs=run.timeout_secs),
            run.id,
            partial(open_store, run.state, self.name, waits_for_disk=run.is_lasting),
            run.is_lasting,
            letter_sink=LetterFile(at(letter_file)) if letter_file else None,
            is_on_cluster=not letters,
            loses_frames=not letters,
            can_recover=run.is_lasting or run.workers > 1 or run.is_rescaled,
            is_rescaled=run.is_rescaled,
        )


def workers_in(config: Mapping[str, Any]) -> int:
    """For `Launchable.graph`. It changes when the job is rescaled."""
    return _Run(**config[_RUN]).workers


def _inputs(layout: Layout) -> list[Location]:
    return [path for _, read in layout.of_type(Read) for path in read.source.local_files()]


def _check_files(layout: Layout, letter_file: Location | None) -> None:
    inputs = _inputs(layout)
    outputs = [path for _, write in layout.of_type(Write) for path in write.sink.local_files()]
    if letter_file and all(read.source.kind != LETTERS_KIND for _, read in layout.of_type(Read)):
        outputs.append(letter_file)
    uses: dict[Location, str] = dict.fromkeys((path.resolve() for path in inputs), "is an input")
    for path in outputs:
        known = next((each for each in inputs if is_alias(each, path)), path)
        if use := uses.get(known.resolve()):
            raise UsageError(f"{path} {use}, and would be destroyed: write to another name.")
        uses[path.resolve()] = "has another step's output"


def _check_for_cluster(layout: Layout, placement: Placement) -> None:
    for _, read in layout.of_type(Read):
        read.source.check_for_cluster()
    for step, write in layout.of_type(Write):
        write.sink.check_for_cluster()
        if write.sink.is_local and (
            layout.is_endless or layout.outlives_input or not placement.is_awaited
        ):
            raise UsageError(
                f"{step.title} writes on this machine, so its rows come back only when the flow "
                "ends: submit a finite flow with --wait, or write to Kafka, Redis or HDFS."
            )
