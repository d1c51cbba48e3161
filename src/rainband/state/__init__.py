"""Where flows keep their state."""

import re
from pathlib import Path

from rainband.core.errors import UsageError
from rainband.state.store import Store


def is_folder(place: str) -> bool:
    """A URL is not one, even if it is mistyped, and neither is HOST:PORT."""
    return bool(place) and not re.match(r"[\w+]{2,}:/|[\w.-]+:\d+(/|$)", place)


def open_store(place: str, flow: str, *, waits_for_disk: bool = True) -> Store:
    """`place` is a folder or a Redis URL. Nothing is touched until the store is used."""
    if place.startswith(("redis://", "rediss://")):
        from rainband.state.redis import RedisStore

        return RedisStore(place, flow)
    if not is_folder(place):
        raise UsageError("Give the state as a folder, or as redis://HOST:PORT.")
    from rainband.state.sqlite import SqliteStore

    return SqliteStore(Path(place), waits_for_disk=waits_for_disk)
