"""Compiles a flow's plan into the topology that the engines run."""

from rainband.core.component import Spec
from rainband.core.settings import FRAME_SIZE, PANELS, TIMEOUT
from rainband.core.topology import Topology
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.runtime.coordinator import FlowCoordinator
from rainband.flow.runtime.stage import StageBolt

ENGINE_CONFIG = {FRAME_SIZE: 1, TIMEOUT: 6 * 3600}
"""Each part is sent at once, in its own frame. The coordinator has its own, shorter, timeout."""


def make_topology(context: RuntimeContext) -> type[Topology]:
    plan = context.plan
    spout: type[FlowCoordinator] = type(
        "Coordinator", (FlowCoordinator,), {"functions": list(plan.functions)}
    )
    specs: dict[str, Spec] = {"coordinator": spout.spec(args=[context])}
    for stage in plan.stages:
        upstream = [specs[sender.name] for sender in plan.stages if stage in sender.receivers]
        inputs = upstream or [specs["coordinator"]]
        specs[stage.name] = StageBolt.spec(inputs=inputs, par=stage.tasks, args=[context, stage])
    return type(context.name, (Topology,), {**specs, "config": {PANELS: plan.panels}})
