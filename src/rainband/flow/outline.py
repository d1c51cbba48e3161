"""Names a flow's stages after their steps, and joins them as their records flow."""

from collections.abc import Iterable

from rainband.engines.outline import Outlined
from rainband.flow.graph import Step
from rainband.flow.layout import Layout, Stage
from rainband.flow.operators.base import Nature
from rainband.flow.operators.ends import Read

_MOST_NAMED = 2


def outline(layout: Layout) -> list[Outlined]:
    """The steps of calls are left out, and so is a stage that has no others."""
    sources = _titles(step for step, _ in layout.of_type(Read))
    outlined = [Outlined("coordinator", _joined(sources, "sources"), True, [], sources)]
    names: dict[Stage, str] = {}
    for stage in layout.stages:
        if not (steps := _steps_of(stage, layout)) and stage not in (layout.first, layout.last):
            continue
        if stage is layout.first:
            chosen = {step.title.name for step in stage.steps if step.title.is_chosen}
            name = min(steps, key=lambda each: each not in chosen, default="decode")
        else:
            name = _joined(steps, "outputs") if stage is layout.last else steps[0]
        while any(each.name == name for each in outlined):
            name += "′"
        inputs = [names[each] for each in names if _feeds(each, stage, layout)]
        inputs += [outlined[0].name] * (stage is layout.first)
        if steps or stage is layout.first:
            names[stage] = name
            outlined.append(Outlined(stage.name, name, False, inputs, steps))
    return outlined


def _steps_of(stage: Stage, layout: Layout) -> list[str]:
    """A helper has the title of the step that it serves, which is listed only where it runs."""
    entered = {step.title for each in layout.stages for step in each.entries}
    own = (step for step in stage.steps if step.title not in entered and step.title.kind != "merge")
    return _titles([*(() if stage is layout.first else stage.entries), *own])


def _titles(steps: Iterable[Step]) -> list[str]:
    return list({step.title.name: None for step in steps if step.takes is not Nature.CALL})


def _joined(names: list[str], otherwise: str) -> str:
    return " + ".join(names) if 0 < len(names) <= _MOST_NAMED else otherwise


def _feeds(sender: Stage, receiver: Stage, layout: Layout) -> bool:
    return any(
        each.stage is receiver and layout.steps[each.target].takes is not Nature.CALL
        for each in sender.exits
    )
