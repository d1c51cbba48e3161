"""Packages that only some features need."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rainband.core.errors import UsageError

_ON_DEMAND = (
    "confluent_kafka",
    "duckdb",
    "huggingface_hub",
    "onnxruntime",
    "pyarrow",
    "redis",
    "river",
    "tokenizers",
    # These bring NumPy.
    "rainband.flow.sampling.operators",
    "rainband.flow.sampling.streams",
)
"""Each is imported as soon as a flow that needs it is made, and not before."""


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Put this around the first import of a package that the extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs the package {error.name}: pip install 'rainband[{extra}]'."
        ) from None


def is_in_use(name: str) -> bool:
    """False for a module that is loaded on demand and has not been, and for all inside it."""
    return all(each in sys.modules for each in _ON_DEMAND if f"{name}.".startswith(f"{each}."))
