"""Finds where rows must carry their places. That costs time, and most flows need it nowhere."""

from collections.abc import Sequence

from rainband.flow.graph import Step
from rainband.flow.operators.base import Stateful, Stateless
from rainband.flow.operators.ends import Beginning, Ending


def turns_that_need_places(steps: Sequence[Step], tasks: int) -> dict[int, list[tuple[int, int]]]:
    """By the step that makes the rows, each (step, input) that needs their places."""
    arrive_in_order = _find_what_stays_in_order(steps, tasks)
    matters: set[int] = set()
    turns: dict[int, list[tuple[int, int]]] = {}
    for step in reversed(steps):
        operator = step.operator
        if isinstance(operator, Stateful):
            minds_order = operator.minds_order
        else:
            minds_order = isinstance(operator, Ending) or step.number in matters
        if not minds_order:
            continue
        matters.update(step.inputs)
        sorts = len(step.inputs) > 1 or not isinstance(operator, Stateless)
        if step.number in turns or (sorts and step.number not in arrive_in_order):
            for number, source in enumerate(step.inputs):
                turns.setdefault(source, []).append((step.number, number))
    return turns


def _find_what_stays_in_order(steps: Sequence[Step], tasks: int) -> set[int]:
    """The steps whose input, in any one batch, is a single list from a single task."""
    arrive_whole: set[int] = set()
    leave_whole: set[int] = set()
    sources: dict[int, list[int]] = {}  # For the steps that no stateful one comes before.
    for step in steps:
        if isinstance(step.operator, Beginning):
            sources[step.number] = [step.number]
        elif isinstance(step.operator, Stateless) and sources.keys() >= set(step.inputs):
            own = [source for each in step.inputs for source in sources[each]]
            if len(set(own)) == len(own):  # A batch has the records of only one source.
                sources[step.number] = own
        if step.number in sources or (len(step.inputs) == 1 and step.inputs[0] in leave_whole):
            arrive_whole.add(step.number)
        keeper = steps[step.number if step.host is None else step.host].operator
        if isinstance(keeper, Stateful):
            if keeper.is_single or tasks == 1:
                leave_whole.add(step.number)
        elif step.number in arrive_whole:
            leave_whole.add(step.number)
    return arrive_whole
