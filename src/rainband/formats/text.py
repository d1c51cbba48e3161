"""Lines of text, the limits on their size, and the placeholder for a bad record."""

import codecs
from typing import NamedTuple

from rainband.core.errors import UsageError

MAX_RECORD_BYTES = 256 << 20
MAX_RECORD_VALUES = 10_000_000
"""A parsed value may take 30 times its bytes, so a limit on bytes alone does not bound memory."""
MAX_HEAD_BYTES = 4 << 20


class BadRecord(NamedTuple):
    """A placeholder for a record that could not be read."""

    reason: str


UNDECODABLE = BadRecord("the text is not UTF-8, or not in the encoding that --encoding names")


def check_record_size(name: str, record: bytes | bytearray | str) -> None:
    """Refuse a record, or the start of one, that would take too much memory to parse."""
    if len(record) <= MAX_RECORD_VALUES:
        return
    marks = ",;|\t[{{"  # An object counts twice, since it takes the most memory.
    counts = (
        map(record.count, marks) if isinstance(record, str) else map(record.count, marks.encode())
    )
    if len(record) > MAX_RECORD_BYTES:
        limit = f"{MAX_RECORD_BYTES >> 20} MiB"
    elif sum(counts) > MAX_RECORD_VALUES:
        limit = f"{MAX_RECORD_VALUES:,} values"
    else:
        return
    raise UsageError(f"{name} has a record of over {limit}: save it with one record on each line.")


def needs_longer_head(head: bytes) -> bool:
    """Return whether lines are so long that this head may lack a table's header or first rows."""
    middle = len(head) // 2
    line_ends = max(head.count(b"\n", middle), head.count(b"\r", middle))
    is_json = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[{"))
    return line_ends < 2 and len(head) < MAX_HEAD_BYTES and not is_json


def split_lines(block: bytes, *, keep_ends: bool = False) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in block.splitlines(keep_ends)]


def is_decoded(text: str) -> bool:
    """Return whether the text has no lone surrogates, which stand for undecodable bytes."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
