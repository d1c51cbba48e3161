"""JSON with a value on each line, or else objects over many lines, in an array or not."""

import re
from collections.abc import Iterator
from typing import Any

from rainband.connectors.encoding import TOO_DEEP, decode_json, is_too_deep
from rainband.connectors.files.formats.interface import (
    UNDECODABLE,
    Block,
    Format,
    Head,
    Layout,
    end_of_lines,
)
from rainband.connectors.files.formats.lines import refuse_binary
from rainband.connectors.files.json_records import JsonLines
from rainband.connectors.files.text import UNDECODABLE as NOT_UTF8
from rainband.connectors.files.text import BadRecord
from rainband.core.errors import UsageError
from rainband.flow.source import Reject

_OBJECTS = "json-objects"
_INDENTED = re.compile(rb"\s*(\[\s*)?\{[ \t]*[\r\n]+[ \t]*\"")
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*(\{|\]\s*$)")
_ARRAY_ON_A_LINE = re.compile(rb"\s*\[.*\][ \t]*[\r\n]")
_BRACE = re.compile(rb'(?:[^{}"]++|"(?:[^"\\\n]++|\\.)*+"?)*+([{}])')
_DEEPEST = 1000
_BETWEEN_OBJECTS = b" \t\r\n,[]"


class JsonFormat(Format[Any]):
    """Its kinds are "json" for lines, and "json-objects"."""

    name = "JSON"

    def inspect(self, head: Head) -> Layout:
        refuse_binary(head)
        # In JSON lines, an array that fills its line is one record.
        is_one_record = head.suffix != ".json" and _ARRAY_ON_A_LINE.match(head.content)
        is_array = not is_one_record and _ARRAY_OF_OBJECTS.match(head.content)
        return Layout(_OBJECTS if is_array or _INDENTED.match(head.content) else "json")

    def cut(self, data: bytes, layout: Layout) -> int:
        if layout.kind != _OBJECTS:
            return end_of_lines(data)
        ends = _object_ends(data)
        return len(data) if ends is None else max(ends, default=0)

    def decode(self, block: Block, reject: Reject) -> list[Any]:
        if block.layout.kind == _OBJECTS:
            pieces = list(_objects(block))
        else:
            lines = block.content.splitlines()
            try:
                # Not `decode_lines`, which would join the halves of a broken line.
                return list(map(decode_json, lines))
            except (ValueError, RecursionError):
                pieces = list(enumerate(lines))
        values = []
        for index, piece in pieces:
            for _, value in JsonLines(index, b" ".join(piece.splitlines())).values():
                if isinstance(value, BadRecord):
                    reason = UNDECODABLE if value is NOT_UTF8 else value.reason
                    block.reject_line(reject, index, piece, reason)
                elif is_too_deep(value, piece):
                    block.reject_line(reject, index, piece, TOO_DEEP)
                else:
                    values.append(value)
        return values


def _object_ends(data: bytes) -> list[int] | None:
    """None if they are nested too deeply."""
    ends = []
    at = depth = 0
    while brace := _BRACE.match(data, at):
        at = brace.end()
        depth = depth + 1 if brace[1] == b"{" else max(depth - 1, 0)
        if not depth:
            ends.append(at)
        elif depth > _DEEPEST:
            return None
    return ends


def _objects(block: Block) -> Iterator[tuple[int, bytes]]:
    """Each outermost object, and anything that is left over, with the line on which it begins."""
    if (ends := _object_ends(data := block.content)) is None:
        raise UsageError(
            f"{block.name} has objects nested over {_DEEPEST:,} deep: look for missing braces."
        )
    begin = index = 0
    for end in (*ends, len(data)):
        piece = data[begin:end].lstrip(_BETWEEN_OBJECTS)
        index += data.count(b"\n", begin, end)
        yield index - piece.count(b"\n"), piece
        begin = end
