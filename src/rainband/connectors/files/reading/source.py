"""The one source behind every reader of files."""

import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from os import PathLike
from typing import Any, TypeVar

from rainband.connectors.files.formats import Block, Format, Layout
from rainband.connectors.files.reading.cursor import Cursor
from rainband.connectors.files.reading.cutter import DAMAGE, Piece
from rainband.connectors.files.reading.files import Files
from rainband.connectors.files.reading.finding import Finder, is_pipe
from rainband.connectors.files.reading.marks import Marks
from rainband.connectors.files.reading.pipes import Pipe
from rainband.connectors.files.reading.roster import Roster
from rainband.connectors.files.sources import STANDARD_INPUT, expand, explaining_reads
from rainband.core.errors import UsageError
from rainband.core.hdfs.path import HdfsPath
from rainband.core.hdfs.urls import is_url
from rainband.core.places import Location, PathOrUrl, at, locate
from rainband.flow.source import Chunk, Reading, Reject, Source

T_co = TypeVar("T_co", covariant=True)

_PIPE_WAIT_S = 0.25
_FILE_WAIT_S = 0.01


class FileSource(Source[T_co]):
    """Reads paths, patterns and pipes in a `Format`. Files come in the order named, then pipes."""

    kind = "files"

    def __init__(
        self,
        paths: Sequence[PathOrUrl],
        format: Format[T_co],
        *,
        follow: bool = False,
        encoding: str = "utf-8",
    ) -> None:
        if not paths or not all(isinstance(path, str | PathLike | HdfsPath) for path in paths):
            raise UsageError("Give one or more paths or patterns, each as an argument of its own.")
        try:
            "".encode(encoding)
        except LookupError:
            raise UsageError(f"There is no encoding {encoding!r}: try utf-8 or cp1252.") from None
        names = dict.fromkeys(str(locate(path)) for path in paths)
        self._pipes = list(filter(is_pipe, names))
        self._patterns = [name for name in names if name not in self._pipes]
        self.format, self._encoding = format, encoding
        self.is_endless = follow
        self.may_block = bool(self._pipes) or any(map(is_url, names))
        self.can_rewind = not self._pipes

    def read(self, reading: Reading) -> Iterator[Chunk]:
        for pattern in self._patterns:
            # What is followed need not be there yet.
            with explaining_reads(pattern):
                if not self.is_endless or at(pattern).is_dir():
                    expand(pattern)
        marks = Marks(reading.position)
        with closing(self._pieces(marks, reading)) as pieces:
            position = reading.position
            for piece in pieces:
                position = marks.position()
                yield _chunk(piece, position)
        # The last chunk could not tell that it was its file's last.
        if marks.position() != position:
            yield _chunk(None, marks.position())

    def decode(self, records: Any, reject: Reject) -> Any:
        if not records:
            return []
        content, layout, *place = records
        block = Block(content, Layout(*layout), *place)
        if block.layout.kind != DAMAGE:
            return self.format.decode(block, reject)
        reject(content.decode(errors="backslashreplace"), block.layout.details)
        return []

    def local_files(self) -> Sequence[Location]:
        return [at(found.name) for found in Finder(self._patterns).named().values()]

    def check_for_cluster(self) -> None:
        for name in self._pipes:
            pipe = "standard input" if name == STANDARD_INPUT else f"the pipe {name}"
            raise UsageError(f"A cluster cannot read {pipe}: save it to a file, and name that.")

    def _pieces(self, marks: Marks, reading: Reading) -> Generator[Piece | None, None, None]:
        """Yield None whenever there is nothing."""
        format, encoding, follow = self.format, self._encoding, self.is_endless
        roster = Roster(marks, Finder(self._patterns), encoding, follow)
        open_cursor = partial(
            Cursor, format=format, encoding=encoding, reading=reading, follow=follow
        )
        with closing(Files(marks, roster, open_cursor, follow)) as files:
            yield from files.pieces()
            followed = files if follow and self._patterns else None
            if self._pipes:
                yield from self._pieces_of_pipes(reading, followed)
            while followed:
                if followed.is_idle():
                    yield None
                    if self.may_block:
                        time.sleep(_FILE_WAIT_S)
                else:
                    yield from followed.pieces()

    def _pieces_of_pipes(self, reading: Reading, followed: Files | None) -> Iterator[Piece | None]:
        arrived = threading.Event()
        pipes = [Pipe(name, self.format, self._encoding, reading, arrived) for name in self._pipes]
        try:
            while open_pipes := [pipe for pipe in pipes if not pipe.is_ended]:
                arrived.clear()
                for pipe in open_pipes:
                    yield from pipe.pieces()
                if followed and not followed.is_idle():
                    yield from followed.pieces()
                is_waiting = not any(pipe.is_ended for pipe in open_pipes)
                if is_waiting and not arrived.is_set():
                    yield None
                    arrived.wait(_FILE_WAIT_S if followed else _PIPE_WAIT_S)
        finally:
            for pipe in pipes:
                pipe.close()


def _chunk(piece: Piece | None, position: Any) -> Chunk:
    if piece is None:
        return Chunk([], position, 0, 0)
    block, length = piece
    # Plain tuples, because a pipe's chunks are saved in the store.
    records = (block.content, tuple(block.layout), *block[2:])
    return Chunk(records, position, length, len(block.content))
