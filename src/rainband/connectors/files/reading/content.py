"""An input's bytes by offset: decompressed, and in UTF-8."""

import codecs
import io
from collections.abc import Callable
from contextlib import ExitStack

from rainband.connectors.files.fingerprint import SAMPLE_BYTES, ReadAt
from rainband.connectors.files.formats import HEAD_BYTES
from rainband.formats.inputs import READ_ERRORS, decompressed, is_damage
from rainband.formats.workbooks import SheetCsv
from rainband.fs import open_to_read, parse_location

_READ_BYTES = 1 << 18
_AS_INVALID_UTF8 = "rainband.invalid"

# What does not decode stays undecodable, and so spoils only its own record.
codecs.register_error(_AS_INVALID_UTF8, lambda error: ("\udcff", getattr(error, "end", 0)))


class ContentDecoder:
    """Gives a file's content piece by piece."""

    def __init__(self, file: io.BufferedReader, encoding: str, is_followed: bool) -> None:
        self.damage: str | None = None
        self._file = decompressed(file)
        self.is_compressed = self._file is not file
        self._is_followed = is_followed
        is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        is_utf8 |= isinstance(self._file, SheetCsv)
        self._decoder = (
            None if is_utf8 else codecs.getincrementaldecoder(encoding)(_AS_INVALID_UTF8)
        )
        self.is_plain = is_utf8 and not self.is_compressed

    def pull(self) -> bytes:
        """Nothing means the end, for now."""
        try:
            while not self.damage:
                piece: bytes = self._file.read1(_READ_BYTES)
                if not self._decoder:
                    return piece
                text = self._decoder.decode(piece, final=not (piece or self._is_followed))
                if text or not piece:
                    return text.encode(errors="surrogateescape")
        except (*READ_ERRORS, UnicodeError) as error:
            if not is_damage(error):
                raise
            self.damage = str(error)
        return b""


class SequentialContent:
    """Content that comes in order. Only its head, and a little before the last read, are kept."""

    def __init__(self, pull: Callable[[], bytes]) -> None:
        self._pull = pull
        self._head = b""
        self._kept = bytearray()
        self._start = 0

    def read(self, offset: int, size: int) -> bytes:
        if offset + size <= len(self._head):
            return self._head[offset : offset + size]
        while True:
            passed = min(offset - 2 * SAMPLE_BYTES - self._start, len(self._kept))
            if passed > 0 and len(self._head) == HEAD_BYTES:
                del self._kept[:passed]
                self._start += passed
            if self._start + len(self._kept) >= offset + size or not (piece := self._pull()):
                begin = offset - self._start
                return bytes(memoryview(self._kept)[begin : begin + size])
            self._keep(piece)

    def hold_all(self) -> None:
        """Take in all that has come, to be read later."""
        while piece := self._pull():
            self._keep(piece)

    def _keep(self, piece: bytes) -> None:
        self._head += piece[: HEAD_BYTES - len(self._head)]
        self._kept += piece


class OpenFile:
    def __init__(self, path: str, encoding: str, is_followed: bool = False) -> None:
        self.file = open_to_read(parse_location(path))
        self.raw: ReadAt = self.file.read_at
        """As it is on disk."""
        self.stat, self.close = self.file.stat, self.file.close
        with ExitStack() as if_refused:
            if_refused.callback(self.close)
            # Kept, since it closes the file when it is dropped.
            self._buffered: io.BufferedReader = io.BufferedReader(self.file)
            self.decoder = ContentDecoder(self._buffered, encoding, is_followed)
            if_refused.pop_all()
        self.read: ReadAt = (
            self.raw if self.decoder.is_plain else SequentialContent(self.decoder.pull).read
        )
