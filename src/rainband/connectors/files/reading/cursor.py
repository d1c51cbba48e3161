"""Reads one file, from where its mark says."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from rainband.connectors.files.fingerprint import Fingerprint, fingerprint, matches
from rainband.connectors.files.formats.interface import HEAD_BYTES, Format
from rainband.connectors.files.reading.content import OpenFile
from rainband.connectors.files.reading.cutter import Cutter, Piece
from rainband.connectors.files.reading.marks import Mark, Progress
from rainband.connectors.files.sources import DamagedInputError
from rainband.flow.source import Reading


class ChangedError(Exception):
    """The file no longer begins with what was read from it."""


class Cursor:
    def __init__(
        self, mark: Mark, format: Format[Any], encoding: str, reading: Reading, follow: bool
    ) -> None:
        self.progress = mark.progress
        self._name, self._follow = mark.name, follow
        self._file = OpenFile(mark.path, encoding, follow)
        self.status = self._file.stat()
        """The file's, when reading last began."""
        self.is_compressed = self._file.unpacker.is_compressed
        self._cutter = Cutter(mark.name, self._file.read, format, reading)
        self._cutter.count, self._cutter.inspected = self.progress.passed, self.progress.inspected
        self._cutter.offset = 0 if self.progress.is_parquet else self.progress.offset

    def changed_ns(self) -> int:
        return self._file.stat().st_mtime_ns

    def has_changed(self) -> bool:
        now = self._file.file.poll()
        return (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns)

    def inspect(self) -> None:
        """Let the format refuse the file."""
        self._cutter.inspect(is_final=not self._follow)

    def pieces(self, is_final: bool) -> Iterator[Piece]:
        """Yield what the file has by now. `progress` is always that after the last piece."""
        self.status = self._file.stat()
        if not self.progress.is_of(self._file):
            raise ChangedError
        raw = self._raw_fingerprint()
        if self.progress.is_done and self.progress.raw == raw:
            return
        self.progress = self.progress._replace(raw=raw, is_done=False)
        try:
            if self._cutter.inspect(is_final or self._is_whole_archive()):
                for piece in self._frames() if self._cutter.is_parquet else self._lines(is_final):
                    self._advance()
                    yield piece
            if damage := self._file.unpacker.damage:
                raise DamagedInputError(f"{self._name} is cut short or damaged: {damage}.")
        except DamagedInputError as error:
            # A followed file may still be being written.
            if is_final:
                self.progress = self.progress._replace(raw=self._raw_fingerprint(), is_done=True)
                yield self._cutter.damage(str(error))
        else:
            if self.is_compressed or self._cutter.is_parquet:
                self.progress = self.progress._replace(is_done=True)

    def close(self) -> None:
        self._file.close()

    def _is_whole_archive(self) -> bool:
        """Whether it is compressed and, as far as its head shows, completely written."""
        unpacker = self._file.unpacker
        return self.is_compressed and bool(self._file.read(0, HEAD_BYTES)) and not unpacker.damage

    def _frames(self) -> Iterator[Piece]:
        with self._file.file.on_disk() if self._file.unpacker.is_plain else nullcontext() as file:
            yield from self._cutter.frames(file)

    def _lines(self, is_final: bool) -> Iterator[Piece]:
        unpacker = self._file.unpacker
        # A followed file that never stops growing must let the others have their turn.
        end = self.status.st_size if self._follow and unpacker.is_plain else float("inf")
        while self._cutter.offset < end and (piece := self._cutter.next_lines(is_final=False)):
            yield piece
        is_whole = (is_final or self.is_compressed) and not unpacker.damage
        while (
            is_whole
            and self._cutter.offset < end
            and (piece := self._cutter.next_lines(is_final=True))
        ):
            yield piece

    def _advance(self) -> None:
        cutter, file, before = self._cutter, self._file, self.progress
        read = fingerprint(file.read, cutter.inspected if cutter.is_parquet else cutter.offset)
        # An archive's end is where it was when it was opened, even if it has grown since.
        raw = before.raw if self.is_compressed else self._raw_fingerprint()
        # Checked last, so that nothing that was read after a truncation gets through.
        if not matches(file.raw, before.raw or before.read):
            raise ChangedError
        self.progress = Progress(read, raw, cutter.count, cutter.inspected, cutter.is_parquet)

    def _raw_fingerprint(self) -> Fingerprint | None:
        is_parquet = self._cutter.is_parquet or self.progress.is_parquet
        if self._file.unpacker.is_plain and not is_parquet:
            return None
        return fingerprint(self._file.raw, self._file.file.poll().st_size)
