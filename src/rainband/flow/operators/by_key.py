"""Groups and sorts whole lists by key."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from rainband.flow.operators.keys import sort_key

T = TypeVar("T")


def grouped(keys: Iterable[Any], items: Iterable[T]) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = defaultdict(list)
    deque(map(list.append, map(groups.__getitem__, keys), items), maxlen=0)  # A loop, but in C.
    return groups


def sorted_by_key(items: Collection[Any], key_of: Callable[[Any], Any] | None = None) -> list[Any]:
    """Sort as `sort_key` does. Keys that Python can compare do without it, which is far quicker."""
    try:
        return sorted(items, key=key_of)
    except TypeError:
        return sorted(items, key=lambda item: sort_key(key_of(item) if key_of else item))
