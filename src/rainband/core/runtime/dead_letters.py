"""The record of a tuple that could not be processed, and the conversion of values to JSON."""

import json
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

DEAD_LETTERS_URL = "dead.letters.url"
"""The config key for a file on HDFS to which all of a cluster's workers append dead letters."""


class Origin(NamedTuple):
    """The spout tuple that a failed tuple descends from."""

    spout: str
    stream: str
    id: Hashable
    values: Mapping[str, Any]


class DeadLetter(NamedTuple):
    component: str
    """The bolt that failed."""
    source: str
    stream: str
    values: Mapping[str, Any]
    error: str
    traceback: str
    origins: tuple[Origin, ...]
    task_index: int = 0
    """The index of the failed task among the bolt's tasks, counting from 0."""


def as_plain(value: object) -> object:
    """Return the value as JSON-compatible data, or its repr if that is not possible."""
    try:
        return json.loads(json.dumps(value, default=_json_default, allow_nan=False))
    except (TypeError, ValueError, RuntimeError):
        return repr(value)


def _json_default(value: Any) -> object:
    # The repr of a large array or table leaves most of it out.
    for method in ("tolist", "to_pylist", "to_dicts", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    return repr(value)
