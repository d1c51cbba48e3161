"""An output file that is open. Rows reach it once, since each write is at the recorded offset."""

from typing import Any, NamedTuple

from rainband.connectors.files.fingerprint import BLANK, Fingerprint, fingerprint, matches
from rainband.connectors.files.writing.disk import create, hidden_beside
from rainband.connectors.files.writing.encodings import RowEncoding
from rainband.core.errors import UsageError
from rainband.core.places import Location, Writable, at, is_same_file, open_to_write


class Place(NamedTuple):
    """How far one file has come. A position has the place in use, and then earlier files'."""

    target: str
    generation: int
    """How many hidden files have been put in place."""
    is_hidden: bool
    """Whether the rows go to a hidden file, which replaces the target at the finish."""
    written: Fingerprint = BLANK
    inode: int = 0
    columns: Any = None


class Output:
    """Nothing is ever truncated. A repeated write finds its bytes there, and leaves them."""

    def __init__(self, path: Location, encoding: RowEncoding) -> None:
        self.label = ""
        """In the names of hidden files, so that each state has its own."""
        self._path, self._encoding = path, encoding
        self._file: Writable | None = None

    @property
    def changed_ns(self) -> int | None:
        """None unless a file is open."""
        return self._file.stat().st_mtime_ns if self._file else None

    def hidden(self, place: Place) -> Location:
        return hidden_beside(at(place.target), f"{self.label}.{place.generation}")

    def attach(self, place: Place) -> Place:
        """Open the place's file, which is made if need be."""
        create(path := self._current(place), self._path)
        self.detach()
        self._file = open_to_write(path)
        return place._replace(inode=self._file.stat().st_ino)

    def detach(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def begin(self, place: Place) -> Place:
        """Attach, so that rows follow whatever something else has written."""
        place = self.attach(place)
        size = 0 if place.is_hidden else self._open_file.stat().st_size
        columns = self._encoding.columns_of(self._path) if size else None
        return place._replace(written=fingerprint(self._read, size), columns=columns)

    def write(self, rows: list[Any], place: Place, *, waits_for_disk: bool) -> Place:
        data, columns = self._encode(rows, place)
        if not self._has(place, data):
            if self._is_moved(place):
                if place.is_hidden and place.written[0]:
                    raise self.gone_error(place)
                place = self.attach(place)
                place = place if self.is_intact(place) else self._begin_again(place, rows)
                data, columns = self._encode(rows, place)
            self._append(place, data)
        if waits_for_disk:
            self._open_file.sync()
        written = fingerprint(self._read, place.written[0] + len(data))
        return place._replace(written=written, columns=columns)

    def is_intact(self, place: Place) -> bool:
        return matches(self._read, place.written)

    def check_intact(self, place: Place) -> None:
        if not self.is_intact(place):
            raise self.changed_error(self.hidden(place) if place.is_hidden else None)

    def changed_error(self, path: Location | None = None) -> UsageError:
        return UsageError(
            f"{path or self._path} was shortened or changed after rows were written to it: "
            + ("start with a new state." if path else "put it back, or move it away to begin anew.")
        )

    def gone_error(self, place: Place) -> UsageError:
        return UsageError(
            f"The rows for {self._path} were kept in {self.hidden(place)}, which is gone: "
            "put it back, or start with a new state."
        )

    def _begin_again(self, place: Place, rows: list[Any]) -> Place:
        """The file was moved away, as logs are. Its successor may have only these rows in it."""
        place = Place(place.target, place.generation, is_hidden=False, inode=place.inode)
        if self._open_file.stat().st_size > len(self._encode(rows, place)[0]):
            raise self.changed_error()
        return place

    def _encode(self, rows: list[Any], place: Place) -> tuple[bytes, Any]:
        data, columns = self._encoding.encode(rows, place.columns, self._path)
        offset = place.written[0]
        is_unended = self._file and offset and self._read(offset - 1, 1) not in b"\r\n"
        return b"\n" + data if is_unended else data, columns

    def _has(self, place: Place, data: bytes) -> bool:
        is_there = self._file is not None and self._read(place.written[0], len(data)) == data
        return is_there and self.is_intact(place)

    def _append(self, place: Place, data: bytes) -> None:
        offset = place.written[0]
        self.check_intact(place)
        # A write that was cut short leaves a beginning, or zeros if the power failed.
        there = self._read(offset, len(data))
        if not (
            data.startswith(there) or all(a in (b, 0) for a, b in zip(there, data, strict=False))
        ):
            raise self.changed_error()
        self._open_file.write_at(offset, data)

    def _is_moved(self, place: Place) -> bool:
        path = self._current(place)
        if self._file is None or not path.exists():
            return True
        return not is_same_file(path.stat(), self._open_file.stat())

    def _current(self, place: Place) -> Location:
        return self.hidden(place) if place.is_hidden else self._path.resolve()

    @property
    def _open_file(self) -> Writable:
        assert self._file
        return self._file

    def _read(self, offset: int, size: int) -> bytes:
        return self._open_file.read_at(offset, size)
