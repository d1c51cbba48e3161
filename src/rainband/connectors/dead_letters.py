"""A flow's dead letters, as a source."""

import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from rainband.core.errors import UsageError
from rainband.flow.json_data import restored
from rainband.flow.source import DEAD_LETTERS_KIND, Chunk, Reading, Source
from rainband.fs import Location, PathOrUrl, locate

log = logging.getLogger(__name__)

_MAX_DEAD_LETTERS = 10**8


def read_dead_letters(path: PathOrUrl, step: str) -> Source[Any]:
    """The records that one step failed on, as it got them. A state takes each letter once.

    The file may be edited or emptied. Letters that are added during a run wait for the next.
    """
    return _DeadLetterSource(locate(path), step)


class _DeadLetterSource(Source[Any]):
    """An id is STATE-NUMBER. A position has, by state, a bit for each number that was taken."""

    kind = DEAD_LETTERS_KIND
    may_block = False

    def __init__(self, path: Location, step: str) -> None:
        self._path, self._step = path, step

    def read(self, reading: Reading) -> Iterator[Chunk]:
        taken, records = dict(reading.position or {}), []
        for state, number, record in self._letters():
            if not (bits := taken.get(state, 0)) >> number & 1:
                taken[state] = bits | 1 << number
                records.append(record)
            if len(records) >= reading.length:
                yield Chunk(records, dict(taken))
                records = []
        yield Chunk(records, taken)

    def local_files(self) -> Sequence[Location]:
        return [self._path] if self._path.exists() else []

    def _letters(self) -> Iterator[tuple[str, int, Any]]:
        if not self._path.exists():  # As before any step has failed.
            log.warning("There is no file %s, so no dead letters are fed back in.", self._path)
            return
        has_any = False
        for number, line in enumerate(self._path.read_bytes().splitlines(), 1):
            try:
                letter = _parse_dead_letter(line, self._step)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise UsageError(
                    f"{self._path}:{number} is not a flow's dead letter: mend or delete that line."
                ) from None
            if letter:
                has_any = True
                yield letter
        if not has_any:
            log.warning("%s has no dead letters of the step %r.", self._path, self._step)


def _parse_dead_letter(line: bytes, step: str) -> tuple[str, int, Any] | None:
    if not line.strip():
        return None
    if "component" in (letter := json.loads(line)):  # As a worker on Storm writes it.
        letter = letter["values"] | {"step": letter["component"]}
    state, number = letter["id"].split("-")
    if not 0 < int(number) < _MAX_DEAD_LETTERS:
        raise ValueError
    if letter["step"] != step:
        return None
    return state, int(number), restored(letter["record"], letter.get("exact"))
