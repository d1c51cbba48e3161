"""The sinks of a flow's dead letters."""

import json
from collections.abc import Callable
from typing import Any

from rainband.core.errors import RainbandError
from rainband.core.places import Location, open_to_append
from rainband.core.runtime.dead_letters import DeadLetter
from rainband.flow.sink import Parcel, Sink, Writing


class _Letters(Sink[object]):
    def open(self, writing: Writing) -> None:
        self._state = writing.id

    def _with_ids(self, parcel: Parcel) -> list[dict[str, Any]]:
        numbered = enumerate(parcel.rows, parcel.first + 1)
        return [{"id": f"{self._state}-{number}", **letter} for number, letter in numbered]


class LetterFile(_Letters):
    """Other runs add to the file too, and its owner may empty it. So it keeps no position."""

    def __init__(self, path: Location) -> None:
        self._path = path

    def write(self, parcel: Parcel) -> None:
        lines = [f"{json.dumps(letter)}\n".encode() for letter in self._with_ids(parcel)]
        content = b"".join(lines)
        try:
            with open_to_append(self._path) as file:
                start = max(file.stat().st_size - len(content) - 1, 0)
                tail = file.read_at(start, len(content) + 1)
                # If this is a repeat, the file ends with the beginning of the content.
                begin = tail.find(lines[0])
                written = tail[begin:] if begin >= 0 else tail.rpartition(b"\n")[2]
                if content.startswith(written):
                    file.append(content[len(written) :])
                else:
                    file.append(content if tail.endswith(b"\n") else b"\n" + content)
        except OSError as error:
            raise RainbandError(
                f"Stopped, because dead letters could not be written to {self._path}: "
                f"{error.strerror}."
            ) from None


class EngineLetters(_Letters):
    def __init__(self, keep: Callable[[DeadLetter], None]) -> None:
        self._keep = keep

    def write(self, parcel: Parcel) -> None:
        for letter in self._with_ids(parcel):
            values = {name: it for name, it in letter.items() if name in ("id", "record", "exact")}
            step, error, traceback = letter["step"], letter["error"], letter["traceback"]
            self._keep(DeadLetter(step, step, "default", values, error, traceback, ()))
