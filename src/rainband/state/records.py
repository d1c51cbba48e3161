"""Saves named tuples, dataclasses, msgspec structs and enums as a class name and fields."""

import dataclasses
import sys
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from rainband.core.errors import UsageError


def record(module: str, name: str, fields: dict[str, Any]) -> Any:
    """Rebuild a record. Saved data refers to this function: do not rename or move it."""
    # A file has one name when it is run, and another when it is imported.
    kind: Any = sys.modules.get(module) or sys.modules["__main__"]
    for part in name.split("."):
        kind = getattr(kind, part, None)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _member(kind, **fields)
    if not isinstance(kind, type) or (names := _field_names(kind)) is None:
        raise UsageError(
            f"The state has a {name} of {module} with the fields {list(fields)}, which the flow no "
            "longer defines: import the class there under that name, or use a new state."
        )
    if tuple(fields) != names:
        for removed in fields.keys() - names:  # It may only have been renamed.
            raise _class_changed_error(
                kind, f"has the field {removed!r}, which the class lacks", "put it back"
            )
    try:
        return _instance(kind, names, fields)
    except (KeyError, TypeError):
        if not (added := [name for name in names if name not in fields]):
            raise
        raise _class_changed_error(
            kind, f"lacks the fields {added}", "give them defaults"
        ) from None


def fields_of(value: Any) -> dict[str, Any] | None:
    """Return a record's fields by name, or None if the value is not a record."""
    if isinstance(value, Enum):
        # A new member changes the values that `auto` gives. Only a mix of flags has no name.
        is_named = value.name in type(value).__members__
        return {"name": value.name} if is_named else {"value": value.value}
    names = _field_names(value.__class__)
    return None if names is None else {name: getattr(value, name) for name in names}


def undeclared_attribute(value: Any, fields: dict[str, Any]) -> str | None:
    """Return the name of an attribute that is not a field and so would be lost, or None."""
    attributes: dict[str, Any] = {} if isinstance(value, Enum) else getattr(value, "__dict__", {})
    for name in attributes.keys() - fields:
        is_cached = isinstance(getattr(type(value), name, None), cached_property)
        if not (is_cached or name.endswith("__")):
            return name
    return None


def module_of(kind: type) -> str:
    if kind.__module__ in ("__main__", "__mp_main__"):
        return Path(getattr(sys.modules[kind.__module__], "__file__", "__main__")).stem
    return kind.__module__


@cache
def _field_names(kind: type) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields" if issubclass(kind, tuple) else "__struct_fields__", None)


def _member(kind: type[Enum], name: str | None = None, value: object = None) -> Enum:
    try:
        return kind(value) if name is None else kind[name]
    except (KeyError, ValueError):
        raise _class_changed_error(
            kind, f"is {name or value}, which the class lacks", "put it back"
        ) from None


def _instance(kind: Any, names: tuple[str, ...], fields: dict[str, Any]) -> Any:
    """Build an instance, with defaults for new fields. Only a struct's constructor is run."""
    if hasattr(kind, "_field_defaults"):
        return kind._make(map((kind._field_defaults | fields).__getitem__, names))
    if not hasattr(kind, "__dataclass_fields__"):
        return kind(**fields)
    instance = object.__new__(kind)
    for name in names:
        value = fields[name] if name in fields else _default(kind.__dataclass_fields__[name])
        object.__setattr__(instance, name, value)
    return instance


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise KeyError(field.name)
    return field.default


def _class_changed_error(kind: type, difference: str, remedy: str) -> UsageError:
    return UsageError(
        f"The state has a {kind.__qualname__} that {difference}: {remedy}, or use a new state."
    )
