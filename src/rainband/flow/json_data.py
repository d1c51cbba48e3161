"""Converts any value to JSON data, for dead letters and the answers to calls."""

import dataclasses
import math
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any

from rainband.state import plain

_MAX_DEPTH = 50
_MAX_INT_BITS = 14_000
"""Python neither writes nor reads an integer of over 4,300 decimal digits."""


def as_json_data(value: Any, depth: int = 0) -> Any:
    """Convert the value. This never fails: whatever JSON cannot represent becomes text."""
    if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
        return hex(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if depth > _MAX_DEPTH:
        return "..."
    if (fields := _fields(value)) is not None:
        return {
            _safe_text(name, str): as_json_data(item, depth + 1) for name, item in fields.items()
        }
    if isinstance(value, Set):  # A set's order differs between processes.
        return sorted((as_json_data(item, depth + 1) for item in value), key=repr)
    if isinstance(value, list | tuple | deque):
        return [as_json_data(item, depth + 1) for item in value]
    if hasattr(value, "tolist"):
        return as_json_data(value.tolist(), depth + 1)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, date | time):
        return value.isoformat()
    return _safe_text(value, str if isinstance(value, Decimal) else repr)


def exact_text(value: Any, data: Any) -> str | None:
    """Encode the value for `restored`. Return None if it is not plain, or `data` is exact."""
    with suppress(Exception):
        if repr(data) != _safe_text(value, repr):  # Equal values may differ in type.
            return b64encode(plain.dump(value)).decode()
    return None


def restored(data: Any, exact: str | None) -> Any:
    """Return the value that the data was made from, or the data if it has since been edited."""
    value = data if exact is None else plain.load(b64decode(exact))
    return value if as_json_data(value) == data else data


def _safe_text(value: Any, convert: Callable[[Any], str]) -> str:
    try:
        return convert(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    names = getattr(value, "_fields" if isinstance(value, tuple) else "__struct_fields__", None)
    return None if names is None else {name: getattr(value, name) for name in names}
