"""A chunk of text as the bulk parsers in `flow/columns` see it. This file needs no Polars."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from rainband.flow.source import Reject

NumberedRecord = tuple[int, bytes, Any]
"""The index of a record's first line, the record's text, and its value."""
BadLine = tuple[int, bytes, str]
"""The index of a line, its text, and why it is a dead letter."""


class Lines(ABC):
    """A chunk of text, and the tolerant parser of its format."""

    is_line_based = True
    """False if lines mean nothing, as in indented JSON, so that only `parse` is of use."""

    @property
    @abstractmethod
    def content(self) -> bytes: ...

    @cached_property
    def lines(self) -> Sequence[bytes]:
        """The lines, without their endings."""
        return self.content.splitlines()

    def span_of(self, index: int) -> range:
        """Return the lines of the record that begins on this line."""
        return range(index, index + 1)

    def has_line_count(self, count: int) -> bool:
        """Return False if `content` has `count` lines only because a record has a line break."""
        return True

    @abstractmethod
    def parse(self, span: range | None, bad: list[BadLine]) -> Iterable[NumberedRecord]:
        """Return the records in a span of lines, or in all of them. Add other lines to `bad`."""

    @abstractmethod
    def reject(self, reject: Reject, line: BadLine) -> None:
        """Make a dead letter of the line, with its location if that is known."""


class Messages(Lines):
    """A broker's messages, each of which counts as one line."""

    def __init__(self, values: Sequence[bytes], decode: Callable[[bytes], Any]) -> None:
        self._values, self._decode = values, decode

    @cached_property
    def content(self) -> bytes:
        return b"\n".join(self._values)

    @cached_property
    def lines(self) -> Sequence[bytes]:
        return [value.rstrip(b"\r\n") for value in self._values]

    def has_line_count(self, count: int) -> bool:
        # An empty last message adds no line, and so could hide another's line break.
        return count == len(self._values) and bool(self._values[-1])

    def parse(self, span: range | None, bad: list[BadLine]) -> Iterator[NumberedRecord]:
        for index in span or range(len(self._values)):
            value = self._values[index]
            try:
                yield index, value, self._decode(value)
            except (ValueError, RecursionError) as error:
                bad.append((index, value, f"{type(error).__name__}: {error}"))

    def reject(self, reject: Reject, line: BadLine) -> None:
        index, _, reason = line
        reject(self._values[index], reason)
