"""Packages that only some features need."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rainband.core.errors import UsageError

_PACKAGES = {
    "confluent_kafka",
    "duckdb",
    "huggingface_hub",
    "onnxruntime",
    "pyarrow",
    "redis",
    "river",
    "tokenizers",
}


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Put this around the first import of a package that the extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs the package {error.name}: pip install 'rainband[{extra}]'."
        ) from None


def is_in_use(module: str) -> bool:
    """An extra is imported as soon as a flow that needs it is made. Until then it is not."""
    package = module.partition(".")[0]
    return package not in _PACKAGES or package in sys.modules
