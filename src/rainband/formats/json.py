"""JSON as lines, as an array, or as one value after another."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from rainband.formats.inputs import DamagedInputError
from rainband.formats.text import UNDECODABLE, BadRecord, TextStream, is_decoded

_ARCHIVE_PREFIX = r"(?:(?:window\.YTD|Grailbird)\.[\w.]+\s*=\s*)?"
"""Twitter's account archives assign their array to a variable."""
_START = re.compile(rf'\s*{_ARCHIVE_PREFIX}(\[\s*([{{"\]]|$)|\{{\s*("|\}}|$))')
_ARRAY_START = re.compile(rf"\s*{_ARCHIVE_PREFIX}\[")
_OBJECT_ON_A_LINE = re.compile(r"^\{.*\}[ \t,]*$", re.MULTILINE)
_BETWEEN_VALUES = re.compile(r"[\s,;\ufeff]*")
_SURROGATES = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)

_decode = msgspec.json.Decoder().decode
_decode_start = json.JSONDecoder(strict=False, parse_int=str).raw_decode


def looks_like_json(head: str) -> bool:
    return bool(_START.match(head)) or len(_OBJECT_ON_A_LINE.findall(head)) > head.count("\n") / 2


class JsonLines(NamedTuple):
    """Some lines that are not parsed yet, in case the reader has a faster way."""

    first_line: int
    content: bytes

    def values(self) -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(self.content.splitlines(), self.first_line):
            try:
                value = _decode(line)
            except (ValueError, RecursionError):
                if not (text := line.decode(errors="surrogateescape").strip("\ufeff, \t")):
                    continue
                value = parse_leniently(text)
            yield number, value


def iter_json_records(text: TextStream) -> Iterator[tuple[int, Any]]:
    """Yield each value, `BadRecord` or `JsonLines`, with the line on which it begins."""
    import numpy as np  # Slow to import, and flows do not need it.

    first_line = text.head.lstrip().partition("\n")[0].rstrip()
    is_indented = first_line.endswith(("{", "[")) and not _OBJECT_ON_A_LINE.search(text.head)
    if is_indented or (_ARRAY_START.match(text.head) and _START.match(text.head)):
        yield from _iter_values(text)
        return
    line = 1
    for block in text.line_blocks():
        yield line, JsonLines(line, block)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(
            b"\r"
        )


def parse_leniently(value: str) -> Any:
    """Accept what real exports hold: NaN, raw tabs, and half of an emoji."""
    if not is_decoded(value):
        return UNDECODABLE
    try:
        whole = _SURROGATES.sub(lambda found: "\ufffd" if found[1] else found[0], value)
        return json.loads(whole, strict=False)
    except (ValueError, RecursionError):
        return BadRecord("it is not valid JSON")


def _iter_values(text: TextStream) -> Iterator[tuple[int, Any]]:
    """Yield the items of arrays one at a time, and other values whole."""
    cursor = _JsonScanner(text)
    in_array = False
    while cursor.skip(_BETWEEN_VALUES):
        if not in_array and (opening := _ARRAY_START.match(cursor.buffer, cursor.at)):
            cursor.advance(opening.end())
            in_array = True
        elif in_array and cursor.buffer[cursor.at] == "]":
            cursor.advance(cursor.at + 1)
            in_array = False
        else:
            line = cursor.line
            yield line, parse_leniently(cursor.take_value())
    if in_array:
        raise cursor.damage()


class _JsonScanner:
    def __init__(self, text: TextStream) -> None:
        self.buffer, self.at, self.line = "", 0, 1
        self._text, self._pieces = text, text.pieces()

    def advance(self, to: int) -> None:
        self.line += self.buffer.count("\n", self.at, to)
        self.at = to

    def skip(self, pattern: re.Pattern[str]) -> bool:
        """Return whether anything follows."""
        while True:
            if skipped := pattern.match(self.buffer, self.at):
                self.advance(skipped.end())
            if self.at < len(self.buffer):
                return True
            if not self._read_more():
                return False

    def take_value(self) -> str:
        while True:
            try:
                begin, end = self.at, _decode_start(self.buffer, self.at)[1]
            except json.JSONDecodeError as error:
                cut = error.pos > len(self.buffer) - 16 or error.msg.startswith("Unterminated")
                if not (cut and self._read_more()):
                    raise self.damage() from None
            except RecursionError:
                raise self.damage() from None
            else:
                self.advance(end)
                return self.buffer[begin:end]

    def damage(self) -> DamagedInputError:
        return DamagedInputError(
            f"{self._text.name}:{self.line}: the JSON is cut short or damaged."
        )

    def _read_more(self) -> bool:
        """Double what is unread, so that a long value is not parsed over and over."""
        pieces = [self.buffer[self.at :]]
        had = length = len(pieces[0])
        self._text.check_record_length(had)
        while length <= 2 * had and (chunk := next(self._pieces, None)) is not None:
            pieces.append(chunk)
            length += len(chunk)
        self.buffer, self.at = "".join(pieces), 0
        return length > had
