"""The `Format` interface of a `FileSource`, and what the formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from rainband.core.errors import UsageError
from rainband.flow.source import Reject
from rainband.formats.detection import is_archive, is_parquet
from rainband.formats.text import BadRecord

T_co = TypeVar("T_co", covariant=True)

HEAD_BYTES = 1 << 16

ParsedRecord = tuple[int, bytes, Any]
"""The index of a record's first line in its block, its text, and its value or a `BadRecord`."""


class Head(NamedTuple):
    """The beginning of an input: decompressed, in UTF-8, and without a byte order mark."""

    name: str
    suffix: str
    """The suffix of the content: ".csv" for "Clicks.CSV.gz"."""
    content: bytes
    """Up to `HEAD_BYTES`, or more if the lines are long, and never empty. If more follows, it ends
    at a line ending where it has one."""
    is_growing: bool = False
    """Whether a longer head may come, because the input is a pipe or is followed."""


class Layout(NamedTuple):
    """What a format detected in a head. It is sent with each block, so it must be plain data."""

    kind: str
    """A label that the format chooses. Only `PARQUET` and `CSV` have a meaning to the source."""
    start: int = 0
    """The offset of the first record in the head."""
    separator: str = ""
    names: tuple[str, ...] = ()
    details: Any = None


class Block(NamedTuple):
    """Whole records from one input."""

    content: bytes
    """UTF-8 that has not been validated. For Parquet, what `ParquetFormat.decode` takes."""
    layout: Layout
    name: str
    offset: int
    """The offset of the first byte in the input's decompressed UTF-8."""
    line: int | None
    """The number of the first line, or None: lines are not counted once blocks are large."""

    def place(self, index: int) -> str:
        """Describe the location of a line, for a message. `index` counts from 0 in the block."""
        if self.line is not None:
            return f"{self.name}:{self.line + index}"
        return f"{self.name}, line {index + 1} from byte {self.offset}"

    def reject_line(self, reject: Reject, index: int, line: bytes, reason: str) -> None:
        """Make a dead letter of a line, with its location and the reason."""
        reject(line.decode(errors="backslashreplace"), f"{self.place(index)}: {reason}")


class Dialect:
    """Converts one input's records to their format's standard form. By default they have it."""

    def masked(self, data: bytes) -> bytes:
        """Return data for `Format.cut`, whose records end at the same offsets."""
        return data

    def standardized(self, rows: bytes) -> bytes:
        """Return whole records for `Format.decode`."""
        return rows


class Format(ABC, Generic[T_co]):
    """Splits and decodes records. `FileSource` handles paths, offsets, compression and pipes.

    The reading task calls `inspect` for each input and `cut` for each block, and any task calls
    `decode`. So a format must be stateless: what it detects about an input goes in the `Layout`.
    A format that delegates to others returns their layouts, and dispatches on `layout.kind`.
    """

    name: str = "own"
    """Identifies the format. An archive of one format cannot be continued with another."""
    max_chunk_bytes: int = 256 << 10
    """The maximum size of a block, unless a single record is larger."""

    @abstractmethod
    def inspect(self, head: Head) -> Layout | None:
        """Return the input's layout, or None to wait for more of a growing head.

        Raise `UsageError` for the wrong kind of file. A later run inspects the same head again,
        and must get the same layout.
        """

    def cut(self, data: bytes, layout: Layout) -> int:
        """Return where the last whole record in `data` ends, or 0 if more data is needed.

        The data begins with a record. At the end of the input, the remainder becomes a block
        whatever this method returns.
        """
        return end_of_lines(data)

    @abstractmethod
    def decode(self, block: Block, reject: Reject) -> Any:
        """Return the records as a list or a Polars DataFrame. Pass bad records to `reject`."""


def end_of_lines(data: bytes) -> int:
    """Return the offset after the last line ending, or 0 if there is none."""
    line_feed = data.rfind(b"\n")
    return max(line_feed, data.rfind(b"\r", line_feed + 1)) + 1


def refuse_binary(head: Head) -> None:
    """Raise `UsageError` for a binary file, whose lines would all be dead letters or garbage."""
    if is_parquet(head.content):
        raise UsageError(f"{head.name} is Parquet: read it with read_parquet.")
    if is_archive(head.content):
        raise UsageError(f"{head.name} is a workbook or an archive: save it as CSV, or unpack it.")


def good_values(records: Iterator[ParsedRecord], block: Block, reject: Reject) -> list[Any]:
    values = []
    for index, text, value in records:
        if isinstance(value, BadRecord):
            block.reject_line(reject, index, text, value.reason)
        else:
            values.append(value)
    return values
