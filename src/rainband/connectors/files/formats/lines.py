"""The format in which each line of text is a record."""

from rainband.connectors.files.formats.base import Block, Format, Head, Layout, refuse_binary
from rainband.flow.source import Reject

WRONG_ENCODING = "it is not text in the expected encoding: name the right one, such as cp1252"


class LineFormat(Format[str]):
    """Each line is a record."""

    name = "lines"

    def inspect(self, head: Head) -> Layout:
        refuse_binary(head)
        return Layout("lines")

    def decode(self, block: Block, reject: Reject) -> list[str]:
        try:
            return split_text(block.content.decode())
        except UnicodeDecodeError:
            lines = []
        for index, line in enumerate(block.content.splitlines()):
            try:
                lines.append(line.decode())
            except UnicodeDecodeError:
                block.reject_line(reject, index, line, WRONG_ENCODING)
        return lines


def split_text(text: str) -> list[str]:
    """Split at CR and LF only. `str.splitlines` also splits at form feeds and other separators."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines
