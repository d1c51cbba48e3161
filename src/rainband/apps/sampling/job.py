"""The topology of `rainband sample`. Each worker builds it again, from the command's options."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from rainband import Topology
from rainband.apps.process import tune_process
from rainband.apps.sampling.bolts import Coordinator, Site
from rainband.apps.sampling.options import NAME
from rainband.apps.sampling.questions import SOURCES, Answer, Question
from rainband.apps.sampling.reading import reader_of
from rainband.apps.sampling.run import Run
from rainband.apps.sampling.spout import Source
from rainband.core.blueprint import Blueprint, Placement
from rainband.core.panel import Panel
from rainband.core.settings import PANELS
from rainband.flow.sampling.views import ESTIMATE_TITLE, EVERY_SECS

_MOST_SPOUTS = 8


class Sampling(Blueprint):
    """Its config is that of a `Run`."""

    name = NAME

    def topology(self, config: Mapping[str, Any]) -> type[Topology]:
        run, name = Run.of(config), config.get("topology.name", NAME)
        tune_process(is_live=run.is_endless)
        panels = [
            Panel("estimate", ESTIMATE_TITLE, "counter", f"{name}.panel.estimate", EVERY_SECS),
            Panel("rows", "Sample", "table", f"{name}.panel.rows", EVERY_SECS),
        ][: None if run.options.shows else 0]
        functions = [name, *(each.function for each in panels)]

        sources = Source.spec(SOURCES, par=min(len(run.inputs), _MOST_SPOUTS))
        sites = Site.spec("sites", [sources], par=run.options.sites)
        orders = [sources["withdrawals"], sources["clock"]]
        coordinators = Coordinator.spec("coordinators", [sites, *orders], run.options.coordinators)
        questions = [Question.spec(function) for function in functions]
        specs = [sources, sites, coordinators, *questions, Answer.spec("answers", questions)]
        members = {str(each.name): each for each in specs}
        return type(NAME, (Topology,), {"config": {PANELS: panels}, **members})

    def configure(self, config: Mapping[str, Any], placement: Placement) -> dict[str, Any]:
        return dict(config)

    def running(self, config: Mapping[str, Any]) -> AbstractContextManager[None]:
        return nullcontext()

    def input_files(self, config: Mapping[str, Any]) -> Sequence[Path]:
        run = Run.of(config)
        sources = (reader_of(each, run.options).source for each in run.inputs)
        files = (path for each in sources for path in each.local_files())
        return [path for path in files if isinstance(path, Path) and not path.is_absolute()]

    def collect(self, config: Mapping[str, Any]) -> None:
        """The command reads the sample from the memory, whichever engine has filled it."""


sampling = Sampling()
