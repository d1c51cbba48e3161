"""What a file source asks of a format."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

from rainband.flow.source import Reject

T_co = TypeVar("T_co", covariant=True)

HEAD_BYTES = 1 << 16
PARQUET = "parquet"
UNDECODABLE = "it is not text in the expected encoding: name the right one, such as cp1252"


class Head(NamedTuple):
    """The beginning of an input: decompressed, in UTF-8, and without a byte order mark."""

    name: str
    suffix: str
    """That of the content: ".csv" for "Clicks.CSV.gz"."""
    content: bytes
    """Up to `HEAD_BYTES`, and never empty. Where more follows, it is cut at a line's end."""
    is_growing: bool = False
    """Whether a longer head may come, because the input is a pipe or is followed."""


class Layout(NamedTuple):
    """What a format has learnt from a head. It travels with each block, so it is plain data."""

    kind: str
    """The format's own word for it. Only `PARQUET` means anything to the source."""
    start: int = 0
    """Where in the head the first record begins."""
    separator: str = ""
    names: tuple[str, ...] = ()
    details: Any = None


class Block(NamedTuple):
    """Whole records from one input."""

    content: bytes
    """UTF-8 that has not been validated. From Parquet, it is a frame in Arrow's IPC format."""
    layout: Layout
    name: str
    offset: int
    """Of its first byte, among the input's decompressed UTF-8."""
    line: int | None
    """The number of its first line. Lines are not counted once blocks are large."""

    def place(self, index: int) -> str:
        """Where to find one of its lines, which count from 0."""
        if self.line is not None:
            return f"{self.name}:{self.line + index}"
        return f"{self.name}, line {index + 1} from byte {self.offset}"

    def reject_line(self, reject: Reject, index: int, line: bytes, reason: str) -> None:
        reject(line.decode(errors="backslashreplace"), f"{self.place(index)}: {reason}")


class Format(ABC, Generic[T_co]):
    """Knows records. `FileSource` knows finding, positions, compression, following and pipes.

    The reading task calls `inspect` for each input and `cut` for each block, and any task calls
    `decode`. So a format keeps no state: what it learns about an input goes in the `Layout`.
    One that chooses among others returns their layouts, and passes calls on by `layout.kind`.
    """

    name: str = "own"
    """An archive of files in one format is not continued with files in another."""
    max_chunk_bytes: int = 256 << 10
    """A block is larger only if a single record is."""

    @abstractmethod
    def inspect(self, head: Head) -> Layout | None:
        """Raise `UsageError` for the wrong kind of file. None asks a growing head for more.

        A later run inspects the same head again, and must get the same answer.
        """

    def cut(self, data: bytes, layout: Layout) -> int:
        """Where the last whole record in `data` ends, or 0 to be shown more.

        The data begins with a record. What is left when the input ends is a block without asking.
        """
        return end_of_lines(data)

    @abstractmethod
    def decode(self, block: Block, reject: Reject) -> Any:
        """The block's records, as a list or a Polars frame. Bad ones go to `reject`."""


def end_of_lines(data: bytes) -> int:
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1)) + 1
