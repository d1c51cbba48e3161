"""Secrets that are read from environment variables, to keep them out of code and config."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from rainband.core.errors import UsageError

T = TypeVar("T")

_PREFIX = "env:"


@dataclass(frozen=True)
class FromEnvironment:
    """A placeholder for a secret. Only the process that connects reads the variable."""

    variable: str

    def read(self) -> str:
        if self.variable not in os.environ:
            raise UsageError(f"Set the environment variable {self.variable}.")
        return os.environ[self.variable]


def parse_secret(value: T) -> T | FromEnvironment:
    """Return a `FromEnvironment` for the command-line form env:NAME, or else the value itself."""
    is_secret = isinstance(value, str) and value.startswith(_PREFIX)
    return FromEnvironment(str(value).removeprefix(_PREFIX)) if is_secret else value


def parse_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: parse_secret(value) for key, value in settings.items()}
