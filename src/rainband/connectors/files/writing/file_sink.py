"""Which file rows go to, over the runs on a state, and when a hidden one replaces the target."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from rainband.connectors.files.fingerprint import (
    EMPTY_FINGERPRINT,
    Fingerprint,
    fingerprint,
    matches,
)
from rainband.connectors.files.writing.atomic import (
    commit_file,
    create_if_missing,
    hidden_sibling,
    refuse_special_file,
    wrap_write_errors,
)
from rainband.connectors.files.writing.encoders import RowEncoder
from rainband.core.errors import UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.fs import (
    Location,
    WritableFile,
    is_same_file,
    open_to_read,
    open_to_write,
    parse_location,
)
from rainband.fs.hdfs.urls import is_url


class WriteOffset(NamedTuple):
    """How far one file has come. A position has the place in use, and then earlier files'."""

    target: str
    generation: int
    """How many hidden files have been put in place."""
    is_hidden: bool
    """Whether the rows go to a hidden file, which replaces the target at the finish."""
    written: Fingerprint = EMPTY_FINGERPRINT
    inode: int = 0
    columns: Any = None


class _OutputFile:
    """Nothing is ever truncated. A repeated write finds its bytes there, and leaves them."""

    def __init__(self, path: Location, encoder: RowEncoder) -> None:
        self.label = ""
        """In the names of hidden files, so that each state has its own."""
        self._path, self._encoder = path, encoder
        self._file: WritableFile | None = None

    @property
    def changed_ns(self) -> int | None:
        """None unless a file is open."""
        return self._file.stat().st_mtime_ns if self._file else None

    def hidden(self, offset: WriteOffset) -> Location:
        return hidden_sibling(parse_location(offset.target), f"{self.label}.{offset.generation}")

    def attach(self, offset: WriteOffset) -> WriteOffset:
        """Open the place's file, which is made if need be."""
        create_if_missing(path := self._current(offset), self._path)
        self.detach()
        self._file = open_to_write(path)
        return offset._replace(inode=self._file.stat().st_ino)

    def detach(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def begin(self, offset: WriteOffset) -> WriteOffset:
        """Attach, so that rows follow whatever something else has written."""
        offset = self.attach(offset)
        size = 0 if offset.is_hidden else self._open_file.stat().st_size
        columns = self._encoder.columns_of(self._path) if size else None
        return offset._replace(written=fingerprint(self._read, size), columns=columns)

    def write(self, rows: list[Any], offset: WriteOffset, *, waits_for_disk: bool) -> WriteOffset:
        data, columns = self._encode(rows, offset)
        if not self._has(offset, data):
            if self._is_moved(offset):
                if offset.is_hidden and offset.written[0]:
                    raise self.gone_error(offset)
                offset = self.attach(offset)
                offset = offset if self.is_intact(offset) else self._begin_again(offset, rows)
                data, columns = self._encode(rows, offset)
            self._append(offset, data)
        if waits_for_disk:
            self._open_file.sync()
        written = fingerprint(self._read, offset.written[0] + len(data))
        return offset._replace(written=written, columns=columns)

    def is_intact(self, offset: WriteOffset) -> bool:
        return matches(self._read, offset.written)

    def check_intact(self, offset: WriteOffset) -> None:
        if not self.is_intact(offset):
            raise self.changed_error(self.hidden(offset) if offset.is_hidden else None)

    def changed_error(self, path: Location | None = None) -> UsageError:
        return UsageError(
            f"{path or self._path} was shortened or changed after rows were written to it: "
            + ("start with a new state." if path else "put it back, or move it away to begin anew.")
        )

    def gone_error(self, offset: WriteOffset) -> UsageError:
        return UsageError(
            f"The rows for {self._path} were kept in {self.hidden(offset)}, which is gone: "
            "put it back, or start with a new state."
        )

    def _begin_again(self, offset: WriteOffset, rows: list[Any]) -> WriteOffset:
        """The file was moved away, as logs are. Its successor may have only these rows in it."""
        offset = WriteOffset(offset.target, offset.generation, is_hidden=False, inode=offset.inode)
        if self._open_file.stat().st_size > len(self._encode(rows, offset)[0]):
            raise self.changed_error()
        return offset

    def _encode(self, rows: list[Any], offset: WriteOffset) -> tuple[bytes, Any]:
        data, columns = self._encoder.encode(rows, offset.columns, self._path)
        start = offset.written[0]
        is_unended = self._file and start and self._read(start - 1, 1) not in b"\r\n"
        return b"\n" + data if is_unended else data, columns

    def _has(self, offset: WriteOffset, data: bytes) -> bool:
        is_there = self._file is not None and self._read(offset.written[0], len(data)) == data
        return is_there and self.is_intact(offset)

    def _append(self, offset: WriteOffset, data: bytes) -> None:
        start = offset.written[0]
        self.check_intact(offset)
        # A write that was cut short leaves a beginning, or zeros if the power failed.
        there = self._read(start, len(data))
        if not (
            data.startswith(there) or all(a in (b, 0) for a, b in zip(there, data, strict=False))
        ):
            raise self.changed_error()
        self._open_file.write_at(start, data)

    def _is_moved(self, offset: WriteOffset) -> bool:
        path = self._current(offset)
        if self._file is None or not path.exists():
            return True
        return not is_same_file(path.stat(), self._open_file.stat())

    def _current(self, offset: WriteOffset) -> Location:
        return self.hidden(offset) if offset.is_hidden else self._path.resolve()

    @property
    def _open_file(self) -> WritableFile:
        assert self._file
        return self._file

    def _read(self, start: int, size: int) -> bytes:
        return self._open_file.read_at(start, size)


log = logging.getLogger(__name__)


class FileSink(Sink[Any]):
    """Its position is a list of places.

    Args:
        keeps_partial: Whether the rows of an abandoned run are kept. They never replace a file.
    """

    kind = "text file"
    can_replace = True

    def __init__(self, path: Location, encoder: RowEncoder, *, keeps_partial: bool = False) -> None:
        self._path, self._encoder, self._keeps_partial = path, encoder, keeps_partial
        self.is_local = not is_url(str(path))
        self._output = _OutputFile(path, encoder)
        self._offset: WriteOffset | None = None
        self._earlier: dict[str, WriteOffset] = {}

    def prepare(self, row: Any) -> Any:
        return self._encoder.prepare(row)

    def open(self, writing: Writing) -> Any:
        self._writing, self._output.label = writing, writing.id
        refuse_special_file(self._path)
        offsets = [WriteOffset(*each) for each in writing.position or ()]
        offset, target = next(iter(offsets), None), str(self._path.resolve())
        self._earlier = {each.target: each for each in offsets[1:]}
        with wrap_write_errors(self._path):
            here = offset and offset._replace(target=target)
            if here and (here == offset or self._has_moved_to(here)):
                return self._keep(self._resume(here))
            if offset:
                self._refuse_to_strand_rows(offset)
                self._earlier[offset.target] = offset
            known = self._earlier.pop(target, None)
            return self._keep(self._resume(known) if known else self._begin(0))

    def write(self, parcel: Parcel) -> Any:
        assert self._offset
        # Such a file is of no use after a loss of power, and is synced before it is put in place.
        is_draft = self.is_local and self._offset.is_hidden and not self._writing.is_lasting
        with wrap_write_errors(self._path):
            offset = self._output.write(parcel.rows, self._offset, waits_for_disk=not is_draft)
            return self._keep(offset)

    def finish(self, position: Any) -> Any:
        with wrap_write_errors(self._path):
            return self._keep(self._finish(WriteOffset(*position[0])))

    def abandon(self, position: Any) -> None:
        offset = WriteOffset(*position[0])
        if offset.is_hidden and self._keeps_partial:
            while self._path.exists():
                self._path = self._path.with_suffix(f".partial{self._path.suffix}")
            with wrap_write_errors(self._path):
                self._commit(offset)
            log.info("Wrote only the rows so far, to %s.", self._path)
        elif offset.is_hidden:
            log.info("%s was not written.", self._path)

    def hand_over(self) -> None:
        self._offset = None

    def close(self) -> None:
        self._output.detach()
        if self._offset and self._offset.is_hidden:
            hidden = self._output.hidden(self._offset)
            if not self._writing.is_lasting or (hidden.exists() and not hidden.stat().st_size):
                hidden.unlink(missing_ok=True)

    def local_files(self) -> Sequence[Location]:
        return [self._path]

    def _finish(self, offset: WriteOffset) -> WriteOffset:
        if not offset.is_hidden:
            return offset
        following = self._following(offset)
        # Once the hidden file has gone, this is a repeat, perhaps a very late one.
        if is_due := self._output.hidden(offset).exists():
            self._commit(offset)
        elif self._is_lost(offset):
            raise self._output.gone_error(offset)
        if following.is_hidden and (is_due or self._is_committed(offset)):
            return self._output.attach(following)
        return following

    def _hides_rows(self) -> bool:
        writing = self._writing
        is_exposed = writing.is_endless or (writing.is_lasting and not self._path.exists())
        return writing.replaces or not is_exposed

    def _commit(self, offset: WriteOffset) -> None:
        commit_file(self._output.hidden(offset), self._path)

    def _destination(self, offset: WriteOffset) -> Location:
        return self._path

    def _is_committed(self, offset: WriteOffset) -> bool:
        if not self._path.exists():
            return False
        with open_to_read(self._path) as file:
            return matches(file.read_at, offset.written)

    def _is_lost(self, offset: WriteOffset) -> bool:
        """Whether the open hidden file went, with nothing as new as it taking its place."""
        changed_ns = self._output.changed_ns
        if changed_ns is None or offset != self._offset or not offset.written[0]:
            return False
        destination = self._destination(offset)
        return not destination.exists() or destination.stat().st_mtime_ns < changed_ns

    def _has_moved_to(self, offset: WriteOffset) -> bool:
        """Whether this other path is the same output, as when its folder has been renamed."""
        if not offset.is_hidden:
            return bool(offset.written[0]) and self._is_committed(offset)
        earlier = offset._replace(generation=offset.generation - 1)
        return self._output.hidden(offset).exists() or bool(
            offset.generation and self._is_committed(earlier)
        )

    def _following(self, offset: WriteOffset) -> WriteOffset:
        """Where rows go once the hidden file is in place."""
        if self._writing.replaces:
            return WriteOffset(offset.target, offset.generation + 1, is_hidden=True)
        return offset._replace(generation=offset.generation + 1, is_hidden=False)

    def _begin(self, generation: int) -> WriteOffset:
        return self._output.begin(
            WriteOffset(str(self._path.resolve()), generation, self._hides_rows())
        )

    def _resume(self, offset: WriteOffset) -> WriteOffset:
        if not offset.is_hidden:
            return self._resume_in_place(offset)
        if offset.written[0] and not self._output.hidden(offset).exists():
            if self._is_committed(offset):
                return offset
            raise self._output.gone_error(offset)
        offset = self._output.attach(offset)
        self._output.check_intact(offset)
        if self._writing.is_endless and not self._writing.replaces and offset.written[0]:
            return self._finish(offset)  # A finite run began it, and no finish will come.
        return offset

    def _resume_in_place(self, offset: WriteOffset) -> WriteOffset:
        if self._writing.replaces or not self._path.exists():
            return self._begin(offset.generation + 1)
        attached = self._output.attach(offset)
        if self._output.is_intact(offset):
            return attached
        if attached.inode == offset.inode:
            raise self._output.changed_error()
        # It may be a new file that had a write just before a crash. The next write will tell.
        self._output.detach()
        return offset

    def _refuse_to_strand_rows(self, offset: WriteOffset) -> None:
        hidden = self._output.hidden(offset)
        if offset.is_hidden and hidden.exists() and hidden.stat().st_size:
            raise UsageError(
                f"This state has unfinished rows for {offset.target}: "
                "finish the run with that output, or start with a new state."
            )

    def _keep(self, offset: WriteOffset) -> Any:
        self._offset = offset
        return [tuple(each) for each in (offset, *self._earlier.values())]


class LiveFileSink(FileSink):
    """Its file can be followed: an older one is replaced at the first row, not at the end."""

    def write(self, parcel: Parcel) -> Any:
        return self.finish(super().write(parcel))
