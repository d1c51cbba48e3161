"""What the user's machine and the workers agree on."""

import platform
import sys
from typing import Any, NamedTuple

FRAME_STREAM = "rainband-frames"
"""A direct stream on which each Storm tuple is one encoded frame."""
READY_STREAM = "rainband-ready"
"""Each task emits once on this when it has started, for Nimbus to count."""

MANIFEST = "rainband.json"
LAUNCHER = "rainband.sh"
LIBRARY_FOLDER = "library"
PROJECT_FOLDER = "project"
ENVIRONMENT = "environment"
"""The blob of packages, which workers find beside their folder of resources."""

FUNCTIONS_KEY = "rainband.functions"
TIMEOUT_KEY = "rainband.timeout.secs"
PYTHON_COMPONENTS_KEY = "rainband.components"
OUTLINE_KEY = "rainband.outline"
PANELS_KEY = "rainband.panels"
SECRET_KEY = "rainband.secret"
"""In each Python component's own configuration, which Nimbus gives out and the UI does not show."""
KEYS_FOLDER_KEY = "rainband.keys.folder"
"""In the configuration of a cluster on YARN that has TLS."""
CANNOT_START = "could not start:"


class Manifest(NamedTuple):
    """How a worker rebuilds the topology. Paths are inside the folder of resources."""

    module: str
    attribute: str
    config: dict[str, Any]
    import_paths: list[str]
    working_folder: str
    built_for: str | None
    """What `runtime()` must be, if compiled packages came along."""


def runtime() -> str:
    return (
        f"Python {sys.version_info[0]}.{sys.version_info[1]} on {sys.platform} {platform.machine()}"
    )


def private_function(secret: str, name: str | int) -> str:
    """For a panel's function, or a task's statistics, both of which hold the user's data.

    A DRPC server may be open to all, but it lists no names, so only Nimbus's clients can call this.
    """
    return f"rainband/{secret}/{name}"
