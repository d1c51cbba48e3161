"""Copies of plain data, made without the codec if it is a scalar or a container of scalars."""

from collections.abc import Callable, Iterable
from typing import Any

from rainband.state import plain

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


def are_scalars(values: Iterable[Any]) -> bool:
    return _SCALARS.issuperset(map(type, values))


def copied(value: Any) -> Any:
    if (kind := type(value)) in (tuple, list, set) and are_scalars(value):
        return kind(value)
    return plain.copy(value)


def snapshot(value: Any) -> Callable[[], Any]:
    """Return a function that returns the value as it is now, even if it is changed later."""
    if (kind := type(value)) in (tuple, list, set) and are_scalars(value):
        items = tuple(value)
        return lambda: kind(items)
    return plain.snapshot(value)
