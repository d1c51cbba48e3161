"""One reading of a source's files, which takes them in turn."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rainband.connectors.files.reading.cursor import ChangedError, Cursor
from rainband.connectors.files.reading.cutter import Piece
from rainband.connectors.files.reading.marks import Mark, Marks
from rainband.connectors.files.reading.roster import SETTLING_S, Roster
from rainband.connectors.files.sources import unreadable
from rainband.core.errors import UsageError
from rainband.core.places import at

_OPEN_FILES = 4
_IDLE_SHARE = 0.003
"""Of one core, for looking through folders."""
_POLL_S = 0.01
_MIN_REST_S = 0.25
_EAGER_POLLS = 100
_QUIET_STRIDE = 5
"""After the eager polls have brought nothing, only one in so many asks the disk."""


class Files:
    """The files that grew last stay open, so they are read at once, and even after removal."""

    def __init__(
        self, marks: Marks, roster: Roster, open_cursor: Callable[[Mark], Cursor], follow: bool
    ) -> None:
        self._marks, self._roster, self._follow = marks, roster, follow
        self._open_cursor = open_cursor
        self._open: dict[int, Cursor] = {}
        self._unended: set[int] = set()
        """Rotated files whose last line has no end yet."""
        self._due = roster.update()
        self._next_look = self._rest_s = 0.0
        self._quiet_polls = 0
        self._rechecked: set[int] = set()
        for number in self._due:
            with self._watching(number), closing(open_cursor(marks[number])) as cursor:
                cursor.inspect()

    def is_idle(self) -> bool:
        """Whether `pieces` has nothing to do. It is asked at every poll, so it does little."""
        self._rest_s -= _POLL_S
        self._quiet_polls += 1
        if self._due or self._rest_s <= 0:
            return False
        if self._quiet_polls > _EAGER_POLLS and self._quiet_polls % _QUIET_STRIDE:
            return True
        return not (self._is_rested() or any(map(Cursor.has_changed, self._open.values())))

    def pieces(self) -> Iterator[Piece]:
        """Yield what the files have by now."""
        if not self._due:
            for number in [n for n, cursor in self._open.items() if cursor.has_changed()]:
                yield from self._read(number)
            if self._is_rested():
                self._look()
        due, self._due = self._due, []
        for number in due:
            yield from self._read(number)

    def close(self) -> None:
        for number in list(self._open):
            self._close(number)

    def _is_rested(self) -> bool:
        return self._rest_s <= 0 or time.monotonic() >= self._next_look

    def _look(self) -> None:
        began, before = time.thread_time(), self._roster.places
        self._due = self._roster.update()
        places = self._roster.places
        for number in list(self._open):
            if number not in places or places[number].inode != before[number].inode:
                self._close(number)
        self._unended &= places.keys()
        self._due[:0] = filter(self._is_final, self._unended.difference(self._due))
        # Recognising new files is work, not idling.
        is_idle = before.keys() == places.keys()
        self._rest_s = max((time.thread_time() - began) / _IDLE_SHARE * is_idle, _MIN_REST_S)
        self._next_look = time.monotonic() + self._rest_s

    def _read(self, number: int) -> Iterator[Piece]:
        with self._watching(number):
            mark, is_final = self._marks[number], self._is_final(number)
            cursor = self._open.pop(number) if number in self._open else self._open_cursor(mark)
            self._open[number] = cursor
            if self._follow and (cursor.status.st_ino != mark.inode or self._needs_recheck(number)):
                raise ChangedError
            self._quiet_polls = 0
            for piece in cursor.pieces(is_final):
                self._record(number, cursor)
                yield piece
            self._record(number, cursor)
            is_waiting = not is_final and cursor.status.st_size > cursor.progress.offset
            if is_waiting and self._is_rotated(number):
                self._unended.add(number)
            else:
                self._unended.discard(number)
            if cursor.is_compressed or cursor.progress.is_parquet or not self._follow:
                self._close(number)
            elif len(self._open) > _OPEN_FILES:
                self._close(next(iter(self._open)))

    def _needs_recheck(self, number: int) -> bool:
        """With nothing read yet, only the files beside it can show that it was truncated.

        Never twice running, or a busy file would not be read at all.
        """
        mark = self._marks[number]
        is_doubtful = (
            not mark.progress.offset and self._open[number].changed_ns() != mark.changed_ns
        )
        if is_doubtful and number not in self._rechecked:
            self._rechecked.add(number)
            return True
        self._rechecked.discard(number)
        return False

    def _record(self, number: int, cursor: Cursor) -> None:
        status = cursor.status
        self._marks[number] = self._marks[number]._replace(
            progress=cursor.progress, changed_ns=status.st_mtime_ns, size=status.st_size
        )

    def _is_final(self, number: int) -> bool:
        """Whether a last line without an end is all that will come."""
        if not self._follow:
            return True
        is_quiet = time.time() - self._marks[number].changed_ns / 1e9 > SETTLING_S
        is_growing = number in self._open and self._open[number].has_changed()
        return is_quiet and not is_growing and self._is_rotated(number)

    def _is_rotated(self, number: int) -> bool:
        mark = self._marks[number]
        return mark.path != mark.origin and at(mark.origin).exists()

    def _close(self, number: int) -> None:
        if cursor := self._open.pop(number, None):
            cursor.close()

    @contextmanager
    def _watching(self, number: int) -> Iterator[None]:
        """A followed file may be rotated at any moment. Another must stay as it is."""
        name = self._marks[number].name
        try:
            yield
        except (ChangedError, FileNotFoundError):
            if not self._follow:
                raise UsageError(
                    f"{name} was replaced, shortened or removed while it was being read: "
                    "put it back, or start with a new state."
                ) from None
            self._close(number)
            self._roster.doubt(number)
            self._rest_s = 0
        except OSError as error:
            raise unreadable(name, error) from None
