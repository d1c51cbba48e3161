"""Packages that only some features need."""

from collections.abc import Iterator
from contextlib import contextmanager

from rainband.core.errors import UsageError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Put this around the import of a package that the extra installs.

    Such a package travels to Storm only if loading the topology really imports it.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs the package {error.name}: pip install 'rainband[{extra}]'."
        ) from None
