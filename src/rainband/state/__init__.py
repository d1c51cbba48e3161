"""State stores, which hold a flow's checkpoints, and the codec for their values."""

import re
from pathlib import Path

from rainband.core.errors import UsageError
from rainband.state.store import Store


def is_folder(location: str) -> bool:
    """Return whether the location is a folder, and not HOST:PORT or a URL, even a mistyped one."""
    return bool(location) and not re.match(r"[\w+]{2,}:/|[\w.-]+:\d+(/|$)", location)


def open_store(location: str, flow: str, *, waits_for_disk: bool = True) -> Store:
    """Return the store for a folder or a Redis URL. No I/O happens until the store is used."""
    if location.startswith(("redis://", "rediss://")):
        from rainband.state.redis import RedisStore

        return RedisStore(location, flow)
    if not is_folder(location):
        raise UsageError("Give the state as a folder, or as redis://HOST:PORT.")
    from rainband.state.sqlite import SqliteStore

    return SqliteStore(Path(location), waits_for_disk=waits_for_disk)
