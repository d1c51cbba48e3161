"""Writes each row to a file once, by always writing at the recorded offset."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from rainband.connectors.files.fingerprint import BLANK, Fingerprint, fingerprint, matches
from rainband.connectors.files.writing.disk import (
    create,
    explaining_errors,
    hidden_beside,
    put_in_place,
    refuse_special_file,
)
from rainband.connectors.files.writing.encodings import RowEncoding
from rainband.core.errors import UsageError
from rainband.core.hdfs.urls import is_url
from rainband.core.places import (
    Location,
    Writable,
    at,
    is_same_file,
    open_to_read,
    open_to_write,
)
from rainband.flow.sink import Parcel, Sink, Writing

log = logging.getLogger(__name__)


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


class FileSink(Sink[Any]):
    """Nothing is ever truncated. A repeated write finds its bytes there, and leaves them.

    Args:
        keeps_partial: Whether the rows of an abandoned run are kept. They never replace a file.
    """

    kind = "text file"
    can_replace = True

    def __init__(
        self, path: Location, encoding: RowEncoding, *, keeps_partial: bool = False
    ) -> None:
        self._path, self._encoding, self._keeps_partial = path, encoding, keeps_partial
        self.is_local = not is_url(str(path))
        self._file: Writable | None = None
        self._place: Place | None = None
        self._earlier: dict[str, Place] = {}

    def prepare(self, row: Any) -> Any:
        return self._encoding.prepare(row)

    def open(self, writing: Writing) -> Any:
        self._writing = writing
        refuse_special_file(self._path)
        places = [Place(*each) for each in writing.position or ()]
        place, target = next(iter(places), None), str(self._path.resolve())
        self._earlier = {each.target: each for each in places[1:]}
        with explaining_errors(self._path):
            here = place and place._replace(target=target)
            if here and (here == place or self._has_moved_to(here)):
                return self._keep(self._resume(here))
            if place:
                self._refuse_to_strand_rows(place)
                self._earlier[place.target] = place
            known = self._earlier.pop(target, None)
            return self._keep(self._resume(known) if known else self._begin(0))

    def write(self, parcel: Parcel) -> Any:
        place = self._place
        assert place
        with explaining_errors(self._path):
            data, columns = self._encode(parcel, place)
            if not self._has(place, data):
                if self._is_moved(place):
                    if place.is_hidden and place.written[0]:
                        raise self._gone(place)
                    place = self._attach(place)
                    place = place if self._is_intact(place) else self._begin_again(place, parcel)
                    data, columns = self._encode(parcel, place)
                self._append(place, data)
            self._open_file.sync()
            written = fingerprint(self._read, place.written[0] + len(data))
        return self._keep(place._replace(written=written, columns=columns))

    def finish(self, position: Any) -> Any:
        with explaining_errors(self._path):
            return self._keep(self._finish(Place(*position[0])))

    def abandon(self, position: Any) -> None:
        place = Place(*position[0])
        if place.is_hidden and self._keeps_partial:
            while self._path.exists():
                self._path = self._path.with_suffix(f".partial{self._path.suffix}")
            with explaining_errors(self._path):
                self._publish(place)
            log.info("Wrote only the rows so far, to %s.", self._path)
        elif place.is_hidden:
            log.info("%s was not written.", self._path)

    def hand_over(self) -> None:
        self._place = None

    def close(self) -> None:
        self._detach()
        if self._place and self._place.is_hidden:
            hidden = self._hidden(self._place)
            if not self._writing.is_lasting or (hidden.exists() and not hidden.stat().st_size):
                hidden.unlink(missing_ok=True)

    def local_files(self) -> Sequence[Location]:
        return [self._path]

    def _finish(self, place: Place) -> Place:
        if not place.is_hidden:
            return place
        following = self._following(place)
        # Once the hidden file has gone, this is a repeat, perhaps a very late one.
        if is_due := self._hidden(place).exists():
            self._publish(place)
        elif self._is_lost(place):
            raise self._gone(place)
        if following.is_hidden and (is_due or self._is_published(place)):
            return self._attach(following)
        return following

    def _hides_rows(self) -> bool:
        writing = self._writing
        is_exposed = writing.is_endless or (writing.is_lasting and not self._path.exists())
        return writing.replaces or not is_exposed

    def _publish(self, place: Place) -> None:
        put_in_place(self._hidden(place), self._path)

    def _destination(self, place: Place) -> Location:
        return self._path

    def _is_published(self, place: Place) -> bool:
        if not self._path.exists():
            return False
        with open_to_read(self._path) as file:
            return matches(file.read_at, place.written)

    def _is_lost(self, place: Place) -> bool:
        """Whether the open hidden file went, with nothing as new as it taking its place."""
        if not (self._file and place == self._place and place.written[0]):
            return False
        destination, changed_ns = self._destination(place), self._open_file.stat().st_mtime_ns
        return not destination.exists() or destination.stat().st_mtime_ns < changed_ns

    def _has_moved_to(self, place: Place) -> bool:
        """Whether this other path is the same output, as when its folder has been renamed."""
        if not place.is_hidden:
            return bool(place.written[0]) and self._is_published(place)
        earlier = place._replace(generation=place.generation - 1)
        return self._hidden(place).exists() or bool(
            place.generation and self._is_published(earlier)
        )

    def _following(self, place: Place) -> Place:
        """Where rows go once the hidden file is in place."""
        if self._writing.replaces:
            return Place(place.target, place.generation + 1, is_hidden=True)
        return place._replace(generation=place.generation + 1, is_hidden=False)

    def _begin(self, generation: int) -> Place:
        place = self._attach(Place(str(self._path.resolve()), generation, self._hides_rows()))
        size = 0 if place.is_hidden else self._open_file.stat().st_size
        columns = self._encoding.columns_of(self._path) if size else None
        return place._replace(written=fingerprint(self._read, size), columns=columns)

    def _resume(self, place: Place) -> Place:
        if not place.is_hidden:
            return self._resume_in_place(place)
        if place.written[0] and not self._hidden(place).exists():
            if self._is_published(place):
                return place
            raise self._gone(place)
        place = self._attach(place)
        self._check_intact(place)
        if self._writing.is_endless and not self._writing.replaces and place.written[0]:
            return self._finish(place)  # A finite run began it, and no finish will come.
        return place

    def _resume_in_place(self, place: Place) -> Place:
        if self._writing.replaces or not self._path.exists():
            return self._begin(place.generation + 1)
        attached = self._attach(place)
        if self._is_intact(place):
            return attached
        if attached.inode == place.inode:
            raise self._changed()
        # It may be a new file that had a write just before a crash. The next write will tell.
        self._detach()
        return place

    def _begin_again(self, place: Place, parcel: Parcel) -> Place:
        """The file was moved away, as logs are. Its successor may have only this parcel in it."""
        place = Place(place.target, place.generation, is_hidden=False, inode=place.inode)
        if self._open_file.stat().st_size > len(self._encode(parcel, place)[0]):
            raise self._changed()
        return place

    def _refuse_to_strand_rows(self, place: Place) -> None:
        hidden = self._hidden(place)
        if place.is_hidden and hidden.exists() and hidden.stat().st_size:
            raise UsageError(
                f"This state has unfinished rows for {place.target}: "
                "finish the run with that output, or start with a new state."
            )

    def _encode(self, parcel: Parcel, place: Place) -> tuple[bytes, Any]:
        data, columns = self._encoding.encode(parcel.rows, place.columns, self._path)
        offset = place.written[0]
        is_unended = self._file and offset and self._read(offset - 1, 1) not in b"\r\n"
        return b"\n" + data if is_unended else data, columns

    def _has(self, place: Place, data: bytes) -> bool:
        is_there = self._file is not None and self._read(place.written[0], len(data)) == data
        return is_there and self._is_intact(place)

    def _append(self, place: Place, data: bytes) -> None:
        offset = place.written[0]
        self._check_intact(place)
        # A write that was cut short leaves a beginning, or zeros if the power failed.
        there = self._read(offset, len(data))
        if not (
            data.startswith(there) or all(a in (b, 0) for a, b in zip(there, data, strict=False))
        ):
            raise self._changed()
        self._open_file.write_at(offset, data)

    def _is_moved(self, place: Place) -> bool:
        path = self._current(place)
        if self._file is None or not path.exists():
            return True
        return not is_same_file(path.stat(), self._open_file.stat())

    def _is_intact(self, place: Place) -> bool:
        return matches(self._read, place.written)

    def _check_intact(self, place: Place) -> None:
        if not self._is_intact(place):
            raise self._changed(self._hidden(place) if place.is_hidden else None)

    def _changed(self, path: Location | None = None) -> UsageError:
        return UsageError(
            f"{path or self._path} was shortened or changed after rows were written to it: "
            + ("start with a new state." if path else "put it back, or move it away to begin anew.")
        )

    def _gone(self, place: Place) -> UsageError:
        return UsageError(
            f"The rows for {self._path} were kept in {self._hidden(place)}, which is gone: "
            "put it back, or start with a new state."
        )

    def _current(self, place: Place) -> Location:
        return self._hidden(place) if place.is_hidden else self._path.resolve()

    def _hidden(self, place: Place) -> Location:
        return hidden_beside(at(place.target), f"{self._writing.id}.{place.generation}")

    def _attach(self, place: Place) -> Place:
        """Open the place's file, which is made if need be."""
        create(path := self._current(place), self._path)
        self._detach()
        self._file = open_to_write(path)
        return place._replace(inode=self._open_file.stat().st_ino)

    def _detach(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _keep(self, place: Place) -> Any:
        self._place = place
        return [tuple(each) for each in (place, *self._earlier.values())]

    @property
    def _open_file(self) -> Writable:
        assert self._file
        return self._file

    def _read(self, offset: int, size: int) -> bytes:
        return self._open_file.read_at(offset, size)


class LiveFileSink(FileSink):
    """Its file can be followed: an older one is replaced at the first row, not at the end."""

    def write(self, parcel: Parcel) -> Any:
        return self.finish(super().write(parcel))
