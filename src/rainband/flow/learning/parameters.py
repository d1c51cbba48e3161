"""What a River model was made with, as text that is the same in every process."""

from collections import UserList
from collections.abc import Iterator, Mapping, Set
from functools import partial
from numbers import Number
from typing import Any

from river import base, compose, utils


def parameters_of(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Each with its dotted path. A function counts only as being one, so its code may change."""
    parts: Mapping[Any, Any] = {}
    match value:
        case None | str() | Number():
            text = repr(value)
        case Set():
            text = str(sorted(map(repr, value)))
        case compose.Pipeline():
            text, parts = "Pipeline", dict(enumerate(value.steps.values()))
        case compose.TransformerUnion() | compose.TransformerProduct():
            text, parts = type(value).__name__, dict(enumerate(value.transformers.values()))
        case utils.Rolling():
            text, parts = f"Rolling({value.window_size})", {"of": value.obj}
        case base.Base():
            text, parts = type(value).__name__, _arguments(value)
        case Mapping():
            text, parts = "dict", value
        case list() | tuple() | UserList():
            text, parts = "list", dict(enumerate(value))
        case type():
            text = value.__name__
        case partial():
            text, parts = "function", {"args": value.args, **value.keywords}
        case _:
            text = "function" if callable(value) else type(value).__name__
    yield path, text
    for name, part in parts.items():
        yield from parameters_of(part, f"{path}.{name}")


def _arguments(model: base.Base) -> dict[Any, Any]:
    if isinstance(model, UserList) and not isinstance(model, base.Estimator):  # Several metrics.
        return dict(enumerate(model))
    return {name: getattr(model, name, given) for name, given in model._get_params().items()}
