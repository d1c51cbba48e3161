"""Tuples that could not be processed."""

import json
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

DEAD_LETTERS_URL = "dead.letters.url"
"""A config key. On a cluster, all workers add their dead letters to this file on HDFS."""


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
    """Which of the bolt's tasks, counting from 0."""


def as_plain(value: object) -> object:
    try:
        return json.loads(json.dumps(value, default=_spell_out, allow_nan=False))
    except (TypeError, ValueError, RuntimeError):
        return repr(value)


def _spell_out(value: Any) -> object:
    # The repr of a large array or table leaves most of it out.
    for method in ("tolist", "to_pylist", "to_dicts", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    return repr(value)
