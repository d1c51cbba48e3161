"""Operator fingerprints, which reveal when two unnamed steps of one kind have been reordered.

A fingerprint digests the values of an operator's attributes, in order. For a function that is its
bytecode, the global and attribute names that it uses, and its constants, including its docstring.
Fingerprints are stored, so all of this must stay the same for the built-in operators.
"""

from collections.abc import Collection, Sequence, Set
from types import CodeType
from zlib import crc32

from rainband.flow.graph import Step
from rainband.flow.operators.endpoints import Read, Write

Fingerprint = Collection[int]
"""Digests of a step's code, of all the code that feeds it, and of its own files."""


def fingerprints_of(steps: Sequence[Step]) -> list[Fingerprint]:
    inherited: list[set[int]] = []
    fingerprints: list[Fingerprint] = []
    for step in steps:
        # Adding or removing a panel must not change its table's fingerprint.
        code = [
            _stable_repr(value)
            for name, value in vars(step.operator).items()
            if name != "panel_queries"
        ]
        kind = step.title.name if isinstance(step.operator, Read) else step.title.kind
        inherited.append(
            {_digest([kind, *code])}.union(*(inherited[number] for number in step.inputs))
        )
        match step.operator:
            case Read(connector) | Write(connector):
                # A source's name distinguishes the downstream steps, but not the source itself.
                digests = {_digest(code)} if isinstance(step.operator, Read) else inherited[-1]
                fingerprints.append(
                    sorted(digests.union(_digest(str(path)) for path in connector.local_files()))
                )
            case _:
                fingerprints.append(sorted(inherited[-1]))
    return fingerprints


def continuity(
    before: tuple[Fingerprint, Fingerprint], now: tuple[Fingerprint, Fingerprint]
) -> int:
    """Return more than 0 if two steps seem to be in the same order, or less than 0 if swapped."""
    (first_then, second_then), (first, second) = _differences(*before), _differences(*now)
    if first == first_then or second == second_then:
        return 1
    unchanged = len(first & first_then) + len(second & second_then)
    return unchanged - len(first & second_then) - len(second & first_then)


def _differences(one: Fingerprint, other: Fingerprint) -> tuple[set[int], set[int]]:
    return set(one).difference(other), set(other).difference(one)


def _digest(value: object) -> int:
    return crc32(ascii(value).encode())


def _stable_repr(value: object) -> str:
    """Return a text for the value that is the same in every process."""
    code = getattr(value, "__code__", value)
    if isinstance(code, CodeType):
        return repr((code.co_code, code.co_names, *map(_stable_repr, code.co_consts)))
    if hasattr(value, "__dataclass_fields__"):
        return repr(list(map(_stable_repr, vars(value).values())))
    text = repr(sorted(map(repr, value)) if isinstance(value, Set) else value)
    return "" if " at 0x" in text else text
