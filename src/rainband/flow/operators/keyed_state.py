"""Keyed state with several items for each key, and changes to many keys at once."""

from collections.abc import Callable
from typing import Any

from rainband.flow.operators.base import KeyedState

BY_FIRST_FIELD = "[0]"
"""Ends the name of a part whose keys are tuples, of which the first field decides the task."""
OF_EVERY_TASK = ()
"""In such a part, the key of a value that is the same in all tasks."""
_ABSENT = object()


def restore_items(restore: Callable[[str], KeyedState], part: str) -> KeyedState:
    """Restore a part whose keys are tuples that begin with a record's key.

    A checkpoint then saves only the items that changed, however many the record's key has.
    """
    return restore(part + BY_FIRST_FIELD)


def put_all(state: KeyedState, items: dict[Any, Any]) -> None:
    state.values.update(items)
    state.touched.update(items)


def pop_all(state: KeyedState, keys: list[Any], *, are_constant: bool = False) -> list[Any]:
    """Like `pop`, for many keys that are all in the state.

    A constant key is put only once. So if it is touched, no checkpoint need hear of it.
    """
    untouched = [key for key in keys if state.touched.pop(key, _ABSENT) is _ABSENT]
    state.removed.update(untouched if are_constant else keys)
    return list(map(state.values.pop, keys))
