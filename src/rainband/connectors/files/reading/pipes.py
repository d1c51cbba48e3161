"""Reads standard input and named pipes, which can be read only once and may block."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Full, Queue

from rainband.connectors.files.reading.content import ContentDecoder, SequentialContent
from rainband.connectors.files.reading.splitter import BlockSplitter, SizedBlock, SplitOptions
from rainband.core.errors import UsageError
from rainband.formats.inputs import STANDARD_INPUT, DamagedInputError, Decoding

_MAX_QUEUED_READS = 64


class PipeReader:
    """Reads a pipe on a background thread, which sets `arrived` whenever data comes."""

    def __init__(
        self, name: str, decoding: Decoding, options: SplitOptions, arrived: threading.Event
    ) -> None:
        self.is_ended = False
        self._name = "standard input" if name == STANDARD_INPUT else name
        self._queue: Queue[bytes | Exception | None] = Queue(_MAX_QUEUED_READS)
        self._arrived, self._is_closed = arrived, False
        self._damage: str | None = None
        self._stream = SequentialContent(self._pull)
        self._splitter = BlockSplitter(self._name, self._stream.read, options)
        # A daemon, because nothing can interrupt a read from a pipe.
        threading.Thread(target=self._receive, args=[name, decoding], daemon=True).start()

    def blocks(self) -> Iterator[SizedBlock]:
        """Yield the whole records that have arrived."""
        splitter = self._splitter
        if splitter.inspect(is_final=False):
            if splitter.is_parquet:
                self._stream.buffer_all()
            while not splitter.is_parquet and (block := splitter.next_lines(is_final=False)):
                yield block
        if self.is_ended:
            yield from self._last_blocks()

    def close(self) -> None:
        self._is_closed = True

    def _last_blocks(self) -> Iterator[SizedBlock]:
        splitter = self._splitter
        try:
            if splitter.inspect(is_final=not self._damage):
                if splitter.is_parquet:
                    yield from splitter.parquet_blocks()
                else:
                    yield from iter(lambda: splitter.next_lines(is_final=not self._damage), None)
            if self._damage:
                raise DamagedInputError(f"{self._name} is cut short or damaged: {self._damage}.")
        except DamagedInputError as error:
            yield splitter.damage_block(str(error))

    def _pull(self) -> bytes:
        with suppress(Empty):
            item = self._queue.get_nowait()
            if isinstance(item, Exception):
                raise item
            self.is_ended = item is None
            return item or b""
        return b""

    def _receive(self, name: str, decoding: Decoding) -> None:
        is_standard = name == STANDARD_INPUT
        try:
            # Descriptor 0, since worker processes replace sys.stdin.
            with open(0 if is_standard else name, "rb", closefd=not is_standard) as file:
                decoder = ContentDecoder(self._name, file, decoding, is_followed=False)
                while not self._is_closed and (data := decoder.pull()):
                    self._put(data)
                self._damage = decoder.damage
            self._put(None)
        except OSError as error:
            self._put(UsageError(f"{self._name} cannot be read: {error.strerror}."))

    def _put(self, item: bytes | Exception | None) -> None:
        while not self._is_closed:
            with suppress(Full):
                self._queue.put(item, timeout=1)
                self._arrived.set()
                return
