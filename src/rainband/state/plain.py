"""Plain data as bytes.

The notation is pickle's protocol 5, which keeps a tuple from a list and is quick. But it may name
only the types listed here, so loading imports none of the user's modules and calls no other code.
"""

import dataclasses
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from copy import copy as shallow_copy
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from rainband.core.errors import UsageError

T = TypeVar("T")

_ALLOWED = {
    "builtins": {"bool", "complex", "dict", "float", "int", "list", "set", "str", "tuple"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "uuid": {"UUID"},
    "zoneinfo": {"ZoneInfo"},
    __name__: {"array", "record"},
}
_UNCHANGING = {type(None), bool, int, float, str, bytes}


class NotPlainError(UsageError):
    def __init__(self, kind: type) -> None:
        super().__init__(
            f"{kind.__qualname__} is not plain data, so it cannot be saved: use numbers, text, "
            "times, containers, and named tuples or dataclasses defined at the top of a module."
        )


def dump(value: object) -> bytes:
    _Pickler(content := io.BytesIO(), 5).dump(value)
    return content.getvalue()


def load(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


def load_each(content: bytes) -> Iterator[Any]:
    """For several results of `dump`, one after another."""
    file = io.BytesIO(content)
    while file.tell() < len(content):
        yield _Unpickler(file).load()


def snapshot(value: T) -> Callable[[], T]:
    """A function that returns the value as it is now, whatever is done to it later."""
    if type(value) in _UNCHANGING:
        return lambda: value
    content = dump(value)
    return lambda: load(content)


def copy(value: T) -> T:
    if type(value) in _UNCHANGING:
        return value
    return shallow_copy(value) if _is_flat_dict(value) else snapshot(value)()


def _is_flat_dict(value: Any) -> bool:
    return type(value) is dict and _UNCHANGING.issuperset(map(type, (*value, *value.values())))


# Saved data names the next two functions, so they must keep their names and their module.


def array(dtype: str, shape: tuple[int, ...], content: bytes) -> Any:
    numpy = import_module("numpy")  # Not a statement, or it would always go to Storm.
    return numpy.frombuffer(content, dtype).reshape(shape).copy()[()]


def record(module: str, name: str, fields: dict[str, Any]) -> Any:
    # A file has one name when it is run, and another when it is imported.
    kind: Any = sys.modules.get(module) or sys.modules["__main__"]
    for part in name.split("."):
        kind = getattr(kind, part, None)
    names = _field_names(kind) if isinstance(kind, type) else None
    if names is None or set(names) != set(fields):
        raise UsageError(
            f"The state has a {name} of {module} with the fields {list(fields)}, which the flow no "
            "longer defines: put the class back as it was, or use a new state."
        )
    if issubclass(kind, Enum):
        return kind(fields["value"])
    if not hasattr(kind, "__dataclass_fields__"):
        return kind(**fields)
    instance = object.__new__(kind)
    for field, value in fields.items():
        object.__setattr__(instance, field, value)
    return instance


def _field_names(kind: type) -> tuple[str, ...] | None:
    if issubclass(kind, Enum):
        return ("value",)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields" if issubclass(kind, tuple) else "__struct_fields__", None)


def _content_of(array: Any) -> Any:
    """A buffer is saved as bytes are, and spares a copy."""
    if array.ndim and array.flags.c_contiguous and array.dtype.kind in "biuf":
        return pickle.PickleBuffer(array)
    return array.tobytes()


def _is_allowed(named: Any) -> bool:
    return getattr(named, "__qualname__", "") in _ALLOWED.get(getattr(named, "__module__", ""), ())


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__name__ in ("UUID", "ZoneInfo") and _is_allowed(kind):
            return kind, (str(value),)
        if _is_allowed(kind) or _is_allowed(value):
            return NotImplemented
        if (
            kind.__module__ == "numpy"
            and hasattr(value, "tobytes")
            and value.dtype.kind not in "OV"
        ):
            return array, (value.dtype.str, value.shape, _content_of(value))
        if (names := _field_names(kind)) is None or "<locals>" in kind.__qualname__:
            raise NotPlainError(kind)
        module = kind.__module__
        if module in ("__main__", "__mp_main__"):
            module = Path(getattr(sys.modules[module], "__file__", "__main__")).stem
        return record, (module, kind.__qualname__, {name: getattr(value, name) for name in names})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, ()):
            raise UsageError(f"The state names {module}.{name}, so Rainband did not write it.")
        return super().find_class(module, name)
