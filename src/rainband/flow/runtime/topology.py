"""A flow as the topology that the engines run."""

from rainband.core.settings import FRAME_SIZE, PANELS, TIMEOUT
from rainband.core.topology import Spec, Topology
from rainband.flow.runtime.bolt import StageBolt
from rainband.flow.runtime.coordinator import Coordinator
from rainband.flow.runtime.surroundings import Surroundings

ENGINE_CONFIG = {FRAME_SIZE: 1, TIMEOUT: 6 * 3600}
"""A part travels at once, and alone. The coordinator has its own, shorter, patience."""


def make_topology(around: Surroundings) -> type[Topology]:
    layout = around.layout
    spout: type[Coordinator] = type(
        "Coordinator", (Coordinator,), {"functions": list(layout.functions)}
    )
    specs: dict[str, Spec] = {"coordinator": spout.spec(args=[around])}
    for stage in layout.stages:
        feeders = [specs[each.name] for each in layout.stages if stage in each.receivers]
        inputs = feeders or [specs["coordinator"]]
        specs[stage.name] = StageBolt.spec(inputs=inputs, par=stage.tasks, args=[around, stage])
    return type(around.name, (Topology,), {**specs, "config": {PANELS: layout.panels}})
