"""Checks, before any work is done, that a command can write where it is asked to."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from rainband.connectors.files.sources import Source
from rainband.connectors.files.writing.disk import create, hidden_beside, refuse_special_file
from rainband.core.errors import UsageError


def check_output(path: Path, inputs: Iterable[Source]) -> None:
    refuse_special_file(path)
    if path.exists() and any(os.path.samestat(path.stat(), each.stat()) for each in inputs):
        raise UsageError(f"{path} is an input, and would be destroyed: write to another name.")
    create(trial := hidden_beside(path, secrets.token_hex(4)), path)
    trial.unlink()
