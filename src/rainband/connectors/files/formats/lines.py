"""One record on each line."""

from rainband.connectors.files.formats.interface import UNDECODABLE, Block, Format, Head, Layout
from rainband.connectors.files.parquet_records import is_parquet
from rainband.core.errors import UsageError
from rainband.flow.source import Reject


class LineFormat(Format[str]):
    name = "lines"

    def inspect(self, head: Head) -> Layout:
        refuse_binary(head)
        return Layout("lines")

    def decode(self, block: Block, reject: Reject) -> list[str]:
        try:
            return lines_of(block.content.decode())
        except UnicodeDecodeError:
            lines = []
        for index, line in enumerate(block.content.splitlines()):
            try:
                lines.append(line.decode())
            except UnicodeDecodeError:
                block.reject_line(reject, index, line, UNDECODABLE)
        return lines


def lines_of(text: str) -> list[str]:
    """Unlike `str.splitlines`, it does not split at form feeds and Unicode's separators."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def refuse_binary(head: Head) -> None:
    """Every line of such a file would be a dead letter, or nonsense."""
    start = head.content[:300]
    if is_parquet(start):
        raise UsageError(f"{head.name} is Parquet: read it with read_parquet.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or start[257:262] == b"ustar":
        raise UsageError(f"{head.name} is a workbook or an archive: save it as CSV, or unpack it.")
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0\0" == start[1:4:2] != start[:4:2]:
        raise UsageError(f"{head.name} is not UTF-8 text: name its encoding, such as utf-16.")
