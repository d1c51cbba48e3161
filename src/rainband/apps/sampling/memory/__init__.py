"""The store that all tasks of a sample share: in the process, in SQLite, or in Redis."""

from pathlib import Path

from rainband.apps.sampling.memory.base import SharedMemory, process_memories, process_memory
from rainband.state import is_folder

__all__ = ["SharedMemory", "open_memory", "process_memory"]


def open_memory(location: str, name: str, *, durable: bool = True) -> SharedMemory:
    """Open the memory in an existing folder, at a Redis URL, or from `process_memory`."""
    if location in process_memories:
        return process_memories[location]
    if is_folder(location):
        from rainband.apps.sampling.memory.sqlite import SqliteMemory

        return SqliteMemory(Path(location), durable=durable)
    from rainband.apps.sampling.memory.redis import RedisMemory

    return RedisMemory(location, name)
