"""Two things that files need, and that `open` does not do."""

import os
from pathlib import Path


def owner_only(path: str, flags: int) -> int:
    """An opener for a file that holds users' data."""
    return os.open(path, flags, 0o600)


def sync_path(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
