"""Checks, before any work is done, that a command can write where it is asked to."""

import secrets
from collections.abc import Iterable

from rainband.connectors.files.writing.atomic import (
    create_if_missing,
    hidden_sibling,
    refuse_special_file,
)
from rainband.core.errors import UsageError
from rainband.formats.inputs import InputFile
from rainband.fs import Location, is_same_file


def check_output(path: Location, inputs: Iterable[InputFile]) -> None:
    refuse_special_file(path)
    if path.exists() and any(is_same_file(path.stat(), each.stat()) for each in inputs):
        raise UsageError(f"{path} is an input, and would be destroyed: write to another name.")
    create_if_missing(trial := hidden_sibling(path, secrets.token_hex(4)), path)
    trial.unlink()
