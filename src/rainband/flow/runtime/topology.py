"""A flow as the topology that the engines run."""

from rainband.core.component import Spec
from rainband.core.settings import FRAME_SIZE, PANELS, TIMEOUT
from rainband.core.topology import Topology
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.runtime.coordinator import FlowCoordinator
from rainband.flow.runtime.stage import StageBolt

ENGINE_CONFIG = {FRAME_SIZE: 1, TIMEOUT: 6 * 3600}
"""A part travels at once, and alone. The coordinator has its own, shorter, patience."""


def make_topology(context: RuntimeContext) -> type[Topology]:
    plan = context.plan
    spout: type[FlowCoordinator] = type(
        "Coordinator", (FlowCoordinator,), {"functions": list(plan.functions)}
    )
    specs: dict[str, Spec] = {"coordinator": spout.spec(args=[context])}
    for stage in plan.stages:
        upstream = [specs[each.name] for each in plan.stages if stage in each.receivers]
        inputs = upstream or [specs["coordinator"]]
        specs[stage.name] = StageBolt.spec(inputs=inputs, par=stage.tasks, args=[context, stage])
    return type(context.name, (Topology,), {**specs, "config": {PANELS: plan.panels}})
