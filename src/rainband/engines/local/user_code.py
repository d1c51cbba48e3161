"""Notices an edit of the user's code, which a new worker would run beside the old code."""

import os
import site
import sys
from contextlib import suppress
from pathlib import Path
from zlib import crc32


class UserCode:
    """The files of the modules that are imported now, other than Python's and installed ones."""

    def __init__(self) -> None:
        folders = *site.getsitepackages(), site.getusersitepackages(), Path(os.__file__).parent
        installed = tuple(f"{folder}{os.sep}" for folder in (*folders, Path(__file__).parents[2]))
        modules = (getattr(module, "__dict__", {}) for module in sys.modules.copy().values())
        files = (attributes.get("__file__") for attributes in modules)
        own = (file for file in files if isinstance(file, str) and not file.startswith(installed))
        self._files = {path: (_version(path), _checksum(path)) for path in map(Path, own)}

    def edit_warning(self) -> str | None:
        """Return why no worker may start now, or None."""
        for path, (version, checksum) in self._files.items():
            # The dashboard asks at each refresh, so only a file that was written is read again.
            if _version(path) != version and _checksum(path) != checksum:
                return (
                    f"{path} was changed after the job started, and a new worker would mix its "
                    "code with the old: run the job again."
                )
        return None


def _version(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _checksum(path: Path) -> int | None:
    with suppress(OSError):
        return crc32(path.read_bytes())
    return None
