"""A file that is checked before a run, and written during or after it."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rainband.connectors.files.output import refuse_to_overwrite
from rainband.connectors.files.sources import Source
from rainband.connectors.files.writing.disk import (
    create,
    explaining_errors,
    hidden_beside,
    put_in_place,
)


class LiveFile:
    """A file that can be read while it grows. It replaces an older one at the first `write`."""

    def __init__(self, path: Path, inputs: Iterable[Source]) -> None:
        refuse_to_overwrite(path, inputs)
        self._path = path
        self._staged = hidden_beside(path, secrets.token_hex(4))
        create(self._staged, path)
        self._file = self._staged.open("wb")

    def write(self, content: bytes) -> None:
        with explaining_errors(self._path):
            self._file.write(content)
            self._file.flush()
            if self._staged.exists():
                put_in_place(self._staged, self._path)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
        self._staged.unlink(missing_ok=True)
