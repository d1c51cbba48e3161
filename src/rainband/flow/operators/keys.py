"""Which values can be keys, and how keys are ordered."""

from datetime import date, datetime, timezone
from itertools import chain
from operator import is_
from typing import Any
from uuid import UUID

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
    if type(key) in _SIMPLE_KEY_TYPES:
        return key
    stable_hash(key)  # Raises for a type that cannot be a key.
    if _has_nan(key):
        raise ValueError("cannot group by NaN, which equals nothing")
    return _comparable_by_instant(key)


def restored_keys(keys: list[Any]) -> list[Any]:
    """Normalize the keys of a state. Format 1 saved every time in the zone that it came in."""
    return keys if are_simple_keys(keys) else list(map(_comparable_by_instant, keys))


def _has_nan(key: Any) -> bool:
    return any(map(_has_nan, key)) if isinstance(key, tuple) else key != key


def _comparable_by_instant(key: Any) -> Any:
    """Give a fixed offset to each time that the clocks repeat or skip.

    Python takes both 02:30s of such a night as equal, and neither as equal to any time in another
    zone. Every other time already compares by instant, and keeps its zone.
    """
    if isinstance(key, tuple):
        parts = list(map(_comparable_by_instant, key))
        return key if all(map(is_, parts, key)) else getattr(key, "_make", tuple)(parts)
    if not isinstance(key, datetime) or (offset := key.utcoffset()) is None:
        return key
    is_unique = offset == key.replace(fold=1 - key.fold).utcoffset()
    return key if is_unique else key.replace(tzinfo=timezone(offset), fold=0)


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
    if isinstance(key, UUID):
        return 6, key
    return (0,) if key is None else (1, key.real, key.imag)
