"""Converts arbitrary rows to JSON or to named columns, and decodes JSON with a depth limit."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date, datetime
from itertools import chain, repeat
from typing import Any

import msgspec

_SCALARS = frozenset({str, int, float, bool, type(None)})
_FLAT = _SCALARS | {date, datetime}
_MAX_DEPTH = 200
TOO_DEEP = f"it is nested over {_MAX_DEPTH} deep"
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
_encode_lines = msgspec.json.Encoder().encode_lines


def decode_json(content: bytes) -> Any:
    value = _decode(content)
    if len(content) > 2 * _MAX_DEPTH and is_too_deep(value, content):
        raise ValueError(TOO_DEEP)
    return value


def decode_each_json(contents: list[bytes]) -> list[Any]:
    """Like `decode_json` for each. Short ones cannot be too deep, which saves a call for each."""
    are_short = max(map(len, contents), default=0) <= 2 * _MAX_DEPTH
    return list(map(_decode if are_short else decode_json, contents))


def is_too_deep(value: Any, content: bytes) -> bool:
    """Return whether a decoded value is nested too deeply to be saved or sent to a task.

    Such a value would stop the job.
    """
    level = [value] if content.count(b"[") + content.count(b"{") > _MAX_DEPTH else []
    for _ in range(_MAX_DEPTH):
        if not (level := [item for item in level if isinstance(item, list | dict)]):
            return False
        level = list(
            chain.from_iterable(item.values() if type(item) is dict else item for item in level)
        )
    return any(isinstance(item, list | dict) for item in level)


def as_json(row: object) -> bytes:
    """Encode a row as one line of JSON, with no line ending. Raise if it has no JSON form.

    Times are ISO 8601, decimals are text, bytes are base64, and NaN and the infinities are null.

    >>> as_json({"tags": {"b", "a"}, "at": (1, 2)})
    b'{"tags":["a","b"],"at":[1,2]}'
    """
    return _encode(_to_builtins(row))


def flat_rows_as_json(rows: list[Any]) -> bytes | None:
    """Return the lines of `as_json` at once, or None unless the rows are alike and not nested.

    >>> flat_rows_as_json([{"n": 1}, {"n": None}]), flat_rows_as_json([{"n": [1]}])
    (b'{"n":1}\\n{"n":null}', None)
    """
    kinds = set(map(type, rows))
    if len(kinds) == 1 and isinstance(rows[0], tuple) and hasattr(rows[0], "_fields"):
        rows = list(map(dict, map(zip, repeat(rows[0]._fields), rows)))
    elif kinds != {dict}:
        return None
    with suppress(TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError):
        lines = _encode_lines(rows)
        # Looking for brackets is quicker than looking at each value, but text may have them too.
        has_brackets = b"[" in lines or lines.count(b"{") > len(rows)
        values = chain.from_iterable(map(dict.values, rows))
        if not has_brackets or _FLAT.issuperset(map(type, values)):
            return lines[:-1]
    return None


def value_as_text(value: object) -> str:
    """Return any value as text: its JSON, but with no quotes around it, and with NaN kept.

    >>> [value_as_text(value) for value in (b"a", True, ["a"], float("nan"))]
    ['YQ==', 'true', '["a"]', 'nan']
    """
    if isinstance(value, str | float):
        return str(value)
    json = as_json(value)
    return str(_decode(json)) if json.startswith(b'"') else json.decode()


def as_columns(row: object, keep: tuple[type, ...] = ()) -> dict[str, Any]:
    """Return the row's fields by name. Values are JSON types, or else of a type in `keep`.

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
    """Convert containers to dicts and lists, since msgspec would drop a NamedTuple's names."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        return _fields_to_builtins(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _fields_to_builtins(dict(zip(value._fields, value, strict=True)))
    if isinstance(value, list | tuple | deque):
        return [item if type(item) in _SCALARS else _to_builtins(item) for item in value]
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
    """Convert True, False and None to text: msgspec rejects them, but classifiers use them."""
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
    """Sort a set, because its iteration order differs between processes."""
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=repr)
