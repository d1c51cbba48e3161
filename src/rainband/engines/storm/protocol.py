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


def stats_function(topology_id: str, task: int) -> str:
    return f"rainband.stats/{topology_id}/{task}"
