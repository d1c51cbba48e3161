"""The steps that put a file safely on disk."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from rainband.core.errors import RainbandError, UsageError
from rainband.core.places import Location, sync


def refuse_special_file(path: Location) -> None:
    with _refusing(path):
        is_special = path.exists() and not path.is_file()
    if is_special:
        raise UsageError(f"{path} is not an ordinary file: write to another name.")


def hidden_beside(path: Location, label: str) -> Location:
    real = path.resolve()
    return real.with_name(f".{real.name}.{label}")


def create(path: Location, target: Location) -> None:
    """Make an empty file if there is none, with the permissions of the one it will replace."""
    with _refusing(target):
        if not path.exists():
            is_replacing = target.exists()
            path.touch(0o600 if is_replacing else 0o666)
            if is_replacing:
                path.chmod(target.stat().st_mode & 0o777 | 0o600)
            sync(path.parent)


def put_in_place(hidden: Location, target: Location) -> None:
    sync(hidden)
    hidden.replace(target.resolve())  # type: ignore[arg-type]  # Both are in one folder.
    sync(hidden.parent)


def replace_content(path: Location, content: bytes) -> None:
    """In one step."""
    create(hidden := hidden_beside(path, secrets.token_hex(4)), path)
    with explaining_errors(path):
        try:
            hidden.write_bytes(content)
            put_in_place(hidden, path)
        finally:
            hidden.unlink(missing_ok=True)


@contextmanager
def _refusing(path: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None


@contextmanager
def explaining_errors(path: Location | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise RainbandError(f"{path} could not be written: {cause}.") from None
