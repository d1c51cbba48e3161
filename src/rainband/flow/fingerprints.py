"""Tells steps of one kind apart by what feeds them, to notice when two have changed places."""

from collections.abc import Collection, Sequence, Set
from types import CodeType
from zlib import crc32

from rainband.flow.graph import Step
from rainband.flow.operators.endpoints import Read, Write

Fingerprint = Collection[int]
"""Digests of a step's code, of all the code that feeds it, and of its own files."""


def fingerprints_of(steps: Sequence[Step]) -> list[Fingerprint]:
    inherited: list[set[int]] = []
    found: list[Fingerprint] = []
    for step in steps:
        # A panel may come or go without making its table another.
        code = [
            _stable_repr(each)
            for name, each in vars(step.operator).items()
            if name != "panel_queries"
        ]
        kind = step.title.name if isinstance(step.operator, Read) else step.title.kind
        inherited.append({_digest([kind, *code])}.union(*(inherited[it] for it in step.inputs)))
        match step.operator:
            case Read(end) | Write(end):
                # A source's name tells what follows it apart, but says nothing of the source.
                own = {_digest(code)} if isinstance(step.operator, Read) else inherited[-1]
                found.append(sorted(own.union(_digest(str(it)) for it in end.local_files())))
            case _:
                found.append(sorted(inherited[-1]))
    return found


def continuity(
    before: tuple[Fingerprint, Fingerprint], now: tuple[Fingerprint, Fingerprint]
) -> int:
    """Above 0 if two steps seem to have kept their places, and below 0 if they have swapped."""
    (first_then, second_then), (first, second) = _differences(*before), _differences(*now)
    if first == first_then or second == second_then:
        return 1
    kept = len(first & first_then) + len(second & second_then)
    return kept - len(first & second_then) - len(second & first_then)


def _differences(one: Fingerprint, other: Fingerprint) -> tuple[set[int], set[int]]:
    return set(one).difference(other), set(other).difference(one)


def _digest(value: object) -> int:
    return crc32(ascii(value).encode())


def _stable_repr(value: object) -> str:
    """The same in every process."""
    code = getattr(value, "__code__", value)
    if isinstance(code, CodeType):
        return repr((code.co_code, code.co_names, *map(_stable_repr, code.co_consts)))
    if hasattr(value, "__dataclass_fields__"):
        return repr(list(map(_stable_repr, vars(value).values())))
    text = repr(sorted(map(repr, value)) if isinstance(value, Set) else value)
    return "" if " at 0x" in text else text
