"""The topology of `rainband sample`. Each worker builds it again, from the command's options."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from rainband import Topology
from rainband.apps.process import tune_process
from rainband.apps.sampling.bolts import SOURCES, CoordinatorBolt, QueryBolt, QuerySpout, SiteBolt
from rainband.apps.sampling.options import NAME
from rainband.apps.sampling.readers import create_reader
from rainband.apps.sampling.run import SampleRun
from rainband.apps.sampling.spout import SourceSpout
from rainband.core.settings import PANELS, Panel
from rainband.core.topology import Placement, TopologyFactory
from rainband.flow.sampling.views import ESTIMATE_TITLE, EVERY_SECS

_MAX_SPOUTS = 8


class SampleJob(TopologyFactory):
    """Its config is that of a `SampleRun`."""

    name = NAME

    def topology(self, config: Mapping[str, Any]) -> type[Topology]:
        run, name = SampleRun.of(config), config.get("topology.name", NAME)
        tune_process(is_live=run.is_endless)
        panels = [
            Panel("estimate", ESTIMATE_TITLE, "counter", f"{name}.panel.estimate", EVERY_SECS),
            Panel("rows", "Sample", "table", f"{name}.panel.rows", EVERY_SECS),
        ][: None if run.options.shows else 0]
        functions = [name, *(each.function for each in panels)]

        sources = SourceSpout.spec(SOURCES, par=min(len(run.inputs), _MAX_SPOUTS))
        sites = SiteBolt.spec("sites", [sources], par=run.options.sites)
        orders = [sources["withdrawals"], sources["clock"]]
        coordinators = CoordinatorBolt.spec(
            "coordinators", [sites, *orders], run.options.coordinators
        )
        questions = [QuerySpout.spec(function) for function in functions]
        specs = [sources, sites, coordinators, *questions, QueryBolt.spec("answers", questions)]
        members = {str(each.name): each for each in specs}
        return type(NAME, (Topology,), {"config": {PANELS: panels}, **members})

    def configure(self, config: Mapping[str, Any], placement: Placement) -> dict[str, Any]:
        return dict(config)

    def running(self, config: Mapping[str, Any]) -> AbstractContextManager[None]:
        return nullcontext()

    def input_files(self, config: Mapping[str, Any]) -> Sequence[Path]:
        run = SampleRun.of(config)
        sources = (create_reader(each, run.options).source for each in run.inputs)
        files = (path for each in sources for path in each.local_files())
        return [path for path in files if isinstance(path, Path) and not path.is_absolute()]

    def collect(self, config: Mapping[str, Any]) -> None:
        """The command reads the sample from the memory, whichever engine has filled it."""


sampling = SampleJob()
