"""Any row that a flow makes, as JSON or as named columns, and JSON as a record."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Set
from itertools import chain
from typing import Any

import msgspec

_SCALARS = frozenset({str, int, float, bool, type(None)})
_MAX_DEPTH = 200
TOO_DEEP = f"it is nested over {_MAX_DEPTH} deep"
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


def decode_json(content: bytes) -> Any:
    value = _decode(content)
    if len(content) > 2 * _MAX_DEPTH and is_too_deep(value, content):
        raise ValueError(TOO_DEEP)
    return value


def is_too_deep(value: Any, content: bytes) -> bool:
    """Such a value could not be saved, or sent to a task, and would stop the job."""
    level = [value] if content.count(b"[") + content.count(b"{") > _MAX_DEPTH else []
    for _ in range(_MAX_DEPTH):
        if not (level := [each for each in level if isinstance(each, list | dict)]):
            return False
        level = list(chain.from_iterable(it.values() if type(it) is dict else it for it in level))
    return any(isinstance(each, list | dict) for each in level)


def as_json(row: object) -> bytes:
    """One line of JSON, without its end. A row that has no such form raises.

    Times are ISO 8601, decimals are text, bytes are base64, and NaN and the infinities are null.

    >>> as_json({"tags": {"b", "a"}, "at": (1, 2)})
    b'{"tags":["a","b"],"at":[1,2]}'
    """
    return _encode(_to_builtins(row))


def as_columns(row: object, keep: tuple[type, ...] = ()) -> dict[str, Any]:
    """The row's fields by name. Values are JSON's builtins, or else of a type in `keep`.

    >>> as_columns(("a", 2)), as_columns("a")
    ({'column_1': 'a', 'column_2': 2}, {'value': 'a'})
    """
    plain = msgspec.to_builtins(_to_builtins(row), str_keys=True, builtin_types=keep)
    if isinstance(plain, dict):
        return plain
    if isinstance(plain, list):
        return {f"column_{number}": value for number, value in enumerate(plain, 1)}
    return {"value": plain}


def _to_builtins(value: Any) -> Any:
    """With dicts and lists for containers, since msgspec would drop a NamedTuple's names."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        return _fields_to_builtins(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _fields_to_builtins(dict(zip(value._fields, value, strict=True)))
    if isinstance(value, list | tuple | deque):
        return [each if type(each) in _SCALARS else _to_builtins(each) for each in value]
    if isinstance(value, msgspec.Struct):
        values = msgspec.structs.astuple(value)
        return _fields_to_builtins(dict(zip(value.__struct_encode_fields__, values, strict=True)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _fields_to_builtins(
            {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        )
    if isinstance(value, Mapping):
        return _fields_to_builtins(value)
    if isinstance(value, Set):
        return _to_builtins(_sorted_members(value))
    if type(value).__module__ == "numpy":
        return _numpy_to_builtins(value)
    return value


def _fields_to_builtins(fields: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        name if type(name) is str else _key_to_builtin(name): (
            value if type(value) in _SCALARS else _to_builtins(value)
        )
        for name, value in fields.items()
    }


def _key_to_builtin(name: Any) -> Any:
    """msgspec refuses True, False and None as keys, and a classifier's probabilities have them."""
    name = _to_builtins(name)
    return str(name) if name is None or type(name) is bool else name


def _numpy_to_builtins(value: Any) -> Any:
    # Nanoseconds would come out as a bare number, and a long double as itself.
    if value.dtype.kind in "mM" and value.dtype.name.endswith("[ns]"):
        value = value.astype(value.dtype.name.replace("[ns]", "[us]"))
    elif value.dtype.kind in "fc":
        value = value.astype(float if value.dtype.kind == "f" else complex)
    return _to_builtins(value.tolist())


def _sorted_members(members: Set[Any]) -> list[Any]:
    """A set's own order differs between processes."""
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=repr)
