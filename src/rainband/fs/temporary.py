"""Temporary folders. What a killed run leaves in one, or beside its outputs, the next removes."""

import glob
import json
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rainband.core.errors import RainbandError

_PREFIX, _LEFTOVERS = "rainband-", "leftovers.json"


def temporary_path(name: str) -> Path:
    return Path(tempfile.gettempdir(), _PREFIX + name)


def remove_local(pattern: str) -> bool:
    """Remove the files that match. Return False for a URL, which is left alone."""
    if is_local := Path(pattern).is_absolute():
        for name in glob.glob(pattern, recursive=True):  # noqa: PTH207
            Path(name).unlink()
    return is_local


@contextmanager
def temporary_folder(
    path: Path | None = None,
    leftovers: Sequence[str] = (),
    remove: Callable[[str], bool] = remove_local,
) -> Iterator[Path]:
    """Create a private folder, at a `temporary_path`, and remove it afterwards.

    Args:
        leftovers: Patterns of other files that must go too, if this process is killed.
        remove: Removes a pattern of a killed process, or returns False to leave it for later.
    """
    remove_abandoned(remove)
    (path := path or temporary_path(secrets.token_hex(8))).mkdir(mode=0o700)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        with suppress(OSError):  # A folder that cannot be locked must never look abandoned.
            stack.enter_context(_locked(path, is_shared=True))
            (path / _LEFTOVERS).touch(0o600)
            (path / _LEFTOVERS).write_text(json.dumps(leftovers))
        yield path


@contextmanager
def adding_leftover(name: str, leftover: str) -> Iterator[None]:
    """Add a leftover to the `temporary_folder` whose name begins so, if there is one.

    Another process may own the folder. It does not count as abandoned before this block ends.
    """
    with ExitStack() as stack:
        for listing in Path(tempfile.gettempdir()).glob(f"{_PREFIX}{name}*/{_LEFTOVERS}"):
            with suppress(OSError, ValueError):
                stack.enter_context(_locked(listing.parent, is_shared=True))
                if leftover not in (leftovers := json.loads(listing.read_text())):
                    listing.write_text(json.dumps([*leftovers, leftover]))
        yield


def remove_abandoned(remove: Callable[[str], bool]) -> None:
    """Remove the folders of killed processes, and the leftovers that `remove` accepts."""
    for listing in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LEFTOVERS}"):
        with suppress(OSError, ValueError, RainbandError), _locked(folder := listing.parent):
            for path in set(folder.iterdir()) - {listing}:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            if left := [each for each in json.loads(listing.read_text()) if not remove(each)]:
                listing.write_text(json.dumps(left))
            else:
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, *, is_shared: bool = False) -> Iterator[None]:
    """Hold a lock that ends with the process. Raise `OSError` if the folder is in use."""
    if sys.platform == "win32":
        raise OSError("Windows cannot lock a folder.")
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.getuid():  # Its list could name any of our files.
            raise PermissionError
        fcntl.flock(descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
