"""Tells steps of one kind apart by what feeds them, to notice when two have changed places."""

from collections.abc import Sequence
from types import CodeType
from zlib import crc32

from rainband.flow.graph import Step
from rainband.flow.operators.ends import Read, Write


def likenesses(steps: Sequence[Step]) -> list[int]:
    """One for each step. It changes with the code, so only an equal one means anything."""
    found: list[int] = []
    for step in steps:
        traits = [step.title.kind, *(found[each] for each in step.inputs)]
        match step.operator:
            case Read(end) | Write(end):
                traits += map(str, end.local_files())
        # A panel may come or go without making its table another.
        traits += (_gist(each) for name, each in vars(step.operator).items() if name != "onlookers")
        found.append(crc32(ascii(traits).encode()))
    return found


def _gist(value: object) -> str:
    code = getattr(value, "__code__", value)
    if isinstance(code, CodeType):
        constants = (_gist(each) if isinstance(each, CodeType) else each for each in code.co_consts)
        return repr((code.co_code, code.co_names, *constants))
    if hasattr(value, "__dataclass_fields__"):
        return repr(list(map(_gist, vars(value).values())))
    text = repr(value)
    return "" if " at 0x" in text else text
