"""Where flows keep their state."""

from pathlib import Path

from rainband.core.errors import UsageError
from rainband.state.store import Store


def open_store(place: str, flow: str, *, waits_for_disk: bool = True) -> Store:
    """`place` is a folder or a Redis URL. Nothing is touched until the store is used."""
    if place.startswith(("redis://", "rediss://")):
        from rainband.state.redis import RedisStore

        return RedisStore(place, flow)
    if "://" in place or not place:
        raise UsageError("Give the state as a folder, or as redis://HOST:PORT.")
    from rainband.state.sqlite import SqliteStore

    return SqliteStore(Path(place), waits_for_disk=waits_for_disk)
