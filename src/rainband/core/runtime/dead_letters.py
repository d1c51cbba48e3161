"""Tuples that could not be processed, and the file that keeps them."""

import json
import os
from collections.abc import Hashable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from rainband.core.disk import owner_only
from rainband.core.errors import RainbandError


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


def append_dead_letter(path: Path, letter: DeadLetter) -> None:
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
        with open(path, "a", encoding="utf-8", opener=owner_only) as file:
            file.write(json.dumps(record) + "\n")
            file.flush()
            os.fsync(file.fileno())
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
