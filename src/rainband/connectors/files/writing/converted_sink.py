"""Formats that cannot be appended to: rows gather in a hidden file, and later ones are parts."""

import glob
import secrets
from abc import abstractmethod
from contextlib import suppress
from typing import IO, Any

from rainband.connectors.files.writing.disk import create, hidden_beside, put_in_place
from rainband.connectors.files.writing.file_sink import FileSink
from rainband.connectors.files.writing.output import Place
from rainband.core.places import Location, open_to_read
from rainband.flow.sink import Parcel


class ConvertedSink(FileSink):
    """Its encoding must give JSON lines."""

    def write(self, parcel: Parcel) -> Any:
        position = super().write(parcel)
        is_streaming = self._writing.is_endless and not self._writing.replaces
        return self.finish(position) if is_streaming else position

    @abstractmethod
    def _convert(self, lines: IO[bytes], target: Location, columns: Any, label: str) -> None:
        """The label goes into the file, to show after a crash that it was made."""

    @abstractmethod
    def _label_in(self, file: IO[bytes]) -> str | None: ...

    def _hides_rows(self) -> bool:
        return True

    def _publish(self, place: Place) -> None:
        lines, target = self._output.hidden(place), self._destination(place)
        if place.written[0] or target == self._path:
            # Its own name, in case a process that hung is at the same work.
            converted = hidden_beside(target, secrets.token_hex(4))
            try:
                create(converted, self._path)
                with open_to_read(lines) as file, file.on_disk() as rows:
                    self._convert(rows, converted, place.columns, self._label(place))
                put_in_place(converted, target)
                if target == self._path:
                    self._remove_others_parts()
            finally:
                converted.unlink(missing_ok=True)
        lines.unlink(missing_ok=True)

    def _remove_others_parts(self) -> None:
        """They extended the file that has just been replaced."""
        path, own = self._path, f"{self._path.stem}.part-{self._writing.id[:8]}-"
        pattern = f"{glob.escape(path.stem)}.part-{'[0-9a-f]' * 8}-{'[0-9]' * 8}{path.suffix}"
        for part in path.parent.glob(pattern):
            if not part.name.startswith(own):
                part.unlink(missing_ok=True)

    def _is_published(self, place: Place) -> bool:
        with (
            suppress(OSError),
            open_to_read(self._destination(place)) as published,
            published.on_disk() as file,
        ):
            return self._label_in(file) == self._label(place)
        return False

    def _following(self, place: Place) -> Place:
        return Place(place.target, place.generation + 1, is_hidden=True)

    def _destination(self, place: Place) -> Location:
        path, writing = self._path, self._writing
        if writing.replaces or not (place.generation or writing.is_endless):
            return path
        return path.with_stem(f"{path.stem}.part-{writing.id[:8]}-{place.generation:08}")

    def _label(self, place: Place) -> str:
        return f"{self._writing.id}.{place.generation}"
