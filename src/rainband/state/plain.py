"""The codec for state: serializes plain data with a restricted pickle.

The encoding is pickle's protocol 5, which is fast and distinguishes tuples from lists. Only the
types listed here are allowed, so loading imports none of the user's modules and runs no other code.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from copy import copy as shallow_copy
from functools import partial
from importlib import import_module
from typing import Any, TypeVar, cast

from rainband.core.errors import UsageError
from rainband.state.records import fields_of, module_of, record, undeclared_attribute

T = TypeVar("T")

_ALLOWED = {
    "builtins": {"bool", "complex", "dict", "float", "int", "list", "set", "str", "tuple"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "uuid": {"UUID"},
    "zoneinfo": {"ZoneInfo"},
    __name__: {"array"},
    record.__module__: {"record"},
}
_ADVICE = (
    "use numbers, text, times, containers, and named tuples or dataclasses defined at the top of "
    "a module"
)
_ARRAY_KINDS = "biufcmMSU"
_IMMUTABLE = {type(None), bool, int, float, str, bytes}


class NotPlainError(UsageError):
    def __init__(self, kind: type, advice: str = "") -> None:
        super().__init__(
            f"{kind.__qualname__} is not plain data, so it cannot be saved: {advice or _ADVICE}."
        )


def dump(value: object) -> bytes:
    _PlainPickler(content := io.BytesIO(), 5).dump(value)
    return content.getvalue()


def load(content: bytes) -> Any:
    return _load_next(io.BytesIO(content))


def load_each(content: bytes) -> Iterator[Any]:
    """Yield the values from several concatenated results of `dump`."""
    file = io.BytesIO(content)
    while file.tell() < len(content):
        yield _load_next(file)


def snapshot(value: T) -> Callable[[], T]:
    """Return a function that returns the value as it is now, even if it is mutated later."""
    if type(value) in _IMMUTABLE:
        return lambda: value
    if _is_flat(value):
        return partial(shallow_copy, shallow_copy(value))
    return partial(load, dump(value))


def copy(value: T) -> T:
    if type(value) in _IMMUTABLE:
        return value
    return shallow_copy(value) if _is_flat(value) else cast(T, load(dump(value)))


def are_scalars(values: Iterable[Any]) -> bool:
    return _IMMUTABLE.issuperset(map(type, values))


def _is_flat(value: Any) -> bool:
    if type(value) is dict:
        return are_scalars(value) and are_scalars(value.values())
    return type(value) in (tuple, list, set) and are_scalars(value)


def array(dtype: str, shape: tuple[int, ...], content: bytes) -> Any:
    """Rebuild a NumPy array. Saved data refers to this function: do not rename or move it."""
    numpy = import_module("numpy")  # An import statement would ship NumPy with every Storm job.
    if not numpy.dtype(dtype).itemsize:  # Empty text, which `frombuffer` refuses.
        return numpy.zeros(shape, dtype)[()]
    return numpy.frombuffer(content, dtype).reshape(shape).copy()[()]


def _array_buffer(array: Any) -> Any:
    """Return the array's bytes, as a buffer if possible: that pickles alike, without a copy."""
    if array.ndim and array.flags.c_contiguous and array.dtype.kind in "biuf":
        return pickle.PickleBuffer(array)
    return array.tobytes()


def _is_allowed(named: Any) -> bool:
    return getattr(named, "__qualname__", "") in _ALLOWED.get(getattr(named, "__module__", ""), ())


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__name__ in ("UUID", "ZoneInfo") and _is_allowed(kind):
            if getattr(value, "key", "") is None:
                raise NotPlainError(kind, "make it from a zone's name, not from a file")
            return kind, (str(value),)
        if _is_allowed(kind) or _is_allowed(value):
            return NotImplemented
        if kind.__module__ == "numpy" and hasattr(value, "tobytes"):
            if value.dtype.kind not in _ARRAY_KINDS:
                raise NotPlainError(kind, f"its dtype is {value.dtype}, so call tolist()")
            return array, (value.dtype.str, value.shape, _array_buffer(value))
        if (fields := fields_of(value)) is None or "<locals>" in kind.__qualname__:
            raise NotPlainError(kind)
        if extra := undeclared_attribute(value, fields):
            raise NotPlainError(kind, f"declare its attribute {extra!r} as a field")
        return record, (module_of(kind), kind.__qualname__, fields)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, ()):
            raise UsageError(f"The state names {module}.{name}, so Rainband did not write it.")
        return super().find_class(module, name)


def _load_next(file: io.BytesIO) -> Any:
    try:
        return _PlainUnpickler(file).load()
    except (UsageError, ImportError, MemoryError):  # These do not mean that the data is bad.
        raise
    except Exception as error:
        raise UsageError(
            f"The state has a value that cannot be read ({type(error).__name__}): restore it from "
            "a backup, or use a new state."
        ) from error
