"""Which values can be keys, and how keys are ordered."""

from datetime import date, datetime
from itertools import chain
from typing import Any

from rainband.core.hashing import stable_hash

_SIMPLE_KEY_TYPES = {str, int, bytes, bool, type(None)}


def are_simple_keys(keys: list[Any]) -> bool:
    try:
        "".join(keys)  # The quickest way to learn that all are text.
    except TypeError:
        kinds = set(map(type, keys))
        return (
            set(map(type, chain.from_iterable(keys))) if kinds == {tuple} else kinds
        ) <= _SIMPLE_KEY_TYPES
    return True


def normalized_key(key: Any) -> Any:
    """Return the key to group by. Raise `TypeError` or `ValueError` if it cannot be one."""
    if type(key) not in _SIMPLE_KEY_TYPES:
        stable_hash(key)  # Raises for a type that cannot be a key.
        for part in key if isinstance(key, tuple) else ():
            normalized_key(part)
        if key != key:
            raise ValueError("cannot group by NaN, which equals nothing")
    return key


def sort_key(key: Any) -> tuple[Any, ...]:
    """Return a key that sorts keys of one type naturally, and mixed types in a fixed order."""
    if isinstance(key, str):
        return 2, key
    if isinstance(key, tuple):
        return 4, tuple(map(sort_key, key))
    if isinstance(key, bytes):
        return 3, key
    if isinstance(key, date):
        return 5, isinstance(key, datetime), bool(getattr(key, "tzinfo", None)), key
    return (0,) if key is None else (1, key.real, key.imag)
