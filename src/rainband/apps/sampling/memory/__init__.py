"""The memory that all the tasks of a sample share."""

from pathlib import Path

from rainband.apps.sampling.memory.base import SharedMemory, process_memories, process_memory
from rainband.state import is_folder

__all__ = ["SharedMemory", "open_memory", "process_memory"]


def open_memory(place: str, name: str, *, waits_for_disk: bool = True) -> SharedMemory:
    """`place` is a folder that exists, a Redis URL, or what `process_memory` gave."""
    if place in process_memories:
        return process_memories[place]
    if is_folder(place):
        from rainband.apps.sampling.memory.sqlite import SqliteMemory

        return SqliteMemory(Path(place), waits_for_disk=waits_for_disk)
    from rainband.apps.sampling.memory.redis import RedisMemory

    return RedisMemory(place, name)
