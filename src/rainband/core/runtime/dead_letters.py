"""Tuples that could not be processed, and the file that keeps them."""

import json
from collections.abc import Hashable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rainband.core.errors import RainbandError, UsageError
from rainband.core.places import Location, PathOrUrl, locate, open_to_append

SHARED_FILE = "dead.letters.url"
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


def dead_letter_file(name: PathOrUrl) -> Location:
    """Checks it now, since the first dead letter may be hours away."""
    path = locate(name).absolute()
    try:
        if not path.parent.is_dir():
            raise UsageError(f"There is no folder {path.parent} for dead letters.")
        if path.is_dir():
            raise UsageError(f"{path} is a folder: name a file for the dead letters.")
    except OSError as error:
        raise UsageError(f"{path} cannot take dead letters: {error.strerror}.") from None
    return path


def append_dead_letter(path: Location, letter: DeadLetter) -> None:
    """Add one JSON line to an owner-only file, and return once it is on disk."""
    record = {
        "time": datetime.now(UTC).isoformat(),
        **letter._asdict(),
        "values": _as_json(letter.values),
        "origins": [
            {**origin._asdict(), "id": as_plain(origin.id), "values": _as_json(origin.values)}
            for origin in letter.origins
        ],
    }
    try:
        with open_to_append(path) as file:
            file.append(f"{json.dumps(record)}\n".encode())
    except OSError as error:
        raise RainbandError(
            f"Stopped, because a dead letter could not be written to {path} ({error.strerror}). "
            f"It came from {letter.component!r}: {letter.error}"
        ) from error


def _as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    return {field: as_plain(value) for field, value in values.items()}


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
