"""Checks an output path before a command starts its work."""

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
    """Raise unless the path is writable and is neither an input nor a special file."""
    refuse_special_file(path)
    if path.exists() and any(is_same_file(path.stat(), source.stat()) for source in inputs):
        raise UsageError(f"{path} is an input, and would be destroyed: choose another output name.")
    create_if_missing(probe := hidden_sibling(path, secrets.token_hex(4)), path)
    probe.unlink()
