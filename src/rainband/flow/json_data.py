"""Any value as data that JSON can hold, for dead letters and answers to calls."""

import dataclasses
import math
from collections import deque
from collections.abc import Mapping, Set
from datetime import date, time
from decimal import Decimal
from typing import Any

_MAX_DEPTH = 50


def as_json_data(value: Any, depth: int = 0) -> Any:
    """It never fails: what JSON has no form for becomes text."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if depth > _MAX_DEPTH:
        return "..."
    if (fields := _fields(value)) is not None:
        return {str(name): as_json_data(each, depth + 1) for name, each in fields.items()}
    if isinstance(value, list | tuple | Set | deque):
        return [as_json_data(each, depth + 1) for each in value]
    if hasattr(value, "tolist"):
        return as_json_data(value.tolist(), depth + 1)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal) else repr(value)


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    names = getattr(value, "_fields" if isinstance(value, tuple) else "__struct_fields__", None)
    return None if names is None else {name: getattr(value, name) for name in names}
