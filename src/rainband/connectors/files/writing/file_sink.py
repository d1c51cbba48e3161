"""Which file rows go to, over the runs on a state, and when a hidden one replaces the target."""

import logging
from collections.abc import Sequence
from typing import Any

from rainband.connectors.files.fingerprint import matches
from rainband.connectors.files.writing.disk import (
    explaining_errors,
    put_in_place,
    refuse_special_file,
)
from rainband.connectors.files.writing.encodings import RowEncoding
from rainband.connectors.files.writing.output import Output, Place
from rainband.core.errors import UsageError
from rainband.core.hdfs.urls import is_url
from rainband.core.places import (
    Location,
    open_to_read,
)
from rainband.flow.sink import Parcel, Sink, Writing

log = logging.getLogger(__name__)


class FileSink(Sink[Any]):
    """Its position is a list of places.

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
        self._output = Output(path, encoding)
        self._place: Place | None = None
        self._earlier: dict[str, Place] = {}

    def prepare(self, row: Any) -> Any:
        return self._encoding.prepare(row)

    def open(self, writing: Writing) -> Any:
        self._writing, self._output.label = writing, writing.id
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
        assert self._place
        # Such a file is of no use after a loss of power, and is synced before it is put in place.
        is_draft = self.is_local and self._place.is_hidden and not self._writing.is_lasting
        with explaining_errors(self._path):
            place = self._output.write(parcel.rows, self._place, waits_for_disk=not is_draft)
            return self._keep(place)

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
        self._output.detach()
        if self._place and self._place.is_hidden:
            hidden = self._output.hidden(self._place)
            if not self._writing.is_lasting or (hidden.exists() and not hidden.stat().st_size):
                hidden.unlink(missing_ok=True)

    def local_files(self) -> Sequence[Location]:
        return [self._path]

    def _finish(self, place: Place) -> Place:
        if not place.is_hidden:
            return place
        following = self._following(place)
        # Once the hidden file has gone, this is a repeat, perhaps a very late one.
        if is_due := self._output.hidden(place).exists():
            self._publish(place)
        elif self._is_lost(place):
            raise self._output.gone_error(place)
        if following.is_hidden and (is_due or self._is_published(place)):
            return self._output.attach(following)
        return following

    def _hides_rows(self) -> bool:
        writing = self._writing
        is_exposed = writing.is_endless or (writing.is_lasting and not self._path.exists())
        return writing.replaces or not is_exposed

    def _publish(self, place: Place) -> None:
        put_in_place(self._output.hidden(place), self._path)

    def _destination(self, place: Place) -> Location:
        return self._path

    def _is_published(self, place: Place) -> bool:
        if not self._path.exists():
            return False
        with open_to_read(self._path) as file:
            return matches(file.read_at, place.written)

    def _is_lost(self, place: Place) -> bool:
        """Whether the open hidden file went, with nothing as new as it taking its place."""
        changed_ns = self._output.changed_ns
        if changed_ns is None or place != self._place or not place.written[0]:
            return False
        destination = self._destination(place)
        return not destination.exists() or destination.stat().st_mtime_ns < changed_ns

    def _has_moved_to(self, place: Place) -> bool:
        """Whether this other path is the same output, as when its folder has been renamed."""
        if not place.is_hidden:
            return bool(place.written[0]) and self._is_published(place)
        earlier = place._replace(generation=place.generation - 1)
        return self._output.hidden(place).exists() or bool(
            place.generation and self._is_published(earlier)
        )

    def _following(self, place: Place) -> Place:
        """Where rows go once the hidden file is in place."""
        if self._writing.replaces:
            return Place(place.target, place.generation + 1, is_hidden=True)
        return place._replace(generation=place.generation + 1, is_hidden=False)

    def _begin(self, generation: int) -> Place:
        return self._output.begin(Place(str(self._path.resolve()), generation, self._hides_rows()))

    def _resume(self, place: Place) -> Place:
        if not place.is_hidden:
            return self._resume_in_place(place)
        if place.written[0] and not self._output.hidden(place).exists():
            if self._is_published(place):
                return place
            raise self._output.gone_error(place)
        place = self._output.attach(place)
        self._output.check_intact(place)
        if self._writing.is_endless and not self._writing.replaces and place.written[0]:
            return self._finish(place)  # A finite run began it, and no finish will come.
        return place

    def _resume_in_place(self, place: Place) -> Place:
        if self._writing.replaces or not self._path.exists():
            return self._begin(place.generation + 1)
        attached = self._output.attach(place)
        if self._output.is_intact(place):
            return attached
        if attached.inode == place.inode:
            raise self._output.changed_error()
        # It may be a new file that had a write just before a crash. The next write will tell.
        self._output.detach()
        return place

    def _refuse_to_strand_rows(self, place: Place) -> None:
        hidden = self._output.hidden(place)
        if place.is_hidden and hidden.exists() and hidden.stat().st_size:
            raise UsageError(
                f"This state has unfinished rows for {place.target}: "
                "finish the run with that output, or start with a new state."
            )

    def _keep(self, place: Place) -> Any:
        self._place = place
        return [tuple(each) for each in (place, *self._earlier.values())]


class LiveFileSink(FileSink):
    """Its file can be followed: an older one is replaced at the first row, not at the end."""

    def write(self, parcel: Parcel) -> Any:
        return self.finish(super().write(parcel))
