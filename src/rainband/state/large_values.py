"""A file for each large value. SQLite would write it twice, and twice more to erase it."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from rainband.core.disk import owner_only, sync_path
from rainband.state.store import Content

LARGE_BYTES = 256 << 10


class LargeValues:
    """A file is written before the database names it, and removed after it has ceased to."""

    def __init__(self, folder: Path, *, waits_for_disk: bool) -> None:
        self._folder, self._waits_for_disk = folder, waits_for_disk

    def add(self, content: Content) -> str:
        path = self._folder / f"{secrets.token_hex(12)}.value"
        try:
            with open(path, "xb", opener=owner_only) as file:
                file.write(content)
                if self._waits_for_disk:
                    file.flush()
                    os.fsync(file.fileno())
                    sync_path(self._folder)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path.name

    def read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)

    def keep_only(self, names: Iterable[str]) -> None:
        self.remove({path.name for path in self._folder.glob("*.value")}.difference(names))
