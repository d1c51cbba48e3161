"""Checks, before any work is done, that a command can write where it is asked to."""

import secrets
from collections.abc import Iterable

from rainband.connectors.files.sources import Source
from rainband.connectors.files.writing.disk import create, hidden_beside, refuse_special_file
from rainband.core.errors import UsageError
from rainband.core.places import Location, is_same_file


def check_output(path: Location, inputs: Iterable[Source]) -> None:
    refuse_special_file(path)
    if path.exists() and any(is_same_file(path.stat(), each.stat()) for each in inputs):
        raise UsageError(f"{path} is an input, and would be destroyed: write to another name.")
    create(trial := hidden_beside(path, secrets.token_hex(4)), path)
    trial.unlink()
