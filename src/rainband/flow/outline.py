"""A flow as its user declared it: each helper step counts as part of the step that it serves."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rainband.engines.outline import OutlineNode
from rainband.flow.graph import Step
from rainband.flow.operators.base import ChangelogMode
from rainband.flow.operators.endpoints import Read, ReadCalls, SourceTap, Write
from rainband.flow.planner import FlowPlan, Stage

COORDINATOR = "coordinator"
"""The name of a flow's spout."""


class StepOutput(NamedTuple):
    """Rows that leave one of the user's steps."""

    sender: str
    receivers: list[str]


def shown_names(plan: FlowPlan) -> dict[str, str]:
    """Return, by the name in each step's title, the name under which its metrics are shown."""
    names, functions = dict[str, str](), _functions_by_step(plan)
    for step in plan.steps:
        name, kind, is_user_named, _ = step.title
        if step.number in functions and not is_user_named:
            names[name] = functions[step.number]
        elif kind == "side":  # Of a branch.
            names[name] = names[plan.steps[step.inputs[0]].title.name]
        else:
            names[name] = name if kind == "panel" else name.partition(".")[0]
    return names


def step_outputs(plan: FlowPlan) -> dict[int, StepOutput]:
    """Return, by number, the steps whose rows go to another of the user's steps."""
    names, outputs = shown_names(plan), dict[int, StepOutput]()
    for step in _input_steps(plan):
        for number in _inputs_of(step):
            sender, receiver = names[plan.steps[number].title.name], names[step.title.name]
            if sender != receiver:
                receivers = outputs.setdefault(number, StepOutput(sender, [])).receivers
                receivers += [] if receiver in receivers else [receiver]
    return outputs


def outline_steps(plan: FlowPlan) -> list[OutlineNode]:
    names, groups = shown_names(plan), defaultdict[str, list[Step]](list)
    for step in _input_steps(plan):
        groups[names[step.title.name]].append(step)
    nodes = []
    for name, steps in groups.items():
        feeding = (n for step in steps for n in (step.host, *_inputs_of(step)) if n is not None)
        inputs = dict.fromkeys(names[plan.steps[number].title.name] for number in feeding)
        inputs.pop(name, None)
        is_source = isinstance(steps[0].operator, Read)
        is_sink = isinstance(steps[-1].operator, Write)
        main = steps[0] if is_source or steps[-1].title.kind == "side" else steps[-1]
        kind = "source" if is_source else "sink" if is_sink else main.title.kind
        components = [COORDINATOR] * is_source + [stage.name for stage in _stages_of(steps, plan)]
        sharing = [stage.name for stage in _stages_of([main], plan)]
        nodes.append(OutlineNode(name, is_source, list(inputs), components, kind, sharing))
    return nodes


def _functions_by_step(plan: FlowPlan) -> dict[int, str]:
    """Return, for each step that answers calls, "function.NAME" or "panel.NAME.ask"."""
    functions: dict[int, str] = {}
    for step in plan.steps:
        if isinstance(calls := step.operator, ReadCalls):
            is_panel = step.title.kind == "panel"
            functions[step.number] = step.title.name if is_panel else f"function.{calls.function}"
        elif step.inputs and step.inputs[0] in functions:
            functions[step.number] = functions[step.inputs[0]]
    return functions


def _stages_of(steps: list[Step], plan: FlowPlan) -> Iterator[Stage]:
    numbers = {step.number for step in steps}
    return (
        stage
        for stage in plan.stages
        if any(step.number in numbers for step in (*stage.entries, *stage.steps))
    )


def _input_steps(plan: FlowPlan) -> Iterator[Step]:
    """Yield the steps that process the flow's input, and not its calls."""
    return (
        step for step in plan.steps if ChangelogMode.CALL not in (step.input_mode, step.output_mode)
    )


def _inputs_of(step: Step) -> tuple[int, ...]:
    return (step.operator.read,) if isinstance(step.operator, SourceTap) else step.inputs
