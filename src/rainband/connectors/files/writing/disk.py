"""The steps that put a file safely on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rainband.core.disk import sync_path
from rainband.core.errors import RainbandError, UsageError


def refuse_special_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not an ordinary file: write to another name.")


def hidden_beside(path: Path, label: str) -> Path:
    real = path.resolve()
    return real.with_name(f".{real.name}.{label}")


def create(path: Path, target: Path) -> None:
    """Make an empty file if there is none, with the permissions of the one it will replace."""
    try:
        if not path.exists():
            is_replacing = target.exists()
            path.touch(0o600 if is_replacing else 0o666)
            if is_replacing:
                path.chmod(target.stat().st_mode & 0o777 | 0o600)
            sync_path(path.parent)
    except OSError as error:
        raise UsageError(f"{target} cannot be written: {error.strerror}.") from None


def put_in_place(hidden: Path, target: Path) -> None:
    sync_path(hidden)
    hidden.replace(target.resolve())
    sync_path(hidden.parent)


@contextmanager
def explaining_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise RainbandError(f"{path} could not be written: {cause}.") from None
